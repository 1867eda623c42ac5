"""The inputs of many rows at once, for the fits that see all their rows together.

With k predictors a row, the weights are k blocks of the input columns.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from refimpl.gaussian import Site
from refimpl.model.arrays import Array, Matrix, Vector
from refimpl.model.constants import gram_limit
from refimpl.model.rows import Rows


class Factor(NamedTuple):
    """What some rows say of the weights: exp(shift'u - u' precision u / 2).

    The weights are w = belief.mean + belief.root u, for the belief that the rows were given.
    The shapes are (d, d) and (d,).
    """

    precision: Matrix
    shift: Vector

    def times(self, other: "Factor") -> "Factor":
        """The factor of these rows and of the `other` ones together."""
        return Factor(self.precision + other.precision, self.shift + other.shift)


class Design:
    """The linear map H from weights to the predictors of every row."""

    def __init__(self, rows: Rows, predictor_shape: tuple[int, ...]) -> None:
        self.inputs, self.shape = rows.inputs, predictor_shape
        self.offsets = 0.0 if rows.offsets is None else rows.offsets
        self.count, self.blocks = len(rows.inputs), math.prod(predictor_shape)

    def times(self, weights: Vector) -> Array:
        """H w, of shape (rows,) or (rows, k)."""
        return self.inputs @ weights.reshape(*self.shape, -1).T

    def predictors(self, weights: Vector) -> Array:
        """H w + offsets."""
        return self.times(weights) + self.offsets

    def variances(self, root: Matrix) -> Array:
        """Each row's predictor variance, when the weights have covariance root root'."""
        variances = np.empty((self.count, self.blocks, self.blocks))
        for rows, whitened in self._times(root):
            variances[rows] = whitened @ whitened.mT
        return variances.reshape(self.count, *self.shape * 2)

    @staticmethod
    def rowwise(matrices: Array, vectors: Array) -> Array:
        """Each row's (k, k) matrix times its (k,) vector, or its one number times the other."""
        if vectors.ndim == 1:
            return matrices * vectors
        return np.vecdot(matrices, vectors[:, None])

    def product(self, sites: Site, means: Array, root: Matrix) -> Factor:
        """The product of the rows' sites, for a belief with this root and these predictor means."""
        return self.factor(
            sites.precision, sites.shift - self.rowwise(sites.precision, means), root
        )

    def factor(self, precisions: Array, slopes: Array, root: Matrix) -> Factor:
        """`product`, from each site's precision and its log's slope at the predictor's mean.

        precision = root' H' precisions H root        shift = root' H' slopes
        """
        shift = root.T @ (slopes.T @ self.inputs).ravel()
        return Factor(self._gram(precisions, root), shift)

    def squares(self, precisions: Array) -> Matrix:
        """H' precisions H, for precisions of shape (rows, k, k)."""
        x, size = self.inputs, self.inputs.shape[1]
        by_block = np.empty((self.blocks, size, self.blocks, size))
        for k, j in combinations_with_replacement(range(self.blocks), 2):
            by_block[k, :, j] = by_block[j, :, k] = _weighted_square(x, precisions[:, k, j])
        return by_block.reshape(self.blocks * size, -1)

    def _gram(self, precisions: Array, root: Matrix) -> Matrix:
        precisions = precisions.reshape(self.count, self.blocks, self.blocks)
        plain = self.squares(precisions)
        gram = root.T @ plain @ root
        terms = (np.sqrt(abs(plain.diagonal())) @ abs(root)) ** 2
        if np.all(terms <= gram_limit(float) * (1 + abs(gram.diagonal()))):
            return gram
        # Nearly collinear columns cancel in that product, so whiten the rows before squaring.
        gram = np.zeros_like(gram)
        for rows, whitened in self._times(root):
            gram += np.tensordot(whitened, precisions[rows] @ whitened, axes=([0, 1], [0, 1]))
        return gram

    def _times(self, matrix: Matrix) -> Iterator[tuple[slice, Array]]:
        """H matrix, of shape (rows, k, d), a bounded number of rows at a time."""
        size = 1 + 2**21 // (self.blocks * len(matrix))
        for start in range(0, self.count, size):
            rows = slice(start, start + size)
            product = self.inputs[rows] @ matrix.reshape(self.blocks, -1, len(matrix))
            yield rows, product.swapaxes(0, 1)


def _weighted_square(x: Matrix, weights: Vector) -> Matrix:
    """x' diag(weights) x. Where it can be, it is a matrix times its transpose, so symmetric."""
    if weights.min(initial=0) < 0:
        return (x.T * weights) @ x
    scaled = x * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
