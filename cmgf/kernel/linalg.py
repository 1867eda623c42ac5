"""Linear algebra on C-ordered arrays that the caller provides. Large products go to BLAS."""

import math

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.native import fortran, inlined, jitable
from cmgf.kernel.vectors import add_scaled, set_scaled

_dgemm = fortran("blas", "dgemm")
_dgeqrf, _dsyev = fortran("lapack", "dgeqrf"), fortran("lapack", "dsyev")
# BLAS reads a C-ordered matrix as its transpose.
PLAIN, TRANSPOSED = ord("N"), ord("T")
_VECTORS, _LOWER = ord("V"), ord("L")
_EPSILON = float(np.finfo(float).eps)


@inlined
def clear(target: Vector) -> None:
    """Set every element to zero."""
    for i in range(len(target)):
        target[i] = 0.0


@jitable
def multiply(
    out: Matrix, keep: float, factor: float, a: Matrix, a_form: int, b: Matrix, b_form: int
) -> None:
    """out <- keep out + factor a b, where each of a and b is `PLAIN` or `TRANSPOSED`."""
    rows, inner = (a.shape[0], a.shape[1]) if a_form == PLAIN else (a.shape[1], a.shape[0])
    columns = b.shape[1] if b_form == PLAIN else b.shape[0]
    _dgemm(
        b_form, a_form, columns, rows, inner,
        factor, b, b.shape[1], a, a.shape[1], keep, out, out.shape[1],
    )  # fmt: skip


@inlined
def multiply_spaced(out: Vector, spacing: int, a: Matrix, rows: int, b: Vector) -> None:
    """Multiply the first `rows` of a by the matrix whose first row is b.

    The results go to every `spacing`th row of the matrix whose first row is `out`.
    """
    size, inner = len(b), a.shape[1]
    _dgemm(PLAIN, PLAIN, size, rows, inner, 1.0, b, size, a, inner, 0.0, out, spacing * size)


@jitable
def cholesky(root: Matrix, matrix: Matrix, size: int) -> None:
    """Write `refimpl.linalg.cholesky` of the leading `size` rows and columns into `root`."""
    for i in range(size):
        for j in range(i + 1):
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
