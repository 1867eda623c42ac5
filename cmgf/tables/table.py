"""A file or a pipe as named columns of cells, whatever its format."""

import difflib
import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, TextIO, TypeAlias, cast

import numpy as np
import pyarrow as pa

from cmgf.columns.cells import name_key
from cmgf.tables import delimited, jsonl, svmlight, workbook
from cmgf.tables.chunks import Chunk, ChunkSpool, simplified
from cmgf.tables.layout import SEPARATORS, check_width, find_layout, tidied
from refimpl.model.errors import InputError

# A binary file whose first bytes can be looked at without consuming them.
Peekable: TypeAlias = io.BufferedReader | io.BufferedRandom | gzip.GzipFile

# A pipe of at most this many chunks stays in memory, so that it can be read again.
HEAD_CHUNKS = 6
_CHUNKS_AHEAD = 3
_ENDS = {"first": "1", "last": "-1"}
_PARQUET_CELLS = 2**18
_SVMLIGHT, _JSON, _PARQUET = "svmlight", "JSON Lines", "Parquet"
_OTHER_FORMATS = {
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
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
    sheet: str | None = None

    @property
    def forms(self) -> dict[str, str | None]:
        return {"number": self.decimal, "date": self.dates}


class Table:
    """The table at `path` ("-" is standard input). A header should hold an `expected` name.

    `levels` are those of the model that is to read it. `format` says how it was read, in words.
    """

    def __init__(
        self,
        path: Path,
        dialect: Dialect,
        expected: Collection[str] = (),
        levels: Container[str] = (),
    ) -> None:
        self.path, self.dialect, self._expected = path, dialect, set(expected) - set(_ENDS)
        self.header: list[str] = []  # the names as the file has them, which may be blank
        self.names: list[str] = []
        self.format, self.has_header, self._levels = "", True, levels
        self.separator: str | None = None
        self._skipped: dict[str, set[int]] = {}
        self._keys: dict[str, int] = {}
        self._spool: ChunkSpool | None = None
        self._rest: Iterator[Chunk] | None = self._read()
        is_file = str(path) != "-" and path.is_file()
        held = 1 if is_file else HEAD_CHUNKS
        self._head = list(islice(self._rest, held + 1))
        if not self._head:
            raise NoRowsError("it has no rows of data")
        self._in_memory = len(self._head) <= held
        self.rereadable = self._in_memory or (is_file and not self.has_keys)
        if is_file:  # only its last line shows all the keys of JSON Lines
            self.make_rereadable()

    @property
    def is_svmlight(self) -> bool:
        return self.format == _SVMLIGHT

    @property
    def has_keys(self) -> bool:
        """Whether each row names its own cells, and so may leave any out."""
        return self.format == _JSON

    @property
    def head(self) -> list[Chunk]:
        """The first rows."""
        return [chunk.widened(len(self.names)) for chunk in self._head]

    def make_rereadable(self) -> None:
        """Read a long pipe to its end, and keep its cells on disk. Call this before `chunks`."""
        if not self.rereadable:
            spool = ChunkSpool()
            for chunk in self.chunks():
                spool.put(chunk)
            self.read_from(spool)

    def spool_for_cells(self) -> ChunkSpool | None:
        """A new spool, if each reading of this table has to parse its text."""
        is_parsed = self.rereadable and not (self._in_memory or self._spool)
        return ChunkSpool() if is_parsed and self.format != _PARQUET else None

    def read_from(self, spool: ChunkSpool) -> None:
        """From now on, take the rows from a spool that holds them all."""
        self._spool, self.rereadable, self._head = spool, True, self._head[:1]

    def chunks(self) -> Iterator[Chunk]:
        """All the rows. Unless the table is `rereadable`, this works once."""
        rest, self._rest = self._rest, None
        if self._spool or self._in_memory:
            chunks: Iterable[Chunk] = self._spool or self._head
        else:
            chunks = self._read() if rest is None else chain(self._head, rest)
        return (chunk.widened(len(self.names)) for chunk in chunks)

    def ahead(self, convert: Callable[[Chunk], Chunk] = lambda cells: cells) -> Iterator[Chunk]:
        """The converted `chunks`. Those of a large file are read while the last is in use."""
        converted = map(convert, self.chunks())
        # A thread that waits on a pipe would keep the program from ending.
        if self._in_memory or not self.rereadable:
            yield from converted
            return
        with ThreadPoolExecutor(1) as thread:
            coming = deque(thread.submit(next, converted, None) for _ in range(_CHUNKS_AHEAD))
            while (chunk := coming.popleft().result()) is not None:
                coming.append(thread.submit(next, converted, None))
                yield chunk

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
        if file.peek(4).startswith(workbook.SIGNATURES):
            sheet = self.dialect.sheet
            name, rows = workbook.sheet_text(cast(BinaryIO, file), sheet, self._expected)
            text: TextIO = io.StringIO(rows)
            chunks = self._delimited(delimited.read_block(text), text, ",")
            self.format = f"the sheet {name!r}"
            return chunks
        text = io.TextIOWrapper(file, self.dialect.encoding)
        block = delimited.read_block(text).removeprefix("\ufeff")
        if self.dialect.separator is None and svmlight.is_svmlight(block):
            self.names, self.format = svmlight.NAMES, _SVMLIGHT
            return svmlight.split(block, text)
        if self.dialect.separator is None and jsonl.is_json(block):
            self.format = _JSON
            return jsonl.split(block, text, self.place_of_key, self._skip)
        return self._delimited(block, text, self.dialect.separator)

    def _delimited(self, block: str, text: TextIO, separator: str | None) -> Iterator[Chunk]:
        layout = find_layout(block, self._expected, separator, self.dialect.header)
        layout = replace(layout, levels=self._levels)
        self._name(layout.header or [""] * layout.width)
        self.has_header, self.separator = layout.header is not None, layout.separator
        between = SEPARATORS.get(self.separator, repr(self.separator))
        self.format = f"separated by {between}{'' if self.has_header else ', no header'}"
        for row in layout.titles:
            self._skip(row, "text above the table")
        return tidied(delimited.split(block, text, layout), layout, self._skip)

    def _parquet(self, file: Peekable, stack: ExitStack) -> Iterator[Chunk]:
        # DuckDB would take a path with * or [ in it for a pattern, and it cannot take a file.
        import pyarrow.parquet

        if not file.seekable():  # Parquet is read from its end
            piped, file = file, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(piped, file)
        # In nanoseconds, which is the default, dates past the year 2262 would wrap around.
        reader = pyarrow.parquet.ParquetFile(
            file, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
        self._name(reader.schema_arrow.names)
        self.format = _PARQUET
        done = 0
        for batch in reader.iter_batches(max(1024, _PARQUET_CELLS // len(self.names))):
            yield Chunk([*map(simplified, batch.columns)], done + 1 + np.arange(len(batch)))
            done += len(batch)

    def _name(self, header: list[str]) -> None:
        check_width(len(header))
        self.header = [" ".join(name.split()) for name in header]
        self.names = [name or f"col{j}" for j, name in enumerate(self.header, 1)]
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} columns are named {name!r}. Give each a name of its own")

    def place_of_key(self, key: str) -> int:
        """The position of a key in a table that `has_keys`, where a new key is a new column."""
        if name_key(key) not in self._keys:
            self._name([*self.header, key])
        return self._keys.setdefault(name_key(key), len(self._keys))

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
