"""Factorisations of covariances that may be singular. There is no jitter: units do not matter."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from refimpl.model.arrays import Array


def cholesky(matrix: Array) -> Array:
    """The lower-triangular L with L L' = matrix, which need only be positive semi-definite.

    A variable that the earlier ones determine, to rounding, gets a zero column.
    """
    size = len(matrix)
    floors = 4 * size * np.finfo(float).eps * matrix.diagonal()
    # LAPACK does the same for a definite matrix, far more quickly.
    root, failed = lapack.dpotrf(matrix, lower=True) if size else (matrix, False)
    if not failed and np.all(root.diagonal() ** 2 > floors):
        return root
    root = np.zeros((size, size))
    for j in range(size):
        column = matrix[j:, j] - root[j:, :j] @ root[j, :j]
        if not column[0] <= floors[j]:
            root[j:, j] = column / np.sqrt(column[0])
    return root


def whitener(root: Array) -> Array:
    """The inverse of a `cholesky` root, with zero rows for its zero columns.

    With W the result, W'W is a generalised inverse of the covariance.
    """
    dropped = root.diagonal() == 0
    inverse = solve_triangular(
        root + np.diag(dropped), np.eye(len(root)), lower=True, check_finite=False
    )
    return inverse * ~dropped[:, None]


def symmetrised(matrix: Array) -> Array:
    """The matrix without the asymmetry that rounding gave it."""
    return (matrix + matrix.mT) / 2
