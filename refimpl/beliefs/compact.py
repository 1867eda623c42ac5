"""Beliefs whose memory is linear in the number of weights.

Each takes a row's exact update, and is then cut back to its form. So it is not the prior times the
sites, and no site can be taken out again: these beliefs run one pass, under a fixed prior.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from refimpl.gaussian import Belief, Linearisation, Predictor, Site
from refimpl.linalg import cholesky, solve
from refimpl.model.arrays import ABSENT, Array, Matrix, Scalar, Vector, full_product
from refimpl.model.inspector import whole_number
from refimpl.model.memory import check_fits


class Compact(Belief):
    """A belief built on a diagonal covariance D. It drifts only as a diagonal random walk."""

    diagonal: Vector

    def _identity(self) -> Matrix:
        size = len(self.mean)
        check_fits(f"a covariance of {size:,} weights", 24 * size**2, "Use the belief's variances")
        return np.eye(size, dtype=self.mean.dtype)


@dataclass(frozen=True, eq=False)
class DiagonalGaussian(Compact):
    """Independent weights. A row leaves them the exact means and variances, and no correlation.

    Parameters
    ----------
    mean : (d,)
    diagonal : (d,)
        The variances. In a model's prior, one number may stand for all of them.
    """

    mean: Vector
    diagonal: Vector
    if TYPE_CHECKING:

        def __init__(self, mean: ArrayLike, diagonal: ArrayLike) -> None: ...

    @property
    def variances(self) -> Vector:
        return self.diagonal

    @property
    def covariance(self) -> Matrix:
        """The whole matrix, (d, d). It raises `LimitError` if that would not fit in memory."""
        return self.diagonal * self._identity()

    def drift(self, transition: Linearisation) -> "DiagonalGaussian":
        return DiagonalGaussian(self.mean, self.diagonal + transition.noise)

    def project(self, x: Array, offset: Scalar = 0.0) -> Predictor:
        return Predictor(x @ self.mean + offset, (x * self.diagonal) @ x.T)

    def absorb(self, x: Array, site: Site, offset: Scalar = 0.0) -> "DiagonalGaussian":
        # Of the exact P - U' beta U, only the diagonal is kept.
        alpha, beta = _coefficients(site, self.project(x, offset))
        cross = np.atleast_2d(x) * self.diagonal
        variances = self.diagonal - np.sum(cross * (beta @ cross), axis=0)
        floor = np.finfo(float).eps * self.diagonal  # rounding could take a variance below zero
        return DiagonalGaussian(self.mean + alpha @ cross, np.maximum(variances, floor))

    def sample(self, random: np.random.Generator, count: int) -> Matrix:
        return self.mean + random.standard_normal((count, len(self.mean))) * np.sqrt(self.diagonal)


@dataclass(frozen=True, eq=False)
class LowRankGaussian(Compact):
    """A precision that is diagonal plus low rank, as in Chang and others' LoFi filter.

    With D = diag(diagonal) and Z = factor, the covariance is D^(1/2) (I + Z Z')^-1 D^(1/2).

    Parameters
    ----------
    mean : (d,)
    diagonal : (d,)
        In a model's prior, one number may stand for all of them.
    rank
        How many directions of correlation to keep.
    factor : (d, rank), optional
        A prior leaves it out, and is then N(mean, D).
    """

    mean: Vector
    diagonal: Vector
    rank: int
    factor: Matrix = ABSENT
    static = ("rank",)
    if TYPE_CHECKING:

        def __init__(
            self, mean: ArrayLike, diagonal: ArrayLike, rank: int, factor: ArrayLike | None = None
        ) -> None: ...

    @property
    def variances(self) -> Vector:
        return self.diagonal * abs(1 - (self._explained() ** 2).sum(axis=-2))

    @property
    def covariance(self) -> Matrix:
        """The whole matrix, (d, d). It raises `LimitError` if that would not fit in memory."""
        identity, explained, sds = self._identity(), self._explained(), self.diagonal**0.5
        return sds[:, None] * (identity - full_product(explained.T, explained)) * sds

    def drift(self, transition: Linearisation) -> "LowRankGaussian":
        # Independent noise keeps the form exactly. With N its share of each new variance:
        #     Z <- (I - N)^(1/2) Z C'^-1,  where C C' = I + Z' N Z
        diagonal = self.diagonal + transition.noise
        shares = transition.noise / np.where(diagonal > 0, diagonal, 1)
        z = self.factor
        root = cholesky(np.eye(self.rank) + (z.T * shares) @ z)
        factor = solve(root, z.T * np.sqrt(1 - shares)).T
        return LowRankGaussian(self.mean, diagonal, self.rank, factor)

    def project(self, x: Array, offset: Scalar = 0.0) -> Predictor:
        rest, inner = self._split(x * np.sqrt(self.diagonal))
        return Predictor(x @ self.mean + offset, rest @ rest.T + inner @ inner.T)

    def absorb(self, x: Array, site: Site, offset: Scalar = 0.0) -> "LowRankGaussian":
        sds = np.sqrt(self.diagonal)
        scaled = np.atleast_2d(x) * sds
        alpha, _ = _coefficients(site, self.project(x, offset))
        mean = self.mean + alpha @ (self._split(scaled)[0] * sds)

        # The exact factor gains the site's directions. The strongest `rank` of them all stay, and
        # the others' share of the precision moves into the diagonal.
        gained = scaled.T @ cholesky(np.atleast_2d(site.precision))
        widened = np.hstack([self.factor, gained])
        rotated = widened @ np.linalg.eigh(widened.T @ widened)[1]  # weakest directions first
        dropped, kept = rotated[:, : -self.rank], rotated[:, -self.rank :]
        growth = 1 + np.sum(dropped**2, axis=1)
        factor = kept / np.sqrt(growth)[:, None]
        return LowRankGaussian(mean, self.diagonal / growth, self.rank, factor)

    def sample(self, random: np.random.Generator, count: int) -> Matrix:
        # If e and n are white, (e + Z n) (I + Z Z')^-1 has the covariance (I + Z Z')^-1.
        noise = random.standard_normal((count, len(self.mean)))
        noise += random.standard_normal((count, self.rank)) @ self.factor.T
        return self.mean + self._split(noise)[0] * np.sqrt(self.diagonal)

    def _split(self, scaled: Array) -> tuple[Array, Array]:
        """h = f (I + Z Z')^-1 and c = h Z, so that f h' = h h' + c c' cannot be negative."""
        z = self.factor
        inner = solve(np.eye(self.rank) + z.T @ z, (scaled @ z).T).T
        return scaled - inner @ z.T, inner

    def _explained(self) -> Matrix:
        """E with (I + Z Z')^-1 = I - E' E, in NumPy or in JAX as the factor is."""
        xp, z = self.factor.__array_namespace__(), self.factor
        inner = xp.eye(self.rank, dtype=z.dtype) + full_product(z.mT, z)
        return xp.linalg.solve(xp.linalg.cholesky(inner), z.mT)


def compact_prior(mean: Vector, variances: Scalar, rank: int) -> Compact:
    """Independent weights, as a `LowRankGaussian` or, if the rank is 0, a `DiagonalGaussian`."""
    if whole_number("rank", rank, 0) == 0:
        return DiagonalGaussian(mean, variances)
    # A view of one zero, so that asking for the prior allocates nothing.
    zero = np.zeros((), getattr(mean, "dtype", float))
    return LowRankGaussian(mean, variances, rank, np.broadcast_to(zero, (np.size(mean), rank)))


def _coefficients(site: Site, predictor: Predictor) -> tuple[Vector, Matrix]:
    """alpha (k,) and beta (k, k) of the exact update, m + U' alpha and P - U' beta U."""
    precision, variance = np.atleast_2d(site.precision, predictor.variance)
    spread = np.eye(len(variance)) + precision @ variance
    slope = site.shift - precision @ np.atleast_1d(predictor.mean)
    return solve(spread, slope), solve(spread, precision)
