"""Counts what one column holds, in bounded memory and whatever the order of the rows."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.features.stats import ColumnStats
from cmgf.limits import MAX_LEVELS
from cmgf.tables import cells as parse
from cmgf.tables.cells import FORMS


class Place(NamedTuple):
    """Stands in for a row's number, in a table that is spread over many files."""

    path: Path
    row: object  # it is only printed

    def __str__(self) -> str:
        return f"{self.row} of {self.path}"


Cell = tuple[int | Place, str]  # a row's number, and the text there


@dataclass(frozen=True)
class Numbers:
    """The finite numbers in a column: their statistics, their range, and how many are not zero."""

    stats: ColumnStats = field(default_factory=lambda: ColumnStats.empty(1, is_graded=True))
    least: float = np.inf
    most: float = -np.inf
    nonzero: int = 0
    whole: bool = True

    def updated(self, values: np.ndarray) -> Self:
        values = values[np.isfinite(values)]
        if not len(values):
            return self
        with np.errstate(over="ignore", invalid="ignore"):
            stats = self.stats.updated(values[:, None])
        whole = bool((values == np.round(values)).all())
        return self._with(stats, values.min(), values.max(), int(np.count_nonzero(values)), whole)

    def merged(self, other: Self) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            stats = self.stats.merged(other.stats)
        return self._with(stats, other.least, other.most, other.nonzero, other.whole)

    def _with(
        self, stats: ColumnStats, least: float, most: float, nonzero: int, whole: bool
    ) -> Self:
        ends = min(self.least, least), max(self.most, most)
        return type(self)(stats, *ends, self.nonzero + nonzero, self.whole and whole)

    @property
    def count(self) -> int:
        return int(self.stats.total[0])

    @property
    def mean(self) -> float:
        return float(self.stats.mean[0])

    @property
    def variance(self) -> float:
        return float(self.stats.variance[0])

    @property
    def counts_rows(self) -> bool:
        """Whether the numbers are 0 or 1 up to their count, each once."""
        n = self.count
        spans = self.whole and n >= 10 and self.least in (0, 1) and self.most - self.least == n - 1
        return spans and abs(self.variance * 12 / (n * n - 1) - 1) < 1e-9


@dataclass
class Tally:
    """One column's cells. Text has its levels counted, and numbers too if `wants_levels`."""

    name: str
    wants_levels: bool = False
    filled: int = 0
    last: pa.Array = None
    levels: Counter[str] = field(default_factory=Counter)
    # By kind: how many cells are of it, and a cell that its two forms read differently.
    readable: Counter[str] = field(default_factory=Counter)
    ambiguous: dict[str, Cell] = field(default_factory=dict)
    # By form: the first cell that it cannot read, and a summary of those that it can.
    misfits: dict[str, Cell] = field(default_factory=dict)
    numbers: dict[str, Numbers] = field(default_factory=dict)

    def add(self, cells: pa.Array, rows: np.ndarray) -> None:
        """Count more cells."""
        self.last = cells[-1:]
        filled = parse.without_gaps(cells)
        if filled.null_count:
            rows = rows[filled.is_valid().to_numpy(zero_copy_only=False)]
            filled = filled.drop_null()
        self.filled += len(filled)
        plain = None if pa.types.is_timestamp(cells.type) else parse.plain_numbers(filled)
        if plain is not None and np.isfinite(plain).all():
            self._add_plain(filled, rows, plain)
        else:
            self._add_written(filled, rows)
        if (self.wants_levels or plain is None or not len(plain)) and not self.overflows:
            counted = cells.drop_null().value_counts()[: 2 * MAX_LEVELS]
            texts, counts = parse.as_text(counted.field(0)), counted.field(1)
            for text, count in zip(texts.to_pylist(), counts.to_pylist(), strict=True):
                if text not in parse.BLANKS:
                    self.levels[parse.spelling(text)] += count

    @property
    def overflows(self) -> bool:
        """Whether the column has too many levels to count."""
        return len(self.levels) > MAX_LEVELS

    def _add_plain(self, cells: pa.Array, rows: np.ndarray, values: np.ndarray) -> None:
        readings = {"point": values}
        if "comma" not in self.misfits:
            pointed = cells.type == pa.string() and pc.match_substring(cells, ".").true_count
            readings["comma"] = parse.values(cells, "comma") if pointed else values
        self._record("number", cells, rows, readings)

    def _add_written(self, cells: pa.Array, rows: np.ndarray) -> None:
        encoded = cells.dictionary_encode()
        distinct, codes = encoded.dictionary, encoded.indices.to_numpy()
        for kind, forms in FORMS.items():
            readings = {form: parse.values(distinct, form)[codes] for form in forms}
            self._record(kind, cells, rows, readings)

    def _record(
        self, kind: str, cells: pa.Array, rows: np.ndarray, readings: dict[str, np.ndarray]
    ) -> None:
        def note(found: dict[str, Cell], key: str, mask: np.ndarray) -> None:
            if key not in found and mask.any():
                i = int(mask.argmax())
                found[key] = (int(rows[i]), str(cells[i].as_py()))

        for form, values in readings.items():
            note(self.misfits, form, np.isnan(values))
            self.numbers[form] = self.numbers.get(form, Numbers()).updated(values)
        first, second = (readings.get(form, values) for form in FORMS[kind])
        self.readable[kind] += int(np.count_nonzero(~(np.isnan(first) & np.isnan(second))))
        note(self.ambiguous, kind, (first < second) | (first > second))

    @property
    def kind(self) -> str:
        """What most of the cells are: "number", "date" or "category"."""
        most = (kind for kind in FORMS if 2 * self.readable[kind] >= max(self.filled, 1))
        return next(most, "category")

    def forms(self, kind: str) -> list[str]:
        """The forms that can read every cell."""
        return [form for form in FORMS[kind] if form not in self.misfits]
