"""What scikit-learn asks of any estimator, whether it classifies or regresses."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from cmgf.estimators.events import EventEstimator
from cmgf.learning.posterior import listed_weights
from cmgf.locking import locked
from refimpl import InputError


class Conventions(EventEstimator, BaseEstimator):
    """Parameters that can be read and set, tags, and the names of the terms."""

    _unfitted_error = NotFittedError

    def __sklearn_is_fitted__(self) -> bool:
        return self._learner is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def set_params(self, **parameters: object) -> Self:
        """Set the estimator's parameters, as in scikit-learn.

        Once a parameter has changed, `fit` must start afresh before any more can be learnt.

        Parameters
        ----------
        **parameters
            New values for the constructor's parameters. They are validated when learning starts.

        Returns
        -------
        self
            The estimator.

        Raises
        ------
        ValueError
            If a name is not that of a parameter.
        """
        with self._lock:
            if self._learner and self._learner.events:
                self._learner = self._learner.draft()
            return super().set_params(**parameters)

    @locked
    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name the terms, in the order of `coef_`.

        Parameters
        ----------
        input_features : array-like of shape (columns,), optional
            Names for the columns of a model of arrays, as a pipeline's earlier steps give them.
            If the columns have names of their own, these must be the same.

        Returns
        -------
        ndarray of shape (terms,)
            The names that `summary` uses, such as "income", "plan=basic" or "income is missing",
            without the intercept. Weights that levels share by a hash are "hashed 0" and so on.

        Raises
        ------
        InputError
            If `input_features` does not match the model's columns.
        """
        encoder = self._state.encoder
        used = tuple(map(encoder.column_name, range(encoder.width)))
        columns = list(encoder.reading.all_names(used))
        given = columns if input_features is None else list(map(str, np.ravel(input_features)))
        if len(given) != len(columns):
            raise InputError(
                f"input_features should have length equal to the {len(columns)} columns; "
                f"it has {len(given)}"
            )
        if encoder.names is None:
            return np.array(given, object)
        if given != columns:
            raise InputError("input_features is not equal to feature_names_in_")
        weights = listed_weights(self._current.state, None, {})[int(encoder.has_intercept) :]
        buckets = encoder.hashed.buckets if encoder.hashed else 0
        hashed = [f"hashed {bucket}" for bucket in range(buckets)]
        return np.array([weight.name for weight in weights] + hashed, object)
