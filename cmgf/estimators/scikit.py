"""The public estimators: the working classes, with scikit-learn's conventions added."""

import warnings
from collections.abc import Mapping
from functools import wraps
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from cmgf.arrays import Floats, Vector
from cmgf.estimators.classifier import Classifier
from cmgf.estimators.conventions import Conventions
from cmgf.estimators.regressor import Regressor
from cmgf.learning.validation import ROW_OPTIONS, RowOptions
from refimpl import InputError

Requests = Mapping[str, bool]

# Every option is requested by default, since a row means something else without it.
_REGRESSORS = dict.fromkeys(ROW_OPTIONS, True)
_REGRESSORS_TO_PREDICT = {name: True for name in ROW_OPTIONS if name != "sample_weight"}
_CLASSIFIERS = {"sample_weight": True, "times": True}
_CLASSIFIERS_TO_PREDICT = {"times": True}

# One minus a smaller probability rounds to 1, so both tails of the log odds end here.
_LEAST_PROBABILITY = 2.0**-54


class OnlineClassifier(ClassifierMixin, Conventions, Classifier):
    __doc__ = Classifier.__doc__

    __metadata_request__fit: ClassVar[Requests] = _CLASSIFIERS
    __metadata_request__partial_fit: ClassVar[Requests] = _CLASSIFIERS
    __metadata_request__score: ClassVar[Requests] = _CLASSIFIERS
    __metadata_request__predict: ClassVar[Requests] = _CLASSIFIERS_TO_PREDICT
    __metadata_request__predict_proba: ClassVar[Requests] = _CLASSIFIERS_TO_PREDICT
    __metadata_request__decision_function: ClassVar[Requests] = _CLASSIFIERS_TO_PREDICT

    def decision_function(self, X: object, times: object = None) -> Floats:
        """Give the probabilities of `predict_proba` on the scale of the linear predictor.

        This is the predictor's posterior mean, drawn toward zero as far as the model is unsure of
        it. So it ranks rows and classes as `predict_proba` does, which the bare mean would not.

        Parameters
        ----------
        X, times : shapes (rows, columns) and (rows,)
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            For two classes, the log odds of the later one, which end at 37.4 on either side. For
            more, each class's log probability less the mean of those in its row.

        Raises
        ------
        InputError
            As in `predict_proba`.
        """
        logs = np.log(np.maximum(self.predict_proba(X, times), _LEAST_PROBABILITY))
        if logs.shape[1] == 2:
            return logs[:, 1] - logs[:, 0]
        return logs - logs.mean(axis=1, keepdims=True)

    def score(
        self, X: object, y: object, sample_weight: object = None, times: object = None
    ) -> float:
        """Give the accuracy of `predict`.

        Parameters
        ----------
        X, times : shapes (rows, columns) and (rows,)
            As in `predict_proba`.
        y : array-like of shape (rows,)
            The true labels.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts in the score.

        Returns
        -------
        float
            The share of the rows whose label is predicted.

        Raises
        ------
        InputError
            As in `predict_proba`.
        """
        return float(accuracy_score(y, self.predict(X, times), sample_weight=sample_weight))


class OnlineRegressor(RegressorMixin, Conventions, Regressor):
    __doc__ = Regressor.__doc__

    __metadata_request__fit: ClassVar[Requests] = _REGRESSORS
    __metadata_request__partial_fit: ClassVar[Requests] = _REGRESSORS
    __metadata_request__score: ClassVar[Requests] = _REGRESSORS
    __metadata_request__predict: ClassVar[Requests] = _REGRESSORS_TO_PREDICT

    # Whether fit or partial_fit was given an exposure or trials. scikit-learn often passes them
    # to those methods alone, and would then compare each whole count with a rate.
    _had_sizes = False

    @wraps(Regressor.fit)
    def fit(self, X: object, y: object, sample_weight: object = None, **options: object) -> Self:
        with self._lock:
            super().fit(X, y, sample_weight, **options)
            self._had_sizes = self._has_sizes(options)
        return self

    @wraps(Regressor.partial_fit)
    def partial_fit(
        self,
        X: object,
        y: object,
        classes: ArrayLike | None = None,
        sample_weight: object = None,
        **options: object,
    ) -> Self:
        with self._lock:
            super().partial_fit(X, y, classes, sample_weight, **options)
            self._had_sizes |= self._has_sizes(options)
        return self

    @wraps(Regressor.predict)
    def predict(self, X: object, **options: object) -> Vector:
        if name := self._forgotten(options):
            warnings.warn(
                f"the model learnt with {name}, but predict was given none and so takes {name}=1. "
                f"Pass {name}, even if it is 1. scikit-learn's named scorers never pass it: use "
                "scoring=cmgf.get_scorer(name), and turn metadata routing on",
                stacklevel=2,
            )
        return super().predict(X, **options)

    def score(self, X: object, y: object, sample_weight: object = None, **options: object) -> float:
        """Give the coefficient of determination, R^2, of `predict`.

        Parameters
        ----------
        X, **options : shapes (rows, columns) and (rows,)
            The rows, and their `exposure`, `trials` or `times`, as in `predict`.
        y : array-like of shape (rows,)
            The true values.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts in the score.

        Returns
        -------
        float
            One minus the ratio of the squared error to that of y's mean.

        Raises
        ------
        InputError
            As in `predict`, or if `fit` or `partial_fit` was given an exposure or trials and
            this call is not.
        """
        if name := self._forgotten(options):
            raise InputError(
                f"the model learnt with {name}, so score needs it too, even if it is 1. For "
                "scikit-learn to pass it on, call sklearn.set_config(enable_metadata_routing=True)"
            )
        return float(r2_score(y, self.predict(X, **options), sample_weight=sample_weight))

    def _has_sizes(self, options: RowOptions) -> bool:
        """Whether the options give any row an exposure or trials other than the default."""
        response = self._state.response
        sizes = options.get(response.size_option or "")
        return sizes is not None and bool(np.any(np.asarray(sizes) != response.default_size))

    def _forgotten(self, options: RowOptions) -> str | None:
        """Which of exposure and trials the model learnt with, if these options lack it."""
        name = self._state.response.size_option
        return name if name and self._had_sizes and options.get(name) is None else None


PublicEstimator = OnlineClassifier | OnlineRegressor
