"""The types of the arrays in `cmgf`. Each also states its dtype and its axes, for the kernel."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]  # with any number of axes
Flags = NDArray[np.bool_]

Vector = Annotated[Floats, np.float64, 1]
Matrix = Annotated[Floats, np.float64, 2]
Array3 = Annotated[Floats, np.float64, 3]
Array4 = Annotated[Floats, np.float64, 4]
Indices = Annotated[NDArray[np.int64], np.int64, 1]


def first_true(flags: Flags) -> int:
    """The index of the first true flag, or the number of flags if none is true."""
    return int(np.argmax(flags)) if flags.any() else len(flags)


def first_positions(codes: Indices, count: int) -> Indices:
    """Where each of so many codes first comes, or the number of `codes`. -1 is no code."""
    positions = np.full(count + 1, len(codes))
    np.minimum.at(positions, codes, np.arange(len(codes)))
    return positions[:-1]
