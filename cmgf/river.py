"""The estimators as river's classifiers and regressors."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrame, IntoSeries
from river import base
from river.utils.dataframe import into_frame, to_native_frame, to_native_series
from sklearn.base import clone

from cmgf.estimators.scikit import OnlineClassifier, OnlineRegressor
from cmgf.responses.labels import Label
from refimpl import InputError

Event = Mapping[Hashable, object]
Model = TypeVar("Model", OnlineClassifier, OnlineRegressor)


def as_river(model: OnlineClassifier | OnlineRegressor) -> "RiverClassifier | RiverRegressor":
    """Wrap an estimator for river's pipelines, ensembles and evaluation.

    Parameters
    ----------
    model : OnlineClassifier or OnlineRegressor
        It may have learnt already. It is not copied, so its `summary` and `save` follow all that
        the wrapper learns.

    Returns
    -------
    river.base.Classifier or river.base.Regressor
        The wrapper, whose `estimator` is `model`. Its `clone` starts afresh.

    Raises
    ------
    InputError
        If `model` is not one of those estimators.
    """
    if isinstance(model, OnlineClassifier):
        return RiverClassifier(model)
    if isinstance(model, OnlineRegressor):
        return RiverRegressor(model)
    raise InputError(f"model must be an OnlineClassifier or an OnlineRegressor, not {model!r}")


def _given(exposure: object, trials: object, times: object) -> dict[str, object]:
    """The row options that are not None, since an event with none at all is quicker.

    The methods list them by name, since a pipeline gives `**options` every step's keywords.
    """
    if exposure is None and trials is None and times is None:
        return {}
    options = {"exposure": exposure, "trials": trials, "times": times}
    return {name: value for name, value in options.items() if value is not None}


class _Adapter(Generic[Model]):
    """What the classifier and the regressor share."""

    def __init__(self, model: Model) -> None:
        # river clones by copying the attributes that are named as parameters, so this one must
        # never learn.
        self.model: Model = clone(model)
        self.estimator: Model = model

    def learn_one(
        self,
        x: Event,
        y: object,
        w: float = 1.0,
        *,
        exposure: object = None,
        trials: object = None,
        times: object = None,
    ) -> None:
        """Learn one row.

        Parameters
        ----------
        x, y, exposure, trials, times
            As in the estimator's `learn_one`: a dict, its target, and any row options.
        w : float, default 1.0
            The row's `sample_weight`.
        """
        options = _given(exposure, trials, times)
        if w != 1:
            options["sample_weight"] = w
        if self.estimator._learner is None:
            # river asks that the order of keys never matter, and a softmax magnifies its rounding.
            x = {key: x[key] for key in sorted(x, key=str)}
        self.estimator.learn_one(x, y, None, **options)

    def learn_many(
        self,
        X: IntoDataFrame,
        y: IntoSeries,
        w: float | IntoSeries = 1.0,
        *,
        exposure: object = None,
        trials: object = None,
        times: object = None,
    ) -> None:
        """Learn rows in order, with the result of `learn_one` on each.

        Parameters
        ----------
        X : data frame of shape (rows, columns)
            The rows. Any of the model's columns that it lacks are missing.
        y : series of shape (rows,)
            Their targets.
        w : float or series of shape (rows,), default 1.0
            Their `sample_weight`.
        exposure, trials, times : array-like of shape (rows,), optional
            The other row options, as in the estimator's `fit`.
        """
        options = _given(exposure, trials, times)
        weights = None if np.all(np.asarray(w) == 1) else w
        self.estimator.partial_fit(self._completed(X), np.asarray(y), None, weights, **options)

    @property
    def _has_learnt(self) -> bool:
        return self.estimator._learner is not None

    @property
    def _columns(self) -> list[str]:
        return list(getattr(self.estimator, "feature_names_in_", ()))

    def _blank_for(self, x: Event) -> Event:
        """A row of missing cells if x has none of the model's keys, and otherwise an empty dict.

        The estimators refuse to predict such an event. In river it is ordinary: a text whose
        words are all new, for example.
        """
        blank: Event = dict.fromkeys(self._columns)
        return blank if blank.keys().isdisjoint(map(str, x)) else {}

    def _completed(self, X: IntoDataFrame) -> IntoDataFrame:
        """The frame with missing cells for the columns that it lacks, as river allows."""
        frame = into_frame(X)
        present = set(map(str, frame.columns))
        lacking = [nw.lit(np.nan).alias(name) for name in self._columns if name not in present]
        return frame.with_columns(lacking).to_native() if lacking else X


class RiverClassifier(_Adapter[OnlineClassifier], base.Classifier):
    """An `OnlineClassifier` as a river classifier. `cmgf.as_river` makes one.

    Parameters
    ----------
    model : OnlineClassifier
        The estimator that learns, which is kept as the attribute `estimator`.
    """

    @property
    def _multiclass(self) -> bool:
        return True

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, object]]:
        yield {"model": OnlineClassifier()}

    def predict_proba_one(self, x: Event, times: object = None) -> dict[Label, float]:  # type: ignore[override]
        """Predict the probability of each class for one row.

        Parameters
        ----------
        x, times
            As in the estimator's `predict_proba_one`: a dict, and its time.

        Returns
        -------
        dict
            The probability of each label. Before any learning it is empty, as is usual in river.
        """
        if not self._has_learnt:
            return {}
        options = _given(None, None, times)
        try:
            chances = self.estimator.predict_proba_one(x, **options)
        except InputError:
            if not (blank := self._blank_for(x)):
                raise
            chances = self.estimator.predict_proba_one(blank, **options)
        if None in chances:  # the second class, which has no name until it is seen
            return {label: 1.0 for label in chances if label is not None}
        return chances

    def predict_one(self, x: Event, times: object = None) -> Label:  # type: ignore[override]
        """Predict the most probable class for one row.

        Parameters
        ----------
        x, times
            As in `predict_proba_one`.

        Returns
        -------
        str, int, float or None
            The label. Before any learning, None.
        """
        chances = self.predict_proba_one(x, times)
        return max(chances, key=chances.__getitem__, default=None)

    def predict_proba_many(self, X: IntoDataFrame, times: object = None) -> IntoDataFrame:
        """Do what `predict_proba_one` does, for each row of a frame.

        Parameters
        ----------
        X, times
            As in `learn_many`.

        Returns
        -------
        data frame of shape (rows, classes)
            A frame of X's library and index, with a column for each label.
        """
        labels, chances = [], np.zeros((len(into_frame(X)), 0))
        if self._has_learnt:
            labels = self.estimator.classes_.tolist()
            chances = self.estimator.predict_proba(self._completed(X), times)
        if None in labels:
            labels, chances = labels[:1], np.ones((len(chances), 1))
        return to_native_frame(chances, like=into_frame(X), columns=labels)

    def predict_many(self, X: IntoDataFrame, times: object = None) -> IntoSeries:
        """Predict the most probable class for each row of a frame.

        Parameters
        ----------
        X, times
            As in `learn_many`.

        Returns
        -------
        series of shape (rows,)
            A series of X's library and index. Before any learning, each label is None.
        """
        labels = [None] * len(into_frame(X))
        if self._has_learnt:
            labels = self.estimator.predict(self._completed(X), times).tolist()
        return to_native_series(labels, name="prediction", like=into_frame(X))


class RiverRegressor(_Adapter[OnlineRegressor], base.Regressor):
    """An `OnlineRegressor` as a river regressor. `cmgf.as_river` makes one.

    Parameters
    ----------
    model : OnlineRegressor
        The estimator that learns, which is kept as the attribute `estimator`.
    """

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, object]]:
        yield {"model": OnlineRegressor()}

    def predict_one(
        self, x: Event, *, exposure: object = None, trials: object = None, times: object = None
    ) -> float:
        """Predict the mean of y for one row.

        Parameters
        ----------
        x, exposure, trials, times
            As in the estimator's `predict_one`: a dict, and any row options.

        Returns
        -------
        float
            The mean. Before any learning, 0.
        """
        options = _given(exposure, trials, times)
        try:
            return self.estimator.predict_one(x, **options)
        except InputError:
            if not (blank := self._blank_for(x)):
                raise
            return self.estimator.predict_one(blank, **options)

    def predict_many(
        self,
        X: IntoDataFrame,
        *,
        exposure: object = None,
        trials: object = None,
        times: object = None,
    ) -> IntoSeries:
        """Do what `predict_one` does, for each row of a frame.

        Parameters
        ----------
        X, exposure, trials, times
            As in `learn_many`.

        Returns
        -------
        series of shape (rows,)
            A series of X's library and index.
        """
        means = np.zeros(len(into_frame(X)))
        if self._has_learnt:
            means = self.estimator.predict(self._completed(X), **_given(exposure, trials, times))
        return to_native_series(means, name="prediction", like=into_frame(X))
