"""When a learner turns to the grouped form, and how its columns move into the groups."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cmgf.features.frames import Table
from cmgf.kernel.layout import FIRST_EFFECT, FIRST_SEEN, FREQUENCY, LAST_SEEN
from cmgf.learning.beliefs import DenseBeliefs
from cmgf.learning.grouped.beliefs import GroupedBeliefs, regrouped, unseen_levels
from cmgf.learning.grouped.factors import LEAST_VARIANCE, Grouped
from cmgf.learning.grouped.retuning import GroupedRetuning
from cmgf.learning.learner import Learner
from cmgf.learning.options import Options
from cmgf.learning.replay import Replay
from cmgf.learning.retuning import Retuning
from cmgf.learning.state import State
from cmgf.learning.warm_up import DenseWarmUp
from cmgf.limits import FEW_LEVELS, MANY_CLASSES, MANY_LEVELS, MANY_WEIGHTS


def crowded(
    options: Options, blocks: int, width: int, levels: Mapping[int, int]
) -> list[int] | None:
    """The columns to group, in a table with so many `levels` by column. None if it can be dense.

    Where the grouped form gives up more (drift uncouples its levels, and its classes are
    independent) or a fixed prior asks for an exact answer, a column may have more levels first.
    """
    if options.covariance != "auto":
        return sorted(levels) if options.covariance == "grouped" else None
    is_nearly_exact = options.is_automatic and not options.drifts and blocks == 1
    # A bank's cost goes with its members times the square of its weights.
    dearness = math.isqrt(options.members)
    most = FEW_LEVELS if is_nearly_exact else max(MANY_LEVELS // (blocks * dearness), FEW_LEVELS)
    columns, size = [], width + sum(levels.values())
    for column in sorted(levels, key=lambda column: (-levels[column], column)):
        if levels[column] > most or (size * dearness > MANY_WEIGHTS and levels[column] > 2):
            columns.append(column)
            size -= levels[column]
    is_too_costly = blocks >= MANY_CLASSES or (blocks > 1 and size * blocks > MANY_WEIGHTS)
    return sorted(columns) if columns or is_too_costly else None


class Crowding:
    """Which columns a state has yet to group, after any number of a table's rows."""

    def __init__(self, state: State, table: Table, blocks: int) -> None:
        self.state, self.table, self.blocks, encoder = state, table, blocks, state.encoder
        self._new = {}
        for column in table.levels.keys() - set(encoder.grouped_columns):
            known = encoder.levels[column].by_name if column in encoder.levels else {}
            self._new[column] = np.array([name not in known for name in table.levels[column]], bool)

    def columns(self, arrivals: Mapping[int, int] | None = None) -> list[int] | None:
        """What `regroup` is to be given, if it is needed, after so many new levels or all."""
        state, encoder = self.state, self.state.encoder
        levels = {column: len(term.by_name) for column, term in encoder.levels.items()}
        for column, is_new in self._new.items():
            if count := int(is_new.sum()) if arrivals is None else arrivals[column]:
                levels[column] = levels.get(column, 0) + count
        columns = crowded(state.options, self.blocks, encoder.width, levels)
        return None if encoder.groups and not columns else columns

    def first_row(self) -> int:
        """The first row that needs `regroup`, or the number of rows."""
        if self.columns() is None:
            return len(self.table)
        rows = {
            column: self.table.first_rows(column)[is_new] for column, is_new in self._new.items()
        }

        def is_needed(row: int) -> bool:
            arrivals = {column: int(np.count_nonzero(each <= row)) for column, each in rows.items()}
            return self.columns(arrivals) is not None

        return bisect_left(range(len(self.table)), True, key=is_needed)


def regroup(learner: Learner, columns: list[int]) -> None:
    """Give a draft grouped beliefs, in which these columns are among the groups."""
    state, upkeep, old = learner.state, learner.upkeep, learner.state.encoder
    encoder, order = old.regrouped(columns)
    staying, levels = order[: encoder.size], order[encoder.size :]
    frequencies, beliefs = state.frequencies(), state.correlated

    history = unseen_levels(old.total_size)
    history[:, FREQUENCY], elapsed = frequencies, upkeep.drift(state).elapsed
    if isinstance(upkeep, DenseWarmUp):
        has_begun = np.flatnonzero(np.isfinite(upkeep.first_times))
        history[has_begun, FIRST_SEEN], history[has_begun, LAST_SEEN] = (
            upkeep.first_times[has_begun],
            elapsed,
        )
    if isinstance(beliefs, GroupedBeliefs):
        history[old.size :] = beliefs.table[:, :FIRST_EFFECT]
    members = [regrouped(_member(beliefs, m), staying, levels) for m in range(len(state.noises))]

    state.prior = state.prior.reordered(state.roles(), order, encoder.size)
    state.beliefs = GroupedBeliefs.of(
        members, history[levels], state.options.has_static_member, elapsed
    )
    state.encoder, state.counts = encoder, frequencies[staying]
    state.sightings = state.sightings.holding(encoder, state.sightings.surpluses(old)[order])
    state.scaling = replace(state.scaling, places=encoder.numbers.places)
    rows = upkeep.history
    if rows is None and isinstance(upkeep, Replay) and upkeep.memory:
        sample = upkeep.memory.sample()
        rows = sample.rows if sample and len(sample.rows) == state.count else None
    if rows is not None:
        rows = replace(rows, inputs=old.recoded(rows.inputs, encoder, np.argsort(order)))
    if isinstance(upkeep, DenseWarmUp):
        first_times = upkeep.first_times[staying]
        learner.upkeep = replace(upkeep, history=rows, first_times=first_times, lagged=None)
    else:
        assert isinstance(upkeep, Retuning)
        kept = (
            upkeep.tuned,
            upkeep.recent,
            upkeep.next_tuning,
            rows,
            upkeep.chi_square,
            upkeep.rescaled,
        )
        learner.upkeep = GroupedRetuning(*kept)


def _member(beliefs: DenseBeliefs | GroupedBeliefs, m: int) -> Grouped:
    """One member as a grouped belief. Each class of a dense one keeps its block of precision."""
    if isinstance(beliefs, GroupedBeliefs):
        return beliefs.member(m)
    belief, blocks = beliefs.members[m], beliefs.blocks
    mean, root = belief.mean.reshape(blocks, -1), belief.covariance_root()
    size = mean.shape[1]
    root = root + np.diag(LEAST_VARIANCE**0.5 * ~root.any(axis=1))
    if blocks > 1:
        whitening = np.linalg.inv(root).reshape(len(root), blocks, size).swapaxes(0, 1)
        root = np.linalg.inv(np.linalg.qr(whitening, "r"))
    none = np.zeros((blocks, 0))
    return Grouped(mean, root.reshape(blocks, size, size), none, np.zeros((blocks, 0, size)), none)
