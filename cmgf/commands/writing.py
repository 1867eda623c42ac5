"""Writes a table a part at a time, as CSV, TSV, JSON Lines or Parquet."""

import gzip
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cmgf.files import is_special, replacing
from cmgf.tables.database import connection
from refimpl.model.errors import InputError

_JSON = (".jsonl", ".ndjson", ".json")
_FORMULA = r"^[=+\-@\t\r\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"
_NUMBER = r"^[-+]?\d*[.,]?\d+([eE][-+]?\d+)?$"


def format_of(output: Path | None, as_json: bool) -> str:
    """The suffix that names the format to write, whether or not it is then gzipped."""
    suffix = Path(output.name.lower().removesuffix(".gz")).suffix if output else ""
    if as_json and suffix in (".csv", ".tsv", ".parquet"):
        raise InputError(f"--json writes JSON Lines, so name the output .jsonl and not {suffix}")
    return _JSON[0] if as_json else suffix


def write(tables: Iterator[pa.Table], output: Path | None, suffix: str) -> None:
    """Write the parts of one table to `output`, or to standard output."""
    with ExitStack() as stack:
        file: IO[bytes] | gzip.GzipFile = sys.stdout.buffer
        if output:  # a pipe's reader gets the rows as they are made
            file = stack.enter_context(
                output.open("wb") if is_special(output) else replacing(output)
            )
        if output and output.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file))
        if suffix in _JSON:
            file.writelines(map(_json_lines, tables))
            return
        if suffix != ".parquet":
            tables = map(_inert, tables)
        first = next(tables)
        if suffix == ".parquet":
            from pyarrow.parquet import ParquetWriter

            writer = ParquetWriter(file, first.schema)
        else:
            options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
            writer = pyarrow.csv.CSVWriter(file, first.schema, write_options=options)
        with writer:
            for table in chain([first], tables):
                writer.write_table(table)


def _json_lines(table: pa.Table) -> bytes:
    # The keys are parameters, since DuckDB would rename columns that differ only in letter case.
    numbered = pa.table([*map(_finite, table.columns)], [f"c{j}" for j in range(table.num_columns)])
    pairs = ", ".join(f"?::VARCHAR, {name}" for name in numbered.column_names)
    query = f"SELECT json_object({pairs}) FROM part"
    lines = connection().register("part", numbered).execute(query, table.column_names).fetchall()
    return "".join(f"{line}\n" for (line,) in lines).encode()


def _finite(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """JSON has no infinity and no NaN, so they become null."""
    if not pa.types.is_floating(cells.type):
        return cells
    return pc.if_else(pc.is_finite(cells), cells, None)


def _inert(table: pa.Table) -> pa.Table:
    """The table with an apostrophe before any text that a spreadsheet would run as a formula."""

    def quoted(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        if cells.type != pa.string():
            return cells
        runs = pc.match_substring_regex(cells, _FORMULA)
        runs = pc.and_not(runs, pc.match_substring_regex(cells, _NUMBER))
        return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)

    names = quoted(pa.array(table.column_names)).to_pylist()
    return pa.table([*map(quoted, table.columns)], names)
