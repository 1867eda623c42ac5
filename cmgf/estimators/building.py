"""Puts an estimator around a learner that was loaded, or that is a bandit's."""

from dataclasses import asdict
from typing import TYPE_CHECKING, TypeVar

from cmgf.estimators.classifier import Classifier
from cmgf.estimators.regressor import Regressor
from cmgf.learning.learner import Learner

if TYPE_CHECKING:
    from cmgf.estimators.scikit import PublicEstimator

# The public estimators are subclasses of these, so this covers them too.
Estimator = Classifier | Regressor

SomeClassifier = TypeVar("SomeClassifier", bound=Classifier)
SomeRegressor = TypeVar("SomeRegressor", bound=Regressor)


def estimator_around(learner: Learner) -> "PublicEstimator":
    """The scikit-learn estimator whose parameters and state are the learner's."""
    from cmgf.estimators.scikit import OnlineClassifier, OnlineRegressor  # slow to import

    return _around(learner, OnlineClassifier, OnlineRegressor)


def plain_estimator_around(learner: Learner) -> Estimator:
    """The same without scikit-learn."""
    return _around(learner, Classifier, Regressor)


def _around(
    learner: Learner, classifier: type[SomeClassifier], regressor: type[SomeRegressor]
) -> SomeClassifier | SomeRegressor:
    response, parameters = learner.state.response, asdict(learner.state.options)
    estimator: SomeClassifier | SomeRegressor
    if response.labels:
        estimator = classifier(**parameters)
    else:
        estimator = regressor(response.parameter, **parameters)
    estimator._learner = learner
    return estimator
