"""The mirror of `refimpl.linalg`, with products in forms that fit inside a `kernel`."""

import math
import operator
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from refimpl.model.arrays import Array, Flags, Matrix, Scalar, Vector
from refimpl.model.constants import ROUNDINGS, indefinite_share, most_blur

LIBRARY_REDUCTION = 4096  # from this size up, XLA hands a sum to a library, outside any kernel
_UNROLLED = 4
LAPACK_FROM = 24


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


def transposed_dot(left: Array, right: Array) -> Array:
    """left' right. The barrier keeps XLA from folding the transpose into a far slower product."""
    return dot(lax.optimization_barrier(left.T), right)


def weighted_gram(rows: Matrix, weights: Vector) -> Matrix:
    """rows diag(weights) rows', for a few long rows, in sums that are short enough for a kernel."""
    if rows.size >= LIBRARY_REDUCTION or len(rows) >= LAPACK_FROM:
        return dot(rows * weights, rows.T)
    if len(rows) * rows.size < LIBRARY_REDUCTION:
        return jnp.sum((rows * weights)[:, None] * rows, axis=2)
    return lax.map(lambda row: jnp.sum(rows * row, axis=1), rows * weights)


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
        scale = _inverse_sqrt(matrix, floors)
        return matrix * scale, scale
    if len(matrix) < LAPACK_FROM:
        return _eliminate(matrix, floors)

    def by_lapack(matrix: Array, _: Array) -> tuple[Array, Array]:
        root = jnp.linalg.cholesky(matrix)
        return root, solve_triangular(root, identity_like(matrix), lower=True)

    # The trial stays outside the gradient, where a failure's NaN would spread.
    pivots = diagonal(jnp.linalg.cholesky(lax.stop_gradient(matrix))) ** 2
    return lax.cond(jnp.all(pivots > floors), by_lapack, _eliminate, matrix, floors)


def cholesky(matrix: Array) -> Array:
    """The lower-triangular L with L L' = matrix, which need only be positive semi-definite."""
    return factorise(matrix)[0]


def inverse_cholesky(matrix: Array) -> Array:
    """`whitener(cholesky(matrix))`, in one step."""
    return factorise(matrix)[1]


def whitener(root: Array) -> Array:
    """The inverse of a `cholesky` root, with zero rows for its zero columns."""
    pivots = diagonal(root)
    scales = jnp.where(pivots == 0, 0, 1 / jnp.where(pivots == 0, 1, pivots))
    if len(root) >= LAPACK_FROM:
        identity = identity_like(root)
        inverse = solve_triangular(root + identity * (pivots == 0), identity, lower=True)
        return inverse * (pivots != 0)[:, None]

    def substitute(done: Array, item: tuple) -> tuple[Array, None]:
        index, row, unit, scale = item
        return with_entry(done, index, scale * (unit - jnp.sum(row[:, None] * done, axis=0))), None

    items = np.arange(len(root), dtype=np.int32), root, identity_like(root), scales
    return lax.scan(substitute, jnp.zeros_like(root), items)[0]


def is_covariance(matrix: Array) -> Flags:
    """Whether a matrix, or a diagonal, is symmetric and positive semi-definite, to rounding."""
    matrix = lax.stop_gradient(matrix)
    if matrix.ndim == 1 or len(matrix) == 1:
        return jnp.all(matrix >= 0)
    root, scales = cholesky(matrix), jnp.sqrt(abs(diagonal(matrix)))
    slack = indefinite_share(matrix.dtype) * outer(scales, scales)
    return jnp.all(abs(product(root, root.T) - matrix) <= slack)


def noise_root(noise: Matrix) -> Matrix:
    """The `cholesky` root of a covariance that came from a model's functions, or else NaN."""
    return jnp.where(is_covariance(noise), cholesky(noise), jnp.nan)


def flushed(sums: Array, terms: Array) -> Array:
    """The sums, with zeros for those that are only rounding. They keep their gradients."""
    is_rounding = abs(sums) <= ROUNDINGS * float(jnp.finfo(sums.dtype).eps) * terms
    return sums - lax.stop_gradient(jnp.where(is_rounding, sums, 0))


