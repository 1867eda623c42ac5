"""The kinds of term. Each turns some columns into weights, and knows their places and names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Indices
from cmgf.kernel.layout import CATEGORY, UNSEEN

# The kinds of weight. The prior expects those of a kind to be of about the same size.
INTERCEPTS, NUMBERS, INDICATORS, LEVELS = range(4)
NO_COLUMN = -1


@cache
def _murmurhash() -> Callable[[str], int]:
    from sklearn.utils import murmurhash3_32  # slow to import, and few models hash

    return murmurhash3_32


class Weight(NamedTuple):
    """One weight of a block. Sorting weights puts them in the order in which they are shown."""

    column: int
    is_for_missing: bool
    level: str | None
    place: int
    name: str


class Layout(NamedTuple):
    """By column, the place of its number or how it codes levels, and that of its indicator.

    The indicator is of a missing cell or, in a late column, of a present one.
    """

    number_places: Indices
    missing_places: Indices


class Term(ABC):
    """A block of weights. A weight's place never changes, so a block need not be contiguous."""

    @property
    @abstractmethod
    def places(self) -> Indices:
        """Where its weights are in a belief's block."""

    @abstractmethod
    def weights(self, column_name: Callable[[int], str]) -> Iterator[Weight]:
        """Those of its weights that have names."""

    def lay_out(self, layout: Layout) -> None:  # noqa: B027 (most terms need nothing)
        """Tell the kernel how to read the term's columns."""


class Intercept(Term):
    """The weight of a constant 1, which is always at place 0."""

    @property
    def places(self) -> Indices:
        return np.zeros(1, np.int64)

    def weights(self, column_name: Callable[[int], str]) -> Iterator[Weight]:
        yield Weight(NO_COLUMN, False, None, 0, "intercept")


@dataclass(frozen=True, eq=False)
class _OnePerColumn(Term):
    columns: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    at: Indices = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def places(self) -> Indices:
        return self.at

    def extended(self, columns: Indices, start: int) -> Self:
        """The term with more columns, whose places count up from `start`."""
        places = np.arange(start, start + len(columns))
        return type(self)(np.append(self.columns, columns), np.append(self.at, places))

    def moved(self, new_places: Indices) -> Self:
        """The term once each weight has gone to its entry in `new_places`."""
        return type(self)(self.columns, new_places[self.at])


class Numbers(_OnePerColumn):
    """A weight for each numeric column. One that has shown only two values is an indicator."""

    def weights(self, column_name: Callable[[int], str]) -> Iterator[Weight]:
        for column, place in zip(self.columns.tolist(), self.at.tolist(), strict=True):
            yield Weight(column, False, None, place, column_name(column))

    def lay_out(self, layout: Layout) -> None:
        layout.number_places[self.columns] = self.at


class Missing(_OnePerColumn):
    """A weight for each column that has had a missing cell."""

    def weights(self, column_name: Callable[[int], str]) -> Iterator[Weight]:
        for column, place in zip(self.columns.tolist(), self.at.tolist(), strict=True):
            yield Weight(column, True, None, place, f"{column_name(column)} is missing")

    def lay_out(self, layout: Layout) -> None:
        layout.missing_places[self.columns] = self.at


class Present(_OnePerColumn):
    """A weight for each late numeric column, which its rows have whatever their value."""

    def weights(self, column_name: Callable[[int], str]) -> Iterator[Weight]:
        for column, place in zip(self.columns.tolist(), self.at.tolist(), strict=True):
            yield Weight(column, True, None, place, f"{column_name(column)} is present")

    def lay_out(self, layout: Layout) -> None:
        layout.missing_places[self.columns] = self.at


@dataclass(frozen=True, eq=False)
class Levels(Term):
    """A weight for each level of one category column."""

    column: int
    by_name: dict[str, int]  # each level's place

    @property
    def places(self) -> Indices:
        return np.array(list(self.by_name.values()), np.int64)

    def extended(self, levels: list[str], start: int) -> Self:
        """The term with more levels, whose places count up from `start`."""
        new = {level: place for place, level in enumerate(levels, start)}
        return type(self)(self.column, self.by_name | new)

    def moved(self, new_places: Indices) -> Self:
        """As for other terms, but a level whose new place is `UNSEEN` is dropped."""
        pairs = zip(self.by_name, new_places[self.places].tolist(), strict=True)
        return type(self)(self.column, {level: at for level, at in pairs if at != UNSEEN})

    def weights(self, column_name: Callable[[int], str]) -> Iterator[Weight]:
        for level, place in self.by_name.items():
            yield Weight(self.column, False, level, place, f"{column_name(self.column)}={level}")

    def lay_out(self, layout: Layout) -> None:
        layout.number_places[self.column] = CATEGORY


@dataclass(frozen=True, eq=False)
class Hashed(Term):
    """Weights that are shared by all the levels for which the names ran out."""

    start: int
    buckets: int

    @property
    def places(self) -> Indices:
        return np.arange(self.start, self.start + self.buckets)

    def place(self, column: int, level: str) -> int:
        """The place of a level's bucket. Saved models depend on this formula."""
        return self.start + abs(_murmurhash()(f"{column}={level}")) % self.buckets

    def weights(self, column_name: Callable[[int], str]) -> Iterator[Weight]:
        yield from ()
