"""One column of a frame, or a list of Python's values, as numbers or as text."""

from collections.abc import Collection
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum, auto
from itertools import compress
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple, Self
from uuid import UUID

import numpy as np
import pyarrow as pa

from cmgf.arrays import Indices, Vector, first_positions
from cmgf.columns.dates import DAY, days_of
from cmgf.columns.judging import is_id_name
from refimpl import InputError

if TYPE_CHECKING:
    import narwhals as nw

_NUMBERS = (float, int, Real, Decimal, np.bool_)
_TEXTS = (str, UUID, Enum, time)
_PANDAS_TEXTS = ("Interval", "Period")
_DATES = (date, np.datetime64)
_EXACT = 2**53  # past this, two whole numbers can be the same float


class Stored(Enum):
    """The types that a column's cells no longer show once they are numbers or text."""

    DATES = auto()
    CATEGORIES = auto()


class Series(NamedTuple):
    """`cells` are numbers, or indices into `levels`, with NaN where one is missing."""

    cells: Vector
    levels: list[str] | None = None
    stored: Stored | None = None

    @classmethod
    def of_values(cls, values: pa.Array) -> Self:
        """From Arrow's floats, or its encoded text, of which only the levels in use are kept."""
        if not pa.types.is_dictionary(values.type):
            return cls(values.to_numpy(zero_copy_only=False))
        used = values.indices.dictionary_encode()
        levels = values.dictionary.take(used.dictionary).to_pylist()
        return cls(used.indices.to_numpy(zero_copy_only=False).astype(float), levels or None)

    @property
    def codes(self) -> Indices:
        """Each cell's index among the levels, or -1 if it is missing."""
        return np.nan_to_num(self.cells, nan=-1).astype(np.int64)

    @property
    def first_rows(self) -> Indices:
        """The row in which each level first comes, or the number of rows."""
        return first_positions(self.codes, len(self.levels or ()))

    def as_levels(self) -> Self:
        """A series of numbers, with each as a level."""
        cells, is_present = self.cells.copy(), ~np.isnan(self.cells)
        values, cells[is_present] = np.unique(cells[is_present], return_inverse=True)
        return type(self)(cells, list(map(level_name, values.tolist())))


def level_name(cell: object) -> str:
    """A category's name. 2 and 2.0 share one, since a missing cell turns integers into floats."""
    if isinstance(cell, float | np.floating | Decimal) and float(cell).is_integer():
        return str(int(cell))
    return str(cell)


def is_missing(cell: object) -> bool:
    """Whether a value is None, NaN, NaT or pandas' NA, whose comparisons have no truth."""
    differs = cell is None or cell != cell
    return bool(differs) if isinstance(differs, bool | np.bool_) else differs is cell


def read_objects(name: str, values: Collection[object]) -> Series:
    """A column of Python's values. If any is text, they all are."""
    if isinstance(values, np.ndarray) and values.dtype == np.float64 and values.ndim == 1:
        return Series(values)
    types = set(map(type, values))
    if types <= {float, int, bool} and not is_id_name(name):
        return Series(np.array(values, float))
    is_present = [not is_missing(value) for value in values]
    present = list(compress(values, is_present))
    cells, stored, levels = np.full(len(values), np.nan), None, None
    is_long_id = is_id_name(name) and any(map(_is_long, present))
    if is_long_id or any(issubclass(t, _TEXTS) or t.__name__ in _PANDAS_TEXTS for t in types):
        codes: dict[str, int] = {}
        cells[is_present] = [codes.setdefault(level_name(value), len(codes)) for value in present]
        levels = list(codes)
    elif present and all(isinstance(value, _DATES) for value in present):
        cells[is_present], stored = list(map(days_of, present)), Stored.DATES  # type: ignore[arg-type]
    else:
        cells[is_present] = [_number(name, value) for value in present]
    return Series(cells, levels, stored)


def _is_long(value: object) -> bool:
    return isinstance(value, int | np.integer) and abs(int(value)) > _EXACT


def _number(name: str, value: object) -> float:
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / (DAY if isinstance(value, timedelta) else np.timedelta64(DAY)))
    if not isinstance(value, _NUMBERS):
        raise InputError(f"column {name!r} holds {value!r}: it must hold numbers, text or dates")
    return float(value)


def read_series(column: "nw.Series") -> Series:
    """A column of a data frame. Dates and durations count in days."""
    import narwhals as nw

    if column.implementation.is_pyarrow() and column.to_native().type == pa.string_view():
        column = nw.from_native(column.to_native().cast(pa.string()), series_only=True).alias(
            column.name
        )
    dtype, name = column.dtype, str(column.name)
    if dtype == nw.Float64:
        return Series(column.to_numpy())
    if dtype in (nw.Object, nw.Time, nw.Unknown) or (
        dtype.is_integer() and is_id_name(name) and _is_long(column.abs().max())
    ):
        return read_objects(name, column.to_list())
    if dtype.is_numeric() or dtype == nw.Boolean:
        return Series(column.cast(nw.Float64).to_numpy())
    present, cells = np.ones(len(column), bool), np.full(len(column), np.nan)
    if column.null_count():
        present, column = ~column.is_null().to_numpy(), column.drop_nulls()
    if not len(column):
        return Series(cells)
    if dtype in (nw.Datetime, nw.Date):
        cells[present] = column.dt.timestamp("us").to_numpy() / 86_400e6
        return Series(cells, stored=Stored.DATES)
    if dtype == nw.Duration:
        cells[present] = column.dt.total_microseconds().to_numpy() / 86_400e6
        return Series(cells)
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        raise InputError(f"column {name!r} is {dtype}: it must hold numbers, text or dates")
    values, cells[present] = _factorised(column)
    stored = None if dtype == nw.String else Stored.CATEGORIES
    return Series(cells, list(map(level_name, values)), stored)


def _factorised(column: "nw.Series") -> tuple[list[object], Indices]:
    """The different values of a column with no missing cell, and each cell's index among them."""
    import narwhals as nw

    if column.implementation.is_pandas_like():
        try:
            codes, values = column.to_native().factorize()
        except TypeError as error:  # pandas' objects, of which the first are text
            raise InputError(
                f"column {column.name!r} must hold numbers, text or dates: {error}"
            ) from None
        return values.tolist(), codes
    arrow = column.cast(nw.String).to_arrow().cast(pa.large_string())
    found = Series.of_values(arrow.dictionary_encode())
    return list(found.levels or ()), found.codes
