"""Regression of quantities, counts and proportions."""

import math

from cmgf.arrays import Vector
from cmgf.estimators.events import EventEstimator
from cmgf.learning import posterior
from cmgf.locking import locked
from cmgf.responses.base import Response
from cmgf.responses.table import regression_of
from refimpl import Family, InputError, Predictive


class Regressor(EventEstimator):
    """An online Bayesian generalised linear model of measurements, counts or successes.

    It takes raw arrays, data frames and dicts, and does its own scaling and encoding; `fit`
    describes the data. Invalid data or parameters raise `refimpl.InputError` when they are used,
    and leave the model as it was. Before any learning, the learnt attributes and the methods that
    need them raise scikit-learn's `NotFittedError`. Any number of threads may share an estimator.

    Parameters
    ----------
    family : str or refimpl.Family, default "normal"
        The distribution of y. "normal" is for measurements, and its noise variance is learnt.
        "poisson" and "negative_binomial" are for counts with an optional `exposure`, and the
        latter's dispersion is learnt. "binomial" is for successes out of `trials`. A `Family`
        object must have one linear predictor for each row, and its parameters stay as given.
    prior_variance : "auto" or float, default "auto"
        With "auto", the columns are standardised, each has a prior variance that follows the
        evidence, and a row with a wild number counts for less. A number v gives the prior
        N(0, v I) on the weights of the columns as they are given, including the intercept.
    drift : float, dict or "auto", default 0.0
        The variance that each weight on a standardised column gains per unit of time. A dict gives
        one for each of some columns, or for "intercept". "auto" runs 13 rates side by side, and
        mixes them by how well each has lately done. For a Normal, y is standardised too.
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
    coef_ : ndarray of shape (terms,)
        The posterior means of the weights. A term is a numeric column, a level of a categorical
        column, or the indicator that a column's cell is missing or, in a late column, present.
        Levels are measured from their column's average row, as in `summary`.
    intercept_ : float
        The posterior mean of the intercept.
    noise_variance_, dispersion_ : float
        The learnt noise variance of the "normal" family, and dispersion of "negative_binomial".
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
        family: str | Family = "normal",
        prior_variance: float | str = "auto",
        drift: float | str | dict[str, float] = 0.0,
        replay: int = 8192,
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
        """The posterior means of the weights, of shape (terms,)."""
        return self._weights()[1][0]

    @property
    def intercept_(self) -> float:
        """The posterior mean of the intercept, as a float. It is 0 if there is no intercept."""
        return float(self._weights()[0][0])

    @property
    def noise_variance_(self) -> float:
        """The learnt variance of y about its mean, as a float. Only `family="normal"` has it."""
        return self._noise("noise_variance_")

    @property
    def dispersion_(self) -> float:
        """The learnt dispersion, as a float. Only `family="negative_binomial"` has it.

        The variance of y is mean + dispersion * mean^2.
        """
        return self._noise("dispersion_")

    @locked
    def _noise(self, name: str) -> float:
        if self._state.response.noise_name != name:
            raise AttributeError(f"this family learns no {name}")
        return posterior.noise(self._state)

    def predict(self, X: object, **options: object) -> Vector:
        """Predict the mean of y, averaged over the posterior.

        Where the log rate of a count has a variance above 4, its far tail would dominate that
        average, so the prediction is shrunk toward that of the average row.

        Parameters
        ----------
        X : array-like, sparse array or data frame of shape (rows, columns)
            The rows, as in `fit`. If the model's columns have names, any others are ignored.
        **options : array-like of shape (rows,)
            The rows' `exposure`, `trials` or `times`, as in `fit`. With drift, the further a time
            lies past the last row learnt, the less certain the prediction is. The default is the
            time of that last row, or the next step if the model learnt without times.
            If `fit` or `partial_fit` was given an exposure or trials, a call without them warns.

        Returns
        -------
        ndarray of shape (rows,)
            The means. That of a count is for the row's whole exposure, and that of a binomial is
            the expected number of successes in its trials.

        Raises
        ------
        InputError
            If `X` or an option is invalid, or the columns do not match the model's.
        """
        return self._expected(X, options)

    def predict_interval(
        self, X: object, level: float = 0.95, of: str = "y", **options: object
    ) -> tuple[Vector, Vector]:
        """Give a central interval for each row's y, or for its mean.

        Parameters
        ----------
        X, **options : shapes (rows, columns) and (rows,)
            As in `predict`.
        level : float, default 0.95
            The probability of each interval.
        of : "y" or "mean", default "y"
            "y" gives a predictive interval for a new observation, which includes its noise.
            "mean" gives a credible interval for the mean of y.

        Returns
        -------
        low, high : ndarray of shape (rows,)
            The ends of the intervals.

        Raises
        ------
        InputError
            As in `predict`, or if `of` is unknown or `level` is not strictly between 0 and 1.
        """
        if of not in ("y", "mean"):
            raise InputError(f"of must be 'y' or 'mean', not {of!r}")
        ends = Predictive.interval if of == "y" else Predictive.mean_interval
        return self._interval(X, options, lambda each: ends(each, level))

    def predict_one(self, x: object, **options: object) -> float:
        """Predict the mean of y for one row.

        Parameters
        ----------
        x : dict, array-like of shape (columns,) or sparse array of shape (1, columns)
            The row, as in `learn_one`. Keys that are not among the model's named columns are
            ignored.
        **options : scalar
            The row's `exposure`, `trials` or `times`, as in `predict`.

        Returns
        -------
        float
            The mean that `predict` would give. Before any learning, 0.

        Raises
        ------
        InputError
            As in `predict`.
        """
        with self._lock:
            if (learner := self._learner) is None:
                return 0.0
            events = learner.events or self._open_events()
            mean = events.expected(x, options) if events else math.nan
            if math.isnan(mean):
                return float(self._expected(self._event(x, learning=False), options)[0])
            return mean
