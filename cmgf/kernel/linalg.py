"""Linear algebra on C-ordered arrays that the caller provides. Large products go to BLAS."""

import math

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.native import fortran, inlined, jitable
from cmgf.kernel.tiles import Sizes, Strided, columns_of, mirror, multiply_tiles, rows_of
from cmgf.kernel.vectors import add_scaled, set_scaled

_dgemm = fortran("blas", "dgemm")
_dgeqrf, _dsyev = fortran("lapack", "dgeqrf"), fortran("lapack", "dsyev")
# BLAS reads a C-ordered matrix as its transpose.
PLAIN, TRANSPOSED = ord("N"), ord("T")
_VECTORS, _LOWER = ord("V"), ord("L")
_MOST_TILED = 2**17  # numbers in a matrix. Past the cache, BLAS's copies pay for themselves.
_STRIP = 24  # rows of a symmetric matrix: whole tiles, and whole squares to `mirror`
_EPSILON = float(np.finfo(float).eps)


@inlined
def clear(target: Vector) -> None:
    """Set every element to zero."""
    for i in range(len(target)):
        target[i] = 0.0


@jitable
def multiply_strided(
    out: Strided, keep: float, factor: float, a: Strided, b: Strided, sizes: Sizes
) -> None:
    """out <- keep out + factor a b, where `keep` is 0 or 1. Either of a and b may be transposed."""
    rows, inner, columns = sizes
    if b.across == 1 and max(rows, inner) * columns <= _MOST_TILED:
        multiply_tiles(out, keep > 0, factor, a, b, sizes)
        return
    a_form, a_step = _form_of(a, inner)
    b_form, b_step = _form_of(b, columns)
    _dgemm(
        b_form, a_form, columns, rows, inner,
        factor, b.data, b_step, a.data, a_step, keep, out.data, out.down,
    )  # fmt: skip


@inlined
def _form_of(matrix: Strided, columns: int) -> tuple[int, int]:
    """How BLAS is to read a matrix, and its leading dimension."""
    if matrix.across == 1 and matrix.down >= columns:
        return PLAIN, matrix.down
    return TRANSPOSED, matrix.across


@inlined
def multiply(
    out: Matrix, keep: float, factor: float, a: Matrix, a_form: int, b: Matrix, b_form: int
) -> None:
    """The same for whole matrices, each of which is `PLAIN` or `TRANSPOSED`."""
    rows, inner = (a.shape[0], a.shape[1]) if a_form == PLAIN else (a.shape[1], a.shape[0])
    columns = b.shape[1] if b_form == PLAIN else b.shape[0]
    left = rows_of(a, 0, 0) if a_form == PLAIN else columns_of(a, 0, 0)
    right = rows_of(b, 0, 0) if b_form == PLAIN else columns_of(b, 0, 0)
    multiply_strided(rows_of(out, 0, 0), keep, factor, left, right, Sizes(rows, inner, columns))


@inlined
def subtract_square(matrix: Matrix, lines: Matrix) -> None:
    """Take lines' lines off a symmetric matrix, by finding one triangle and copying it."""
    size = len(matrix)
    for first in range(0, size, _STRIP):
        last = min(first + _STRIP, size)
        left, right = columns_of(lines, 0, first), rows_of(lines, 0, 0)
        sizes = Sizes(last - first, len(lines), last)
        multiply_strided(rows_of(matrix, first, 0), 1.0, -1.0, left, right, sizes)
        mirror(matrix, first, last)


@jitable
def cholesky(root: Matrix, matrix: Matrix, size: int) -> None:
    """Write `refimpl.linalg.cholesky` of the leading `size` rows and columns into `root`."""
    for j in range(size):  # a column's elements do not wait for each other, as a row's would
        for i in range(j, size):
            rest = matrix[i, j]
            for m in range(j):
                rest -= root[i, m] * root[j, m]
            if j < i:
                root[i, j] = rest / root[j, j] if root[j, j] else 0.0
                root[j, i] = 0.0
            else:
                root[i, i] = 0.0 if rest <= 4 * size * _EPSILON * matrix[i, i] else math.sqrt(rest)


@jitable
def solve_lower(lower: Matrix, added: float, rows: Matrix) -> None:
    """rows <- (lower + added I)^-1 rows."""
    for i in range(len(rows)):
        for j in range(i):
            add_scaled(rows[i], -lower[i, j], rows[j])
        set_scaled(rows[i], 1 / (lower[i, i] + added), rows[i])


@inlined
def triangularise(wide: Matrix, lapack: Matrix) -> None:
    """Make the lower triangle of a wide matrix A one whose product with its transpose is A A'."""
    rows, columns = wide.shape
    _dgeqrf(columns, rows, wide, columns, lapack[0], lapack[1], lapack.shape[1], 0)


@inlined
def eigenvectors(matrix: Matrix, lapack: Matrix) -> None:
    """Replace the rows of a symmetric matrix by its eigenvectors, from the least eigenvalue up."""
    size = len(matrix)
    _dsyev(_VECTORS, _LOWER, size, matrix, size, lapack[0], lapack[1], lapack.shape[1], 0)
