"""The inputs of many rows at once, for the fits that see all their rows together.

With k predictors a row, the weights are k blocks of the input columns.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from refimpl.model.arrays import Array
from refimpl.model.constants import gram_limit
from refimpl.model.rows import Rows


class Design:
    """The linear map H from weights to the predictors of every row."""

    def __init__(self, rows: Rows, predictor_shape: tuple[int, ...]) -> None:
        self.inputs, self.shape = rows.inputs, predictor_shape
        self.offsets = 0.0 if rows.offsets is None else rows.offsets
        self.count, self.blocks = len(rows.inputs), math.prod(predictor_shape)

    def times(self, weights: Array) -> Array:
        """H w, without the offsets."""
        return self.inputs @ weights.reshape(*self.shape, -1).T

    def transposed_times(self, values: Array) -> Array:
        """H' values."""
        return (values.T @ self.inputs).ravel()

    def variances(self, root: Array) -> Array:
        """Each row's predictor variance, when the weights have covariance root root'."""
        variances = np.empty((self.count, self.blocks, self.blocks))
        for rows, whitened in self._times(root):
            variances[rows] = whitened @ whitened.mT
        return variances.reshape(self.count, *self.shape * 2)

    def gram(self, precisions: Array, root: Array) -> Array:
        """root' H' precisions H root: the sites' precision over u, where w = root u."""
        precisions = precisions.reshape(self.count, self.blocks, self.blocks)
        x, size = self.inputs, self.inputs.shape[1]
        plain = np.empty((self.blocks, size, self.blocks, size))
        for k, j in combinations_with_replacement(range(self.blocks), 2):
            plain[k, :, j] = plain[j, :, k] = _weighted_square(x, precisions[:, k, j])
        plain = plain.reshape(len(root), -1)
        gram = root.T @ plain @ root
        terms = (np.sqrt(abs(plain.diagonal())) @ abs(root)) ** 2
        if np.all(terms <= gram_limit(float) * (1 + abs(gram.diagonal()))):
            return gram
        # Nearly collinear columns cancel in that product, so whiten the rows before squaring.
        gram = np.zeros_like(gram)
        for rows, whitened in self._times(root):
            gram += np.tensordot(whitened, precisions[rows] @ whitened, axes=([0, 1], [0, 1]))
        return gram

    def _times(self, matrix: Array) -> Iterator[tuple[slice, Array]]:
        """H matrix, of shape (rows, k, d), a bounded number of rows at a time."""
        size = 1 + 2**21 // (self.blocks * len(matrix))
        for start in range(0, self.count, size):
            rows = slice(start, start + size)
            product = self.inputs[rows] @ matrix.reshape(self.blocks, -1, len(matrix))
            yield rows, product.swapaxes(0, 1)


def _weighted_square(x: Array, weights: Array) -> Array:
    """x' diag(weights) x. NumPy takes half the time over a matrix times its own transpose."""
    if weights.min(initial=0) < 0:
        return (x.T * weights) @ x
    scaled = x * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
