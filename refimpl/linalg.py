"""Factorisations of covariances that may be singular. There is no jitter: units do not matter."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from refimpl.model.arrays import Array, Matrix, Scalar
from refimpl.model.constants import ROUNDINGS, indefinite_share, most_blur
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


def noise_root(noise: Matrix) -> Matrix:
    """The `cholesky` root of a covariance that came from a model's functions, if it is one."""
    root, scales = cholesky(noise), np.sqrt(abs(noise.diagonal()))
    if np.any(abs(root @ root.T - noise) > indefinite_share(float) * np.outer(scales, scales)):
        raise Status.BREAKDOWN.error("a noise has a negative variance, or is no covariance: ")
    return root


def flushed(sums: Array, terms: Array) -> Array:
    """The sums, with zeros for those that are only the rounding of terms of this size.

    In a root, such an entry would pass for a small variance, where there is none.
    """
    return np.where(abs(sums) <= ROUNDINGS * np.finfo(float).eps * terms, 0, sums)


def mapped_root(slope: Array, root: Matrix) -> Matrix:
    """slope root, which is a root of the covariance of slope z. The slope may be a scalar."""
    return flushed(np.dot(slope, root), np.dot(abs(slope), abs(root)))


def triangularised(root: Matrix, floors: Scalar = 0.0) -> Matrix:
    """The `cholesky` root of root root', by Gram-Schmidt on the rows, which never squares them.

    `root` may have any number of columns. A row whose remainder is no longer than its entry in
    `floors` counts as determined by the earlier ones.
    """
    rest, terms = root.copy(), abs(root)
    triangle, floors = np.zeros((len(root), len(root))), np.broadcast_to(floors, len(root))
    for j in range(len(root)):
        remainder = flushed(rest[j], terms[j])
        length = np.linalg.norm(remainder)
        if not length <= floors[j]:
            direction = remainder / length
            triangle[j:, j] = flushed(rest[j:] @ direction, terms[j:] @ abs(direction))
            triangle[j, j] = length
            # Later rows inherit the rounding of their own shares, and that of the direction.
            own = np.outer(abs(rest[j:]) @ abs(direction), abs(direction))
            blur = np.minimum(abs(root[j]) / length, most_blur(float))
            terms[j:] += own + np.outer(abs(triangle[j:, j]), blur)
            rest[j:] -= np.outer(rest[j:] @ direction, direction)
    return triangle


def log_density(root: Matrix, residuals: Array) -> Array:
    """log N(residual; 0, root root') along the last axis, over the components that are free."""
    scales = root.diagonal()[root.diagonal() != 0]
    distances = np.sum((residuals @ whitener(root).T) ** 2, axis=-1)
    return -(distances + len(scales) * np.log(2 * np.pi)) / 2 - np.log(scales).sum()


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
