"""Puts an estimator around a learner that was loaded, or that is a bandit's."""

from dataclasses import asdict

from cmgf.estimators.classifier import OnlineClassifier
from cmgf.estimators.regressor import OnlineRegressor
from cmgf.learning.learner import Learner

Estimator = OnlineClassifier | OnlineRegressor


def estimator_around(learner: Learner) -> Estimator:
    """The estimator whose parameters and state are the learner's."""
    response, parameters = learner.state.response, asdict(learner.state.options)
    estimator: Estimator
    if response.labels:
        estimator = OnlineClassifier(**parameters)
    else:
        estimator = OnlineRegressor(response.parameter, **parameters)
    estimator._learner = learner
    return estimator
