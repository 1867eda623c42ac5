"""Some rows' cells, and a temporary file of them that has no name."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import IO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.columns.cells import as_text

_MOST_BYTES = 2**30


class Chunk(NamedTuple):
    """Some rows' cells, with the rows' numbers as a spreadsheet would show them."""

    columns: list[pa.Array]
    rows: np.ndarray

    def part(self, index: slice | np.ndarray) -> Self:
        """The rows in a slice, or those where a mask is true."""
        if isinstance(index, slice):
            return type(self)([cells[index] for cells in self.columns], self.rows[index])
        if index.all():
            return self
        mask = pa.array(index)
        return type(self)([cells.filter(mask) for cells in self.columns], self.rows[index])

    def joined(self, later: Self) -> Self:
        """These rows, then those of `later`."""
        pairs = zip(self.columns, later.columns, strict=True)
        return type(self)([*map(pa.concat_arrays, pairs)], np.append(self.rows, later.rows))

    def widened(self, width: int) -> Self:
        """The rows with empty columns on their right, up to `width`."""
        empty = [pa.nulls(len(self.rows), pa.string())] * (width - len(self.columns))
        return type(self)([*self.columns, *empty], self.rows)


def simplified(cells: pa.Array) -> pa.Array:
    """A typed column as numbers, days, timestamps or trimmed text. Lists are empty."""
    kind = cells.type
    if pa.types.is_duration(kind):
        micros = cells.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(micros.cast(pa.float64(), safe=False), 86_400e6)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return cells
    try:
        return pc.utf8_trim_whitespace(as_text(cells))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.nulls(len(cells), pa.string())


class ChunkSpool:
    """Gives the chunks that were `put` in it as often as they are wanted."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the spool)
        weakref.finalize(self, _discard, self._file)
        self._lock = threading.Lock()  # one reading may be ahead in a thread when another starts
        self.edges = [0]  # in bytes

    def __iter__(self) -> Iterator[Chunk]:
        for start, stop in pairwise(self.edges):
            with self._lock:
                self._file.seek(start)
                data = self._file.read(stop - start)
            rows, *columns = pa.ipc.open_stream(data).read_next_batch().columns
            yield Chunk(columns, rows.to_numpy())

    def put(self, chunk: Chunk) -> None:
        arrays = [pa.array(chunk.rows), *chunk.columns]
        batch = pa.record_batch(arrays, names=[""] * len(arrays))
        try:
            with pa.ipc.new_stream(self._file, batch.schema) as writer:
                writer.write_batch(batch)
            self._file.flush()  # so that a full disk shows here
        except OSError as error:
            folder, cure = tempfile.gettempdir(), "make room there, or set TMPDIR to another folder"
            raise OSError(f"cannot keep rows in {folder} ({error}): {cure}") from None
        self.edges.append(self._file.tell())

    def unless_full(self, chunk: Chunk) -> Self | None:
        """The spool with one more chunk, or None if that would take too much of the disk."""
        with suppress(OSError):
            self.put(chunk)
            return self if self.edges[-1] < _MOST_BYTES else None
        return None


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing writes again what a full disk refused
        file.close()
