"""What replay's sample may have got wrong, which is added to the intervals that a model reports.

The filter's own belief is never widened by it: a wider one would follow the latest rows too far.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmgf.arrays import Floats, Indices, Matrix
from cmgf.learning.beliefs import squared_up
from cmgf.learning.blocks import Reblocking
from cmgf.learning.factors import Dense
from cmgf.learning.state import State
from refimpl import Belief, Gaussian, SquareRootGaussian
from refimpl.linalg import cholesky, solve

# An error under this share of the belief's variance, in every direction, is left out.
_NEGLIGIBLE = 0.01
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class SamplingError:
    """The gradient of the rows' log likelihood is out by `root` z, for a standard normal z.

    So a belief with the covariance P has its mean out by P root z, which shrinks as rows come.
    """

    root: Matrix

    @classmethod
    def of(cls, belief: SquareRootGaussian, variance: Matrix) -> Self | None:
        """The error that gives the belief's mean this `variance`, where the belief is white."""
        if np.linalg.norm(variance) < _NEGLIGIBLE:
            return None
        return cls(solved(belief.root.T, cholesky(variance)))

    def variance(self, belief: SquareRootGaussian) -> Matrix:
        """The covariance of the belief's mean, in the coordinates that make the belief white."""
        white = belief.root.T @ self.root
        return white @ white.T

    def added_to(self, belief: Dense) -> SquareRootGaussian:
        """The belief, widened by this error."""
        white = SquareRootGaussian.of(belief)
        spread = cholesky(np.eye(len(white.mean)) + self.variance(white))
        return SquareRootGaussian(white.mean, white.root @ spread)

    def mapped(self, matrix: Matrix) -> Self:
        """The error once each row's inputs have been multiplied by `matrix`."""
        by_block = self.root.reshape(-1, len(matrix), len(self.root))
        return type(self)((matrix @ by_block).reshape(self.root.shape))

    def reblocked(self, change: Reblocking) -> Self:
        """The error with more classes, of which no row has said anything."""
        by_block = self.root.reshape(change.contrasts.shape[1], -1)
        rows = (change.contrasts @ by_block).reshape(-1, len(self.root))
        return type(self)(np.pad(rows, ((0, 0), (0, len(rows) - len(self.root)))))

    def taken(self, belief: Dense, kept: Indices) -> Self:
        """The error that moves the mean of the belief's marginal over some weights as this does."""
        root = belief.covariance_root()
        marginal = squared_up(root[kept])
        moves = root[kept] @ (root.T @ self.root)
        gradients = solved(marginal.T, solved(marginal, moves))
        return type(self)(squared_up(gradients))

    def extended(self, state: State) -> Self:
        """The error with the state's new weights, of which no row has said anything."""
        rows = extended(state, self.root)
        return type(self)(np.pad(rows, ((0, 0), (0, len(rows) - len(self.root)))))


def extended(state: State, by_weight: Floats) -> Floats:
    """An array whose first axis is the weights, with zeros for those that the state has gained."""
    blocks, rest = state.response.blocks, by_weight.shape[1:]
    longer = np.zeros((blocks, state.encoder.size, *rest))
    longer[:, : len(by_weight) // blocks] = by_weight.reshape(blocks, -1, *rest)
    return longer.reshape(-1, *rest)


def solved(root: Matrix, right: Floats) -> Floats:
    """root^-1 right, for a belief's root or its transpose. The prior may fix some weights."""
    is_fixed = ~(root.any(axis=0) & root.any(axis=1))
    return solve(root + np.diag(is_fixed), right)


def within_prior(state: State, belief: Belief) -> Belief:
    """The belief, but the state's prior along any direction in which it is wider than that.

    A sample can take away more precision than the rows gave. What is left of the rows would then
    be no Gaussian factor, and the prior's variance would grow at each tuning to follow its slope.
    """
    white = SquareRootGaussian.of(belief)
    mean, root = state.law().whitened(white)
    shares = root.T @ root  # of the belief's precision, that which is the prior's
    try:
        np.linalg.cholesky((1 + _ROUNDING) * np.eye(len(shares)) - shares)
    except np.linalg.LinAlgError:
        strengths, axes = np.linalg.eigh(shares)
        is_wider = strengths > 1 + _ROUNDING
        strengths, axes = strengths[is_wider], axes[:, is_wider]
        directions = white.root @ axes
        narrowed = SquareRootGaussian(
            white.mean - directions @ (mean @ root @ axes / strengths),
            white.root - directions * (1 - strengths**-0.5) @ axes.T,
        )
        is_covariance = isinstance(belief, Gaussian)
        return Gaussian(narrowed.mean, narrowed.covariance) if is_covariance else narrowed
    return belief
