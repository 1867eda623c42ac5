"""The terms of a model too wide to name them all, and its rows as sparse inputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils import murmurhash3_32

from cmgf.features.frames import Table
from cmgf.features.vocabulary import INTERCEPT, UNSEEN, Term, Vocabulary
from cmgf.limits import MAX_NAMED_LEVELS
from refimpl import InputError


@dataclass(frozen=True, eq=False)
class WideVocabulary(Vocabulary):
    """The named terms, then places with no name: an array's columns, or buckets for levels.

    Once the names have run out, a frame's new levels are `hashed` into the `buckets`.
    """

    buckets: int = 0
    hashed: bool = False

    @property
    def start(self) -> int:
        """The first place with no name. Before it is room for every term a frame can bring."""
        return 1 + MAX_NAMED_LEVELS + 2 * self.width if self.hashed else len(self.terms)

    @property
    def size(self) -> int:
        return self.start + (self.width if self.names is None else self.buckets * self.hashed)

    @cached_property
    def names_left(self) -> int:
        return MAX_NAMED_LEVELS - sum(term.kind == "level" for term in self.terms)

    def kind(self, column: int) -> str | None:
        if self.names is None:
            return "number"
        return self.kinds.get(column)

    def term(self, place: int) -> Term:
        return self.terms[place] if place < self.start else Term(place - self.start, "number")

    def grown(self, table: Table, blocks: int) -> Self:
        if self.names is None:
            return self
        if self.hashed:
            fresh = {j: [] if j in self.kinds else names for j, names in table.levels.items()}
            table = replace(table, levels=fresh)
        # The names go to the levels that come first, however the rows are cut into batches.
        born = {j: _first_rows(table, j) for j, names in table.levels.items() if names}
        new = self.new_terms(replace(table, levels=table.levels | {j: [*born[j]] for j in born}))
        levels = [term for term in new if term.kind == "level"]
        if len(levels) <= max(self.names_left, 0):
            return replace(self, terms=self.terms + new) if new else self
        levels.sort(key=lambda term: (born[term.column][term.level], term.column))
        # A column's first level is always named, which marks the column as a category.
        firsts = {term.column: term for term in reversed(levels) if term.column not in self.kinds}
        named = {*levels[: max(self.names_left, 0)], *firsts.values()}
        new = tuple(term for term in new if term.kind != "level" or term in named)
        return replace(self, terms=self.terms + new, hashed=True)

    def place(self, column: int, level: str) -> int:
        place = super().place(column, level)
        if place != UNSEEN or not self.hashed:
            return place
        return self.start + abs(murmurhash3_32(f"{column}={level}")) % self.buckets

    def coded(self, table: Table) -> sparse.csr_array:
        """An aligned table's unscaled inputs. An extra last column counts the unseen terms."""
        count, shape = len(table), (len(table), self.size + 1)
        if self.names is None:
            if not table.is_sparse and table.names and np.isnan(table.cells).any():
                raise InputError("the model learnt from arrays, so X can have no missing cell")
            cells = table.cells if table.is_sparse else sparse.csr_array(table.cells)
            data, places, ends = cells.data, cells.indices + self.start, cells.indptr
            if self.start:
                data, places = np.insert(data, ends[:-1], 1), np.insert(places, ends[:-1], 0)
                ends = ends + np.arange(count + 1)
            return sparse.csr_array((data, places, ends), shape)
        cells = super().coded(table)
        numbers = np.nan_to_num(cells[:, self.number_columns])
        at = np.nonzero(numbers)
        rows, places = self.indicators(cells)
        everywhere = np.arange(count * (INTERCEPT in self.index))
        rows = np.concatenate([at[0], rows, everywhere])
        places = np.concatenate([self.number_terms[at[1]], places % shape[1], 0 * everywhere])
        data = np.append(numbers[at], np.ones(len(rows) - len(at[0])))
        return sparse.csr_array((data, (rows, places)), shape)


def _first_rows(table: Table, column: int) -> dict[str, int]:
    """The row in which each level first comes, for just more levels than can have a name."""
    codes, rows = np.unique(np.nan_to_num(table.cells[:, column], nan=-1), return_index=True)
    codes, rows, names = codes[codes >= 0].astype(int), rows[codes >= 0], table.levels[column]
    earliest = np.sort(np.argsort(rows)[: MAX_NAMED_LEVELS + 1])
    return {names[code]: row for code, row in zip(codes[earliest], rows[earliest], strict=True)}
