"""A regressor's targets: measurements, counts, successes, and any other family's."""

import math
from dataclasses import dataclass

import numpy as np

from cmgf.arrays import Vector
from cmgf.features.stats import ColumnStats
from cmgf.responses.base import Response
from cmgf.responses.classes import Classes
from refimpl import Binomial, Family, NegativeBinomial, Normal, Poisson
from refimpl.model.arrays import NUMPY
from refimpl.model.families.binary import Successes


class Measurements(Response):
    """A Normal y, whose noise variance is learnt."""

    name, title, predictor_name = "normal", "linear regression", "target"
    noise_name, is_gaussian = "noise_variance_", True

    def family(self, noise: float = 1.0) -> Family:
        return Normal(np.float64(noise))

    def level(self, target: ColumnStats) -> float:
        return float(target.mean[0])

    def unit(self, target: ColumnStats, level: float) -> float:
        return math.sqrt(target.variance[0] + (target.mean[0] - level) ** 2)

    def baseline(self, target: ColumnStats, weight: float, y: Vector, sizes: Vector) -> Vector:
        return self.family(target.variance[0] or 1).log_density(NUMPY, y, target.mean)


@dataclass(frozen=True, eq=False)
class Fixed(Response):
    """Any family, with the parameters that it was given. It has a `name` only if it is built in."""

    given: Family
    name: str = ""
    title, predictor_name = "regression", "predictor"

    def family(self, noise: float = 1.0) -> Family:
        return self.given

    @property
    def parameter(self) -> str | Family:
        return self.name or self.given

    def level(self, target: ColumnStats) -> float:
        """Where the family's mean, which rises, is that of y; or 0 if it never is."""
        from scipy import optimize  # slow to import, and no named family needs it

        def excess(a: float) -> float:
            return float(self.given.mean(NUMPY, np.array(a)) - target.mean[0])

        with np.errstate(all="ignore"):
            for reach in 2.0 ** np.arange(0, 480, 2):
                if excess(-reach) < 0 < excess(reach):
                    return optimize.bisect(excess, -reach, reach, xtol=1e-300, maxiter=2000)
        return 0.0

    def unit(self, target: ColumnStats, level: float) -> float:
        """How far the predictor must move for the mean to move by a standard deviation of y."""
        a = np.array(level)
        variance = max(target.variance[0], self.given.variance(NUMPY, a))
        with np.errstate(all="ignore"):
            unit = float(np.sqrt(variance) / self.given.mean_slope(NUMPY, a))
        return unit if 0 < unit < math.inf else 1.0


class Counts(Fixed):
    """A y whose mean is exp(predictor), times its exposure if the family takes one."""

    title, predictor_name = "Poisson regression", "log of the mean"
    has_log_link = True

    @property
    def size_option(self) -> str | None:  # type: ignore[override]
        return "exposure" if self.given.takes_exposure else None

    def level(self, target: ColumnStats) -> float:
        mean = target.mean[0] + (0.5 / target.total[0] if self.given.discrete else 0)
        return math.log(mean) if mean > 0 else 0.0

    def unit(self, target: ColumnStats, level: float) -> float:
        return 1.0

    def baseline(self, target: ColumnStats, weight: float, y: Vector, sizes: Vector) -> Vector:
        return Poisson().log_density(NUMPY, y, _log_means(target, sizes))


class OverdispersedCounts(Counts):
    """Negative binomial counts, whose dispersion is learnt."""

    title = "negative binomial regression"
    noise_name = "dispersion_"

    def family(self, noise: float = 1.0) -> Family:
        return NegativeBinomial(np.float64(noise))

    def baseline(self, target: ColumnStats, weight: float, y: Vector, sizes: Vector) -> Vector:
        # Each row is expected to add its weight times rate + dispersion rate^2 size to the squares.
        rate = target.mean[0]
        excess = target.squares[0] - weight * rate
        if excess <= 0:
            return super().baseline(target, weight, y, sizes)
        dispersion = excess / (rate**2 * target.total[0])
        return self.family(dispersion).log_density(NUMPY, y, _log_means(target, sizes))


def _log_means(target: ColumnStats, sizes: Vector) -> Vector:
    """The predictor of each row's count. It is finite even if no count has been above zero."""
    return np.log(np.maximum(target.mean[0] * sizes, np.finfo(float).tiny))


class Proportions(Fixed):
    """Successes in some trials."""

    given: Successes
    title, predictor_name = "binomial regression", "log odds"
    starting_variances = Classes.starting_variances
    predictor_variance = Classes.predictor_variance

    @property
    def size_option(self) -> str | None:  # type: ignore[override]
        return "trials" if isinstance(self.given, Binomial) else None

    @property
    def default_size(self) -> float:  # type: ignore[override]
        return float(self.given.trials)

    def level(self, target: ColumnStats) -> float:
        share = (target.mean[0] * target.total[0] + 0.5) / (target.total[0] + 1)
        return float(self.given.curve.quantile(NUMPY, share))

    def unit(self, target: ColumnStats, level: float) -> float:
        return 1.0

    def baseline(self, target: ColumnStats, weight: float, y: Vector, sizes: Vector) -> Vector:
        family, limits = Binomial(sizes), np.finfo(float)
        share = np.clip(target.mean, limits.tiny, 1 - limits.epsneg)
        return family.log_density(NUMPY, y, family.curve.quantile(NUMPY, share))
