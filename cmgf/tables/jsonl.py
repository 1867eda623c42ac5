"""Reads JSON Lines with DuckDB, a block of lines at a time. Each key is a column."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TextIO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.columns.cells import as_text
from cmgf.tables.chunks import Chunk, simplified
from cmgf.tables.database import read_text
from cmgf.tables.delimited import read_block
from cmgf.tables.layout import Skipped
from refimpl.model.errors import InputError, LimitError

_COMMENT = r"[ \t]*(?:#|//|```).*"
_OPENING = re.compile(rf'(?:{_COMMENT}\n|\s)*+(\[\s*)?\{{\s*["}}]')
_ONE_A_LINE = re.compile(rf"(?:{_COMMENT}\n|\s)*+\{{.*\}}[ \t]*\n")
_MOST_UNLINED = 2**28  # characters
# The formats match nothing, since DuckDB would guess whether the day or the month comes first.
_RECORDS = """
    FROM read_json($path, format = $format, records = true, sample_size = -1,
        dateformat = 'none', timestampformat = 'none', map_inference_threshold = -1,
        field_appearance_threshold = 0, hive_partitioning = false)
"""


def is_json(block: str) -> bool:
    """Whether a file's first block opens an object, or a list of them."""
    return bool(_OPENING.match(block))


def split(
    block: str, text: TextIO, place: Callable[[str], int], skipped: Skipped
) -> Iterator[Chunk]:
    """The rows of `block`, then those of the rest of `text`. `place` gives each key's column."""
    if not _ONE_A_LINE.match(block):
        block += text.read(_MOST_UNLINED)
        if text.read(1):
            raise LimitError("it is too long for one JSON value. Write an object on each line")
        records = _records(block, "auto", {})
        yield Chunk(_columns(records, block, place), 1 + np.arange(len(records)))
        return
    done = 0
    while block:
        lines = {row: line for row, line in enumerate(block.split("\n"), done + 1) if line.strip()}
        for row in [row for row, line in lines.items() if line[0] != "{"]:
            if re.match(_COMMENT, lines[row]):
                skipped(row, "a comment")
                del lines[row]
        if lines:
            records = _records("\n".join(lines.values()), "newline_delimited", lines)
            yield Chunk(_columns(records, block, place), np.array(list(lines)))
        done, block = done + block.count("\n"), read_block(text, 1)


def _records(block: str, format: str, lines: dict[int, str]) -> pa.Table:
    try:
        return read_text(_RECORDS, block, format=format)
    except (duckdb.Error, OSError) as error:
        # DuckDB's own count of the lines is not always right.
        for row, line in lines.items():
            if not _is_object(line):
                raise InputError(f"row {row} is not a JSON object: {line[:60]!r}") from None
        cause = re.sub(r' in file "[^"]*"', "", str(error).splitlines()[0])
        raise InputError(f"it is not a JSON object for each row ({cause})") from None


def _is_object(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict)
    return False


def _columns(records: pa.Table, block: str, place: Callable[[str], int]) -> list[pa.Array]:
    """The cells as text, since a key's type may differ between blocks. Nested keys become a.b."""
    while any(map(pa.types.is_struct, records.schema.types)):
        records = records.flatten()
    empty = pa.nulls(len(records), pa.string())
    found: dict[int, pa.Array] = {}
    for key, cells in zip(records.column_names, records.columns, strict=True):
        stem = re.sub(r"_\d+$", "", key)
        # DuckDB adds a number to a key that differs from an earlier one only in its letter case.
        is_renamed = stem != key and key.isascii() and f'{key.rpartition(".")[2]}"' not in block
        j = place(stem if is_renamed else key)
        texts = as_text(simplified(cells.combine_chunks()))
        if cells.type == pa.string():  # where types are mixed, the texts keep their quotes
            texts = pc.replace_substring_regex(texts, '^"(.*)"$', r"\1")
        if j in found and pc.and_(found[j].is_valid(), texts.is_valid()).true_count:
            name = stem if is_renamed else key
            raise InputError(f"some rows have two keys that are both read as {name!r}. Rename one")
        found[j] = pc.coalesce(found.get(j, empty), texts)
    return [found.get(j, empty) for j in range(max(found, default=0) + 1)]
