"""Arrays, data frames and single events, read into one form."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from scipy import sparse

from cmgf.arrays import Indices, Matrix
from cmgf.features.series import Series, Stored, read_objects, read_series
from cmgf.limits import MAX_MAGNITUDE
from refimpl import InputError

if TYPE_CHECKING:
    from cmgf.features.reading import Reading


@dataclass(frozen=True, eq=False)
class Table:
    """Cells, (rows, columns), with NaN where one is missing.

    A column of text has an entry in `levels`, and its cells are indices into that list. The cells
    of a SciPy sparse X are a CSR array.

    `stored` says which columns came as dates or as declared categories. A table of dicts has
    `other_keys`, those that were left unread. One that has been read for a model has its `reading`.
    """

    cells: Matrix | sparse.csr_array
    names: tuple[str, ...] | None
    levels: dict[int, list[str]]
    stored: dict[int, Stored] = field(default_factory=dict)
    other_keys: tuple[str, ...] | None = None
    reading: "Reading | None" = None

    @classmethod
    def of(cls, columns: Mapping[str, Series], count: int) -> "Table":
        """The table of these columns, each of `count` rows."""
        cells, levels, stored = np.empty((len(columns), count)).T, {}, {}
        for j, column in enumerate(columns.values()):
            cells[:, j] = column.cells
            if column.levels is not None:
                levels[j] = column.levels
            if column.stored:
                stored[j] = column.stored
        return cls(cells, tuple(columns), levels, stored)

    def series(self, column: int) -> Series:
        return Series(self.cells[:, column], self.levels.get(column), self.stored.get(column))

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
        return replace(self, cells=cells, levels=levels), replace(self, cells=self.cells[row:])

    def first_rows(self, column: int) -> Indices:
        """The row in which each of a column's levels first comes, or the number of rows."""
        return self.series(column).first_rows


def read_table(X: object, wanted: tuple[str, ...] | None = None) -> Table:
    """`X` as a table. A frame's columns that are not `wanted` are left unread."""
    if isinstance(X, Table):
        return X
    if sparse.issparse(X):
        return _checked(Table(_compressed(X), None, {}), missing=False)
    if isinstance(X, Mapping):
        return _of_lists(X, wanted)
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return _of_dicts(X, wanted)
    import narwhals as nw  # the commands never need it

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError("X is a lazy frame: collect it first, or give its batches to fit_batches")
    if not isinstance(frame, nw.DataFrame):
        return _checked(Table(_matrix(X), None, {}), missing=False)
    columns = {
        str(column.name): read_series(column)
        for column in frame.iter_columns()
        if wanted is None or str(column.name) in wanted
    }
    return _checked(Table.of(columns, len(frame)), missing=True)


def read_event(x: object, wanted: tuple[str, ...] | None = None) -> Table:
    """A dict or a 1-D array as a table of one row. Keys that are not `wanted` are left unread."""
    if isinstance(x, sparse.sparray | sparse.spmatrix) and x.shape[:-1] in ((), (1,)):
        return read_table(x.reshape(1, -1))
    if hasattr(x, "items"):
        return _of_dicts([dict(x.items())], wanted)
    if np.ndim(x) != 1:  # type: ignore[arg-type]
        raise InputError(f"x must be a dict or a 1-D array, not of shape {np.asarray(x).shape}")
    return read_table([x])


def table_of_values(values: Iterable[pa.Array], count: int, reading: "Reading") -> Table:
    """The table of the floats and levels that the columns of a `reading` have read."""
    columns = dict(zip(reading.columns, map(Series.of_values, values), strict=True))
    return replace(Table.of(columns, count), reading=reading)


def _of_dicts(rows: Sequence[Mapping[object, object]], wanted: tuple[str, ...] | None) -> Table:
    if any(isinstance(cell, dict) for row in rows for cell in row.values()):
        rows = list(map(_flattened, rows))
    keys = {str(key): key for key in dict.fromkeys(chain.from_iterable(rows))}
    others = () if wanted is None else tuple(keys.keys() - set(wanted))
    columns = {
        name: read_objects(name, [row.get(key) for row in rows])
        for name, key in keys.items()
        if name not in others
    }
    return _checked(replace(Table.of(columns, len(rows)), other_keys=others), missing=True)


def _flattened(row: Mapping[object, object]) -> dict[object, object]:
    """A row whose nested keys are joined by points, as those of a JSON file are."""
    flat: dict[object, object] = {}
    for key, cell in row.items():
        if isinstance(cell, dict):
            flat |= {f"{key}.{inner}": value for inner, value in _flattened(cell).items()}
        else:
            flat[key] = cell
    return flat


def _of_lists(X: Mapping[object, Collection[object]], wanted: tuple[str, ...] | None) -> Table:
    lists = {str(name): cells for name, cells in X.items() if wanted is None or str(name) in wanted}
    lengths: dict[int, str] = {}
    for name, cells in lists.items():
        if isinstance(cells, str | Mapping) or not isinstance(cells, Collection):
            raise InputError(
                f"X is a dict, and its {name!r} is no list of cells: pass a single row in a list, "
                "or to learn_one or predict_one"
            )
        lengths.setdefault(len(cells), name)
    if len(lengths) > 1:
        found = " and ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
        raise InputError(f"the columns of X must be equally long, but {found} cells")
    columns = {name: read_objects(name, cells) for name, cells in lists.items()}
    return _checked(Table.of(columns, max(lengths, default=0)), missing=True)


def _matrix(X: object) -> Matrix:
    from sklearn.utils import check_array  # the commands never need it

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
