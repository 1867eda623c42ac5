"""Regression of quantities, counts and proportions."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from cmgf.engine.mixture import Mixture
from cmgf.engine.options import REGRESSIONS
from cmgf.estimators.events import EventEstimator
from refimpl import InputError
from refimpl.model.arrays import Array


class OnlineRegressor(RegressorMixin, EventEstimator):
    """A Bayesian GLM. The other parameters are those of `OnlineClassifier`.

    family: "normal", whose noise is learnt; "poisson" or "negative_binomial", whose dispersion is
        learnt, for counts with an optional `exposure`; or "binomial", for successes in `trials`.
    """

    def __init__(
        self,
        family: str = "normal",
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

    def _family(self) -> str:
        if not isinstance(self.family, str) or self.family not in REGRESSIONS:
            raise InputError(f"family must be one of {REGRESSIONS}, not {self.family!r}")
        return self.family

    @property
    def coef_(self) -> Array:
        """The weights' means, (terms,)."""
        return self._weights()[1][0]

    @property
    def intercept_(self) -> float:
        return float(self._weights()[0][0])

    @property
    def noise_variance_(self) -> float:
        """The variance of a Normal y about its mean."""
        return self._noise_of("normal")

    @property
    def dispersion_(self) -> float:
        """A negative binomial y has the variance mean + dispersion * mean^2."""
        return self._noise_of("negative_binomial")

    def _noise_of(self, family: str) -> float:
        if self._learner.options.family != family:
            raise AttributeError(f"only the {family} family has this parameter")
        return self._noise

    def predict(self, X: Any, **options: Any) -> Array:
        """E[y], averaged over the posterior."""
        return self._predicted(X, options, lambda each: each.mean(False))

    def predict_interval(
        self, X: Any, level: float = 0.95, of: str = "y", **options: Any
    ) -> tuple[Array, Array]:
        """The ends of a central interval for y itself, or with `of="mean"` for its mean."""
        if of not in ("y", "mean"):
            raise InputError(f"of must be 'y' or 'mean', not {of!r}")

        def ends(mixture: Mixture) -> Array:
            predictive = mixture.collapsed()
            found = predictive.interval(level) if of == "y" else predictive.mean_interval(level)
            return np.transpose(found)

        low, high = self._predicted(X, options, ends).T
        return low, high

    def predict_one(self, x: Any, **options: Any) -> float:
        """E[y] for one dict or 1-D array. Before any learning, 0."""
        return self._expected_one(x, options) if self.__sklearn_is_fitted__() else 0.0
