"""A model's columns and their terms, and how a table's cells are coded for the kernel."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from cmgf.arrays import Indices, Matrix, Vector
from cmgf.features.frames import Table
from cmgf.features.groups import Groups
from cmgf.features.reading import Reading
from cmgf.features.record import Cached
from cmgf.features.scaling import Scaling
from cmgf.features.terms import (
    INDICATORS,
    INTERCEPTS,
    LEVELS,
    NO_COLUMN,
    NUMBERS,
    Hashed,
    Intercept,
    Layout,
    Levels,
    Missing,
    Numbers,
    Present,
    Term,
    Weight,
)
from cmgf.kernel.layout import GROUPED, UNSEEN

# Rows of coded cells, (rows, columns). A level is the place of its weight, or its row among the
# groups, and NaN is missing.
Coded: TypeAlias = Matrix | sparse.csr_array


class NewWeights(NamedTuple):
    """Numeric columns, levels by column, and columns with a missing cell, that have no weight."""

    numbers: Indices
    levels: dict[int, list[str]]
    missing: Indices


class Roles(NamedTuple):
    """Each weight's kind, and its column if it is a level. The grouped ones follow `ordinary`."""

    kinds: Indices
    columns: Indices
    ordinary: int


@dataclass(frozen=True, eq=False)
class Encoder(Cached):
    """The columns, which have no `names` if they came as an array, and their terms.

    `buckets` is 0 for a dense belief, whose every level has a name. A compact one names only so
    many, and then `hashed` takes the others. A grouped belief has `groups`, whose levels have no
    place in a block: where all the weights are listed, they come after its `size` places.

    The last `late` columns came after the first batch. A missing cell in one adds nothing.
    """

    width: int
    names: tuple[str, ...] | None
    has_intercept: bool
    numbers: Numbers = field(default_factory=Numbers)
    levels: dict[int, Levels] = field(default_factory=dict)
    missing: Missing = field(default_factory=Missing)
    buckets: int = 0
    hashed: Hashed | None = None
    groups: Groups | None = None
    reading: Reading = field(default_factory=Reading)
    late: int = 0
    present: Present = field(default_factory=Present)

    @property
    def first_late(self) -> int:
        """The number of columns that the model began with."""
        return self.width - self.late

    @cached_property
    def columns(self) -> dict[str, int]:
        """Each named column's number."""
        return {name: column for column, name in enumerate(self.names or ())}

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        intercept = [Intercept()] if self.has_intercept else []
        hashed = [self.hashed] if self.hashed else []
        return *intercept, self.numbers, *self.levels.values(), self.missing, self.present, *hashed

    @cached_property
    def named(self) -> int:
        """How many weights of a block have names. They take the first places."""
        return sum(len(term.places) for term in self.terms if term is not self.hashed)

    @cached_property
    def size(self) -> int:
        """The number of places in a block."""
        return self.hashed.start + self.hashed.buckets if self.hashed else self.named

    @property
    def total_size(self) -> int:
        """The number of weights in a block, with the grouped levels."""
        return self.size + (self.groups.size if self.groups else 0)

    @property
    def grouped_columns(self) -> list[int]:
        return list(self.groups.counts) if self.groups else []

    @property
    def level_counts(self) -> dict[int, int]:
        """How many named levels each category column has."""
        counts = {column: len(term.by_name) for column, term in self.levels.items()}
        return counts | (self.groups.counts if self.groups else {})

    @property
    def is_compact(self) -> bool:
        return self.buckets > 0

    @property
    def takes_sparse_rows(self) -> bool:
        """Whether coded rows are compressed, as those of a compact model of an array are."""
        return self.is_compact and self.names is None

    @cached_property
    def layout(self) -> Layout:
        """How the kernel reads each named column. An array's columns need no table."""
        layout = Layout(*np.full((2, self.width if self.names else 0), UNSEEN))
        for term in self.terms if self.names else ():
            term.lay_out(layout)
        layout.number_places[self.grouped_columns] = GROUPED
        return layout

    def roles(self, scaling: Scaling) -> Roles:
        """What each weight of a block is, for the prior.

        For a compact belief these are the first two, since all but the intercept are alike.
        """
        size = min(self.size, 2) if self.is_compact else self.total_size
        kinds, columns = np.full(size, INDICATORS), np.full(size, NO_COLUMN)
        kinds[: self.has_intercept] = INTERCEPTS
        if self.is_compact:
            return Roles(kinds, columns, size)
        kinds[scaling.places[scaling.is_graded]] = NUMBERS
        columns[: self.size] = self.level_columns()
        if self.groups:
            columns[self.size :] = self.groups.columns
        kinds[columns != NO_COLUMN] = LEVELS
        return Roles(kinds, columns, self.size)

    def level_columns(self) -> Indices:
        """By place in a dense block, the column of a level, or `NO_COLUMN` for any other weight."""
        columns = np.full(self.size, NO_COLUMN)
        for column, term in self.levels.items():
            columns[term.places] = column
        return columns

    def column_name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}"

    def kind(self, column: int) -> str | None:
        """The column's kind: "number", "category", or None if it has only been missing."""
        if column in self.levels or column in self.grouped_columns:
            return "category"
        return "number" if not self.names or self.layout.number_places[column] >= 0 else None

    def weights(self, columns: Indices | None = None) -> list[Weight]:
        """The named weights in the order in which they are shown; of an array, those `columns`."""
        terms = self.terms
        if columns is not None:
            terms = (*terms[: self.has_intercept], Numbers(columns, self.numbers.places[columns]))
        return sorted(weight for term in terms for weight in term.weights(self.column_name))

    @cached_property
    def categories(self) -> dict[int, Levels]:
        """Each category column's named levels, with their places among all of a block's weights."""
        categories = dict(self.levels)
        if groups := self.groups:
            for column in groups.counts:
                places = {level: self.size + row for level, row in groups.levels(column)}
                categories[column] = Levels(column, places)
        return categories

    def with_columns(self, names: Iterable[str]) -> Self:
        """The encoder with those of these columns that it lacks, as late ones without weights."""
        if not (new := [name for name in names if name not in self.columns]):
            return self
        assert self.names is not None
        late, width = self.late + len(new), self.width + len(new)
        wider = replace(self, names=(*self.names, *new), width=width, late=late)
        return wider._knowing(self.columns | dict(zip(new, count(self.width))))

    def with_reading(self, reading: Reading) -> Self:
        """The encoder with this reading, which is itself if that is its own."""
        if reading is self.reading:
            return self
        return replace(self, reading=reading)._knowing(self.columns)

    def _knowing(self, columns: dict[str, int]) -> Self:
        """Fill the cache of `columns`, so that thousands of names are not numbered again."""
        vars(self)["columns"] = columns
        return self

    def extended(self, new: NewWeights) -> Self:
        """The encoder with these weights at its next places."""
        if not (len(new.numbers) or len(new.missing) or any(new.levels.values())):
            return self
        numbers = self.numbers.extended(new.numbers, self.named)
        start = self.named + len(new.numbers)
        levels, grouped = dict(self.levels), {}
        for column, names in new.levels.items():
            if names and column in self.grouped_columns:
                grouped[column] = names
            elif names:
                levels[column] = levels.get(column, Levels(column, {})).extended(names, start)
                start += len(names)
        missing = self.missing.extended(new.missing, start)
        late_numbers = new.numbers[new.numbers >= self.first_late]
        present = self.present.extended(late_numbers, start + len(new.missing))
        groups = self.groups.extended(grouped) if self.groups and grouped else self.groups
        longer = replace(
            self, numbers=numbers, levels=levels, missing=missing, present=present, groups=groups
        )
        return longer._knowing(self.columns)

    def moved(self, new_places: Indices) -> Self:
        """The encoder once each named weight has gone to its entry in `new_places`.

        A level whose entry is `UNSEEN` is dropped. The groups stay as they are.
        """
        return replace(
            self,
            numbers=self.numbers.moved(new_places),
            levels={column: term.moved(new_places) for column, term in self.levels.items()},
            missing=self.missing.moved(new_places),
            present=self.present.moved(new_places),
        )

    def regrouped(self, columns: list[int]) -> tuple[Self, Indices]:
        """The encoder with these columns among its groups too.

        Also returns the place that each weight of a block had before, in their new order.
        """
        moving = {column: self.levels[column] for column in columns if column in self.levels}
        groups = self.groups or Groups({}, {})
        names = {
            column: list(moving[column].by_name) if column in moving else [] for column in columns
        }
        leaving = [place for term in moving.values() for place in term.by_name.values()]
        staying = np.setdiff1d(np.arange(self.size), leaving)
        levels = {column: term for column, term in self.levels.items() if column not in moving}
        encoder = replace(self, levels=levels, groups=groups.extended(names))
        already = self.size + np.arange(groups.size)
        order = np.concatenate([staying, already, leaving]).astype(np.int64)
        return encoder.moved(np.argsort(order)), order

    def place(self, column: int, level: str) -> int:
        """The place of a level's weight, or `UNSEEN`."""
        if self.groups and column in self.groups.counts:
            row = int(self.groups.rows(column, [level])[0])
            return row if row == UNSEEN else self.size + row
        place = self.levels[column].by_name.get(level) if column in self.levels else None
        if place is not None:
            return place
        return self.hashed.place(column, level) if self.hashed else UNSEEN

    def coded(self, table: Table) -> Coded:
        """The cells of a table whose columns are the encoder's, with each level as its place."""
        if self.takes_sparse_rows and not table.is_sparse:
            return sparse.csr_array(table.cells)
        unknown = set(np.flatnonzero(self.layout.number_places == UNSEEN).tolist())
        cells = table.cells.copy() if table.levels or unknown else table.cells
        if unknown and not self.is_compact:
            # A numeric column adds nothing to a dense model until it has varied.
            cells[:, sorted(unknown - table.levels.keys())] *= 0
        for column, names in table.levels.items():
            if self.groups and column in self.groups.counts:
                places = np.append(self.groups.rows(column, names), np.nan)
            else:
                places = np.array([*(self.place(column, name) for name in names), np.nan])
            cells[:, column] = places[np.nan_to_num(cells[:, column], nan=-1).astype(int)]
        return cells

    def recoded(self, cells: Matrix, new: Self, new_places: Indices) -> Matrix:
        """Our coded cells as those of a `new` encoder, given where each weight has gone in it."""
        cells = cells.copy()
        for column in self.level_counts.keys() & range(cells.shape[1]):
            has_level = cells[:, column] >= 0
            old_start, new_start = (
                0 if column in each.levels else each.size for each in (self, new)
            )
            places = new_places[old_start + cells[has_level, column].astype(np.int64)]
            cells[has_level, column] = np.where(places == UNSEEN, UNSEEN, places - new_start)
        return cells

    def number_cells(self, cells: Matrix) -> Matrix:
        """The cells of the numeric columns, in the order of `numbers`."""
        return cells if self.names is None else cells[:, self.numbers.columns]

    def counted(self, cells: Matrix, weights: Vector) -> Vector:
        """By place, the total weight of the rows that have each named level or indicator."""
        counts = np.zeros(self.named)
        counts[self.missing.places] = weights @ np.isnan(cells[:, self.missing.columns])
        if self.late:
            counts[self.present.places] = weights @ ~np.isnan(cells)[:, self.present.columns]
        for column in self.levels:
            places = np.fmin(cells[:, column], self.named).astype(np.int64)
            places[places == UNSEEN] = self.named
            counts += np.bincount(places, weights, self.named + 1)[:-1]
        return counts

    def places_reached(self, cells: Coded) -> Indices:
        """At least all the rows of the belief's table that these rows of cells have an entry in."""
        if self.groups:
            rows = cells[:, self.grouped_columns]
            return rows[rows >= 0].astype(np.int64)
        if not isinstance(cells, np.ndarray):
            return np.append(0, cells.indices + self.has_intercept)
        levels = cells[:, list(self.levels)]
        return np.append(np.arange(self.named), levels[levels >= self.named].astype(np.int64))

    def change_of_scale(self, old: Scaling, new: Scaling) -> Matrix:
        """M, (size, size), such that a row's inputs under `new` are M times those under `old`.

        Weights go the other way: those under `old` are M' times those under `new`. So M carries a
        dense belief from one scaling to another exactly.
        """
        places, inverse, matrix = self.numbers.places, new.inverse, np.eye(self.size)
        matrix[places, places] = np.where(old.scale > 0, old.scale * inverse, 1)
        shifts = (old.centre - new.centre) * inverse
        is_late = self.numbers.columns >= self.first_late
        if self.has_intercept:
            matrix[places, 0] = np.where(is_late, 0, shifts)
        # A late column's shift reaches only the rows that have it.
        matrix[places[is_late], self.present.places] = shifts[is_late]
        if len(self.missing.columns):
            # A missing cell's input stays at 0, so the weight for being missing undoes the shift.
            missing = self.layout.missing_places[self.numbers.columns]
            can_lack = (missing != UNSEEN) & ~is_late
            matrix[places[can_lack], missing[can_lack]] = -shifts[can_lack]
        return matrix
