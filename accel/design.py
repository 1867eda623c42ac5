"""The mirror of `refimpl.design`."""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax

from accel.linalg import diagonal, dot, transposed_dot
from refimpl.gaussian import Site
from refimpl.model.arrays import Array, Flags, Matrix, Vector
from refimpl.model.constants import gram_limit
from refimpl.model.rows import Rows

_CHUNK_NUMBERS = 400_000


class Design:
    """The linear map H from weights to the predictors of every row."""

    def __init__(self, rows: Rows, predictor_shape: tuple[int, ...]) -> None:
        self.inputs, self.shape = jnp.asarray(rows.inputs), predictor_shape
        self.offsets = 0.0 if rows.offsets is None else rows.offsets
        self.count, self.blocks = len(rows.inputs), math.prod(predictor_shape)

    def times(self, weights: Array) -> Array:
        """H w, without the offsets."""
        return dot(self.inputs, weights.reshape(*self.shape, -1).T)

    def predictors(self, weights: Vector) -> Array:
        """H w + offsets."""
        return self.times(weights) + self.offsets

    def transposed_times(self, values: Array) -> Array:
        """H' values."""
        if self.shape:
            return transposed_dot(values, self.inputs).ravel()
        return jnp.sum(values[:, None] * self.inputs, axis=0)

    def variances(self, root: Array) -> Array:
        """Each row's predictor variance, when the weights have covariance root root'."""

        def fill(variances: Array, start: Array, take: Callable, _: Flags) -> Array:
            whitened = self._whitened(take(self.inputs), root)
            part = dot(whitened, whitened.mT) if self.shape else jnp.sum(whitened[:, 0] ** 2, -1)
            return lax.dynamic_update_slice_in_dim(variances, part, start, 0)

        return self._fold(fill, jnp.zeros((self.count, *self.shape * 2), root.dtype))

    @staticmethod
    def rowwise(matrices: Array, vectors: Array) -> Array:
        """Each row's (k, k) matrix times its (k,) vector, or its one number times the other."""
        if vectors.ndim == 1:
            return matrices * vectors
        return jnp.sum(matrices * vectors[:, None], axis=-1)

    def product(self, sites: Site, means: Array, root: Matrix) -> tuple[Matrix, Vector]:
        """The precision and shift of the product of the rows' sites, over u where w = root u."""
        slopes = sites.shift - self.rowwise(sites.precision, means)
        return self.factor(sites.precision, slopes, root)

    def factor(self, precisions: Array, slopes: Array, root: Matrix) -> tuple[Matrix, Vector]:
        """`product`, from each site's precision and its log's slope at the predictor's mean."""
        return self._gram(precisions, root), dot(self.transposed_times(slopes), root)

    def _gram(self, precisions: Array, root: Matrix) -> Matrix:
        precisions = precisions.reshape(self.count, self.blocks, self.blocks)
        size = len(root)

        def plainly(total: Array, _: Array, take: Callable, fresh: Flags) -> Array:
            x, weights = take(self.inputs), take(precisions) * fresh[:, None, None]
            scaled = (weights[..., None] * x[:, None, None]).reshape(len(x), self.blocks * size)
            return total + transposed_dot(scaled, x)

        def whitened_first(total: Array, _: Array, take: Callable, fresh: Flags) -> Array:
            whitened = self._whitened(take(self.inputs), root)
            weights = take(precisions) * fresh[:, None, None]
            scaled = dot(weights, whitened) if self.shape else weights * whitened
            return total + transposed_dot(scaled.reshape(-1, size), whitened.reshape(-1, size))

        plain = self._fold(
            plainly, jnp.zeros((self.blocks * size, size // self.blocks), root.dtype)
        )
        plain = plain.reshape(self.blocks, size, -1).swapaxes(0, 1).reshape(size, size)
        gram = dot(root.T, dot(plain, root))
        terms = dot(jnp.sqrt(abs(diagonal(plain))), abs(root)) ** 2
        sound = jnp.all(terms <= gram_limit(root.dtype) * (1 + abs(diagonal(gram))))
        return lax.cond(
            sound, lambda: gram, lambda: self._fold(whitened_first, jnp.zeros_like(gram))
        )

    def _fold(self, step: Callable, total: Array) -> Array:
        """Repeat `total = step(total, start, take, fresh)` over chunks that fit in the cache.

        `take` cuts the chunk from an array of rows. The last chunk overlaps the one before, so
        that all have one shape, and `fresh` is false for the rows that it repeats.
        """
        size = max(256, _CHUNK_NUMBERS // (self.blocks**2 * self.inputs.shape[1]))
        if self.count <= size:
            return step(total, 0, lambda rows: rows, np.ones(self.count, bool))

        def chunk(index: Array, total: Array) -> Array:
            start = jnp.minimum(index * size, self.count - size)
            take = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
            return step(total, start, take, start + jnp.arange(size) >= index * size)

        return lax.fori_loop(0, -(-self.count // size), chunk, total)

    def _whitened(self, x: Array, root: Array) -> Array:
        """H root for some rows, of shape (rows, k, d)."""
        by_column = root.reshape(self.blocks, -1, len(root)).swapaxes(0, 1).reshape(x.shape[1], -1)
        return dot(x, by_column).reshape(len(x), self.blocks, len(root))
