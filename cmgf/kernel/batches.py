"""The steps of EP that take many rows at once, with the kernel's loops in place of NumPy's.

A row of k classes has k (k + 1) / 2 distinct variances, one for each pair of classes. The blocks of
a symmetric matrix for those pairs are laid side by side, so that one product takes them all.
"""

from dataclasses import dataclass

import numpy as np

from cmgf.arrays import Array3, Floats, Matrix, Vector
from cmgf.kernel.compiling import loop
from cmgf.kernel.structs import Struct
from refimpl import Site
from refimpl.design import Design
from refimpl.gaussian import Predictor
from refimpl.model.rows import Rows

_ROWS_AT_ONCE = 48
_WIDE = 128  # inputs. For one predictor a row, BLAS is as quick from here on.


@dataclass(eq=False)
class Pairs(Struct):
    """Some rows' inputs, a (k, k) matrix for each row, and one for all the weights."""

    inputs: Matrix  # (rows, places)
    of_rows: Array3
    of_weights: Matrix  # (places, pairs * places), for the pairs (0, 0), (1, 0), (1, 1), ...
    diagonal: Matrix  # of a covariance, (k, places)
    room: Matrix  # a few rows, as long as those of `of_weights`


@dataclass(eq=False)
class Division(Struct):
    """Some rows' sites and predictors, and what is left when each site is divided out."""

    precisions: Array3
    shifts: Matrix
    means: Matrix
    variances: Array3
    slopes: Matrix
    others: Array3
    cavity_means: Matrix
    cavity_variances: Array3
    log_evidences: Vector  # those of a `Revision`, less log Z
    room: Matrix  # (k, 2 k)


class CompiledDesign(Design):
    """A `Design` of dense inputs. It leaves to that class any rows that would lose digits."""

    def variances(self, root: Matrix) -> Floats:
        size, (first, second) = self.inputs.shape[1], np.tril_indices(self.blocks)
        covariance = root @ root.T
        by_pair = covariance.reshape(self.blocks, size, self.blocks, size)[first, :, second]
        variances = np.empty((self.count, self.blocks, self.blocks))
        pairs = self._pairs(variances, np.hstack(tuple(by_pair)), covariance.diagonal())
        if loop("pair_variances").run(pairs.address) < self.count:
            return super().variances(root)
        return variances.reshape(self.count, *self.shape * 2)

    @staticmethod
    def rowwise(matrices: Floats, vectors: Floats) -> Floats:
        return (
            np.einsum("t...j,tj->t...", matrices, vectors)
            if vectors.ndim > 1
            else matrices * vectors
        )

    def squares(self, precisions: Array3) -> Matrix:
        size, (first, second) = self.inputs.shape[1], np.tril_indices(self.blocks)
        pairs = self._pairs(precisions, np.zeros((size, len(first) * size)), np.zeros(0))
        loop("pair_squares").run(pairs.address)
        by_pair = pairs.of_weights.reshape(size, -1, size).swapaxes(0, 1)
        by_block = np.empty((self.blocks, size, self.blocks, size))
        by_block[first, :, second] = by_block[second, :, first] = (by_pair + by_pair.mT) / 2
        return by_block.reshape(self.blocks * size, -1)

    def _pairs(self, of_rows: Array3, of_weights: Matrix, diagonal: Vector) -> Pairs:
        return Pairs(
            inputs=np.ascontiguousarray(self.inputs),
            of_rows=np.ascontiguousarray(of_rows),
            of_weights=np.ascontiguousarray(of_weights),
            diagonal=diagonal.reshape(self.blocks, -1).copy(),
            room=np.empty((_ROWS_AT_ONCE, of_weights.shape[1])),
        )


def design_for(rows: Rows, predictor_shape: tuple[int, ...]) -> Design:
    """The quickest `Design` of these rows, whose inputs are dense."""
    is_wide = not predictor_shape and rows.inputs.shape[1] >= _WIDE
    return (Design if is_wide else CompiledDesign)(rows, predictor_shape)


def divide_out_classes(sites: Site, predictors: Predictor) -> Division:
    """`refimpl.propagation.divide_out`, for rows that have several predictors."""
    count, classes = sites.shift.shape
    division = Division(
        precisions=np.ascontiguousarray(sites.precision),
        shifts=np.ascontiguousarray(sites.shift),
        means=np.ascontiguousarray(predictors.mean),
        variances=np.ascontiguousarray(predictors.variance),
        slopes=np.empty((count, classes)),
        others=np.empty((count, classes, classes)),
        cavity_means=np.empty((count, classes)),
        cavity_variances=np.empty((count, classes, classes)),
        log_evidences=np.empty(count),
        room=np.empty((classes, 2 * classes)),
    )
    loop("divide_out").run(division.address)
    return division
