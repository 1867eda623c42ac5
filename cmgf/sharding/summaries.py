"""What some shards hold: the terms of their columns, and the statistics that set the scaling."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.arrays import Indices, Matrix
from cmgf.features.encoder import Encoder, NewWeights
from cmgf.features.groups import Groups
from cmgf.features.quantiles import NumberStats
from cmgf.features.stats import ColumnStats, Order
from cmgf.kernel.layout import FREQUENCY
from cmgf.learning.grouped.regrouping import crowded, regroup
from cmgf.learning.intake import check_room
from cmgf.learning.learner import Learner
from cmgf.learning.options import Options
from cmgf.learning.state import State
from cmgf.responses.base import Response
from refimpl import InputError


@dataclass(frozen=True, eq=False)
class Summary:
    """`first` names the first of the shards. `stats` are those of the encoder's numbers."""

    first: str
    encoder: Encoder
    stats: NumberStats
    target: ColumnStats
    order: Order
    count: int
    counts: Matrix  # the state's `frequencies`, and the surpluses of its `Sightings`

    @classmethod
    def of(cls, name: str, state: State) -> Self:
        """The summary of the rows that a state has seen. It holds none of their cells or labels."""
        order = replace(state.order, last=None)
        parts = state.encoder, state.stats.without_values(), state.target, order, state.count
        surpluses = state.sightings.surpluses(state.encoder)
        return cls(name, *parts, np.column_stack([state.frequencies(), surpluses]))

    def plus(self, other: Self) -> Self:
        """The summary of both, with the columns in the order of this one."""
        ours, theirs, at = self.encoder, other.encoder, self._columns_of(other)
        for their_column, column in enumerate(at.tolist()):
            if {ours.kind(column), theirs.kind(their_column)} == {"number", "category"}:
                raise InputError(
                    f"column {ours.column_name(column)!r} holds numbers in some shards and text in "
                    f"others, from {other.first} on: give it one type in all of them"
                )
        levels = {column: set(term.by_name) for column, term in ours.categories.items()}
        for their_column, term in theirs.categories.items():
            levels.setdefault(int(at[their_column]), set()).update(term.by_name)
        numbers = np.union1d(ours.numbers.columns, at[theirs.numbers.columns])
        missing = np.union1d(ours.missing.columns, at[theirs.missing.columns])
        new = NewWeights(
            numbers, {column: sorted(levels[column]) for column in sorted(levels)}, missing
        )
        groups = Groups({}, {}).extended({column: [] for column in new.levels})
        both = Encoder(
            ours.width, ours.names, ours.has_intercept, groups=groups, reading=ours.reading
        ).extended(new)

        def placed(stats: NumberStats, columns: Indices) -> NumberStats:
            return stats.placed(np.searchsorted(numbers, columns), len(numbers))

        stats = placed(self.stats, ours.numbers.columns)
        squared_steps = self.order.squared_steps + other.order.squared_steps
        counts = self._counts_in(both, np.arange(ours.width)) + other._counts_in(both, at)
        return replace(
            self,
            encoder=both,
            stats=stats.merged(placed(other.stats, at[theirs.numbers.columns])),
            target=self.target.merged(other.target),
            order=Order(self.order.stats.merged(other.order.stats), squared_steps),
            count=self.count + other.count,
            counts=counts,
        )

    def _counts_in(self, both: Encoder, columns: Indices) -> Matrix:
        """The counts at the places of an encoder in which our columns are these."""
        counts, missing = np.zeros((both.total_size, 2)), self.encoder.missing
        counts[both.layout.missing_places[columns[missing.columns]]] = self.counts[missing.places]
        for column, term in self.encoder.categories.items():
            places = both.categories[int(columns[column])].by_name
            counts[[places[name] for name in term.by_name]] = self.counts[term.places]
        return counts

    def _columns_of(self, other: Self) -> Indices:
        """Which of our columns each of the other's is."""
        ours, theirs = (
            {encoder.column_name(column): column for column in range(encoder.width)}
            for encoder in (self.encoder, other.encoder)
        )
        if odd := sorted(ours.keys() ^ theirs.keys()):
            raise InputError(
                f"{self.first} and {other.first} must have the same columns, but only one of "
                f"them has {odd[:10]}"
            )
        return np.array([ours[name] for name in theirs], np.int64)

    def learner(self, options: Options, response: Response) -> Learner:
        """The learner that one process would have after a look at all the rows."""
        seen, blocks = self.encoder, response.blocks
        learner = Learner.starting(options, response, seen.width, seen.names)
        if (columns := crowded(options, blocks, seen.width, seen.level_counts)) is not None:
            regroup(learner, columns)
        levels = {column: sorted(term.by_name) for column, term in sorted(seen.categories.items())}
        new = NewWeights(seen.numbers.columns, levels, seen.missing.columns)
        encoder = replace(learner.state.encoder, reading=seen.reading).extended(new)
        check_room(encoder, blocks, 1)
        typical = np.zeros((1, encoder.width))
        typical[0, encoder.numbers.columns] = self.stats.usual().stats.mean
        learner.grow(encoder, typical)
        state, (counts, surpluses) = (
            learner.state,
            self._counts_in(encoder, np.arange(seen.width)).T,
        )
        state.sightings = state.sightings.holding(encoder, surpluses)
        state.stats, state.target, state.order = self.stats, self.target, self.order
        state.count, state.counts = self.count, counts[: encoder.size]
        if encoder.groups:
            state.grouped.table[:, FREQUENCY] = counts[encoder.size :]
        return learner


def added(first: Summary | None, second: Summary | None) -> Summary | None:
    """The sum of two, where None is that of an empty shard."""
    return first.plus(second) if first and second else first or second
