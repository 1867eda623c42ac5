"""Families of counts, with mean exp(a)."""

import math
from dataclasses import dataclass
from typing import Self

from refimpl.model.arrays import Array, Flags, Namespace, Random, Scalar
from refimpl.model.families.base import Family
from refimpl.model.families.beta import incomplete_beta
from refimpl.model.inspector import Inspector

# Above this rate a Poisson is a skewed normal to 1e-6, and the exact routines are slow or coarse.
LARGE_COUNT = 1e4


class Counts(Family):
    """What the log-link families share."""

    support = "a count must be a whole number, 0 or more"
    discrete = True
    takes_exposure = True
    dispersion: Scalar = 0.0

    def mean(self, xp: Namespace, a: Array) -> Array:
        # The cap, far past any count, keeps products of two rates finite.
        return xp.exp(xp.minimum(a, 0.45 * math.log(xp.limits(a).max)))

    def mean_slope(self, xp: Namespace, a: Array) -> Array:
        return self.mean(xp, a)

    def supports(self, xp: Namespace, y: Array) -> Flags:
        return (y >= 0) & (y == xp.floor(y)) & xp.isfinite(y)

    def bend(self, xp: Namespace, y: Array) -> Array:
        return xp.log(y + 0.5)

    def marginal_moments(self, xp: Namespace, mean: Array, variance: Array) -> tuple[Array, Array]:
        rate = xp.exp(mean + variance / 2)
        return rate, rate + rate**2 * xp.expm1(variance + xp.log1p(self.dispersion))


@dataclass(frozen=True, eq=False)
class Poisson(Counts):
    """y ~ Poisson(exp(a))."""

    def variance(self, xp: Namespace, a: Array) -> Array:
        return self.mean(xp, a)

    def log_density(self, xp: Namespace, y: Array, a: Array) -> Array:
        # y a - exp(a) - log y!, measured from a = log y so that large counts do not cancel.
        count = xp.maximum(y, 1)
        excess = a - xp.log(count)
        stirling = -xp.log(2 * math.pi * count) / 2 - (1 - 1 / (30 * count**2)) / (12 * count)
        at_peak = xp.where(y > 100, stirling, y * xp.log(count) - count - xp.gammaln(y + 1))
        growth = xp.expm1(xp.minimum(excess, 0.45 * math.log(xp.limits(excess).max)))
        return y * excess - count * growth + at_peak

    def score(self, xp: Namespace, y: Array, a: Array) -> Array:
        return y - self.mean(xp, a)

    def curvature(self, xp: Namespace, y: Array, a: Array) -> Array:
        return self.mean(xp, a)

    def cdf(self, xp: Namespace, y: Array, a: Array) -> Array:
        shape, rate = y + 1, self.mean(xp, a)
        exact = xp.gammaincc(xp.minimum(shape, LARGE_COUNT), xp.minimum(rate, 2 * LARGE_COUNT))
        # Wilson and Hilferty: the cube root of a gamma variable is nearly normal.
        z = (1 - 1 / (9 * shape) - xp.cbrt(rate / shape)) * 3 * xp.sqrt(shape)
        return xp.where(shape < LARGE_COUNT, exact, xp.ndtr(z))

    def sample(self, xp: Namespace, random: Random, a: Array) -> Array:
        return _draw_counts(xp, random, self.mean(xp, a))


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Counts):
    """Overdispersed counts, with the mean exp(a) and the variance mean + dispersion mean^2.

    Parameters
    ----------
    dispersion : ()
        Above zero. Toward zero, the family becomes `Poisson`.
    """

    dispersion: Scalar = 1.0

    def _log_odds(self, xp: Namespace, a: Array) -> Array:
        return a + xp.log(self.dispersion)

    def variance(self, xp: Namespace, a: Array) -> Array:
        mean = self.mean(xp, a)
        return mean + self.dispersion * mean**2

    def log_density(self, xp: Namespace, y: Array, a: Array) -> Array:
        size, odds = 1 / self.dispersion, self._log_odds(xp, a)
        ways = xp.gammaln(y + size) - xp.gammaln(size) - xp.gammaln(y + 1)
        return ways - y * xp.softplus(-odds) - size * xp.softplus(odds)

    def score(self, xp: Namespace, y: Array, a: Array) -> Array:
        odds = self._log_odds(xp, a)
        return y * xp.expit(-odds) - xp.expit(odds) / self.dispersion

    def curvature(self, xp: Namespace, y: Array, a: Array) -> Array:
        odds = self._log_odds(xp, a)
        return (y + 1 / self.dispersion) * xp.expit(odds) * xp.expit(-odds)

    def cdf(self, xp: Namespace, y: Array, a: Array) -> Array:
        odds = self._log_odds(xp, a)
        return incomplete_beta(xp, 1 / self.dispersion, y + 1, xp.expit(-odds), xp.expit(odds))

    def sample(self, xp: Namespace, random: Random, a: Array) -> Array:
        frailty = random.standard_gamma(xp.ones_like(a) / self.dispersion) * self.dispersion
        return _draw_counts(xp, random, self.mean(xp, a) * frailty)

    def checked(self, inspector: Inspector) -> Self:
        return type(self)(inspector.positive_scalar("dispersion", self.dispersion))


def _draw_counts(xp: Namespace, random: Random, rate: Array) -> Array:
    z = random.standard_normal(xp.shape(rate))
    large = xp.round(rate + xp.sqrt(rate) * z + (z * z - 1) / 6)
    return xp.where(rate < LARGE_COUNT, random.poisson(xp.minimum(rate, LARGE_COUNT)), large)
