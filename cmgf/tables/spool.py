"""A pipe's cells in a temporary file, which has no name and which only this process can read."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import IO

import pyarrow as pa

from cmgf.tables.delimited import Chunk


class ChunkSpool:
    """Takes all the `chunks` at once, and gives them as often as they are wanted."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the spool)
        weakref.finalize(self, _discard, self._file)
        self._lock = threading.Lock()  # one reading may be ahead in a thread when another starts
        self._edges = [0]
        for chunk in chunks:
            self._put(chunk)

    def __iter__(self) -> Iterator[Chunk]:
        for start, stop in pairwise(self._edges):
            with self._lock:
                self._file.seek(start)
                data = self._file.read(stop - start)
            rows, *columns = pa.ipc.open_stream(data).read_next_batch().columns
            yield Chunk(columns, rows.to_numpy())

    def _put(self, chunk: Chunk) -> None:
        arrays = [pa.array(chunk.rows), *chunk.columns]
        batch = pa.record_batch(arrays, names=[""] * len(arrays))
        data = pa.BufferOutputStream()
        with pa.ipc.new_stream(data, batch.schema) as writer:
            writer.write_batch(batch)
        try:
            self._file.write(data.getvalue())
            self._file.flush()  # so that a full disk shows here
        except OSError as error:
            folder, cure = tempfile.gettempdir(), "make room there, or set TMPDIR to another folder"
            raise OSError(f"cannot keep rows in {folder} ({error}): {cure}") from None
        self._edges.append(self._file.tell())


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing writes again what a full disk refused
        file.close()
