"""The joint belief about the predictors of two rows, whose errors partly cancel."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from cmgf.arrays import Array4, Matrix
from cmgf.features.aligning import aligned
from cmgf.features.encoder import Encoder
from cmgf.features.frames import Table, read_table
from cmgf.features.terms import NO_COLUMN
from cmgf.kernel.layout import UNSEEN
from cmgf.learning.centring import categories, column_named
from cmgf.learning.compact import CompactBeliefs
from cmgf.learning.drift import Drift
from cmgf.learning.state import State
from cmgf.learning.weights import weights_of
from refimpl import InputError

# From (row, baseline) to (difference, baseline). A difference of inputs cancels exactly, where one
# of predictors would keep their rounding.
_DIFFERENCE_AND_BASELINE = np.array([[1.0, -1.0], [0.0, 1.0]])


class Pair(NamedTuple):
    """A row and its baseline, as tables of one row, and the columns that neither has given."""

    tables: list[Table]
    left_out: set[int]


class Joint(NamedTuple):
    """The law of a difference of predictors and of the baseline's predictor, in that order."""

    means: Matrix  # (blocks, 2)
    covariance: Array4  # (blocks, 2, blocks, 2)


class _Inputs(NamedTuple):
    """A row's inputs by place, in the user's units, and its terms that have no weight yet.

    Such a term is a column and a level, which is None for a missing cell.
    """

    values: dict[int, float]
    unseen: set[tuple[int, str | None]]


def read_pair(
    encoder: Encoder, rows: list[object], read_one: Callable[[object], Table], owner: str
) -> Pair:
    """Two events, which `read_one` reads, or tables of one row. `owner` names the model."""
    tables, left_out = [], set(range(len(encoder.names or ())))
    for x in rows:
        is_table = hasattr(x, "columns") or np.ndim(cast(Matrix, x)) == 2
        if encoder.names and hasattr(x, "keys") and not is_table:
            left_out -= {column_named(encoder, name) for name in x.keys()}  # noqa: SIM118 (a Series)
        else:
            left_out = set()
        table = read_table(x, encoder.names) if is_table else read_one(x)
        if len(table) != 1:
            raise InputError(f"compare takes one row on each side, and was given {len(table):,}")
        tables.append(aligned(encoder, table, owner))
    return Pair(tables, left_out)


def joint_predictors(state: State, drift: Drift, pair: Pair) -> Joint:
    """What the state believes of the two rows, with its weights as they are now."""
    rows = [_inputs(state, table, pair.left_out) for table in pair.tables]
    weights = weights_of(state, np.array(list(rows[0].values | rows[1].values), np.int64))
    inputs = np.zeros((2, len(weights.span)))
    for line, row in zip(inputs, rows, strict=True):
        line[weights.at(np.array(list(row.values), np.int64))] = list(row.values.values())
    for column, category in categories(state).items():
        if column in pair.left_out and column < state.encoder.first_late:
            inputs[:, category.places] = category.shares
    inputs = _DIFFERENCE_AND_BASELINE @ inputs

    # Each unseen term has a weight of its own, so it cancels only if both rows have it.
    unseen = np.zeros((2, 2))
    for term in rows[0].unseen | rows[1].unseen:
        loadings = _DIFFERENCE_AND_BASELINE @ [term in row.unseen for row in rows]
        unseen += _variance_of_new_weight(state, drift, *term) * np.outer(loadings, loadings)
    by_block = np.einsum("kl,rs->krls", np.eye(state.response.blocks), unseen)
    return Joint(weights.means @ inputs.T, weights.projected(inputs) + by_block)


def _variance_of_new_weight(state: State, drift: Drift, column: int, level: str | None) -> float:
    """As `Learner.grow` would give it."""
    drifted = drift.rates[np.argmax(state.scores)] * drift.elapsed
    has_own_prior = level is not None and not state.encoder.is_compact
    (variance,) = state.prior.of_new_levels(np.array([column if has_own_prior else NO_COLUMN]))
    return float(variance) + (float(drifted) if state.encoder.is_compact else 0.0)


def _inputs(state: State, table: Table, left_out: set[int]) -> _Inputs:
    """The row's inputs. A number that is `left_out` is at its centre, and a category has none."""
    encoder = state.encoder
    row = _Inputs({0: 1.0} if encoder.has_intercept else {}, set())
    if encoder.names is None:
        cells = sparse.csr_array(table.cells)
        places = (cells.indices + encoder.has_intercept).tolist()
        row.values.update(zip(places, cells.data.tolist(), strict=True))
        return row
    centres = _centres(state)
    for column, (number, missing) in enumerate(np.transpose(encoder.layout).tolist()):
        cell, level, indicator = float(table.cells[0, column]), None, None
        if column >= encoder.first_late and np.isnan(cell):
            continue
        if column in left_out:
            cell = centres[number]
        elif np.isnan(cell):
            indicator = missing
            # A dense model puts the cell at the centre, which a weight for being missing includes.
            has_centre = missing == UNSEEN and state.options.is_automatic and not encoder.is_compact
            cell = centres[number] if has_centre else 0.0
        elif column in table.levels:
            level = table.levels[column][int(cell)]
            indicator = encoder.place(column, level)
        elif column >= encoder.first_late:
            indicator = missing
        if number >= 0:
            row.values[number] = cell
        if indicator == UNSEEN:
            row.unseen.add((column, level))
        elif indicator is not None:
            row.values[indicator] = row.values.get(indicator, 0.0) + 1
    return row


def _centres(state: State) -> defaultdict[int, float]:
    """By place, the centre of a numeric column in the user's units. It is 0 if it has none."""
    places, centres = state.scaling.places, state.scaling.centre
    if isinstance(state.beliefs, CompactBeliefs):
        centres = centres * state.beliefs.magnitudes(places)
    return defaultdict(float, zip(places.tolist(), centres.tolist(), strict=True))
