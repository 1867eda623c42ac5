"""The automatic prior, and how one prior is exchanged for another.

With static weights, posterior = prior x sites. Dividing the prior out leaves the sites as one
Gaussian factor, which can be multiplied by any other prior, and which says how probable the data
are under each.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas

from cmgf.engine import weights
from cmgf.engine.options import Options
from refimpl import SquareRootGaussian, beliefs
from refimpl.laplace import inverse_root
from refimpl.model.arrays import Array
from refimpl.model.gaussians import Dense, Whitened

# The weights in each group share a variance.
INTERCEPTS, NUMBERS, INDICATORS = range(3)
# Where those variances start, and how many weights' worth of evidence that start counts for.
_START = {"classes": (2.0, 0.15, 0.15), "binomial": (2.0, 0.15, 0.15)}
_OTHER_START = (1.0, 0.1, 0.1)
_PSEUDO_WEIGHTS = 3.0
# The least noise variance, as a share of the variance of y.
_NOISE_FLOOR = 1e-12


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent weights: N(0, unit^2 variances[group]), but for the intercept's mean, `level`."""

    variances: Array
    level: float = 0.0
    unit: float = 1.0

    @classmethod
    def starting(cls, options: Options) -> Self:
        if options.automatic:
            return cls(np.array(_START.get(options.family, _OTHER_START)))
        return cls(np.full(3, options.prior_variance))

    def of(self, groups: Array) -> Array:
        """The variances of weights in these groups."""
        return self.unit**2 * self.variances[groups]

    def means(self, groups: Array) -> Array:
        return self.level * (groups == INTERCEPTS)

    def belief(self, groups: Array) -> SquareRootGaussian:
        return SquareRootGaussian(self.means(groups), np.diag(np.sqrt(self.of(groups))))

    def whitened(self, groups: Array, belief: SquareRootGaussian) -> Whitened:
        """`belief` in units that make this prior N(0, I). A weight that it fixes is 0."""
        variances = self.of(groups)
        inverse = np.where(variances > 0, variances, np.inf) ** -0.5
        return Whitened(
            inverse * (belief.mean - self.means(groups)), inverse[:, None] * belief.root
        )


class Factor(NamedTuple):
    """What the rows say: exp(shift . u - u' precision u / 2), for weights base.mean + base.root u.

    For a Normal y, `misfit` is the sum of squared residuals at u = 0, over the noise variance.
    """

    base: SquareRootGaussian
    precision: Array
    shift: Array
    misfit: float

    @classmethod
    def within(cls, posterior: Dense, prior: Prior, groups: Array, surprise: float) -> Self:
        """posterior / prior. `surprise` is the misfit plus the mean's squared prior distance."""
        base = beliefs.square_root(posterior)
        mean, root = prior.whitened(groups, base)
        return cls(base, np.eye(len(mean)) - root.T @ root, root.T @ mean, surprise - mean @ mean)

    def about(self, base: SquareRootGaussian, matrix: Array) -> Self:
        """The same factor about a new base. `matrix` takes its weights to the old one's."""
        old, new = self.base, weights.mapped(base, matrix)
        u, root = (
            np.linalg.solve(old.root, new.mean - old.mean),
            np.linalg.solve(old.root, new.root),
        )
        shift = self.shift - self.precision @ u
        misfit = self.misfit - (self.shift + shift) @ u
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
    surprise: float


def exchanged(
    options: Options,
    factor: Factor,
    prior: Prior,
    groups: Array,
    noise: float,
    rounds: int,
    sample: tuple[float, float] | None = None,
) -> Exchange:
    """The posterior after `rounds` steps from `prior` and `noise` toward the greatest evidence.

    The steps are MacKay's. With g = 1 - posterior variance / prior variance, which says how well
    the rows determine a weight, a group's variance becomes sum(mean^2) / sum(g). Given `sample`,
    the total weight and the spread of a Normal y, the noise becomes RSS / (rows - sum(g)).
    """
    start, old_noise = Prior.starting(options).variances, noise
    for remaining in range(rounds, -1, -1):
        power, (offset, root) = old_noise / noise, prior.whitened(groups, factor.base)
        root_u = inverse_root(power * factor.precision + root.T @ root + _pinned(root))
        u = root_u @ (root_u.T @ (power * factor.shift - root.T @ offset))
        change, base = Whitened(u, root_u), factor.base
        # `change.over(base)`, in half the time, since root_u is triangular.
        product = blas.dtrmm(1.0, root_u, base.root.T, trans_a=True).T
        belief = SquareRootGaussian(base.mean + base.root @ u, product)
        misfit = max(factor.misfit - (2 * factor.shift - factor.precision @ u) @ u, 0)
        white = prior.whitened(groups, belief)
        if not remaining:
            break
        determined = np.maximum(1 - np.sum(white.root**2, axis=1), 0) * (prior.of(groups) > 0)
        if options.automatic:
            squares = prior.variances * np.bincount(groups, white.mean**2, 3)
            counts = np.bincount(groups, determined, 3) + _PSEUDO_WEIGHTS
            prior = replace(prior, variances=(squares + _PSEUDO_WEIGHTS * start) / counts)
        if sample is not None:
            noise = _noise(old_noise * misfit, max(sample[0] - determined.sum(), 0), sample[1])
    return Exchange(prior, noise, belief, change, power * misfit + white.mean @ white.mean)


def _pinned(root: Array) -> Array:
    """Unit precision for the directions of u that move no weight, under a prior variance of 0."""
    return np.diag(~root.any(axis=0))


def _noise(residual_squares: float, freedom: float, spread: float) -> float:
    # The spread of y stands in for the noise until a few rows are left over to measure it.
    doubt = np.exp(-freedom / 2)
    noise = (residual_squares + doubt * spread**2) / (freedom + doubt)
    return float(max(noise, _NOISE_FLOOR * spread**2))
