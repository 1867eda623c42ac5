"""Counts what one column holds, in bounded memory and whatever the order of the rows."""

import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.arrays import Flags, Indices, Vector, first_positions
from cmgf.columns import cells as parse
from cmgf.columns.cells import FORMS
from cmgf.columns.column import Place

Cell = tuple[int | Place, str]  # a row's number, and the text there

# The ways of writing a number that bear on a column's kind.
_PATTERNS = {
    "padded": r"^0\d+$",
    "bare": r"^-?\d+(\.0)?$",
    "percent": "%$",
    "lettered": r"^(\d+[A-Za-z]+\d*|[A-Za-z]+\d+[A-Za-z]*)(\.\d+)?$",
}
MOST_WORDS = 3  # that may stand for a missing number
_COUNTED_LEVELS = 1000
_SKETCH = 4096  # hashes, which give the number of distinct levels to within about 2%
_GLANCE = 64  # cells


@dataclass(frozen=True)
class Numbers:
    """The finite numbers in a column: how many, their sum and range, and how many are not zero."""

    count: int = 0
    total: float = 0.0
    least: float = np.inf
    most: float = -np.inf
    nonzero: int = 0
    whole: bool = True

    @classmethod
    def of(cls, values: Vector, counts: Indices | None = None) -> Self:
        """The summary of values that come so many times each, or once."""
        if not (is_finite := np.isfinite(values)).all():
            return cls.of(values[is_finite], None if counts is None else counts[is_finite])
        if not len(values):
            return cls()
        with np.errstate(over="ignore", invalid="ignore"):
            if counts is None:
                count, total, nonzero = len(values), values.sum(), np.count_nonzero(values)
            else:
                count, total, nonzero = counts.sum(), counts @ values, counts @ (values != 0)
        whole = all(np.array_equal(part, np.rint(part)) for part in (values[:_GLANCE], values))
        return cls(int(count), float(total), values.min(), values.max(), int(nonzero), whole)

    def plus(self, other: Self) -> Self:
        return type(self)(
            self.count + other.count,
            self.total + other.total,
            min(self.least, other.least),
            max(self.most, other.most),
            self.nonzero + other.nonzero,
            self.whole and other.whole,
        )

    @property
    def counts_rows(self) -> bool:
        """Whether the numbers have the range and the sum of a count of the rows, from 0 or 1."""
        n = self.count
        spans = self.whole and n >= 10 and self.least in (0, 1) and self.most - self.least == n - 1
        return spans and 2 * self.total == n * (self.least + self.most)