def mapped_root(slope: Array, root: Matrix) -> Matrix:
    """slope root, which is a root of the covariance of slope z. The slope may be a scalar."""
    return flushed(product(slope, root), product(abs(slope), abs(root)))


def triangularised(root: Matrix, floors: Scalar = 0.0) -> Matrix:
    """The `cholesky` root of root root', by Gram-Schmidt on the rows."""
    size = len(root)

    def step(state: tuple[Matrix, Matrix], item: tuple) -> tuple[tuple[Matrix, Matrix], Vector]:
        (rest, terms), (index, floor, is_below, first_terms) = state, item
        remainder = flushed(entry(rest, index), entry(terms, index))
        scale = _inverse_sqrt(jnp.sum(remainder**2), floor**2)
        direction = remainder * scale
        shares = jnp.sum(rest * direction, axis=1)
        column = flushed(shares, jnp.where(is_below, jnp.sum(terms * abs(direction), axis=1), 0))
        added = outer(jnp.sum(abs(rest * direction), axis=1), abs(direction))
        added += outer(abs(column), jnp.minimum(first_terms * scale, most_blur(root.dtype)))
        return (rest - outer(shares, direction), terms + lax.stop_gradient(added)), column

    floors = jnp.broadcast_to(floors, size).astype(root.dtype)
    terms = lax.stop_gradient(abs(root))
    items = np.arange(size, dtype=np.int32), floors, np.tri(size, k=-1, dtype=bool).T, terms
    return jnp.tril(lax.scan(step, (root, terms), items)[1].T)


def log_density(root: Matrix, whiten: Matrix, residuals: Array) -> Array:
    """log N(residual; 0, root root') along the first axis, over the components that are free."""
    scales = diagonal(root) * math.sqrt(2 * math.pi)
    volume = jnp.sum(jnp.log(jnp.where(scales == 0, 1, scales)))
    return -jnp.sum(product(whiten, residuals) ** 2, axis=0) / 2 - volume


def inverse_root(precision: Array) -> Array:
    """An upper-triangular T with T T' = precision^-1, or a shorter one if that is singular."""
    singular = jnp.isnan(jnp.linalg.cholesky(lax.stop_gradient(precision))).any()
    share = 2**-20 if precision.dtype == jnp.float64 else 2**-10
    identity = identity_like(precision)
    root = jnp.linalg.cholesky(precision + singular * share * abs(precision) * identity)
    return solve_triangular(root, identity, lower=True).T


def _inverse_sqrt(pivot: Array, floor: Array) -> Array:
    dropped = pivot <= floor
    return jnp.where(dropped, 0, lax.rsqrt(jnp.where(dropped, 1, pivot)))


def _eliminate(matrix: Array, floors: Array) -> tuple[Array, Array]:
    """Gaussian elimination, which turns [matrix | I] into [L' | W] one row at a time."""
    size = len(matrix)
    ahead = np.hstack([np.tri(size).T, np.ones((size, size))]).astype(matrix.dtype)
    work = jnp.concatenate([matrix, identity_like(matrix)], axis=1)

    def step(done: Array, item: tuple) -> tuple[Array, None]:
        index, row, floor, ahead = item
        row -= jnp.sum(entry(done, index, axis=1)[:, None] * done, axis=0)
        return with_entry(done, index, row * ahead * _inverse_sqrt(entry(row, index), floor)), None

    if size > _UNROLLED:
        items = np.arange(size, dtype=np.int32), work, floors, ahead
        rows = lax.scan(step, jnp.zeros_like(work), items)[0]
        return rows[:, :size].T, rows[:, size:]
    done: list[Array] = []
    for j in range(size):
        row = reduce(operator.sub, [earlier[j] * earlier for earlier in done], work[j])
        done.append(row * ahead[j] * _inverse_sqrt(row[j], floors[j]))
    rows = jnp.stack(done)
    return rows[:, :size].T, rows[:, size:]


def entry(array: Array, index: Array, axis: int = 0) -> Array:
    """`array[index]` for a traced index, in the form that is cheapest inside a kernel."""
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def with_entry(array: Array, index: Array, value: Array) -> Array:
    """`array.at[index].set(value)`, likewise."""
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)
