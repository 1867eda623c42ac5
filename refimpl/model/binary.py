"""Families of successes and failures."""

from dataclasses import dataclass, replace
from typing import Any, Self

from refimpl.model.arrays import Array, Namespace
from refimpl.model.errors import InputError, Status
from refimpl.model.family import Family
from refimpl.model.inspector import Inspector
from refimpl.model.links import LINKS, Logit, Probit


class Successes(Family):
    """y successes in `trials` tries, each with probability F(a), where `link` names F."""

    discrete = True
    link: str
    trials: Array = 1.0

    @property
    def curve(self) -> Logit | Probit:
        """F and its derivatives."""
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
        return y * successes + (self.trials - y) * failures + self.log_orderings(xp, y)

    def log_orderings(self, xp: Namespace, y: Array) -> Array:
        """The log of the number of ways to place y successes among the trials."""
        return 0.0

    def score(self, xp: Namespace, y: Array, a: Array) -> Array:
        return y * self.curve.score(xp, a) - (self.trials - y) * self.curve.score(xp, -a)

    def curvature(self, xp: Namespace, y: Array, a: Array) -> Array:
        return y * self.curve.curvature(xp, a) + (self.trials - y) * self.curve.curvature(xp, -a)

    def supports(self, xp: Namespace, y: Array) -> Array:
        return (y >= 0) & (y <= self.trials) & (y == xp.floor(y))

    def bend(self, xp: Namespace, y: Array) -> Array:
        return self.curve.quantile(xp, (xp.minimum(y, self.trials) + 0.5) / (self.trials + 1))

    def cdf(self, xp: Namespace, y: Array, a: Array) -> Array:
        failures = xp.maximum(self.trials - y, 1)
        return xp.where(y < self.trials, xp.betainc(failures, y + 1, self.curve.cdf(xp, -a)), 1)

    def sample(self, xp: Namespace, random: Any, a: Array) -> Array:
        return 1.0 * random.binomial(xp.asarray(self.trials).astype(int), self.curve.cdf(xp, a))


@dataclass(frozen=True, eq=False)
class Bernoulli(Successes):
    """y is 1 with probability F(a), else 0: logistic or probit regression."""

    link: str = "logit"
    support = "a Bernoulli label must be 0 or 1"


@dataclass(frozen=True, eq=False)
class Binomial(Successes):
    """y successes in `trials` tries. Rows with their own counts pass `trials=` to the filter."""

    trials: Array = 1.0
    link: str = "logit"
    support = "a Binomial count must be a whole number from 0 to its trials"

    def log_orderings(self, xp: Namespace, y: Array) -> Array:
        return xp.gammaln(self.trials + 1) - xp.gammaln(y + 1) - xp.gammaln(self.trials - y + 1)

    def with_trials(self, trials: Array) -> Self:
        return replace(self, trials=trials)

    def checked(self, inspector: Inspector) -> Self:
        name = "Binomial's trials (pass trials= to the filter for one per row)"
        trials = inspector.scalar(name, inspector.positive("trials", self.trials))
        inspector.require(trials % 1 == 0, Status.BAD_MODEL, "trials", trials, "it must be whole")
        return self.with_trials(trials)
