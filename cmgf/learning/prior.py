"""The automatic prior, and how one prior is exchanged for another.

With static weights, posterior = prior x sites. Dividing the prior out leaves the sites as one
Gaussian factor, which can be multiplied by any other prior, and which says how probable the data
are under each.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas

from cmgf.arrays import Indices, Matrix, Vector
from cmgf.features.terms import INDICATORS, INTERCEPTS
from cmgf.learning.beliefs import Dense, mapped
from refimpl import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened
from refimpl.design import Factor
from refimpl.linalg import inverse_root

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

    def inverse_sds(self, groups: Indices) -> Vector:
        """1 / standard deviation for each weight, or 0 for one that this prior fixes."""
        variances = self.of(groups)
        return np.where(variances > 0, variances, np.inf) ** -0.5

    def whitened(self, groups: Indices, belief: SquareRootGaussian) -> Whitened:
        """`belief` in units that make this prior N(0, I). A weight that it fixes is 0."""
        inverse = self.inverse_sds(groups)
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


class RowsFactor(NamedTuple):
    """What the rows say: a `Factor` in u, with the base whose weights are mean + root u.

    For a Normal y, `misfit` is the sum of squared residuals at u = 0, over the noise variance.
    """

    base: SquareRootGaussian
    precision: Matrix
    shift: Vector
    misfit: float

    @classmethod
    def within(cls, posterior: Dense, prior: Prior, groups: Indices, chi_square: float) -> Self:
        """posterior / prior. `chi_square` is the misfit plus the mean's squared prior distance."""
        base = SquareRootGaussian.of(posterior)
        mean, root = prior.whitened(groups, base)
        misfit = chi_square - float(mean @ mean)
        return cls(base, np.eye(len(mean)) - root.T @ root, root.T @ mean, misfit)

    def about(self, base: SquareRootGaussian, matrix: Matrix) -> Self:
        """The same factor about a new base. `matrix` takes its weights to the old one's."""
        old, new = self.base, mapped(base, matrix)
        u = np.linalg.solve(old.root, new.mean - old.mean)
        root = np.linalg.solve(old.root, new.root)
        shift = self.shift - self.precision @ u
        misfit = self.misfit - float((self.shift + shift) @ u)
        return type(self)(base, root.T @ self.precision @ root, root.T @ shift, misfit)

    def misfit_at(self, u: Vector) -> float:
        """The `misfit` of other weights than the base's mean."""
        return max(self.misfit - float((2 * self.shift - self.precision @ u) @ u), 0)

    def raised(self, power: float) -> Self:
        """The factor of a Normal y's rows, when the noise variance is divided by `power`."""
        return type(self)(
            self.base, power * self.precision, power * self.shift, power * self.misfit
        )

    def cleaned(self) -> Self:
        """The factor without its rounding, which a far smaller noise would take for data."""
        strengths, axes = np.linalg.eigh(self.precision)
        real = strengths > 1e-13 * max(strengths[-1], 1)
        axes, strengths = axes[:, real], strengths[real]
        return self._replace(precision=axes * strengths @ axes.T, shift=axes @ (self.shift @ axes))


class Spread(NamedTuple):
    """The total weight of a Normal y's rows, and its size about the prior's level."""

    weight: float
    size: float


class Product(NamedTuple):
    """A prior times the rows' factor. `white_mean` is its mean in the prior's deviations."""

    belief: SquareRootGaussian
    white_mean: Vector
    misfit: float

    @property
    def chi_square(self) -> float:
        """The misfit at the mean, plus the mean's squared distance from the prior's."""
        return self.misfit + float(self.white_mean @ self.white_mean)


@dataclass(frozen=True, eq=False)
class Exchange:
    """A prior to give some rows, whose factor is that under this `noise`."""

    rows: RowsFactor
    prior: Prior
    groups: Indices
    noise: float

    def change(self) -> Factor:
        """The posterior under this prior, divided by the base of the rows' factor."""
        precision, shift = self._posterior_factor()
        return Factor(precision - np.eye(len(shift)), shift)

    def product(self) -> Product:
        """The posterior under this prior."""
        base, (precision, shift) = self.rows.base, self._posterior_factor()
        root_u = inverse_root(precision)
        u = root_u @ (root_u.T @ shift)
        # `Whitened(u, root_u).over(base)`, in half the time, since root_u is triangular.
        move, root = base.root @ u, blas.dtrmm(1.0, root_u, base.root.T, trans_a=True).T
        gap = base.mean - self.prior.means(self.groups)
        white_mean = self.prior.inverse_sds(self.groups) * (gap + move)
        return Product(
            SquareRootGaussian(base.mean + move, root), white_mean, self.rows.misfit_at(u)
        )

    def _posterior_factor(self) -> Factor:
        mean, root = self.prior.whitened(self.groups, self.rows.base)
        # Directions of u that move no weight, under a prior variance of 0, get a unit precision.
        pinned = np.diag(~root.any(axis=0))
        return Factor(self.rows.precision + root.T @ root + pinned, self.rows.shift - root.T @ mean)

    def tuned(self, rounds: int, spread: Spread | None = None) -> Self:
        """The exchange after so many steps of the prior toward the greatest evidence.

        The noise moves too if the `spread` of a Normal y is given. It becomes the sum of squared
        residuals over the rows that are left once the weights are determined.
        """
        exchange = self
        for _ in range(rounds):
            exchange = exchange._improved(spread)
        return exchange

    def _improved(self, spread: Spread | None) -> Self:
        product, inverse_sds = self.product(), self.prior.inverse_sds(self.groups)
        root = product.belief.root
        determined = np.maximum(1 - inverse_sds**2 * np.vecdot(root, root), 0) * (inverse_sds > 0)
        prior = self.prior.refitted(self.groups, product.white_mean, determined)
        if spread is None:
            return replace(self, prior=prior)
        freedom = max(spread.weight - determined.sum(), 0)
        noise = _noise(self.noise * product.misfit, freedom, spread.size)
        return replace(self, rows=self.rows.raised(self.noise / noise), prior=prior, noise=noise)


def _noise(residual_squares: float, freedom: float, size: float) -> float:
    # The size of y stands in for the noise until a few rows are left over to measure it.
    doubt = np.exp(-freedom / 2)
    noise = (residual_squares + doubt * size**2) / (freedom + doubt)
    return float(max(noise, NOISE_FLOOR * size**2))
