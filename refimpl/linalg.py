"""Factorisations of covariances that may be singular. There is no jitter: units do not matter."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from refimpl.model.arrays import Array, Matrix
from refimpl.model.errors import Status


def cholesky(matrix: Matrix) -> Matrix:
    """The lower-triangular L with L L' = matrix, which need only be positive semi-definite.

    A variable that the earlier ones determine, to rounding, gets a zero column.
    """
    size = len(matrix)
    floors = 4 * size * np.finfo(float).eps * matrix.diagonal()
    # LAPACK takes only a definite matrix.
    root, failed = lapack.dpotrf(matrix, lower=True) if size else (matrix, False)
    if not failed and np.all(root.diagonal() ** 2 > floors):
        return root
    root = np.zeros((size, size))
    for j in range(size):
        column = matrix[j:, j] - root[j:, :j] @ root[j, :j]
        if not column[0] <= floors[j]:
            root[j:, j] = column / np.sqrt(column[0])
    return root


def whitener(root: Matrix) -> Matrix:
    """The inverse of a `cholesky` root, with zero rows for its zero columns.

    With W the result, W'W is a generalised inverse of the covariance.
    """
    dropped = root.diagonal() == 0
    inverse = solve_triangular(
        root + np.diag(dropped), np.eye(len(root)), lower=True, check_finite=False
    )
    return inverse * ~dropped[:, None]


def inverse_root(precision: Matrix) -> Matrix:
    """An upper-triangular T with T T' = precision^-1, or a shorter one if that is singular."""
    if not np.isfinite(precision).all():
        raise Status.BREAKDOWN.error()
    root, failed = lapack.dpotrf(precision.T)
    if failed:
        root = np.linalg.cholesky(precision + np.diag(2**-20 * abs(precision.diagonal()))).T
    return lapack.dtrtri(root, overwrite_c=True)[0]


def solve(matrix: Array, right: Array) -> Array:
    """matrix^-1 right, for one matrix or a stack of them."""
    return np.asarray(np.linalg.solve(matrix, right), float)


def symmetrised(matrix: Array) -> Array:
    """The matrix without the asymmetry that rounding gave it."""
    return (matrix + matrix.mT) / 2
