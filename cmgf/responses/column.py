"""Reads y, of any kind of target, as one column."""

from datetime import date, timedelta

import numpy as np

from refimpl import InputError

_TIMES = (date, np.datetime64, np.timedelta64, timedelta)


def target_column(y: object, owner: str) -> np.ndarray:
    """y as an array of shape (rows,), whose cells are as they were given and hold no date.

    `owner` names the model in an error.
    """
    if y is None:
        raise InputError(f"{owner} requires y to be passed, but the target y is None")
    if isinstance(y, np.ma.MaskedArray):
        y = np.ma.filled(y.astype(object), np.nan)
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c":
        column = y
    else:
        from sklearn.utils import column_or_1d  # slow to import, and the commands pass arrays

        try:
            column = column_or_1d(y, warn=True)
        except ValueError as error:
            raise InputError(str(error)) from None
        if isinstance(y, list | tuple) and column.dtype.kind == "U":
            # Among texts, NumPy turns a NaN into "nan".
            column = np.array(y, object).ravel()
    if (row := _first_time(column)) is not None:
        raise InputError(
            f"y (row {row}) is {column[row]}, a date or a duration: convert y to numbers or text, "
            "and drop the rows in which it is missing"
        )
    return column


def _first_time(column: np.ndarray) -> int | None:
    """The first row that is NaT, or failing that a date or a duration."""
    if column.dtype.kind in "mM" and len(column):
        return int(np.isnat(column).argmax())
    if column.dtype.kind != "O":
        return None
    cells = column.tolist()
    if not any(issubclass(kind, _TIMES) for kind in set(map(type, cells))):
        return None
    rows = [row for row, cell in enumerate(cells) if isinstance(cell, _TIMES)]
    return next((row for row in rows if cells[row] != cells[row]), rows[0])
