"""How one column's cells are read."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.arrays import Indices, Vector
from cmgf.columns import cells as parse
from cmgf.limits import MAX_MAGNITUDE
from refimpl.model.errors import InputError, LimitError

PERCENT = "%"


class Place(NamedTuple):
    """Stands in for a row's number, in a table that is spread over many files."""

    path: Path
    row: object  # it is only printed

    def __str__(self) -> str:
        return f"{self.row} of {self.path}"


class Source(NamedTuple):
    """Where columns come from, and so what their user can do about a doubt.

    Only in a source that `has_types` can a number be stored as text on purpose.
    """

    has_types: bool
    as_levels: str
    as_number: str
    as_date: str


FILE = Source(
    has_types=False,
    as_levels="fit with the column in --categorical or --ignore",
    as_number="Pass --decimal point or comma",
    as_date="Pass --dates dmy or mdy",
)
FRAME = Source(
    has_types=True,
    as_levels="first learn the column from a frame in which its dtype is categorical",
    as_number="Convert the column to numbers",
    as_date="Convert the column to dates, as pandas.to_datetime does",
)


@dataclass(frozen=True)
class Column:
    """A "number", a "date" or a "category". `role` is "X", or the estimator's argument it gives.

    A category's `spellings` map each level's key to its name, where the two differ. Without them,
    levels are told apart by their exact text. `aliases` map cells to levels that a file would
    otherwise read as something else, such as " Private" or "NA" from a frame.

    The `unit` of numbers is `PERCENT` if all have had that sign, "" if none has, and None if that
    is not known. A number or a date `is_text` if a frame first gave it as text. `gaps` are the
    column's own marks for a missing number.
    """

    name: str
    role: str
    kind: str
    form: str | None = None
    spellings: dict[str, str] | None = None
    unit: str | None = None
    is_text: bool = False
    gaps: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)

    def level(self, text: str) -> str | None:
        """The level that a cell names, if any."""
        if text in self.aliases:
            return self.aliases[text]
        if text in parse.BLANKS:
            return None
        text = parse.spelling(text)
        if self.spellings is None:
            return text
        key = parse.level_key(text)
        return self.spellings.get(key, key)

    def knowing(self, levels: Collection[str]) -> Self:
        """The column with an alias for each of these levels that a file's cell would miss."""
        aliases = {}
        for level in levels:
            cell = level.strip()  # as a file's reader gives it
            is_another_level = cell != level and cell in levels
            if self.level(cell) != level and not is_another_level:
                aliases[cell] = level
        return replace(self, aliases=aliases)

    def read(self, cells: pa.Array, rows: Indices, source: Source = FILE) -> pa.Array:
        """Floats or levels, with nulls for what is missing. An error names one of the `rows`."""
        if self.kind == "sparse":
            return cells
        if self.form is None:
            found = parse.as_text(cells).dictionary_encode()
            levels = pa.array(map(self.level, found.dictionary.to_pylist()), pa.string())
            return levels.dictionary_encode().take(found.indices)
        values = parse.numbers_and_gaps(cells) if self.form == "point" else None
        if values is None or (abs(values) > MAX_MAGNITUDE).any():
            values = self._written(parse.without_gaps(cells, self.gaps), rows, source)
        self._check_unit(cells, values, rows)
        return parse.with_nulls(values)

    def _written(self, cells: pa.Array, rows: Indices, source: Source) -> Vector:
        """The values of cells as people write them. Among numbers, true and false are 1 and 0."""
        values = parse.values(cells, str(self.form))
        if self.kind == "number" and np.isnan(values).sum() > cells.null_count:
            values = np.where(np.isnan(values), parse.truths(cells), values)
        is_amiss = ~(abs(values) <= MAX_MAGNITUDE) & parse.flags(cells.is_valid())
        if not is_amiss.any():
            return values
        i = int(is_amiss.argmax())
        where, text = f"row {rows[i]}, column {self.name!r}", str(cells[i].as_py())
        if np.isnan(values[i]):
            raise unreadable(self.name, self.kind, rows[i], text, source)
        if self.kind == "date":
            raise InputError(
                f"{where}: {text!r} leaves its month, century or time zone in doubt. "
                "Write it in full, as in 1955-01-20 or 2024-07-01 10:00 +01:00"
            )
        raise LimitError(
            f"{where}: {values[i]:g} is further from zero than the limit of {MAX_MAGNITUDE:g}"
        )

    def _check_unit(self, cells: pa.Array, values: Vector, rows: Indices) -> None:
        """30 may mean 30% or 3000%, so a column keeps its per cent signs or its lack of them."""
        is_text = cells.type == pa.string()
        if self.unit is None or not (is_text or self.unit):
            return
        has_sign = parse.flags(pc.ends_with(cells, PERCENT)) if is_text else False
        is_amiss = (has_sign != bool(self.unit)) & (abs(values) > 0)
        if is_amiss.any():
            i = int(is_amiss.argmax())
            held, cure = ("percentages", "with") if self.unit else ("plain numbers", "without")
            raise InputError(
                f"row {rows[i]}, column {self.name!r}: the model learnt {held}, so "
                f"{cells[i].as_py()!r} could be 100 times off. Write it {cure} a % sign"
            )


def unreadable(name: str, kind: str, row: int | Place, text: str, source: Source) -> InputError:
    """The error for a stray cell among numbers or dates."""
    return InputError(
        f"row {row}, column {name!r}: {text[:60]!r} is not a {kind} like the column's other cells. "
        f"Correct or empty the cell, or {source.as_levels}"
    )
