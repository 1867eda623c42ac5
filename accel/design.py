"""The mirror of `refimpl.design`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from accel.linalg import diagonal, dot
from refimpl.model.arrays import Array
from refimpl.model.constants import gram_limit
from refimpl.model.rows import Rows

_CHUNK_NUMBERS = 2**18


class Design:
    """The linear map H from weights to the predictors of every row."""

    def __init__(self, rows: Rows, predictor_shape: tuple[int, ...]) -> None:
        self.inputs, self.shape = jnp.asarray(rows.inputs), predictor_shape
        self.offsets = 0.0 if rows.offsets is None else rows.offsets
        self.count, self.blocks = len(rows.inputs), math.prod(predictor_shape)

    def times(self, weights: Array) -> Array:
        """H w, without the offsets."""
        return dot(self.inputs, weights.reshape(*self.shape, -1).T)

    def transposed_times(self, values: Array) -> Array:
        """H' values."""
        return dot(values.T, self.inputs).ravel()

    def variances(self, root: Array) -> Array:
        """Each row's predictor variance, when the weights have covariance root root'."""

        def of_chunk(x: Array) -> tuple[Array, Array]:
            whitened = self._whitened(x, root)
            if not self.shape:
                return 0.0, jnp.sum(whitened[:, 0] ** 2, axis=-1)
            return 0.0, dot(whitened, whitened.mT)

        return self._over_chunks(of_chunk, self.inputs)[1]

    def gram(self, precisions: Array, root: Array) -> Array:
        """root' H' precisions H root: the sites' precision over u, where w = root u."""
        precisions = precisions.reshape(self.count, self.blocks, self.blocks)
        size = len(root)

        def plainly(x: Array, precisions: Array) -> tuple[Array, None]:
            scaled = (precisions[..., None] * x[:, None, None]).reshape(len(x), self.blocks * size)
            return dot(x.T, scaled), None

        def whitened_first(x: Array, precisions: Array) -> tuple[Array, None]:
            whitened = self._whitened(x, root)
            scaled = dot(precisions, whitened) if self.shape else precisions * whitened
            return dot(whitened.reshape(-1, size).T, scaled.reshape(-1, size)), None

        plain = self._over_chunks(plainly, self.inputs, precisions)[0]
        plain = plain.reshape(-1, self.blocks, size).swapaxes(0, 1).reshape(size, size)
        gram = dot(root.T, dot(plain, root))
        terms = dot(jnp.sqrt(abs(diagonal(plain))), abs(root)) ** 2
        sound = jnp.all(terms <= gram_limit(root.dtype) * (1 + abs(diagonal(gram))))
        return lax.cond(
            sound,
            lambda: gram,
            lambda: self._over_chunks(whitened_first, self.inputs, precisions)[0],
        )

    def _whitened(self, x: Array, root: Array) -> Array:
        """H root for some rows, of shape (rows, k, d)."""
        by_column = root.reshape(self.blocks, -1, len(root)).swapaxes(0, 1).reshape(x.shape[1], -1)
        return dot(x, by_column).reshape(len(x), self.blocks, len(root))

    def _over_chunks(self, function: Callable, *arrays: Array) -> tuple[Array, Any]:
        """The sum of `function`'s first results and the rows of its second, chunk by chunk."""
        size = max(256, _CHUNK_NUMBERS // (self.blocks**2 * self.inputs.shape[1]))
        chunks = max(self.count - 1, 0) // size
        total, last = function(*(array[chunks * size :] for array in arrays))
        if not chunks:
            return total, last

        def step(total: Array, index: Array) -> tuple[Array, Any]:
            more, rows = function(
                *(lax.dynamic_slice_in_dim(a, index * size, size) for a in arrays)
            )
            return total + more, rows

        total, rows = lax.scan(step, total, jnp.arange(chunks))
        return total, jax.tree.map(
            lambda a, b: jnp.concatenate([a.reshape(-1, *b.shape[1:]), b]), rows, last
        )
