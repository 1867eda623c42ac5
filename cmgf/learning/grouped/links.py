"""The precision of the levels given the ordinary weights, when rows have several levels each."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from cmgf.arrays import Indices, Matrix, Vector

# A fit solves again at every pass, for what the last solution left, so none needs to be exact.
_TOLERANCE, _MOST_STEPS = 1e-3, 200
_SWEEPS = 3


class Links(NamedTuple):
    """For each pair of levels, the total precision of the rows that have both.

    `pairs` holds each pair once, and `groups` numbers each level's column.
    """

    pairs: sparse.csr_array
    groups: Indices

    def plus(self, other: Self) -> Self:
        return self._replace(pairs=self.pairs + other.pairs)

    def times(self, diagonal: Vector, x: Matrix) -> Matrix:
        """The symmetric matrix that has these links and this diagonal, times x."""
        product = diagonal[:, None] * x
        product += self.pairs @ x
        product += self.pairs.T @ x
        return product

    def solve(self, diagonal: Vector, right: Matrix) -> tuple[Matrix, Matrix]:
        """That matrix's inverse times each column, by conjugate gradients. Also the residuals."""
        solution, residuals = np.zeros_like(right), right.copy()
        direction = residuals / diagonal[:, None]
        sizes = first = _column_products(residuals, direction)
        for _ in range(_MOST_STEPS):
            is_open = sizes > _TOLERANCE**2 * first
            if not is_open.any():
                break
            product = self.times(diagonal, direction)
            steps = is_open * sizes / np.where(is_open, _column_products(direction, product), 1)
            solution += steps * direction
            residuals -= steps * product
            scaled = np.divide(residuals, diagonal[:, None], out=product)
            before, sizes = sizes, _column_products(residuals, scaled)
            direction *= sizes / np.where(before > 0, before, 1)
            direction += scaled
        return solution, residuals

    def informative(self, totals: Vector, priors: Vector) -> Vector:
        """What is left of each level's `totals` of precision, since its partners are unknown too.

        This is Gaussian belief propagation, which is exact for nested columns. Where there are
        three or more, the noise that each other column adds to a level is summed.
        """
        pairs, count = self.pairs.tocoo(), self.groups.max() + 1
        ends, shared = (pairs.row, pairs.col), pairs.data
        cells = [ends[side] * count + self.groups[ends[1 - side]] for side in (0, 1)]
        others = [np.maximum(totals[end] - shared, 0) for end in ends]
        totals = np.maximum(totals, 1e-300)[:, None]
        for _ in range(_SWEEPS):
            # What a pair's rows tell one end, given all else that is known of the other.
            known = [priors[end] + other for end, other in zip(ends, others, strict=True)][::-1]
            told = [shared * each / (shared + each) for each in known]
            lost = sum(
                np.bincount(cells[side], shared - told[side], totals.size * count)
                for side in (0, 1)
            )
            by_column = np.maximum(1 - np.reshape(lost, (-1, count)) / totals, 1e-16)
            left = totals[:, 0] / (1 + (1 / by_column - 1).sum(axis=1))
            for side, end in enumerate(ends):
                own = told[side] / (by_column.ravel()[cells[side]] * totals[end, 0])
                others[side] = left[end] * np.maximum(1 - own, 0)
        return left


def _column_products(first: Matrix, second: Matrix) -> Vector:
    return np.einsum("ij,ij->j", first, second)
