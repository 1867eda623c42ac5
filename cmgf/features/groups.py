"""The levels of a grouped model's large columns, which are rows of its belief's table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from typing import Self

import numpy as np

from cmgf.arrays import Indices, Vector
from cmgf.features.record import Cached
from cmgf.kernel.layout import UNSEEN


@dataclass(frozen=True, eq=False)
class Groups(Cached):
    """For each grouped column, its levels' rows by name, and how many levels it has.

    A batch that brings one new level must not cost a copy of a million. So `extended` adds to the
    same dicts, and each version of the groups ignores the entries past its own `counts`.
    """

    by_name: dict[int, dict[str, int]]
    counts: dict[int, int]

    @cached_property
    def size(self) -> int:
        """The number of levels in all."""
        return sum(self.counts.values())

    @property
    def named(self) -> int:
        """The number of levels in the dicts, those of later versions included."""
        return sum(map(len, self.by_name.values()))

    @property
    def is_latest(self) -> bool:
        return self.named == self.size

    @cached_property
    def columns(self) -> Indices:
        """The column of the level in each row of the table."""
        columns = np.empty(self.size, np.int64)
        for column, rows in self.by_name.items():
            columns[np.fromiter(rows.values(), np.int64, self.counts[column])] = column
        return columns

    def levels(self, column: int) -> Iterator[tuple[str, int]]:
        """A column's levels, each with its row."""
        return islice(self.by_name[column].items(), self.counts[column])

    def rows(self, column: int, names: list[str]) -> Vector:
        """The row of each of a column's levels, or `UNSEEN`."""
        rows = np.array(list(map(self.by_name[column].get, names)), float)
        return np.where(rows < self.size, rows, UNSEEN)

    def copy(self) -> Self:
        """The same groups, in dicts of their own."""
        return type(self)(
            {column: dict(self.levels(column)) for column in self.counts}, self.counts
        )

    def extended(self, levels: Mapping[int, list[str]]) -> Self:
        """The groups with more levels, by column. They take the next rows, column by column."""
        by_name = dict(self.by_name if self.is_latest else self.copy().by_name)
        counts, start = dict(self.counts), self.size
        for column in dict.fromkeys([*counts, *levels]):
            names = levels.get(column, [])
            by_name.setdefault(column, {}).update(zip(names, count(start)))
            counts[column], start = counts.get(column, 0) + len(names), start + len(names)
        return type(self)(by_name, counts)

    def columns_since(self, earlier: Self) -> Indices:
        """The column of each level that one call of `extended` added to the `earlier` groups."""
        added = [count - earlier.counts.get(column, 0) for column, count in self.counts.items()]
        return np.repeat(list(self.counts), added).astype(np.int64)
