"""Every guess about which of a text's rows are its table.

`find_layout` finds the separator, the header and the first row of data. `tidied` takes out the rows
below that are not data: blanks, comments, totals and footnotes.

DuckDB's own sniffer takes a title or a total row for a table of one column, splits decimal commas,
and sees a header in any table without numbers.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from cmgf.columns.cells import GAPS, flags, name_key, values
from cmgf.columns.tally import Tally
from cmgf.limits import MAX_COLUMNS
from cmgf.tables.chunks import Chunk
from refimpl.model.errors import InputError, LimitError

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SAMPLE_ROWS = 200
# Loose on purpose: it takes amounts and dates too, which no more belong in a header than numbers.
_NUMERIC = re.compile(r"[-+(\u2212$€£¥₹ ]*[.,]?\d[-+\d.,:/' eETZ]*[%)$€£¥₹ ]*")
_TOTAL = re.compile(r"((grand|sub)[- ]?)?(totals?|sum|average|mean):?", re.IGNORECASE)
_FOOT_ROWS = 20

Sample = list[list[str]]
# Told the number of a row that is left out, and what it is.
Skipped = Callable[[int, str], None]


@dataclass(frozen=True)
class Layout:
    """`start` rows, the header and the `titles` among them, lie above the data.

    A row whose one word is among the `levels` that a model knows is data, whatever that word is.
    """

    separator: str
    width: int
    header: list[str] | None
    start: int
    titles: list[int]
    levels: Container[str] = ()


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

    # A number such as 1850 is a name too, where it cannot be a column's position.
    keys |= {name for name in expected if name.isdecimal() and int(name) > width}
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


def tidied(chunks: Iterable[Chunk], layout: Layout, skipped: Skipped) -> Iterator[Chunk]:
    """The rows of data, each with as many cells as the table has columns."""
    held = None  # a chunk waits until it is known whether its last rows end the file
    for chunk in chunks:
        chunk = _without_filler(chunk, layout, skipped)
        if held is not None and len(chunk.rows) < _FOOT_ROWS:
            chunk, held = (
                held.part(slice(-_FOOT_ROWS, None)).joined(chunk),
                held.part(slice(-_FOOT_ROWS)),
            )
        if held is not None:
            yield _checked(held, layout)
        held = chunk
    if held is not None:
        yield _checked(_without_foot(held, layout, skipped), layout)


def _cells(chunk: Chunk, i: int) -> list[str]:
    return [cells[i].as_py() or "" for cells in chunk.columns]


def _without_filler(chunk: Chunk, layout: Layout, skipped: Skipped) -> Chunk:
    first = chunk.columns[0]
    blank = flags(pc.equal(first, ""))
    for cells in chunk.columns[1:]:
        if blank.any():
            blank &= ~flags(pc.not_equal(cells, ""))
    keep = ~blank
    short = flags(chunk.columns[layout.width - 1].is_null())
    for i in np.flatnonzero(short & flags(pc.starts_with(first, "#"))):
        keep[i] = False
        skipped(chunk.rows[i], "a comment")
    if layout.header:
        again = keep.copy()
        for cells, name in zip(chunk.columns, layout.header, strict=False):
            if name and again.any():
                again &= flags(pc.equal(pc.utf8_ltrim(cells, "\ufeff"), name))
        for row in chunk.rows[again]:
            skipped(row, "the header again")
        keep &= ~again
    return chunk.part(keep)


def _without_foot(chunk: Chunk, layout: Layout, skipped: Skipped) -> Chunk:
    """The file's last chunk, less any totals and notes that end it."""
    end = len(chunk.rows)
    while end > max(len(chunk.rows) - _FOOT_ROWS, 0) and (what := _foot(chunk, end - 1, layout)):
        end -= 1
        skipped(chunk.rows[end], what)
    return chunk.part(slice(end))


def _foot(chunk: Chunk, i: int, layout: Layout) -> str | None:
    cells = _cells(chunk, i)
    words = [j for j, cell in enumerate(cells) if cell not in GAPS and not _is_amount(cell)]
    # A word that its column has held before is a level: Total is also a company.
    if not words or cells[words[0]] in layout.levels:
        return None
    if chunk.columns[words[0]][:i].index(cells[words[0]]).as_py() >= 0:
        return None
    if len(words) == 1 and _TOTAL.fullmatch(cells[words[0]]):
        return "a total"
    short = not chunk.columns[layout.width - 1][i].is_valid
    if words == [0] and not any(cells[1:]) and (short or (layout.width > 2 and " " in cells[0])):
        return "a note"
    return None


def _is_amount(cell: str) -> bool:
    return not re.search(r"[^\W\deE]", cell) and any(map(str.isdigit, cell))


def _checked(chunk: Chunk, layout: Layout) -> Chunk:
    *columns, extra = chunk.columns
    long = flags(pc.not_equal(extra, ""))
    if long.any():
        raise too_many_cells(chunk.rows[long.argmax()], layout)
    # An unnamed last column is what a separator at the end of each row leaves: rows may lack it.
    last = columns[-2 if layout.header and len(columns) > 1 and not layout.header[-1] else -1]
    if last.null_count:
        i = int(flags(last.is_null()).argmax())
        found = sum(cells[i].is_valid for cells in columns)
        raise InputError(
            f"row {chunk.rows[i]}, which begins {columns[0][i].as_py()[:40]!r}, has {found} of the "
            f"table's {layout.width} cells. Complete it or delete it"
        )
    return Chunk(columns, chunk.rows)


def too_many_cells(row: int, layout: Layout) -> InputError:
    """The error for a row that is wider than the table."""
    return InputError(
        f"row {row} has more than the table's {layout.width} cells. "
        f"Put quotes around any cell that holds {layout.separator!r}"
    )


def doubts_of_totals(tallies: Mapping[int, Tally], last: Chunk) -> list[str]:
    """Remarks on totals amid the rows. A `last` chunk that ends in unlabelled sums is refused."""
    sums = []
    for j, tally in tallies.items():
        for form in tally.forms("number")[:1] if tally.kind == "number" else ():
            value, numbers = values(last.columns[j][-1:], form)[0], tally.numbers[form]
            if abs(value) > 0 and numbers.nonzero > 5:
                sums.append(np.isclose(2 * value, numbers.total, rtol=1e-4, atol=0))
    if 2 * sum(sums) > len(sums):
        raise InputError(f"row {last.rows[-1]} holds the totals of the rows above it. Delete it")
    return [
        f"Rows with {level} in {tally.name} count as data. Delete them if they are totals."
        for tally in tallies.values()
        for level in tally.levels
        if _TOTAL.fullmatch(level) and "total" in level.lower()
    ]
