"""Regression of quantities, counts and proportions."""

import math

from sklearn.base import RegressorMixin

from cmgf.arrays import Vector
from cmgf.estimators.events import EventEstimator
from cmgf.learning import posterior
from cmgf.locking import locked
from cmgf.responses.base import Response
from cmgf.responses.table import regression_of
from refimpl import Family, InputError, Predictive


class OnlineRegressor(RegressorMixin, EventEstimator):
    """A Bayesian GLM. The other parameters are those of `OnlineClassifier`.

    family: "normal", whose noise is learnt; "poisson" or "negative_binomial", whose dispersion is
        learnt, for counts with an optional `exposure`; or "binomial", for successes in `trials`.
        It may also be a `refimpl.Family` object, whose own parameters then stay as they are.
    """

    def __init__(
        self,
        family: str | Family = "normal",
        prior_variance: float | str = "auto",
        drift: float | str = 0.0,
        replay: int = 2048,
        fit_intercept: bool = True,
        covariance: str | int = "auto",
    ) -> None:
        self.family = family
        self.prior_variance = prior_variance
        self.drift = drift
        self.replay = replay
        self.fit_intercept = fit_intercept
        self.covariance = covariance

    def _response(self) -> Response:
        return regression_of(self.family)

    @property
    def coef_(self) -> Vector:
        """The weights' means, (terms,)."""
        return self._weights()[1][0]

    @property
    def intercept_(self) -> float:
        """The intercept's mean."""
        return float(self._weights()[0][0])

    @property
    def noise_variance_(self) -> float:
        """The variance of a Normal y about its mean."""
        return self._noise("noise_variance_")

    @property
    def dispersion_(self) -> float:
        """A negative binomial y has the variance mean + dispersion * mean^2."""
        return self._noise("dispersion_")

    @locked
    def _noise(self, name: str) -> float:
        if self._state.response.noise_name != name:
            raise AttributeError(f"this family learns no {name}")
        return posterior.noise(self._state)

    def predict(self, X: object, **options: object) -> Vector:
        """E[y] for each row, averaged over the posterior. `options` are the rows' own."""
        return self._expected(X, options)

    def predict_interval(
        self, X: object, level: float = 0.95, of: str = "y", **options: object
    ) -> tuple[Vector, Vector]:
        """The low and high ends of a central interval for y, or with `of="mean"` for its mean."""
        if of not in ("y", "mean"):
            raise InputError(f"of must be 'y' or 'mean', not {of!r}")
        ends = Predictive.interval if of == "y" else Predictive.mean_interval
        return self._interval(X, options, lambda each: ends(each, level))

    def predict_one(self, x: object, **options: object) -> float:
        """E[y] for one dict or 1-D array. Before any learning, 0."""
        with self._lock:
            if (learner := self._learner) is None:
                return 0.0
            events = learner.events or self._open_events()
            mean = events.expected(x, options) if events else math.nan
            if math.isnan(mean):
                return float(self._expected(self._event(x, learning=False), options)[0])
            return mean
