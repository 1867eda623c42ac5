"""Linear algebra on covariances that may be singular, in forms that fit inside a `kernel`."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from accel.kernel import LIBRARY_REDUCTION
from refimpl.model.arrays import Array

_UNROLLED = 4
_LAPACK_FROM = 24


def product(left: Array, right: Array) -> Array:
    """A matrix product. Either side may be a scalar, which stands for a multiple of I."""
    if np.ndim(left) == 0 or np.ndim(right) == 0:
        return left * right
    if left.shape[-1] == 1 and right.ndim == 2 and left.ndim == 2:
        return left * right
    if left.ndim == 2 == right.ndim and left.size * right.shape[1] < LIBRARY_REDUCTION:
        return jnp.sum(left[:, :, None] * right, axis=1)
    return dot(left, right)


def dot(left: Array, right: Array) -> Array:
    """`left @ right` in full precision, which is not a GPU's default for float32."""
    return jnp.matmul(left, right, precision="highest")


def outer(left: Array, right: Array) -> Array:
    """left right'."""
    return left[:, None] * right


def identity_like(matrix: Array) -> Array:
    """The identity with the size and precision of a square matrix."""
    return np.eye(matrix.shape[-1], dtype=matrix.dtype)


def symmetrised(matrix: Array) -> Array:
    """The matrix without the asymmetry that rounding gave it."""
    return (matrix + matrix.mT) / 2


def diagonal(matrix: Array) -> Array:
    """The diagonal, as a strided slice: the gradient of a gather would not fit in a kernel."""
    return lax.slice(matrix.reshape(-1), [0], [matrix.size], [len(matrix) + 1])


def factorise(matrix: Array) -> tuple[Array, Array]:
    """The lower-triangular L with L L' = matrix, and its inverse W.

    A variable that the earlier ones determine, to rounding, gets a zero column in L and a zero
    row in W, so W'W is a generalised inverse.
    """
    matrix = jnp.asarray(matrix)
    floors = 4 * len(matrix) * float(jnp.finfo(matrix.dtype).eps) * diagonal(matrix)
    if len(matrix) == 1:
        scale = _inverse_root(matrix, floors)
        return matrix * scale, scale
    if len(matrix) < _LAPACK_FROM:
        return _eliminate(matrix, floors)

    def by_lapack(matrix: Array, _: Array) -> tuple[Array, Array]:
        root = jnp.linalg.cholesky(matrix)
        return root, solve_triangular(root, identity_like(matrix), lower=True)

    # The trial stays outside the gradient, where a failure's NaN would spread.
    pivots = diagonal(jnp.linalg.cholesky(lax.stop_gradient(matrix))) ** 2
    return lax.cond(jnp.all(pivots > floors), by_lapack, _eliminate, matrix, floors)


def cholesky(matrix: Array) -> Array:
    """L of `factorise`."""
    return factorise(matrix)[0]


def whitener(matrix: Array) -> Array:
    """W of `factorise`."""
    return factorise(matrix)[1]


def _inverse_root(pivot: Array, floor: Array) -> Array:
    dropped = pivot <= floor
    return jnp.where(dropped, 0, 1 / jnp.sqrt(jnp.where(dropped, 1, pivot)))


def _eliminate(matrix: Array, floors: Array) -> tuple[Array, Array]:
    """Gaussian elimination, which turns [matrix | I] into [L' | W] one row at a time."""
    size = len(matrix)

    def step(work: Array, at: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        index, floor, ahead = at
        row = lax.dynamic_index_in_dim(work, index, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, index, keepdims=False, allow_negative_indices=False)
        row = row * ahead * _inverse_root(pivot, floor)
        return work - outer(row[:size], row), row

    ahead = np.hstack([np.tri(size).T, np.ones((size, size))]).astype(matrix.dtype)
    work = jnp.concatenate([matrix, identity_like(matrix)], axis=1)
    _, rows = lax.scan(step, work, (np.arange(size, dtype=np.int32), floors, ahead))
    return rows[:, :size].T, rows[:, size:]
