"""Logistic and softmax regression."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from cmgf.estimators.events import EventEstimator
from cmgf.estimators.labels import Labels
from refimpl.model.arrays import Array


class OnlineClassifier(ClassifierMixin, EventEstimator):
    """Bayesian logistic regression, or softmax regression for three classes or more.

    prior_variance: "auto" follows each column's centre and scale, and the evidence. A number v
        means N(0, v I) in your units, intercept included.
    drift: the variance that each weight on a standardised column gains per unit of time, or
        "auto" to follow whichever rate has predicted best of late.
    replay: how many rows a stream without drift remembers, to revise what it learnt from them.
    covariance: "dense", "diagonal" or a rank. "auto" is dense until there are too many weights,
        and then diagonal. `covariance_` says which is in use.
    """

    def __init__(
        self,
        prior_variance: float | str = "auto",
        drift: float | str = 0.0,
        replay: int = 2048,
        fit_intercept: bool = True,
        covariance: str | int = "auto",
    ) -> None:
        self.prior_variance = prior_variance
        self.drift = drift
        self.replay = replay
        self.fit_intercept = fit_intercept
        self.covariance = covariance

    def _family(self) -> str:
        return "classes"

    @property
    def _classes(self) -> Labels:
        assert self._learner and self._labels
        return self._labels

    @property
    def classes_(self) -> Array:
        return np.array([self._classes.padded[code] for code in self._classes.order])

    @property
    def coef_(self) -> Array:
        """The weights' means: (1, terms) for two classes, else (classes, terms)."""
        return self._weights()[1]

    @property
    def intercept_(self) -> Array:
        return self._weights()[0]

    def predict_proba(self, X: Any, times: Any = None) -> Array:
        """Each class's probability, averaged over the posterior: (rows, classes)."""
        return self._shaped(self._predicted(X, {"times": times}, lambda each: each.mean(False)))

    def predict(self, X: Any, times: Any = None) -> Array:
        """The most probable class, among those that have been seen or named."""
        probabilities, labels = self.predict_proba(X, times), self._classes
        if len(labels.known) == 1:
            return np.full(len(probabilities), labels.known[0])
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_interval(
        self, X: Any, level: float = 0.95, times: Any = None
    ) -> tuple[Array, Array]:
        """The ends of a credible interval for each probability of `predict_proba`."""
        ends = self._predicted(
            X, {"times": times}, lambda each: np.stack(each.collapsed().mean_interval(level), 1)
        )
        first, second = self._shaped(ends[:, 0]), self._shaped(ends[:, 1])
        return np.minimum(first, second), np.maximum(first, second)

    def predict_proba_one(self, x: Any, **options: Any) -> dict[Any, float]:
        """Each class's probability for one dict or 1-D array. Before any learning, even odds."""
        if "_state" not in self.__dict__:
            return {0: 0.5, 1: 0.5}
        mean, labels = self._expected_one(x, options), self._labels
        assert labels
        if len(labels.padded) > 2:
            return dict(zip(labels.padded, mean, strict=True))
        first, second = labels.padded
        if labels.order[0]:
            return {second: mean, first: 1 - mean}
        return {first: 1 - mean, second: mean}

    def predict_one(self, x: Any, **options: Any) -> Any:
        """The most probable class for one dict or 1-D array."""
        probabilities = self.predict_proba_one(x, **options)
        return max(probabilities, key=probabilities.__getitem__)

    def _shaped(self, means: Array) -> Array:
        if means.ndim == 2:
            return means
        means = np.minimum(means, 1)
        return np.stack([(1 - means, means)[code] for code in self._classes.order], axis=1)