@dataclass
class Tally:
    """One column's cells. Text has its levels counted, and numbers too if `wants_levels`."""

    name: str
    wants_levels: bool = False
    filled: int = 0
    # The first levels, the cells that hold any level, and the least hashes of all the levels.
    levels: Counter[str] = field(default_factory=Counter)
    counted: int = 0
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    # How many cells match each of `_PATTERNS`, and how many hold a "stray" mark for a gap.
    marks: Counter[str] = field(default_factory=Counter)
    # By kind: how many cells are of it, and a cell that its two forms read differently.
    readable: Counter[str] = field(default_factory=Counter)
    ambiguous: dict[str, Cell] = field(default_factory=dict)
    # By form: the first cell that it cannot read, and a summary of those that it can.
    misfits: dict[str, Cell] = field(default_factory=dict)
    numbers: dict[str, Numbers] = field(default_factory=dict)
    # The first few texts that no form of number reads, and the forms that fail on another cell.
    words: Counter[str] = field(default_factory=Counter)
    ruled_out: frozenset[str] = frozenset()

    def add(self, cells: pa.Array, rows: Indices) -> pa.Array:
        """Count more cells. Returns them, as floats if nothing yet suggests another reading."""
        if (plain := parse.numbers_and_gaps(cells)) is None:
            self._add_encoded(cells, rows)
            return cells
        numbers = parse.with_nulls(plain)
        if numbers.null_count:
            is_filled = ~np.isnan(plain)
            self._add_plain(cells.filter(is_filled), rows[is_filled], plain[is_filled])
        else:
            self._add_plain(cells, rows, plain)
        if self.wants_levels or self.marks["padded"] or numbers.null_count == len(cells):
            counted = cells.drop_null().value_counts()
            self._count_levels(parse.as_text(counted.field(0)), counted.field(1).to_numpy())
            return cells
        if "number" in self.ambiguous and "comma" not in self.ruled_out:
            return cells
        return numbers

    def add_distinct(self, cells: pa.Array, counts: Indices, rows: Indices) -> None:
        """Count some different cells, which come so many times each, first in these `rows`."""
        if cells.type == pa.string():
            self._count_levels(cells, counts)
            self.marks["stray"] += int(counts @ parse.are_strays(cells))
        is_filled = parse.flags(parse.without_gaps(cells).is_valid())
        cells, counts, rows = cells.filter(is_filled), counts[is_filled], rows[is_filled]
        self.filled += int(counts.sum())
        for kind, forms in FORMS.items():
            readings = {form: parse.values(cells, form) for form in forms}
            is_readable = self._record(kind, cells, rows, readings, counts)
            if kind == "number" and len(self.words) <= MOST_WORDS:
                at = np.flatnonzero(~is_readable)[: MOST_WORDS + 1]
                words = map(str, cells.take(at).to_pylist())
                self.words.update(dict(zip(words, counts[at].tolist(), strict=True)))
        if cells.type == pa.string():
            for mark, pattern in _PATTERNS.items():
                matches = parse.flags(pc.match_substring_regex(cells, pattern))
                self.marks[mark] += int(counts @ matches)

    def _add_encoded(self, cells: pa.Array, rows: Indices) -> None:
        encoded = cells.dictionary_encode(null_encoding="encode")
        codes = encoded.indices.to_numpy()
        first_rows = rows[first_positions(codes, len(encoded.dictionary))]
        self.add_distinct(encoded.dictionary, np.bincount(codes), first_rows)

    def _add_plain(self, cells: pa.Array, rows: Indices, values: Vector) -> None:
        self.filled += len(cells)
        is_text, readings = cells.type == pa.string(), {"point": values}
        if "comma" not in self.ruled_out and is_text:
            # Most columns show in their first cells that a point cannot stand for thousands.
            glance = parse.values(cells[:_GLANCE], "comma")
            self._note(self.misfits, "comma", np.isnan(glance), cells, rows)
            self.ruled_out |= {"comma"} if np.isnan(glance).any() else set()
        if "comma" not in self.ruled_out:
            has_points = is_text and pc.match_substring(cells, ".").true_count
            readings["comma"] = parse.values(cells, "comma") if has_points else values
        self._record("number", cells, rows, readings, None)
        if is_text and self.numbers["point"].whole:
            zeros = cells.filter(pc.starts_with(cells, "0"))
            self.marks["padded"] += pc.match_substring_regex(zeros, _PATTERNS["padded"]).true_count

    def _record(
        self,
        kind: str,
        cells: pa.Array,
        rows: Indices,
        readings: dict[str, Vector],
        counts: Indices | None,
    ) -> Flags:
        """Note how the forms of a kind read some cells. Returns which any of them can read."""
        for form, values in readings.items():
            self._note(self.misfits, form, np.isnan(values), cells, rows)
            self.numbers[form] = self.numbers.get(form, Numbers()).plus(Numbers.of(values, counts))
        first, second = (readings.get(form, values) for form in FORMS[kind])
        is_readable = ~(np.isnan(first) & np.isnan(second))
        self.readable[kind] += int(is_readable.sum() if counts is None else counts @ is_readable)
        self._note(self.ambiguous, kind, (first < second) | (first > second), cells, rows)
        self.ruled_out |= {
            form for form, x in readings.items() if (np.isnan(x) & is_readable).any()
        }
        return is_readable

    @staticmethod
    def _note(
        found: dict[str, Cell], key: str, mask: Flags, cells: pa.Array, rows: Indices
    ) -> None:
        if key not in found and mask.any():
            i = int(mask.argmax())
            found[key] = (int(rows[i]), str(cells[i].as_py()))

    def _count_levels(self, texts: pa.Array, counts: Indices) -> None:
        is_level = ~parse.are_blanks(texts)
        names, counts = texts.filter(is_level).to_pylist(), counts[is_level]
        self.counted += int(counts.sum())
        self.hashes = np.union1d(self.hashes, _hashes(names))[:_SKETCH]
        if not self.overflows:
            for name, count in zip(names[: 2 * _COUNTED_LEVELS], counts.tolist(), strict=False):
                self.levels[parse.spelling(name)] += count

    def plus(self, later: Self) -> Self:
        """The tally of these cells and of some `later` ones."""
        forms = self.numbers.keys() | later.numbers.keys()
        return replace(
            self,
            filled=self.filled + later.filled,
            levels=self.levels if self.overflows else self.levels + later.levels,
            counted=self.counted + later.counted,
            hashes=np.union1d(self.hashes, later.hashes)[:_SKETCH],
            marks=self.marks + later.marks,
            words=self.words if len(self.words) > MOST_WORDS else self.words + later.words,
            ruled_out=self.ruled_out | later.ruled_out,
            readable=self.readable + later.readable,
            ambiguous=later.ambiguous | self.ambiguous,
            misfits=later.misfits | self.misfits,
            numbers={
                form: self.numbers.get(form, Numbers()).plus(later.numbers.get(form, Numbers()))
                for form in forms
            },
        )

    @property
    def overflows(self) -> bool:
        """Whether the column has more levels than `levels` holds."""
        return len(self.levels) > _COUNTED_LEVELS

    @property
    def distinct(self) -> int:
        """The number of levels. Past a few thousand, it is estimated from their least hashes."""
        if not self.overflows:
            return len(self.levels)
        if len(self.hashes) < _SKETCH:
            return len(self.hashes)
        return min(round((_SKETCH - 1) * 2**64 / int(self.hashes[-1])), self.counted)

    @property
    def kind(self) -> str:
        """What most of the cells are: "number", "date" or "category"."""
        most = (kind for kind in FORMS if 2 * self.readable[kind] >= max(self.filled, 1))
        return next(most, "category")

    def forms(self, kind: str, gaps: Collection[str] = ()) -> list[str]:
        """The forms that can read every cell, if these words too stand for a missing number."""
        are_gaps = kind == "number" and self.words.keys() <= set(gaps)
        return [f for f in FORMS[kind] if f not in (self.ruled_out if are_gaps else self.misfits)]


def _hashes(names: list[str]) -> np.ndarray:
    """Hashes that are the same in any process. Checksums alone would keep the pattern of ids."""
    hashes = np.fromiter((zlib.crc32(name.encode()) for name in names), np.uint64, len(names))
    for _ in range(2):
        hashes = (hashes ^ (hashes >> 29)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes
