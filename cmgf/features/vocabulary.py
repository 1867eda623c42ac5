"""The terms that a table's columns give rise to. Each has one weight, or one for each class."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cmgf.features.frames import Table, level_name
from cmgf.features.record import Cached
from cmgf.limits import MAX_WEIGHTS
from refimpl import InputError, LimitError
from refimpl.model.arrays import Array

KINDS = ("intercept", "number", "level", "missing")
UNSEEN = -1  # stands for a term that the vocabulary lacks


class Term(NamedTuple):
    """The intercept, a column's number, one of its levels, or the fact that its cell is missing."""

    column: int
    kind: str
    level: str = ""


INTERCEPT = Term(-1, "intercept")


@dataclass(frozen=True, eq=False)
class Vocabulary(Cached):
    """The columns, and their terms. New terms go at the end, so a term's index never changes."""

    width: int
    names: tuple[str, ...] | None
    terms: tuple[Term, ...]

    @cached_property
    def index(self) -> dict[Term, int]:
        return {term: t for t, term in enumerate(self.terms)}

    @cached_property
    def kinds(self) -> dict[int, str]:
        """'number' or 'category', for each column that has had a cell."""
        names = {"number": "number", "level": "category"}
        return {term.column: names[term.kind] for term in self.terms if term.kind in names}

    @cached_property
    def name_set(self) -> frozenset[str]:
        return frozenset(self.names or ())

    @cached_property
    def level_terms(self) -> dict[int, dict[str, int]]:
        """For each category column, the term of each level."""
        found: dict[int, dict[str, int]] = {}
        for t, term in enumerate(self.terms):
            if term.kind == "level":
                found.setdefault(term.column, {})[term.level] = t
        return found

    @cached_property
    def number_terms(self) -> Array:
        return np.flatnonzero([term.kind == "number" for term in self.terms])

    @cached_property
    def number_columns(self) -> Array:
        return np.array([self.terms[t].column for t in self.number_terms], int)

    @cached_property
    def category_columns(self) -> Array:
        return np.array([j for j, kind in self.kinds.items() if kind == "category"], int)

    @cached_property
    def missing_terms(self) -> Array:
        """Each column's term for a missing cell."""
        return np.array(
            [self.index.get(Term(j, "missing"), UNSEEN) for j in range(self.width)], int
        )

    @cached_property
    def plain(self) -> bool:
        """Whether the terms are just the intercept and every column's number, in order."""
        numbers = self.terms[INTERCEPT in self.index :]
        return numbers == tuple(Term(j, "number") for j in range(self.width))

    @property
    def size(self) -> int:
        """The number of weights in a block."""
        return len(self.terms)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}"

    def kind(self, column: int) -> str | None:
        return self.kinds.get(column)

    def term(self, place: int) -> Term:
        return self.terms[place]

    def display_order(self) -> list[int]:
        """The terms' indices by column and level, which is the same in any order of the rows."""
        keys = [(term.column, KINDS.index(term.kind), term.level) for term in self.terms]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def aligned(self, table: Table, owner: str) -> Table:
        """The table with its columns in this vocabulary's order, each of the kind that it had."""
        if not len(table) and table.names is None:
            empty = table.is_sparse and self.names is None and table.cells.shape[1] == self.width
            return table if empty else Table(np.empty((0, self.width)), self.names, {})
        if self.names is not None and table.names not in (None, self.names):
            table = self._by_name(table)
        if table.cells.shape[1] != self.width:
            raise InputError(
                f"X has {table.cells.shape[1]} features, but {owner} is expecting {self.width} "
                "features as input"
            )
        if table.is_sparse and self.names is not None:
            raise InputError("the model learnt from named columns, so X cannot be sparse")
        for j in table.levels:
            if self.kind(j) == "number":
                row = np.flatnonzero(~np.isnan(table.cells[:, j]))[0]
                raise InputError(
                    f"column {self.name(j)!r} has held numbers, but here it is text (row {row} is "
                    f"{table.levels[j][int(table.cells[row, j])]!r}): convert it to numbers"
                )
        for j in set(self.category_columns) - table.levels.keys():
            if table.names is None:
                raise InputError(f"column {self.name(j)!r} is a category: pass a frame or a dict")
            cells, present = table.cells.copy(), ~np.isnan(table.cells[:, j])
            values, cells[present, j] = np.unique(cells[present, j], return_inverse=True)
            table = Table(cells, table.names, table.levels | {j: list(map(level_name, values))})
        return table

    def _by_name(self, table: Table) -> Table:
        ours, theirs = self.names or (), {name: j for j, name in enumerate(table.names or ())}
        if lacking := [name for name in ours if name not in theirs]:
            raise InputError(f"X lacks the columns {lacking}, which the model was fitted with")
        if extra := sorted(theirs.keys() - set(ours)):
            raise InputError(
                f"X has the columns {extra}, which the model began without: drop them, or give "
                "them from the first row on, as None where they are missing"
            )
        order = [theirs[name] for name in ours]
        levels = {j: table.levels[old] for j, old in enumerate(order) if old in table.levels}
        return Table(table.cells[:, order], ours, levels)

    def grown(self, table: Table, blocks: int) -> Self:
        """The vocabulary with every term of an aligned table, for `blocks` weights a term."""
        # Checked once before a million terms are made.
        levels = Counter({j: len(names) for j, names in table.levels.items()})
        self.check_size(blocks, levels.total() if self.names else self.width, levels)
        new = self.new_terms(table)
        grown = replace(self, terms=self.terms + new) if new else self
        grown.check_size(blocks)
        return grown

    def new_terms(self, table: Table) -> tuple[Term, ...]:
        """The terms of an aligned table that the vocabulary lacks."""
        gaps = np.isnan(table.cells) if table.names else np.zeros((1, self.width), bool)
        numbers = [j for j in np.flatnonzero(~gaps.all(axis=0)).tolist() if j not in table.levels]
        found = [Term(j, "number") for j in numbers if len(table)]
        found += [Term(j, "level", name) for j, names in table.levels.items() for name in names]
        found += [Term(j, "missing") for j in np.flatnonzero(gaps.any(axis=0)).tolist()]
        return tuple(dict.fromkeys(term for term in found if term not in self.index))

    def check_size(self, blocks: int, least: int = 0, coming: Counter | None = None) -> None:
        """Refuse more weights than a dense covariance can hold, given the `coming` levels."""
        if (size := max(len(self.terms), least) * blocks) <= MAX_WEIGHTS:
            return
        known = Counter([-1, *(term.column for term in self.terms)])
        column, levels = Counter(known | (coming or Counter())).most_common(1)[0]
        cause = f". Column {self.name(column)!r} has {levels:,} levels" if levels > 2 else ""
        raise LimitError(
            f"the model would have at least {size:,} weights, past the limit of {MAX_WEIGHTS:,} "
            f"for a dense covariance{cause}. Use fewer columns or levels, or a diagonal covariance"
        )

    def coded(self, table: Table) -> Array:
        """An aligned table's cells, with each level replaced by the index of its term."""
        cells = table.cells.copy() if table.levels else table.cells
        for j, names in table.levels.items():
            terms = np.array([*(self.place(j, name) for name in names), np.nan])
            cells[:, j] = terms[np.nan_to_num(cells[:, j], nan=-1).astype(int)]
        return cells

    def place(self, column: int, level: str) -> int:
        """The index of a level's term."""
        return self.level_terms.get(column, {}).get(level, UNSEEN)

    def numbers(self, cells: Array) -> Array:
        """The cells of the number terms."""
        return cells if self.plain else cells[:, self.number_columns]

    def indicators(self, cells: Array) -> tuple[Array, Array]:
        """The row and the term of every level and missing cell."""
        rows, columns = np.nonzero(np.isnan(cells))
        levels = cells[:, self.category_columns]
        present = ~np.isnan(levels)
        return (
            np.concatenate([rows, np.nonzero(present)[0]]),
            np.concatenate([self.missing_terms[columns], levels[present].astype(int)]),
        )
