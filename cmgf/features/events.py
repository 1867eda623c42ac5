"""Codes one event straight into the kernel's buffer, without the cost of making a table of it."""

import math
import struct
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter

import numpy as np
from scipy import sparse

from cmgf.features.encoder import Encoder
from cmgf.kernel.buffers import NO_INDICES, NO_VECTOR
from cmgf.kernel.layout import Cells

_UNREADABLE = (KeyError, TypeError, OverflowError, struct.error)


class EventReader:
    """Writes what `Encoder.coded` would into `cells`, for an event of up to `capacity` cells.

    It judges nothing. The kernel checks the values, and an event that either of them declines is
    read again as a table, which finds its new terms or names its fault.
    """

    def __init__(self, encoder: Encoder, capacity: int) -> None:
        self.encoder, self._width = encoder, encoder.width
        self._is_compressed = encoder.takes_sparse_rows
        self._values = np.zeros(capacity)
        columns, starts = NO_INDICES, NO_INDICES
        if self._is_compressed:
            columns, starts = np.zeros(capacity, np.int64), np.zeros(2, np.int64)
        self.cells = Cells(encoder.width, self._values, columns, starts, NO_VECTOR)
        self._memory = memoryview(self._values)
        self._pack = struct.Struct(f"{min(encoder.width, capacity)}d").pack_into
        self._levels = [
            (column, {None: math.nan, **term.by_name}) for column, term in encoder.levels.items()
        ]
        self._select = None if self._is_compressed else _selector(self._keys())

    def _keys(self) -> Sequence[Hashable]:
        return self.encoder.names or range(self._width)

    def read(self, x: object, ignoring_others: bool) -> bool:
        """Code a dict, a list or an array, and say whether that could be done.

        A dict may hold other keys than the model's columns only when `ignoring_others`.
        """
        if type(x) is not dict:
            return self._read_array(x)
        if self._select and (len(x) == self._width or (ignoring_others and self.encoder.names)):
            try:
                cells = self._select(x)
                if self._levels:
                    cells = list(cells)
                    for column, places in self._levels:
                        cells[column] = places[cells[column]]
                if self._read_numbers(cells):
                    return True
            except _UNREADABLE:
                pass
        return self._read_irregular(x, ignoring_others)

    def _read_irregular(self, x: dict, ignoring_others: bool) -> bool:
        """Code a dict that has missing cells, hashed levels, or keys that are not text."""
        if not (names := self.encoder.names):
            return False
        keys = {str(key): key for key in x}
        cells = [x[keys[name]] if name in keys else None for name in names]
        known = sum(map(keys.__contains__, names))
        if known < len(x) and not ignoring_others:
            return False
        if known == len(names):
            self._select = _selector([keys[name] for name in names])
        for column, _ in self._levels:
            level = cells[column]
            if isinstance(level, str):
                cells[column] = self.encoder.place(column, level)
            elif level is not None and not (isinstance(level, float) and math.isnan(level)):
                return False
        return self._read_numbers([math.nan if cell is None else cell for cell in cells])

    def _read_numbers(self, cells: Sequence) -> bool:
        try:
            sum(cells, 0.0)  # which fails on NumPy's times, where packing would take their ticks
            self._pack(self._memory, 0, *cells)
        except _UNREADABLE:
            return False
        return True

    def _read_array(self, x: object) -> bool:
        if type(x) in (sparse.csr_array, sparse.csr_matrix):
            return self._read_sparse(x)
        if self._levels or self._width > len(self._values):
            return False
        if type(x) is np.ndarray and x.shape == (self._width,) and x.dtype.kind in "fiub":
            self._values[: self._width] = x
        elif not (isinstance(x, list | tuple) and self._read_numbers(x)):
            return False
        if self._is_compressed:
            self.cells.columns[: self._width] = np.arange(self._width)
            self.cells.starts[1] = self._width
        # An array cannot have missing cells, though the model's frames may have had.
        return not (len(self.encoder.missing.columns) and np.isnan(self._values).any())

    def _read_sparse(self, x: sparse.csr_array) -> bool:
        is_row = x.shape in ((1, self._width), (self._width,)) and x.dtype.kind in "fiub"
        if self.encoder.names or not (is_row and x.has_canonical_format):
            return False
        if not self._is_compressed:
            return self._read_array(x.toarray().ravel())
        length = x.indptr[1]
        if length > len(self._values):
            return False
        self._values[:length], self.cells.columns[:length] = x.data[:length], x.indices[:length]
        self.cells.starts[1] = length
        return True


def _selector(keys: Sequence[Hashable]) -> Callable[[dict], Sequence] | None:
    """What takes the values of these keys from a dict, as a tuple."""
    if len(keys) == 1:
        return lambda x: (x[keys[0]],)
    return itemgetter(*keys) if keys else None
