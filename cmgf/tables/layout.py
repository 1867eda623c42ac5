"""Finds the separator, the header and the first row of data from the top of a text file.

DuckDB's own sniffer takes a title or a total row for a table of one column, splits decimal commas,
and sees a header in any table without numbers.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from cmgf.limits import MAX_COLUMNS
from cmgf.tables.cells import GAPS, name_key
from refimpl.model.errors import InputError, LimitError

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SAMPLE_ROWS = 200
# Loose on purpose: it takes amounts and dates too, which no more belong in a header than numbers.
_NUMERIC = re.compile(r"[-+(\u2212$€£¥₹ ]*[.,]?\d[-+\d.,:/' eETZ]*[%)$€£¥₹ ]*")

Sample = list[list[str]]


@dataclass(frozen=True)
class Layout:
    """`start` rows, the header and the `titles` among them, lie above the data."""

    separator: str
    width: int
    header: list[str] | None
    start: int
    titles: list[int]


def check_width(columns: int) -> None:
    """Refuse a table of too many columns."""
    if columns > MAX_COLUMNS:
        raise LimitError(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def unaligned(text: str, separator: str) -> tuple[str, str]:
    """The text and its separator, with a tab for each gap if columns are aligned with spaces."""
    if separator != " ":
        return text, separator
    split = re.compile(r'"[^"]*"(?:"[^"]*")*|\S+').findall if '"' in text else str.split
    return "\n".join("\t".join(split(line)) for line in text.split("\n")), "\t"


def find_layout(
    text: str, expected: Collection[str], separator: str | None, header: bool | None
) -> Layout:
    """The layout of a file that begins with `text`. A header should hold an `expected` name."""
    keys = {name_key(name) for name in expected if not _NUMERIC.fullmatch(name)}
    samples = {mark: _sample(text, mark) for mark in ([separator] if separator else SEPARATORS)}
    separator = max(samples, key=lambda mark: _merit(samples[mark], mark, keys))
    rows = samples[separator]
    if not any(map(any, rows)):
        raise InputError("it holds no table")
    width = _usual_width(rows)[0]
    check_width(width)

    top = _named_row(rows, width, keys)
    named = top is not None
    if top is None:
        top, named = _top_row(rows, width, ask=header is None)
    titles = [i + 1 for i in range(top) if any(rows[i])]
    if not (named if header is None else header):
        return Layout(separator, width, None, top, titles)
    names = rows[top]
    if len(names) == width - 1:
        # Either the rows end in a separator, or they begin with a name of their own, as R writes.
        body = [row for row in rows[top + 1 :] if len(row) == width]
        if not any(row[-1] for row in body):
            names = [*names, ""]
        elif len({row[0] for row in body}) == len(body) and '\n"' in text:
            names = ["", *names]
    if len(names) < width or any(names[width:]):
        raise InputError(
            f"row {top + 1} has {len(names)} column names, but the rows below it have {width} "
            f"cells when split at {SEPARATORS.get(separator, repr(separator))}"
        )
    return Layout(separator, width, names[:width], top + 1, titles)


def _sample(text: str, separator: str) -> Sample:
    lines = "".join(islice(io.StringIO(text), 5 * _SAMPLE_ROWS))
    lines, separator = unaligned(lines, separator)
    csv.field_size_limit(max(csv.field_size_limit(), len(lines)))
    reader = csv.reader(io.StringIO(lines), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in islice(reader, _SAMPLE_ROWS)]


def _usual_width(rows: Sample) -> tuple[int, float]:
    """The number of cells that holds most of the table, and the share of rows that have it."""
    counts = Counter(len(row) for row in rows if any(row)) or Counter([1])
    width = max(counts, key=lambda n: (counts[n] * min(n, 3), n))
    return width, counts[width] / counts.total()


def _merit(rows: Sample, separator: str, keys: set[str]) -> tuple[float, ...]:
    width, share = _usual_width(rows)
    if width == 1:
        return (0.5, separator == ",")
    cells = [cell for row in rows[:20] for cell in row[:50]]
    numeric = sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells) / len(cells)
    if separator == " ":  # prose and padding split at spaces too, so they come last
        return (0.75 if share > 0.6 else 0,)
    return (1 if share >= 0.5 else 0.6, _named_row(rows, width, keys) is not None, share, numeric)


def _is_full(row: list[str], width: int) -> bool:
    """Whether a row could be the header, unlike a title or a note."""
    if len(row) == width > 1 and all(row[1:]):  # pandas leaves its index unnamed
        return True
    return len(row) >= width - 1 and sum(map(bool, row)) >= max(min(width, 2), width // 2)


def _named_row(rows: Sample, width: int, keys: set[str]) -> int | None:
    for i, row in enumerate(rows[:30]):
        if _is_full(row, width) and keys.intersection(map(name_key, row)):
            return i
    return None


def _top_row(rows: Sample, width: int, ask: bool) -> tuple[int, bool]:
    """The table's first row, and whether it looks like a header."""
    body = [row for row in rows if len(row) == width and any(row)]
    columns = [[cell for cell in cells if cell not in GAPS] for cells in zip(*body, strict=True)]
    numeric = [
        j
        for j, cells in enumerate(columns)
        if 2 * sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells) >= max(len(cells), 1)
    ]

    def words(row: list[str]) -> int:
        cells = (row[j] for j in numeric if j < len(row))
        return sum(cell not in GAPS and not _NUMERIC.fullmatch(cell) for cell in cells)

    def is_data(row: list[str]) -> bool:
        numbers = len(row) == width and any(_NUMERIC.fullmatch(row[j]) for j in numeric)
        return numbers and not words(row)

    full = [i for i, row in enumerate(rows) if _is_full(row, width) or is_data(row)]
    full = full or [rows.index(body[0])]
    if not numeric:
        top = next((i for i in full if len(rows[i]) >= width), full[0])
        again = sum(cells.count(cell) > 1 for cell, cells in zip(rows[top], columns, strict=False))
        return top, 2 * again < width
    first = next((i for i in full if is_data(rows[i])), len(rows))
    above = [i for i in full if i < first and words(rows[i])]
    if not above:
        top = next((i for i in full if len(rows[i]) == width), full[0])
        counting = [str(j) for j in range(width)]  # the names that pandas gives
        return top, width > 2 and rows[top] in (counting, ["", *counting[:-1]])
    # Of a title, group names, column names and units, the column names are the most varied.
    top = max(above, key=lambda i: len(set(rows[i]) - {""}))
    if ask and 2 * words(rows[top]) < len(numeric) - 1:
        raise InputError(
            f"row {top + 1} has both words and numbers above columns of numbers, so it may be the "
            "header or a damaged row of data. Pass --header or --no-header"
        )
    return top, True
