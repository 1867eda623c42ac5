"""Families of successes and failures, and their symmetric links P(success | a) = F(a)."""

import math
from dataclasses import dataclass, replace
from typing import Self

from refimpl.model.arrays import Array, Flags, Namespace, Random, Scalar
from refimpl.model.errors import InputError, Status
from refimpl.model.families.base import Family
from refimpl.model.families.beta import incomplete_beta
from refimpl.model.inspector import Inspector


class Logit:
    """F(a) = 1 / (1 + exp(-a)). `score` and `curvature` are the derivatives of log F."""

    steepest = 0.25  # the largest value of `curvature`

    def cdf(self, xp: Namespace, a: Array) -> Array:
        return xp.expit(a)

    def log_cdf(self, xp: Namespace, a: Array) -> Array:
        return -xp.softplus(-a)

    def density(self, xp: Namespace, a: Array) -> Array:
        # The floor keeps slope / variance at its limit of 1 where both would underflow.
        return xp.maximum(xp.expit(a) * xp.expit(-a), xp.limits(a).tiny ** 0.5)

    variance = curvature = density  # all three are F (1 - F)

    def score(self, xp: Namespace, a: Array) -> Array:
        return xp.expit(-a)

    def quantile(self, xp: Namespace, p: Array) -> Array:
        return xp.log(p) - xp.log1p(-p)


class Probit:
    """F(a) = Phi(a), the standard normal distribution function."""

    steepest = 1.0

    def cdf(self, xp: Namespace, a: Array) -> Array:
        return xp.ndtr(a)

    def log_cdf(self, xp: Namespace, a: Array) -> Array:
        return xp.log_ndtr(a)

    def density(self, xp: Namespace, a: Array) -> Array:
        return xp.exp(-a * a / 2) / math.sqrt(2 * math.pi)

    def variance(self, xp: Namespace, a: Array) -> Array:
        return xp.ndtr(a) * xp.ndtr(-a)

    def score(self, xp: Namespace, a: Array) -> Array:
        return math.sqrt(2 / math.pi) / xp.erfcx(-a / math.sqrt(2))

    def curvature(self, xp: Namespace, a: Array) -> Array:
        hazard = self.score(xp, a)
        # Far to the left hazard + a cancels, and the curvature is 1 - 1 / a^2 + 6 / a^4.
        far = a < -(xp.limits(a).eps ** -0.125)
        inverse = 1 / xp.where(far, a * a, 1.0)
        return xp.where(far, 1 - inverse + 6 * inverse**2, hazard * (hazard + a))

    def quantile(self, xp: Namespace, p: Array) -> Array:
        return xp.ndtri(p)


LINKS: dict[str, Logit | Probit] = {"logit": Logit(), "probit": Probit()}


class Successes(Family):
    """y successes in `trials` tries, each with probability F(a), where `link` names F."""

    discrete = True
    link: str
    trials: Scalar = 1.0

    @property
    def curve(self) -> Logit | Probit:
        """The function F that `link` names, with its derivatives."""
        return LINKS[self.link]

    def __post_init__(self) -> None:
        if self.link not in LINKS:
            raise InputError(f"link must be 'logit' or 'probit', not {self.link!r}")

    def mean(self, xp: Namespace, a: Array) -> Array:
        return self.trials * self.curve.cdf(xp, a)

    def variance(self, xp: Namespace, a: Array) -> Array:
        return self.trials * self.curve.variance(xp, a)

    def mean_slope(self, xp: Namespace, a: Array) -> Array:
        return self.trials * self.curve.density(xp, a)

    def log_density(self, xp: Namespace, y: Array, a: Array) -> Array:
        successes, failures = self.curve.log_cdf(xp, a), self.curve.log_cdf(xp, -a)
        return y * successes + (self.trials - y) * failures + self._log_orderings(xp, y)

    def _log_orderings(self, xp: Namespace, y: Array) -> Scalar:
        """The log of the number of ways to place y successes among the trials."""
        return 0.0

    def score(self, xp: Namespace, y: Array, a: Array) -> Array:
        return y * self.curve.score(xp, a) - (self.trials - y) * self.curve.score(xp, -a)

    def curvature(self, xp: Namespace, y: Array, a: Array) -> Array:
        return y * self.curve.curvature(xp, a) + (self.trials - y) * self.curve.curvature(xp, -a)

    def supports(self, xp: Namespace, y: Array) -> Flags:
        return (y >= 0) & (y <= self.trials) & (y == xp.floor(y))

    def bend(self, xp: Namespace, y: Array) -> Array:
        return self.curve.quantile(xp, (xp.minimum(y, self.trials) + 0.5) / (self.trials + 1))

    def cdf(self, xp: Namespace, y: Array, a: Array) -> Array:
        failures = xp.maximum(self.trials - y, 1)
        chances = self.curve.cdf(xp, -a), self.curve.cdf(xp, a)
        return xp.where(y < self.trials, incomplete_beta(xp, failures, y + 1, *chances), 1)

    def sample(self, xp: Namespace, random: Random, a: Array) -> Array:
        trials = xp.asarray(self.trials).astype(int)
        return random.binomial(trials, self.curve.cdf(xp, a)).astype(a.dtype)


@dataclass(frozen=True, eq=False)
class Bernoulli(Successes):
    """y is 1 with probability F(a), and otherwise 0: logistic or probit regression.

    Parameters
    ----------
    link : "logit" or "probit"
        F is the logistic function, or the standard normal distribution function.

    Raises
    ------
    InputError
        If `link` is neither.
    """

    link: str = "logit"
    support = "a Bernoulli label must be 0 or 1"


@dataclass(frozen=True, eq=False)
class Binomial(Successes):
    """y successes in `trials` tries, each with probability F(a).

    Parameters
    ----------
    trials : ()
        A whole number. Rows that have their own pass `trials=` to the filter instead.
    link : "logit" or "probit"
        As for `Bernoulli`.
    """

    trials: Scalar = 1.0
    link: str = "logit"
    support = "a Binomial count must be a whole number from 0 to its trials"

    def _log_orderings(self, xp: Namespace, y: Array) -> Array:
        return xp.gammaln(self.trials + 1) - xp.gammaln(y + 1) - xp.gammaln(self.trials - y + 1)

    def _with_trials(self, trials: Array) -> Self:
        return replace(self, trials=trials)

    def checked(self, inspector: Inspector) -> Self:
        name = "Binomial's trials (pass trials= to the filter for one per row)"
        trials = inspector.scalar(name, inspector.positive("trials", self.trials))
        inspector.require(trials % 1 == 0, Status.BAD_MODEL, "trials", trials, "it must be whole")
        return self._with_trials(trials)
