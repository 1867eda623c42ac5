"""What a state needs for the weights that its encoder has just gained."""

import numpy as np

from cmgf.arrays import Indices, Matrix, Vector
from cmgf.features.encoder import Coded, Encoder
from cmgf.features.quantiles import NumberStats
from cmgf.learning.state import State
from cmgf.learning.upkeep import Upkeep


def new_variances(state: State, upkeep: Upkeep, count: int) -> Matrix:
    """By member, the variances with which so many of the encoder's last places start."""
    variances = np.full((len(state.noises), count), state.prior.of_new_weight)
    if state.encoder.is_compact:
        drift = upkeep.drift(state)
        return variances + drift.rates[:, None] * drift.elapsed
    variances[:] = state.prior.of_new_levels(state.encoder.level_columns()[-count:])
    return variances


def move_buckets(state: State, upkeep: Upkeep, start: int, distance: int) -> Upkeep:
    """Put the belief's last places before the buckets, at `start`. Returns the upkeep to suit."""
    order = np.arange(state.encoder.size)
    order[start:] = np.roll(order[start:], distance)
    state.beliefs = state.beliefs.taken(order)
    return upkeep.moved(state.encoder, state.encoder, np.argsort(order))


def start_origins(state: State, old: Encoder, cells: Coded) -> None:
    """Measure each new late number of a compact belief from its first value."""
    encoder = state.encoder
    origins = np.append(state.late_origins, np.zeros(encoder.late - len(state.late_origins)))
    if state.options.is_automatic:
        columns = encoder.present.columns[len(old.present.columns) :]
        origins[columns - encoder.first_late] = _first_values(cells, columns)
    state.late_origins = origins


def start_columns(state: State, cells: Coded) -> None:
    """Centre each new numeric column on its first value."""
    numbers = state.encoder.numbers
    known, count = len(state.scaling.places), len(numbers.columns)
    if known == count:
        return
    rows = cells if state.encoder.names else cells[:1]
    firsts = _first_values(rows, numbers.columns[known:])
    state.stats = state.stats.beside(NumberStats.empty(len(firsts)))
    centres = firsts * state.encoder.has_intercept
    state.scaling = state.scaling.extended(numbers.places[known:], centres)


def _first_values(cells: Coded, columns: Indices) -> Vector:
    """The first number in each of some columns, or 0 if it has none."""
    if not cells.shape[0]:
        return np.zeros(len(columns))
    values = (cells if isinstance(cells, np.ndarray) else cells.toarray())[:, columns]
    return np.nan_to_num(values[np.isnan(values).argmin(axis=0), np.arange(len(columns))])
