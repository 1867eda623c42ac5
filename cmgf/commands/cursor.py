"""How far into a table a model has learnt, so that a resumed fit takes each row exactly once."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from cmgf.tables import svmlight
from cmgf.tables.chunks import Chunk
from refimpl.model.errors import InputError

# A table is known again by its first rows, since a pipe cannot be rewound after a longer look.
_OPENING_ROWS = 1000


@dataclass
class Cursor:
    """A count of rows, with checksums of their values that do not depend on the batches' sizes."""

    rows: int = 0
    opening: int = 0
    checksum: int = 0
    finished: bool = False

    @property
    def is_stopped(self) -> bool:
        """Whether a fit of this table began and did not end."""
        return self.rows > 0 and not self.finished

    def advance(self, values: Chunk) -> None:
        """Move past these rows."""
        if not len(values.rows):
            return
        numbers = np.column_stack([*map(as_numbers, values.columns)]).astype("<f8", copy=False)
        first = numbers[: max(_OPENING_ROWS - self.rows, 0)]
        self.opening = zlib.crc32(first.tobytes(), self.opening)
        self.checksum = zlib.crc32(numbers.tobytes(), self.checksum)
        self.rows += len(numbers)
        self.finished = False

    def resumed(
        self, values: Iterator[Chunk], skipped: Callable[[Chunk], None]
    ) -> tuple[bool, Iterator[Chunk]]:
        """Whether these are the rows of the same table, and those of them that are still new.

        If they are, `skipped` is given the others.
        """
        seen = Cursor()
        opening: list[Chunk] = []
        rest = seen._skip(values, min(self.rows, _OPENING_ROWS), opening.append)
        if not self.rows or seen.opening != self.opening:
            return False, chain(opening, rest)
        for chunk in opening:
            skipped(chunk)
        rest = seen._skip(rest, self.rows, skipped)
        if (seen.rows, seen.checksum) != (self.rows, self.checksum):
            raise InputError(
                f"it begins with rows that the model has learnt, but its first {self.rows:,} rows "
                "have changed since. Give only new rows, or fit again without --resume"
            )
        return True, rest

    def _skip(
        self, values: Iterator[Chunk], rows: int, skipped: Callable[[Chunk], None]
    ) -> Iterator[Chunk]:
        for chunk in values:
            count = rows - self.rows
            self.advance(chunk.part(slice(count)))
            skipped(chunk.part(slice(count)))
            if len(chunk.rows) > count:
                return chain([chunk.part(slice(count, None))], values)
        return values


def as_numbers(array: pa.Array) -> np.ndarray:
    """A number for each cell, which is the same in any batch."""
    if pa.types.is_large_list(array.type):
        # Checksums, since a sum of products would differ in its last bit between machines.
        X = svmlight.matrix(array)
        entries = np.column_stack([X.indices, X.data]).astype("<f8")
        spans = pairwise(X.indptr.tolist())
        return np.array([zlib.crc32(entries[a:b].tobytes()) for a, b in spans], float)
    if pa.types.is_dictionary(array.type):
        codes = [zlib.crc32(level.encode()) for level in array.dictionary.to_pylist()]
        array = pa.array(codes, pa.float64()).take(array.indices)
    return (array.fill_null(np.inf) if array.null_count else array).to_numpy()
