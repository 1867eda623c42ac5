"""The automatic prior, and how one prior is exchanged for another.

With static weights, posterior = prior x sites. Dividing the prior out leaves the sites as one
Gaussian factor, which can be multiplied by any other prior, and which says how probable the data
are under each.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np
from scipy.linalg import blas

from cmgf.arrays import Indices, Matrix, Vector
from cmgf.features.terms import INDICATORS, INTERCEPTS
from cmgf.learning.beliefs import mapped
from refimpl import SquareRootGaussian, beliefs
from refimpl.laplace import inverse_root
from refimpl.model.gaussians import Dense, Whitened

# How many weights' worth of evidence the start of a group's variance counts for.
_PSEUDO_WEIGHTS = 3.0
# The least noise variance, as a share of the variance of y.
NOISE_FLOOR = 1e-12


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent weights: N(0, unit^2 variances[group]), but for the intercept's mean, `level`.

    There may be any number of groups. Their variances follow the evidence, pulled toward `starts`;
    under a fixed prior that is None, and they stay as they are.
    """

    variances: Vector
    starts: Vector | None
    level: float = 0.0
    unit: float = 1.0

    def of(self, groups: Indices) -> Vector:
        """The variances of weights in these groups."""
        return (self.unit**2 * self.variances)[groups]

    @property
    def of_new_weight(self) -> float:
        """The variance of a weight that no row has reached, which is an indicator's until then."""
        return self.unit**2 * float(self.variances[INDICATORS])

    def means(self, groups: Indices) -> Vector:
        return self.level * (groups == INTERCEPTS)

    def belief(self, groups: Indices) -> SquareRootGaussian:
        return SquareRootGaussian(self.means(groups), np.diag(np.sqrt(self.of(groups))))

    def whitened(self, groups: Indices, belief: SquareRootGaussian) -> Whitened:
        """`belief` in units that make this prior N(0, I). A weight that it fixes is 0."""
        variances = self.of(groups)
        inverse = np.where(variances > 0, variances, np.inf) ** -0.5
        mean = inverse * (belief.mean - self.means(groups))
        return Whitened(mean, inverse[:, None] * belief.root)

    def refitted(self, groups: Indices, means: Vector, determined: Vector) -> Self:
        """MacKay's step toward the greatest evidence, given the posterior's whitened `means`.

        `determined` is 1 - posterior variance / prior variance, which says how well the rows
        determine each weight. A group's variance becomes sum(mean^2) / sum(determined).
        """
        if self.starts is None:
            return self
        squares = self.variances * np.bincount(groups, means**2, len(self.starts))
        counts = np.bincount(groups, determined, len(self.starts)) + _PSEUDO_WEIGHTS
        return replace(self, variances=(squares + _PSEUDO_WEIGHTS * self.starts) / counts)


class Factor(NamedTuple):
    """What the rows say: exp(shift . u - u' precision u / 2), for weights base.mean + base.root u.

    For a Normal y, `misfit` is the sum of squared residuals at u = 0, over the noise variance.
    """

    base: SquareRootGaussian
    precision: Matrix
    shift: Vector
    misfit: float

    @classmethod
    def within(cls, posterior: Dense, prior: Prior, groups: Indices, chi_square: float) -> Self:
        """posterior / prior. `chi_square` is the misfit plus the mean's squared prior distance."""
        base = beliefs.square_root(posterior)
        mean, root = prior.whitened(groups, base)
        return cls(base, np.eye(len(mean)) - root.T @ root, root.T @ mean, chi_square - mean @ mean)

    def about(self, base: SquareRootGaussian, matrix: Matrix) -> Self:
        """The same factor about a new base. `matrix` takes its weights to the old one's."""
        old, new = self.base, cast(SquareRootGaussian, mapped(base, matrix))
        u = np.linalg.solve(old.root, new.mean - old.mean)
        root = np.linalg.solve(old.root, new.root)
        shift = self.shift - self.precision @ u
        misfit = self.misfit - float((self.shift + shift) @ u)
        return type(self)(base, root.T @ self.precision @ root, root.T @ shift, misfit)

    def cleaned(self) -> Self:
        """The factor without its rounding, which a far smaller noise would take for data."""
        strengths, axes = np.linalg.eigh(self.precision)
        real = strengths > 1e-13 * max(strengths[-1], 1)
        axes, strengths = axes[:, real], strengths[real]
        return self._replace(precision=axes * strengths @ axes.T, shift=axes @ (self.shift @ axes))


class Exchange(NamedTuple):
    """A prior, and the posterior under it: as `belief`, and as `change` from the factor's base."""

    prior: Prior
    noise: float
    belief: SquareRootGaussian
    change: Whitened
    chi_square: float


class Spread(NamedTuple):
    """The total weight of a Normal y's rows, and its size about the prior's level."""

    weight: float
    size: float


def exchanged(
    factor: Factor,
    prior: Prior,
    groups: Indices,
    noise: float,
    rounds: int,
    spread: Spread | None = None,
) -> Exchange:
    """The posterior after `rounds` steps from `prior` and `noise` toward the greatest evidence.

    The noise moves only if the `spread` of a Normal y is given. It becomes the sum of squared
    residuals over the rows that are left once the weights are determined.
    """
    old_noise, base = noise, factor.base
    gap = base.mean - prior.means(groups)
    # Directions of u that move no weight, under a prior variance of 0, get a unit precision.
    is_free = prior.of(groups) > 0
    pinned = np.diag(~base.root[is_free].any(axis=0))
    for remaining in range(rounds, -1, -1):
        power, inverse_sds = old_noise / noise, np.where(is_free, prior.of(groups), np.inf) ** -0.5
        root = inverse_sds[:, None] * base.root
        root_u = inverse_root(power * factor.precision + root.T @ root + pinned)
        u = root_u @ (root_u.T @ (power * factor.shift - root.T @ (inverse_sds * gap)))
        # `Whitened(u, root_u).over(base)`, in half the time, since root_u is triangular.
        move, product = base.root @ u, blas.dtrmm(1.0, root_u, base.root.T, trans_a=True).T
        white_mean = inverse_sds * (gap + move)
        misfit = max(factor.misfit - (2 * factor.shift - factor.precision @ u) @ u, 0)
        if not remaining:
            break
        determined = np.maximum(1 - inverse_sds**2 * np.vecdot(product, product), 0) * is_free
        prior = prior.refitted(groups, white_mean, determined)
        if spread is not None:
            freedom = max(spread.weight - determined.sum(), 0)
            noise = _noise(old_noise * misfit, freedom, spread.size)
    belief = SquareRootGaussian(base.mean + move, product)
    chi_square = power * misfit + white_mean @ white_mean
    return Exchange(prior, noise, belief, Whitened(u, root_u), chi_square)


def _noise(residual_squares: float, freedom: float, size: float) -> float:
    # The size of y stands in for the noise until a few rows are left over to measure it.
    doubt = np.exp(-freedom / 2)
    noise = (residual_squares + doubt * size**2) / (freedom + doubt)
    return float(max(noise, NOISE_FLOOR * size**2))
