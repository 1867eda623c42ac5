"""Arrays, data frames and single events, read into one form."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from cmgf.arrays import Indices, Matrix, Vector
from cmgf.limits import MAX_MAGNITUDE
from refimpl import InputError

_NUMBERS = (float, int, Real, Decimal, np.bool_)


@dataclass(frozen=True, eq=False)
class Table:
    """Cells, (rows, columns), with NaN where one is missing.

    A category column has an entry in `levels`, and its cells are indices into that list. The
    cells of a SciPy sparse X are a CSR array.
    """

    cells: Matrix | sparse.csr_array
    names: tuple[str, ...] | None
    levels: dict[int, list[str]]

    def __len__(self) -> int:
        return self.cells.shape[0]

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.cells)

    def cut(self, row: int) -> tuple["Table", "Table"]:
        """A frame's rows before this one, with only the levels that they hold, and the rest."""
        cells, levels = self.cells[:row].copy(), {}
        for column, names in self.levels.items():
            is_present = ~np.isnan(cells[:, column])
            codes, cells[is_present, column] = np.unique(
                cells[is_present, column], return_inverse=True
            )
            if len(codes):
                levels[column] = [names[code] for code in codes.astype(int).tolist()]
        return Table(cells, self.names, levels), Table(self.cells[row:], self.names, self.levels)

    def first_rows(self, column: int) -> Indices:
        """The row in which each of a column's levels first comes, or the number of rows."""
        rows = np.full(len(self.levels[column]), len(self))
        present = np.flatnonzero(~np.isnan(self.cells[:, column]))
        np.minimum.at(rows, self.cells[present, column].astype(np.int64), present)
        return rows


def read_table(X: object, wanted: tuple[str, ...] | None = None) -> Table:
    """`X` as a table. A frame's columns that are not `wanted` are left unread."""
    if isinstance(X, Table):
        return X
    if sparse.issparse(X):
        return _checked(Table(_compressed(X), None, {}), missing=False)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return _checked(Table(_matrix(X), None, {}), missing=False)
    columns = [each for each in frame.iter_columns() if wanted is None or str(each.name) in wanted]
    cells, levels = np.empty((len(columns), len(frame))).T, {}
    for j, column in enumerate(columns):
        cells[:, j], found = _read_column(column)
        if found is not None:
            levels[j] = found
    return _checked(Table(cells, tuple(str(each.name) for each in columns), levels), missing=True)


def read_event(x: object, names: tuple[str, ...] | None) -> Table:
    """A dict or a 1-D array as a table of one row. Any of `names` that a dict lacks is missing."""
    if isinstance(x, sparse.sparray | sparse.spmatrix) and x.shape[:-1] in ((), (1,)):
        return read_table(x.reshape(1, -1))
    if not hasattr(x, "items"):
        if np.ndim(x) != 1:  # type: ignore[arg-type]
            shape = np.asarray(x).shape
            raise InputError(f"x must be a dict or a 1-D array, not of shape {shape}")
        return read_table([x])
    given = dict.fromkeys(names or ()) | {str(name): cell for name, cell in x.items()}
    cells, levels = np.empty((1, len(given))), {}
    for j, (name, cell) in enumerate(given.items()):
        cells[:, j], found = _read_objects(name, [cell])
        if found is not None:
            levels[j] = found
    return _checked(Table(cells, tuple(given), levels), missing=True)


def level_name(cell: object) -> str:
    """A category's name. 2 and 2.0 share one, since a missing cell turns integers into floats."""
    if isinstance(cell, Real) and not isinstance(cell, bool | int) and float(cell).is_integer():
        return str(int(float(cell)))
    return str(cell)


def _matrix(X: object) -> Matrix:
    if isinstance(X, Mapping):
        raise InputError(
            "X is a dict: make a data frame of its columns, as pandas.DataFrame(X) does, or pass "
            "a single row to learn_one or predict_one"
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, list | tuple) and not X:
        return np.empty((0, 0))
    try:
        return check_array(X, dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0)
    except ValueError as error:
        cure = "; text columns need a data frame" if "string" in str(error) else ""
        raise InputError(f"X: {error}{cure}") from None


