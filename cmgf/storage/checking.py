"""Takes values from a document, and refuses any that are not what the schema says."""

import numpy as np
from numpy.typing import ArrayLike

from cmgf.arrays import Floats, Indices


def floats(value: ArrayLike, *shape: int) -> Floats:
    """A C-ordered array of this shape."""
    array = np.ascontiguousarray(value, float)
    if array.shape != shape:
        raise ValueError(f"an array has the shape {array.shape}, where {shape} belongs")
    return array


def places(value: ArrayLike, size: int) -> Indices:
    """A list of whole numbers from 0 up to `size`."""
    array = np.asarray(value, float)
    if array.ndim != 1 or not ((array >= 0) & (array < size) & (array % 1 == 0)).all():
        raise ValueError("a place or a column is out of range")
    return array.astype(np.int64)


def whole(value: object) -> int:
    """A whole number, 0 or more."""
    if type(value) is not int or not 0 <= value < 2**62:
        raise ValueError(f"{value!r} stands where a count belongs")
    return value
