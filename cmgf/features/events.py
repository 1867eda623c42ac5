"""Codes one event straight into the kernel's buffer, without the cost of making a table of it."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import lru_cache

import numpy as np
from scipy import sparse

from cmgf.arrays import Indices
from cmgf.columns.column import Column
from cmgf.columns.dates import days_of
from cmgf.columns.judging import is_id_name
from cmgf.features.encoder import Encoder
from cmgf.features.series import is_missing, level_name
from cmgf.features.surveying import tidied_texts
from cmgf.kernel.buffers import NO_INDICES
from cmgf.kernel.layout import Cells, Reader
from refimpl import InputError

# The kernel reads cells of exactly these types as numbers, trying them in this order.
_NUMBER_TYPES = (float, int, np.float64, bool, np.int64, np.float32, np.int32, np.bool_)
_TEXT_TYPES = (str, np.str_)
_KEY_TYPES = (*_TEXT_TYPES, int, np.int64)
_MOST_HASHED_LEVELS = 2**16  # of a column, whose places are remembered
_MOST_TEXTS = 2**10  # of a column, whose values are remembered
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_DECLINED = object()  # a cell that the kernel cannot read


class EventReader:
    """Gets what `Encoder.coded` would give into `cells`, for an event of up to `capacity` cells.

    The kernel reads a dict itself, guided by `struct`, and `prepare` takes any other event.
    Neither judges anything: an event that they decline is read again as a table, which finds its
    new terms or names its fault.
    """

    def __init__(self, encoder: Encoder, capacity: int) -> None:
        self.encoder, self._width = encoder, encoder.width
        columns, starts = NO_INDICES, NO_INDICES
        if encoder.takes_sparse_rows:
            columns, starts = np.zeros(capacity, np.int64), np.zeros(2, np.int64)
        self.cells = Cells(encoder.width, np.zeros(capacity), columns, starts)
        # The struct holds only the addresses of these, so they are kept here.
        self._keys = _keys(encoder)
        self._columns = {key: column for column, key in enumerate(self._keys)}
        for column, name in enumerate(encoder.names or ()):
            if name.isascii() and name.isdecimal() and len(name) < 20 and str(int(name)) == name:
                self._columns[int(name)] = column
        self._levels = {column: dict(term.by_name) for column, term in encoder.levels.items()}
        self._levels |= encoder.groups.by_name if encoder.groups else {}
        levels = np.zeros(len(self._keys), np.int64)
        levels[list(self._levels)] = _addresses(self._levels.values())
        self.struct = Reader(
            cells=self.cells,
            keys=_addresses(self._keys),
            columns=id(self._columns),
            levels=levels,
            key_types=_addresses(_KEY_TYPES),
            text_types=_addresses(_TEXT_TYPES),
            number_types=_addresses(_NUMBER_TYPES),
            float_type=id(float),
            int_type=id(int),
            none=id(None),
            cursor=np.zeros(4, np.int64),
        )
        self._converters = {
            name: converter
            for name, column in encoder.reading.columns.items()
            if (converter := _converter(column))
        }
        is_plain = not (encoder.hashed or self._converters or encoder.reading.left_out)
        # The type of event that needs nothing of `prepare`.
        self.plain_type = dict if is_plain else None

    def prepare(self, x: object) -> int | None:
        """Get an event ready for the kernel, or return None if it is declined.

        The result is the address of a dict to read, or 0 if the event is in `cells` already.
        """
        if not isinstance(x, dict):
            return 0 if self._read_array(x) else None
        self._event = x = dict(x)  # a subclass may keep its items elsewhere
        for name in self.encoder.reading.left_out:
            x.pop(name, None)
        try:
            for name, converted in self._converters.items():
                if (cell := x.get(name)) is not None:
                    x[name] = converted(cell)
        except (InputError, TypeError):
            return None
        for column, places in self._levels.items() if self.encoder.hashed else ():
            level = x.get(self._keys[column])
            if isinstance(level, str) and level not in places:
                if len(places) > _MOST_HASHED_LEVELS:
                    places.clear()
                places[str(level)] = self.encoder.place(column, level)
        return id(x)

    def cell(self, x: dict[str, object], name: str) -> object:
        """One cell of a dict, as the kernel would be given it."""
        return self._converters[name](x.get(name)) if name in self._converters else x.get(name)

    def _read_array(self, x: object) -> bool:
        """Code a list or a dense or sparse array of numbers, and say whether that could be done."""
        values = self.cells.values
        if isinstance(x, list | tuple) and all(type(cell) in _NUMBER_TYPES for cell in x):
            x = np.array(x)
        elif type(x) is not np.ndarray:
            return type(x) in (sparse.csr_array, sparse.csr_matrix) and self._read_sparse(x)
        if x.shape != (self._width,) or x.dtype.kind not in "fiub":
            return False
        if self._levels or self._converters or self._width > len(values):
            return False
        if self.encoder.takes_sparse_rows:
            values[: self._width], self.cells.starts[1] = x, self._width
            self.cells.columns[: self._width] = np.arange(self._width)
            return True
        values[:] = x
        # An array cannot have missing cells, though the model's frames may have had.
        return not (len(self.encoder.missing.columns) and np.isnan(values).any())

    def _read_sparse(self, x: sparse.csr_array) -> bool:
        is_row = x.shape in ((1, self._width), (self._width,)) and x.dtype.kind in "fiub"
        if self.encoder.names or not (is_row and x.has_canonical_format):
            return False
        if not self.encoder.takes_sparse_rows:
            return self._read_array(x.toarray().ravel())
        cells, length = self.cells, int(x.indptr[1])
        if length > len(cells.values):
            return False
        cells.values[:length], cells.columns[:length] = x.data[:length], x.indices[:length]
        cells.starts[1] = length
        return True


def _converter(column: Column) -> Callable[[object], object] | None:
    """What gives one cell as the kernel takes it, if the column's cells do not come that way."""
    if column.kind == "category":
        return _level if is_id_name(column.name) else None
    if not (column.is_text or column.kind == "date" or column.unit):
        return None
    takes_numbers = column.kind == "number" and not column.unit

    @lru_cache(_MOST_TEXTS)
    def of_text(text: str) -> float | None:
        return column.read(tidied_texts([text]), np.zeros(1, np.int64))[0].as_py()

    def converted(cell: object) -> object:
        if isinstance(cell, str):
            is_plain = takes_numbers and column.form == "point" and _PLAIN.fullmatch(cell)
            return float(cell) if is_plain else of_text(cell)
        if column.kind == "date" and isinstance(cell, date) and not is_missing(cell):
            return days_of(cell)
        return cell if takes_numbers else _DECLINED

    return converted


def _level(cell: object) -> object:
    return level_name(cell) if type(cell) in _NUMBER_TYPES and not is_missing(cell) else cell


def _addresses(things: Iterable[object]) -> Indices:
    return np.array(list(map(id, things)), np.int64)


def _keys(encoder: Encoder) -> tuple[str | int, ...]:
    """The key of each column in a dict. Those of a dense model of arrays are their numbers."""
    if encoder.names is None and not encoder.is_compact:
        return tuple(range(encoder.width))
    return encoder.names or ()
