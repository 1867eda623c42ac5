"""Counts what one column holds, in bounded memory and whatever the order of the rows."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.limits import MAX_LEVELS
from cmgf.tables import cells as parse
from cmgf.tables.cells import FORMS

Cell = tuple[int, str]  # a row's number, and the text there


@dataclass
class Moments:
    """Running sums over numbers."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    least: float = np.inf
    most: float = -np.inf
    nonzero: int = 0
    whole: bool = True

    def add(self, values: np.ndarray) -> None:
        values = values[np.isfinite(values)]
        if len(values):
            self.count += len(values)
            with np.errstate(over="ignore"):
                self.total += float(values.sum())
                self.squares += float(np.square(values).sum())
            self.least, self.most = min(self.least, values.min()), max(self.most, values.max())
            self.nonzero += int(np.count_nonzero(values))
            self.whole = self.whole and bool((values == np.round(values)).all())

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def variance(self) -> float:
        return self.squares / self.count - self.mean * self.mean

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
    # By form: the first cell that it cannot read, and the sums over those that it can.
    misfits: dict[str, Cell] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)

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
            self.moments.setdefault(form, Moments()).add(values)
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
