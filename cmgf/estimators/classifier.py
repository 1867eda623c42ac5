"""Logistic and softmax regression."""

import numpy as np
from sklearn.base import ClassifierMixin

from cmgf.arrays import Matrix, Vector
from cmgf.estimators.events import EventEstimator
from cmgf.locking import locked
from cmgf.responses.base import Response
from cmgf.responses.classes import Classes
from cmgf.responses.labels import Label, Labels

_NO_LABELS = Classes(Labels((), declared=False))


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

    def _response(self) -> Response:
        return _NO_LABELS

    @property
    def _labels(self) -> Labels:
        labels = self._state.response.labels
        assert labels
        return labels

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        labels = self._labels
        return np.array([labels.padded[code] for code in labels.order])

    @property
    def coef_(self) -> Matrix:
        """The weights' means: (1, terms) for two classes, else (classes, terms)."""
        return self._weights()[1]

    @property
    def intercept_(self) -> Vector:
        """The intercepts' means: (1,) for two classes, else (classes,)."""
        return self._weights()[0]

    def predict_proba(self, X: object, times: object = None) -> Matrix:
        """Each class's probability, averaged over the posterior: (rows, classes)."""
        return self._expected(X, {"times": times})

    @locked
    def predict(self, X: object, times: object = None) -> np.ndarray:
        """The most probable class of each row, among those that have been seen or named."""
        probabilities, labels = self.predict_proba(X, times), self._labels
        if len(labels.known) == 1:
            return np.full(len(probabilities), labels.known[0])
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_interval(
        self, X: object, level: float = 0.95, times: object = None
    ) -> tuple[Matrix, Matrix]:
        """The low and high ends of a credible interval for each probability of `predict_proba`."""
        return self._interval(X, {"times": times}, lambda each: each.mean_interval(level))

    def predict_proba_one(self, x: object, **options: object) -> dict[Label, float]:
        """Each class's probability for one dict or 1-D array. Before any learning, even odds."""
        with self._lock:
            if (learner := self._learner) is None:
                return {0: 0.5, 1: 0.5}
            events, labels = learner.events or self._open_events(), learner.state.response.labels
            assert labels
            if not (events and (chance := events.expected(x, options)) >= 0):
                chances = self._expected(self._event(x, learning=False), options)[0].tolist()
                return {
                    labels.padded[code]: p for code, p in zip(labels.order, chances, strict=True)
                }
            if len(labels.padded) > 2:
                chances = events.buffers.foreseen.expected[0].tolist()
                return dict(zip(labels.padded, chances, strict=True))
        first, second = labels.padded
        if labels.order[0]:
            return {second: chance, first: 1 - chance}
        return {first: 1 - chance, second: chance}

    def predict_one(self, x: object, **options: object) -> Label:
        """The most probable class for one dict or 1-D array."""
        probabilities = self.predict_proba_one(x, **options)
        return max(probabilities, key=probabilities.__getitem__)