def _compressed(X: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    """X with no repeated entry and no stored zero. The user's own arrays are never changed."""
    if X.ndim != 2 or not X.shape[1] or X.dtype.kind not in "biuf":
        raise InputError(f"a sparse X needs rows and columns of real numbers; it is {X!r}")
    cells = sparse.csr_array(X, dtype=np.float64)
    if not cells.has_canonical_format or not cells.data.all():
        cells = cells.copy()
        cells.sum_duplicates()
        cells.eliminate_zeros()
    return cells


def _read_column(column: nw.Series) -> tuple[Vector, list[str] | None]:
    dtype = column.dtype
    if dtype == nw.Float64:
        return column.to_numpy(), None
    if dtype.is_numeric() or dtype == nw.Boolean:
        return column.cast(nw.Float64).to_numpy(), None
    present, cells = np.ones(len(column), bool), np.full(len(column), np.nan)
    if column.null_count():
        present, column = ~column.is_null().to_numpy(), column.drop_nulls()
    if not len(column):
        return cells, None
    if dtype in (nw.Datetime, nw.Date):
        cells[present] = column.dt.timestamp("us").to_numpy() / 86_400e6
        return cells, None
    if dtype not in (nw.String, nw.Categorical, nw.Enum, nw.Object):
        raise InputError(f"column {column.name!r} is {dtype}: it must hold numbers, text or dates")
    values, codes = _factorised(column)
    if dtype == nw.Object:
        distinct, levels = _read_objects(column.name, values)
        cells[present] = np.take(distinct, codes)
        return cells, levels
    cells[present] = codes
    return cells, [level_name(value) for value in values]


def _read_objects(name: str, values: list[object]) -> tuple[list[float], list[str] | None]:
    """The cell for each of a column's different values, and its levels if any value is text."""
    if any(isinstance(value, str) for value in values):
        return list(range(len(values))), [level_name(value) for value in values]
    cells = []
    for value in values:
        if value is not None and not isinstance(value, _NUMBERS):
            raise InputError(f"column {name!r} holds {value!r}: it must hold numbers or text")
        cells.append(np.nan if value is None else float(value))
    return cells, None


def _factorised(column: nw.Series) -> tuple[list[object], Indices]:
    """The different values of a column with no missing cell, and each cell's index among them."""
    if column.implementation.is_pandas_like():
        codes, values = column.to_native().factorize()
        return values.tolist(), codes
    if column.implementation.is_pyarrow():
        coded = column.to_native().combine_chunks().dictionary_encode()
        if column.dtype == nw.String:
            return coded.dictionary.to_pylist(), coded.indices.to_numpy()
        used = coded.indices.unique()
        positions = np.zeros(len(coded.dictionary), int)
        positions[used.to_numpy()] = np.arange(len(used))
        return coded.dictionary.take(used).to_pylist(), positions[coded.indices.to_numpy()]
    column = column.cast(nw.String)
    values = column.unique(maintain_order=True).to_list()
    codes = column.replace_strict(values, list(range(len(values))), return_dtype=nw.Int64)
    return values, codes.to_numpy()


def _checked(table: Table, missing: bool) -> Table:
    cells = table.cells if isinstance(table.cells, np.ndarray) else table.cells.data[None]
    flat = cells.ravel(order="K")
    with np.errstate(all="ignore"):
        # One product finds that all is well far sooner than a look at every cell does.
        if flat @ flat <= MAX_MAGNITUDE**2:
            return table
    bad = abs(cells) > MAX_MAGNITUDE if missing else ~(abs(cells) <= MAX_MAGNITUDE)
    if not bad.any():
        return table
    row, j = np.argwhere(bad)[0]
    value = cells[row, j]
    if not isinstance(table.cells, np.ndarray):
        row, j = np.searchsorted(table.cells.indptr, j, side="right") - 1, table.cells.indices[j]
    column = repr(table.names[j]) if table.names else j
    if np.isnan(value):
        found = "NaN: an array cannot have missing cells, but a data frame can"
    else:
        found = f"{value:g}: a number must be finite, and within {MAX_MAGNITUDE:g} of zero"
    raise InputError(f"X, row {row}, column {column} is {found}")
