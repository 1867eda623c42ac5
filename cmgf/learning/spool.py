"""Rows that wait in a temporary file, which has no name and which only this process can read."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Generic, TypeVar

import numpy as np

from cmgf.learning.rows import joined, span
from refimpl.model.rows import Rows

_BYTES_IN_MEMORY = 2**25
_RUN_NUMBERS, _SLICES = 2**20, 128

Batch = TypeVar("Batch")


class Spool(SpooledTemporaryFile, Generic[Batch]):
    """Batches, each known by its position. A few megabytes of them never reach the disk."""

    def __init__(self) -> None:
        super().__init__(_BYTES_IN_MEMORY)

    def put(self, rows: Batch) -> int:
        position = self.seek(0, 2)
        try:
            self.write(pickle.dumps(rows, pickle.HIGHEST_PROTOCOL))
            self.flush()  # so that a full disk shows here
        except OSError as error:
            with suppress(OSError):
                self.close()
            cure = "make room there, or set TMPDIR to another folder"
            raise OSError(f"cannot keep rows in {gettempdir()} ({error}): {cure}") from None
        return position

    def get(self, position: int) -> Batch:
        self.seek(position)
        return pickle.load(self)


def numbers_in(rows: Rows) -> int:
    """How many numbers the rows hold."""
    return rows.inputs.size + len(rows)


def gathered(batches: Iterable[Rows]) -> Iterator[Rows]:
    """The batches, with small ones joined into runs of a useful length."""
    run, numbers = [], 0
    for rows in batches:
        # A source may fill the same arrays again for its next batch, so small ones are copied.
        numbers += numbers_in(rows)
        run.append(rows if numbers >= _RUN_NUMBERS else joined([rows]))
        if numbers >= _RUN_NUMBERS:
            yield joined(run) if run[1:] else rows
            run, numbers = [], 0
    if run:
        yield joined(run)


def shuffled(batches: Iterable[Rows]) -> Iterator[Rows]:
    """The rows in a random order, the same each time. All are read before any is given.

    Each run is shuffled and cut into slices. A batch then takes some slices from every run.
    """
    random = np.random.default_rng(0)
    runs = (run[random.permutation(len(run))] for run in gathered(batches))
    first, second = next(runs, None), next(runs, None)
    if first is None or second is None:
        yield from [] if first is None else [first]
        return
    with Spool[Rows]() as spool:
        places = []
        for run in chain([first, second], runs):
            edges = np.linspace(0, len(run), _SLICES + 1).astype(int)
            places.append([spool.put(span(run, *ends)) for ends in pairwise(edges)])
        step = max(_SLICES // len(places), 1)
        for start in range(0, _SLICES, step):
            rows = joined([spool.get(at) for run in places for at in run[start : start + step]])
            yield rows[random.permutation(len(rows))]
