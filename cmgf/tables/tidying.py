"""Takes out the rows of a text file that are not data: blanks, comments, totals and footnotes."""

import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.tables.cells import GAPS
from cmgf.tables.delimited import Chunk, too_many_cells
from cmgf.tables.layout import Layout
from refimpl.model.errors import InputError

TOTAL = re.compile(r"((grand|sub)[- ]?)?(totals?|sum|average|mean):?", re.IGNORECASE)
_FOOT_ROWS = 20

# Told the number of a row that is left out, and what it is.
Skipped = Callable[[int, str], None]


def tidied(chunks: Iterable[Chunk], layout: Layout, skipped: Skipped) -> Iterator[Chunk]:
    """The rows of data, each with as many cells as the table has columns."""
    held = None
    for chunk in chunks:
        chunk = _without_filler(chunk, layout, skipped)
        chunk = chunk if held is None else held.joined(chunk)
        # The last rows wait until it is known whether they end the file.
        held = chunk.part(slice(-_FOOT_ROWS, None))
        if len(chunk.rows) > _FOOT_ROWS:
            yield _checked(chunk.part(slice(-_FOOT_ROWS)), layout)
    if held is not None and len(held.rows):
        yield _checked(_without_foot(chunk, layout, skipped, len(held.rows)), layout)


def _true(mask: pa.Array) -> np.ndarray:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def _cells(chunk: Chunk, i: int) -> list[str]:
    return [cells[i].as_py() or "" for cells in chunk.columns]


def _without_filler(chunk: Chunk, layout: Layout, skipped: Skipped) -> Chunk:
    first = chunk.columns[0]
    blank = _true(pc.equal(first, ""))
    for cells in chunk.columns[1:]:
        if blank.any():
            blank &= ~_true(pc.not_equal(cells, ""))
    keep = ~blank
    short = _true(chunk.columns[layout.width - 1].is_null())
    for i in np.flatnonzero(short & _true(pc.starts_with(first, "#"))):
        keep[i] = False
        skipped(chunk.rows[i], "a comment")
    if layout.header:
        again = keep.copy()
        for cells, name in zip(chunk.columns, layout.header, strict=False):
            if name and again.any():
                again &= _true(pc.equal(pc.utf8_ltrim(cells, "\ufeff"), name))
        for row in chunk.rows[again]:
            skipped(row, "the header again")
        keep &= ~again
    return chunk.part(keep)


def _without_foot(chunk: Chunk, layout: Layout, skipped: Skipped, count: int) -> Chunk:
    """The last `count` rows of the file's last chunk, less any totals and notes that end it."""
    start = len(chunk.rows) - count
    end = len(chunk.rows)
    while end > start and (what := _foot(chunk, end - 1, layout)):
        end -= 1
        skipped(chunk.rows[end], what)
    return chunk.part(slice(start, end))


def _foot(chunk: Chunk, i: int, layout: Layout) -> str | None:
    cells = _cells(chunk, i)
    words = [j for j, cell in enumerate(cells) if cell not in GAPS and not _is_amount(cell)]
    # A word that its column has held before is a level: Total is also a company.
    if not words or chunk.columns[words[0]][:i].index(cells[words[0]]).as_py() >= 0:
        return None
    if len(words) == 1 and TOTAL.fullmatch(cells[words[0]]):
        return "a total"
    short = not chunk.columns[layout.width - 1][i].is_valid
    if words == [0] and not any(cells[1:]) and (short or (layout.width > 2 and " " in cells[0])):
        return "a note"
    return None


def _is_amount(cell: str) -> bool:
    return not re.search(r"[^\W\deE]", cell) and any(map(str.isdigit, cell))


def _checked(chunk: Chunk, layout: Layout) -> Chunk:
    *columns, extra = chunk.columns
    long = _true(pc.not_equal(extra, ""))
    if long.any():
        raise too_many_cells(chunk.rows[long.argmax()], layout)
    # An unnamed last column is what a separator at the end of each row leaves: rows may lack it.
    last = columns[-2 if layout.header and len(columns) > 1 and not layout.header[-1] else -1]
    if last.null_count:
        i = int(_true(last.is_null()).argmax())
        found = sum(cells[i].is_valid for cells in columns)
        raise InputError(
            f"row {chunk.rows[i]}, which begins {columns[0][i].as_py()[:40]!r}, has {found} of the "
            f"table's {layout.width} cells. Complete it or delete it"
        )
    return Chunk(columns, chunk.rows)
