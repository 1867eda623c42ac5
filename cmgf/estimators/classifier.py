"""Logistic and softmax regression."""

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.estimators.events import EventEstimator
from cmgf.locking import locked
from cmgf.responses.base import Response
from cmgf.responses.classes import Classes
from cmgf.responses.labels import Label, Labels

_NO_LABELS = Classes(Labels((), declared=False))


class Classifier(EventEstimator):
    """Online Bayesian logistic regression, or softmax regression for three or more classes.

    It takes raw arrays, data frames and dicts, and does its own scaling and encoding; `fit`
    describes the data. Invalid data or parameters raise `refimpl.InputError` when they are used,
    and leave the model as it was. Before any learning, the learnt attributes and the methods that
    need them raise scikit-learn's `NotFittedError`. Any number of threads may share an estimator.

    Parameters
    ----------
    prior_variance : "auto" or float, default "auto"
        With "auto", the columns are standardised, each has a prior variance that follows the
        evidence, and a row with a wild number counts for less. A number v gives the prior
        N(0, v I) on the weights of the columns as they are given, including the intercept.
    drift : float, dict or "auto", default 0.0
        The variance that each weight on a standardised column gains per unit of time. A dict gives
        one for each of some columns, or for "intercept". "auto" runs 13 rates side by side, and
        mixes them by how well each has lately done.
    replay : int, default 8192
        How many rows of a stream are kept, so that what was learnt from them can be revised. Only
        a dense or grouped model without drift keeps any.
    fit_intercept : bool, default True
        Whether the model has an intercept. Without one, columns are scaled but not centred.
    covariance : "auto", "dense", "grouped", "diagonal" or int, default "auto"
        The form of the posterior covariance. An int from 1 to 1,024 is the rank of a low-rank
        form. "auto" is grouped if there are many levels or classes, diagonal past 4,096 numeric
        columns (1,024 weights for sparse X), and otherwise dense.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    coef_ : ndarray of shape (1, terms) or (classes, terms)
        The posterior means of the weights. A term is a numeric column, a level of a categorical
        column, or the indicator that a column's cell is missing or, in a late column, present.
        Levels are measured from their column's average row, as in `summary`.
    intercept_ : ndarray of shape (1,) or (classes,)
        The posterior means of the intercepts.
    posterior_ : Gaussian, DiagonalGaussian or LowRankGaussian
        The posterior over all the weights.
    group_sd_ : dict
        The standard deviation of each category column's levels.
    log_evidence_, drift_ : float
        The log marginal likelihood, and the drift in use.
    drifting_ : str
        Which weights that drift moves.
    n_wild_rows_, n_late_rows_ : int
        The rows that were given less weight for a wild number, and those whose time came late.
    wild_values_ : dict
        Some of those wild numbers, by column.
    covariance_ : str or int
        The form of the covariance in use.
    n_rows_, n_weights_, n_features_in_ : int
        The numbers of rows learnt, of weights, and of columns.
    feature_names_in_ : ndarray of shape (columns,)
        The columns' names, if the model learnt from frames or dicts.
    column_kinds_ : dict
        Whether each column holds numbers or categories.
    left_out_ : dict
        The columns that the model does not use, such as ids, each with the reason.
    n_iter_ : int
        The passes that the last `fit`, `fit_batches` or `partial_fit_batches` made over its rows.
    notes_ : dict
        The notes in the file. Only a model from `cmgf.load` has this attribute.
    resumable_ : bool
        Whether the file was a checkpoint. Only a model from `cmgf.load` has this attribute.
    """

    def __init__(
        self,
        prior_variance: float | str = "auto",
        drift: float | str | dict[str, float] = 0.0,
        replay: int = 8192,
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
        """The labels in sorted order, of shape (classes,).

        While only one label has been seen, the other is its usual opposite, such as 1 for 0 or
        "no" for "yes". If it has none, the second entry is None.
        """
        labels = self._labels
        return np.array([labels.padded[code] for code in labels.order])

    @property
    def coef_(self) -> Matrix:
        """The posterior means of the weights, of shape (classes, terms).

        With two classes the shape is (1, terms), and the weights add to the second one's log odds.
        """
        return self._weights()[1]

    @property
    def intercept_(self) -> Vector:
        """The intercepts' posterior means, of shape (1,) for two classes and else (classes,)."""
        return self._weights()[0]

    def predict_proba(self, X: object, times: object = None) -> Matrix:
        """Predict the probability of each class, averaged over the posterior.

        Parameters
        ----------
        X : array-like, sparse array or data frame of shape (rows, columns)
            The rows, as in `fit`. If the model's columns have names, any others are ignored.
        times : array-like of shape (rows,), optional
            With drift, the time of each row. The further it lies past the last row learnt, the
            less certain the prediction is. The default is the time of that last row, or the next
            step if the model learnt without times.

        Returns
        -------
        ndarray of shape (rows, classes)
            The probabilities, in the order of `classes_`.

        Raises
        ------
        InputError
            If `X` or `times` is invalid, or the columns do not match the model's.
        """
        return self._expected(X, {"times": times})

    @locked
    def predict(self, X: object, times: object = None) -> np.ndarray:
        """Predict the most probable class, among those that have been seen or declared.

        Parameters
        ----------
        X, times : shapes (rows, columns) and (rows,)
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (rows,)
            A label for each row.

        Raises
        ------
        InputError
            As in `predict_proba`.
        """
        probabilities, labels = self.predict_proba(X, times), self._labels
        if len(labels.known) == 1:
            return np.full(len(probabilities), labels.known[0])
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_interval(
        self, X: object, level: float = 0.95, times: object = None
    ) -> tuple[Matrix, Matrix]:
        """Give a central credible interval for the probability of each class.

        Parameters
        ----------
        X, times : shapes (rows, columns) and (rows,)
            As in `predict_proba`.
        level : float, default 0.95
            The posterior probability of each interval.

        Returns
        -------
        low, high : ndarray of shape (rows, classes)
            The ends of the intervals, in the order of `classes_`.

        Raises
        ------
        InputError
            As in `predict_proba`, or if `level` is not strictly between 0 and 1.
        """
        return self._interval(X, {"times": times}, lambda each: each.mean_interval(level))

    def predict_proba_one(self, x: object, **options: object) -> dict[Label, float]:
        """Predict the probability of each class for one row.

        Parameters
        ----------
        x : dict, array-like of shape (columns,) or sparse array of shape (1, columns)
            The row, as in `learn_one`. Keys that are not among the model's named columns are
            ignored.
        **options : scalar
            The row's time, as `times`; see `predict_proba`.

        Returns
        -------
        dict
            The probability of each label in `classes_`. Before any learning, {0: 0.5, 1: 0.5}.

        Raises
        ------
        InputError
            As in `predict_proba`.
        """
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
        """Predict the most probable class for one row.

        Parameters
        ----------
        x, **options
            The row, as a dict or an array of shape (columns,), and its time, as in
            `predict_proba_one`.

        Returns
        -------
        str, int or float
            The label with the greatest probability in `predict_proba_one`. Before any learning, 0.

        Raises
        ------
        InputError
            As in `predict_proba`.
        """
        probabilities = self.predict_proba_one(x, **options)
        return max(probabilities, key=probabilities.__getitem__)
