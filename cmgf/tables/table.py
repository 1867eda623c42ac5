"""A file or a pipe as named columns of cells: delimited text, svmlight or Parquet."""

import difflib
import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.tables import delimited, svmlight
from cmgf.tables.cells import as_text, name_key
from cmgf.tables.delimited import Chunk
from cmgf.tables.layout import SEPARATORS, check_width, find_layout
from cmgf.tables.spool import ChunkSpool
from cmgf.tables.tidying import tidied
from refimpl.model.errors import InputError

# A binary file whose first bytes can be looked at without consuming them.
Peekable: TypeAlias = io.BufferedReader | io.BufferedRandom | gzip.GzipFile

# A table of at most this many chunks stays in memory, so even a pipe can be read again.
HEAD_CHUNKS = 6
_ENDS = {"first": "1", "last": "-1"}
_PARQUET_CELLS = 2**18
_OTHER_FORMATS = {
    b"PK\3\4": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b'{"': "JSON",
    b'[{"': "JSON",
}


class NoRowsError(InputError):
    """The file has nothing below its header."""


@dataclass(frozen=True)
class Dialect:
    """How a file is written. None means that the file itself should tell."""

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str = "utf-8"


class Table:
    """The table at `path` ("-" is standard input). A header should hold an `expected` name."""

    def __init__(self, path: Path, dialect: Dialect, expected: Collection[str] = ()) -> None:
        self.path, self.dialect, self._expected = path, dialect, set(expected) - set(_ENDS)
        self.names: list[str] = []
        self.has_header, self.is_svmlight = True, False
        self.separator: str | None = None
        self._skipped: dict[str, set[int]] = {}
        self._rest = self._read()
        self.head = list(islice(self._rest, HEAD_CHUNKS + 1))
        if not self.head:
            raise NoRowsError("it has no rows of data")
        self._in_memory = len(self.head) <= HEAD_CHUNKS
        self.rereadable = self._in_memory or (str(path) != "-" and path.is_file())
        self._spool: ChunkSpool | None = None

    def make_rereadable(self) -> None:
        """Read a long pipe to its end, and keep its cells on disk. Call this before `chunks`."""
        if not self.rereadable:
            self._spool, self.rereadable = ChunkSpool(self._rest), True

    def chunks(self) -> Iterator[Chunk]:
        """All the rows. Unless the table is `rereadable`, this works once."""
        if self._spool:
            yield from chain(self.head, self._spool)
        elif self.rereadable and not self._in_memory:
            self._rest = self._read()
            yield from self._rest
        else:
            yield from chain(self.head, self._rest)

    def ahead(self, convert: Callable[[Chunk], Chunk] = lambda cells: cells) -> Iterator[Chunk]:
        """The converted `chunks`. Those of a large file are read while the last is in use."""
        converted = map(convert, self.chunks())
        # A thread that waits on a pipe would keep the program from ending.
        if self._in_memory or not self.rereadable:
            yield from converted
            return
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(next, converted, None)
            while (chunk := coming.result()) is not None:
                coming = thread.submit(next, converted, None)
                yield chunk

    @property
    def format(self) -> str:
        """How the file was read, in words."""
        if self.separator is None:
            return "svmlight" if self.is_svmlight else "Parquet"
        between = SEPARATORS.get(self.separator, repr(self.separator))
        return f"separated by {between}{'' if self.has_header else ', no header'}"

    @property
    def remarks(self) -> list[str]:
        """A sentence for each kind of row that was left out so far."""
        return [
            f"Skipped row {min(rows)}{' and others' if len(rows) > 1 else ''}: {what}."
            for what, rows in self._skipped.items()
        ]

    def _skip(self, row: int, what: str) -> None:
        rows = self._skipped.setdefault(what, set())
        if len(rows) < 2:
            rows.add(int(row))

    def _read(self) -> Iterator[Chunk]:
        try:
            with ExitStack() as stack:
                file = cast(Peekable, sys.stdin.buffer)
                if str(self.path) != "-":
                    file = stack.enter_context(self.path.open("rb"))
                if not hasattr(file, "peek"):
                    file = io.BufferedReader(file)
                if file.peek(2).startswith(b"\x1f\x8b"):
                    file = gzip.GzipFile(fileobj=file)
                read = self._parquet if file.peek(5).startswith(b"PAR1\x15") else self._text
                yield from (chunk for chunk in read(file, stack) if len(chunk.rows))
        except UnicodeError:
            raise InputError(
                f"it is not {self.dialect.encoding} text. Save it as UTF-8, or name its encoding, "
                "such as --encoding cp1252 or --encoding utf-16"
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile, pa.ArrowException) as error:
            raise InputError(f"it is damaged or cut short ({error})") from None

    def _text(self, file: Peekable, stack: ExitStack) -> Iterator[Chunk]:
        for signature, what in _OTHER_FORMATS.items():
            if file.peek(8).startswith(signature):
                raise InputError(f"it is {what}. Save it as CSV, gzipped CSV or Parquet")
        text = io.TextIOWrapper(file, self.dialect.encoding)
        block = delimited.read_block(text).removeprefix("\ufeff")
        if self.dialect.separator is None and svmlight.is_svmlight(block):
            self.names, self.is_svmlight = svmlight.NAMES, True
            return svmlight.split(block, text)
        layout = find_layout(block, self._expected, self.dialect.separator, self.dialect.header)
        self._name(layout.header or [""] * layout.width)
        self.has_header, self.separator = layout.header is not None, layout.separator
        for row in layout.titles:
            self._skip(row, "text above the table")
        return tidied(delimited.split(block, text, layout), layout, self._skip)

    def _parquet(self, file: Peekable, stack: ExitStack) -> Iterator[Chunk]:
        # DuckDB would take a path with * or [ in it for a pattern, and it cannot take a file.
        import pyarrow.parquet

        if not file.seekable():  # Parquet is read from its end
            piped, file = file, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(piped, file)
        reader = pyarrow.parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
        self._name(reader.schema_arrow.names)
        done = 0
        for batch in reader.iter_batches(max(1024, _PARQUET_CELLS // len(self.names))):
            yield Chunk([*map(_simple, batch.columns)], done + 1 + np.arange(len(batch)))
            done += len(batch)

    def _name(self, header: list[str]) -> None:
        check_width(len(header))
        self.names = [" ".join(name.split()) or f"col{j}" for j, name in enumerate(header, 1)]
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} columns are named {name!r}. Give each a name of its own")

    def find(self, name: str) -> int | None:
        """The position of the column with this name, or else of the only one with a like name."""
        if name in self.names:
            return self.names.index(name)
        like = [j for j, other in enumerate(self.names) if name_key(other) == name_key(name)]
        return like[0] if len(like) == 1 else None

    def position(self, name: str) -> int:
        """The position of a column given by name, by number from 1, or as first or last."""
        found = self.find(name)
        if found is not None:
            return found
        number = _ENDS.get(name, name)
        if re.fullmatch(r"-?[1-9]\d*", number) and abs(int(number)) <= len(self.names):
            return int(number) - 1 if int(number) > 0 else len(self.names) + int(number)
        if not self.has_header:
            raise InputError(
                f"it has no header, so no column is named {name!r}. Give a column's number, from "
                f"1 to {len(self.names)}, or first or last; or pass --header"
            )
        near = difflib.get_close_matches(name, self.names, 3)
        listed = ", ".join(map(repr, near or self.names[:30]))
        raise InputError(f"no column is named {name!r}. {'Nearest' if near else 'Found'}: {listed}")

    def positions(self, names: list[str]) -> list[int]:
        """The positions of `names`, each of which may be several with commas between them."""
        lists = ([name] if self.find(name) is not None else name.split(",") for name in names)
        return [self.position(name.strip()) for listed in lists for name in listed]


def _simple(cells: pa.Array) -> pa.Array:
    """A Parquet column as numbers, timestamps or trimmed text. Lists and the like are empty."""
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return cells
    try:
        return pc.utf8_trim_whitespace(as_text(cells))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.nulls(len(cells), pa.string())
