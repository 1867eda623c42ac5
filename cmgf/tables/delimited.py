"""Splits delimited text into cells with DuckDB, one block of lines at a time.

Given a pipe, DuckDB keeps all that it has read in memory. Blocks bound that for every source.
"""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.limits import MAX_ROW_CHARACTERS
from cmgf.tables.chunks import Chunk
from cmgf.tables.database import read_text
from cmgf.tables.layout import Layout, too_many_cells, unaligned
from refimpl.model.errors import InputError, LimitError

BLOCK_CHARACTERS = 2**21
# DuckDB drops all that follows an unclosed quote in silence, so a last line proves its arrival.
_END = "\x04"
_EMPTY_LINE, _FILLER = re.compile("\n(?=\n)"), "\x1d"
# No cell is read as null, so that a null marks a row with too few cells.
_CELLS = r"""
    FROM read_csv($path, columns = $columns, delim = $separator, quote = '"', escape = '"',
        new_line = '\n', nullstr = $never, null_padding = true, header = false, parallel = false,
        auto_detect = false, hive_partitioning = false, max_line_size = 4194304)
"""


def read_block(text: TextIO, width: int = 0) -> str:
    """The next whole lines. Wide tables get more, since each column of a block has a fixed cost."""
    block = text.read(BLOCK_CHARACTERS * min(math.isqrt(1 + width // 8), 8))
    if not width and block[:64].count("\0") > len(block[:64]) // 3:  # UTF-16 can pass for UTF-8
        raise UnicodeError
    return block + _read_line(text) if block else ""


def _read_line(text: TextIO) -> str:
    line = text.readline(MAX_ROW_CHARACTERS)
    if len(line) == MAX_ROW_CHARACTERS:
        raise LimitError(f"a row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters")
    return line.removesuffix("\n") + "\n"


def split(block: str, text: TextIO, layout: Layout) -> Iterator[Chunk]:
    """The trimmed cells of `block` and the rest of `text`, and a column for any cell too many."""
    done = 0
    while block:
        if not done:
            block = _blank_top(block, layout)
        cells, limit = _parse(block, layout, done), len(block) + MAX_ROW_CHARACTERS
        while cells[0][-1:].to_pylist() != [_END]:
            more = _through_closing_quote(text, limit - len(block))
            if not more:
                row = done + len(cells) + 1 - cells[layout.width - 1][-1:].null_count
                raise InputError(f"a quote opens in row {row} and never closes")
            block += more
            cells = _parse(block, layout, done)
        count = len(cells) - 1
        columns = [column.combine_chunks()[:count] for column in cells.columns]
        yield Chunk(columns, done + 1 + np.arange(count))
        done += count
        block = read_block(text, layout.width)


def _blank_top(block: str, layout: Layout) -> str:
    """Empty the rows above the data, which may have any shape, and keep the rows' numbers."""
    lines = io.StringIO(block)
    for _ in islice(csv.reader(lines, delimiter=layout.separator), layout.start):
        pass
    return "\n" * layout.start + lines.read()


def _through_closing_quote(text: TextIO, room: int) -> str:
    lines = []
    while room > 0 and (line := text.readline(room)):
        lines.append(line)
        room -= len(line)
        if '"' in line.replace('""', ""):
            return "".join(lines).removesuffix("\n") + "\n"
    return ""


def _parse(block: str, layout: Layout, done: int) -> pa.Table:
    block, separator = unaligned(block, layout.separator)
    columns = {f"c{j}": "VARCHAR" for j in range(layout.width + 1)}
    # DuckDB would skip empty lines, which have a row number too.
    marked, empty_lines = _EMPTY_LINE.subn(f"\n{_FILLER}", f"\n{block}{_END}\n")
    try:
        cells = read_text(_CELLS, marked[1:], columns=columns, separator=separator, never="\x1f")
    except (duckdb.Error, OSError) as error:
        raise _explained(str(error), layout, done) from None
    texts = cells.columns
    if empty_lines:
        texts = [pc.replace_substring(column, _FILLER, "") for column in texts]
    if not block.isascii() or any(space in block for space in " \t" if space != separator):
        texts = [pc.utf8_trim_whitespace(column) for column in texts]
    return pa.table(texts, cells.column_names)


def _explained(message: str, layout: Layout, done: int) -> InputError:
    line = re.search(r"on Line: (\d+)", message)
    if line is None:
        return InputError(message.splitlines()[0])
    row = done + int(line[1])
    if "Expected Number of Columns" in message:
        return too_many_cells(row, layout)
    if "Maximum line size" in message:
        return LimitError(f"row {row} is longer than {MAX_ROW_CHARACTERS:,} characters")
    return InputError(f'row {row} has a stray quote. Inside a quoted cell, write each " as ""')
