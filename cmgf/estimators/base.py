"""What the classifier and the regressor share: taking in batches, all or nothing."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from cmgf.arrays import Floats, Vector
from cmgf.estimators.predicting import Predicting
from cmgf.features.frames import Table, read_table
from cmgf.features.reading import Reading
from cmgf.features.surveying import FrameSurvey
from cmgf.learning import fitting
from cmgf.learning.arrivals import LateError
from cmgf.learning.fitting import BatchSource
from cmgf.learning.intake import Intake
from cmgf.learning.learner import Learner, Outcome
from cmgf.learning.options import Options
from cmgf.learning.rereading import Progress
from cmgf.learning.validation import RowOptions
from cmgf.limits import OrderWarning
from cmgf.locking import locked
from refimpl import InputError
from refimpl.model.inspector import whole_number

# How many numbers a fit keeps, so as not to read them again. Rows in memory are quick to read.
KEPT_FROM_MEMORY, KEPT_FROM_SOURCE = 2**21, 2**27


class OnlineEstimator(Predicting):
    """A Bayesian GLM that learns from batches of rows. `fit` describes the data that it takes."""

    def fit(self, X: object, y: object, sample_weight: object = None, **options: object) -> Self:
        """Forget what has been learnt, and fit the model to these rows.

        Without drift, the rows are revisited by expectation propagation (EP), so their order does
        not matter. A low-rank model takes them once, shuffled. A model with drift takes them once,
        in order.

        Parameters
        ----------
        X : array-like, sparse array or data frame of shape (rows, columns)
            An array must hold finite numbers. A pandas, Polars or Arrow frame may also hold text,
            dates and missing cells, and so may a list of dicts or a dict of lists. Its columns are
            matched by name in later calls. Numbers and dates stored as text are read as such, and
            an id or a saved index is left out, with a `ColumnWarning`.
        y : array-like of shape (rows,)
            A classifier's labels, which are text or whole numbers, or a regressor's values.
        sample_weight : float or array-like of shape (rows,), optional
            The power, zero or more, to which each row's likelihood is raised.
        **options : array-like of shape (rows,)
            The other row options. `exposure` multiplies the mean of a count, and `trials` is a
            binomial's number of trials. Each defaults to 1, and may be one number for all rows.
            `times` are numbers or dates (counted in days), in order but for a few that are late.
            They are ignored without drift, and by default the rows are one unit of time apart.
            A classifier also takes `classes` here, as in `partial_fit`.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If the data or a parameter of the estimator is invalid, or no row has any weight.
        LimitError
            If the model would have too many classes or weights, or would not fit in memory.
        ConvergenceError
            If EP does not converge.
        """
        classes: ArrayLike | None = options.pop("classes", None)  # type: ignore[assignment]
        batch = {"X": read_table(X), "y": y, "sample_weight": sample_weight, **options}
        return self._fit(lambda: [batch], classes, None, KEPT_FROM_MEMORY, resuming=False)

    def fit_batches(
        self,
        source: BatchSource,
        classes: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Do what `fit` does, for more rows than memory holds.

        Parameters
        ----------
        source : callable
            `source()` returns an iterable of batches, and must give the same ones at every call.
            A batch is a dict with the keys "X", "y" and any row options, as described in `fit`.
        classes : array-like of shape (classes,), optional
            All of a classifier's labels. Giving them saves one reading of the source.
        progress : callable, optional
            It is called as `progress(number, rows, distance)` with the number of the pass (from
            0), the rows done in it, and how many standard deviations the previous pass moved the
            posterior, which is infinite at first.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError, LimitError, ConvergenceError
            As in `fit`, or if `source` is not callable, or returns a used iterator or a different
            number of rows.
        """
        return self._fit(source, classes, progress, KEPT_FROM_SOURCE, resuming=False)

    @locked
    def partial_fit_batches(self, source: BatchSource, classes: ArrayLike | None = None) -> Self:
        """Continue learning from batches that may be sorted. Without drift, they are shuffled.

        On an estimator that has not been fitted, this is the same as `fit_batches`.

        Parameters
        ----------
        source : callable
            `source()` returns an iterable of batches, as in `fit_batches`.
        classes : array-like of shape (classes,), optional
            All of a classifier's labels, as in `partial_fit`.

        Returns
        -------
        self
            The updated estimator.

        Raises
        ------
        InputError, LimitError
            As in `partial_fit` and `fit_batches`.
        """
        return self._fit(source, classes, None, KEPT_FROM_SOURCE, resuming=True)

    def partial_fit(
        self,
        X: object,
        y: object,
        classes: ArrayLike | None = None,
        sample_weight: object = None,
        **options: object,
    ) -> Self:
        """Continue learning from these rows, in order.

        The result does not depend on how a stream is cut into batches. If the stream is sorted by
        label and there is no drift, an `OrderWarning` is issued.

        Parameters
        ----------
        X, y : shapes (rows, columns) and (rows,)
            The data, as in `fit`. There may be no rows. A frame may bring new columns, and may
            lack any that the first batch lacked.
        classes : array-like of shape (classes,), optional
            All of a classifier's labels. Any other is then an error. Without them, a new label
            becomes a class.
        sample_weight, **options : array-like of shape (rows,), optional
            The row options, as in `fit`. Give `times` for every batch or for none.

        Returns
        -------
        self
            The updated estimator.

        Raises
        ------
        InputError
            If the data or a parameter is invalid, if X lacks a column of the first batch, if a
            label is outside `classes`, or if a parameter has changed since learning began.
        LimitError
            If the model would have too many classes or weights, or would not fit in memory.
        """
        given = options | {"sample_weight": sample_weight}
        self._learn(read_table(X), y, classes, given, predicting=False)
        return self

    def predict_then_fit(
        self, X: object, y: object, classes: ArrayLike | None = None, **options: object
    ) -> Floats:
        """Predict each row from the rows before it, and then learn it as `partial_fit` does.

        Parameters
        ----------
        X, y, classes, **options
            As in `partial_fit`: X has shape (rows, columns), and y has shape (rows,).

        Returns
        -------
        ndarray of shape (rows, classes) or (rows,)
            A classifier's probabilities, in the order of `classes_`, or a regressor's means.

        Raises
        ------
        InputError, LimitError
            As in `partial_fit`.
        """
        return self.score_then_fit(X, y, classes, **options)[0]

    def score_then_fit(
        self, X: object, y: object, classes: ArrayLike | None = None, **options: object
    ) -> tuple[Floats, Vector]:
        """Do what `predict_then_fit` does, and also score each prediction.

        Parameters
        ----------
        X, y, classes, **options
            As in `partial_fit`: X has shape (rows, columns), and y has shape (rows,).

        Returns
        -------
        predictions : ndarray of shape (rows, classes) or (rows,)
            What `predict_then_fit` returns.
        log_probabilities : ndarray of shape (rows,)
            The log predictive probability or density of each y, with the likelihood raised to
            the row's weight. It is 0 for the first rows of a Normal, until y has shown its scale.

        Raises
        ------
        InputError, LimitError
            As in `partial_fit`.
        """
        with self._lock:
            outcome = self._learn(read_table(X), y, classes, options, predicting=True)
            return self._state.response.shaped(outcome.expected), outcome.log_probabilities

    @locked
    def widen(self, width: int) -> Self:
        """Add columns on the right of a model that was fitted on arrays.

        Parameters
        ----------
        width : int
            The new number of columns. The added ones count as zero in all the earlier rows.

        Returns
        -------
        self
            The widened estimator.

        Raises
        ------
        InputError
            If the model's columns have names, or `width` is less than `n_features_in_`.
        """
        old = self._state.encoder
        if old.names is not None:
            raise InputError("only a model of arrays can be widened: a frame brings its own")
        intake = self._intake(self._fitted.draft())
        intake.learner.state.encoder = replace(old, width=whole_number("width", width, old.width))
        list(intake.read([{"X": csr_array((0, width)), "y": []}], None))
        self._learner = intake.learner
        return self

    def _intake(self, draft: Learner | None) -> Intake:
        return Intake(type(self).__name__, Options.checked(vars(self)), self._response(), draft)

    def _learn(
        self,
        table: Table,
        y: object,
        classes: ArrayLike | None,
        given: RowOptions,
        predicting: bool,
    ) -> Outcome:
        with self._lock:
            if self._learner and self._learner.events and self._learner.events.spare:
                # Should the batch fail, those events would take its levels for their own.
                self._learner = self._learner.draft()
            before = self._learner
            intake = self._intake(before and before.draft())
            outcomes = []
            with ExitStack() as undoing:
                for rows in intake.pieces(table, y, classes, given, in_order=True):
                    state = intake.learner.state
                    reached = partial(state.encoder.places_reached, rows.inputs)
                    undoing.callback(
                        self._unless_adopted, intake.learner, state.beliefs.protect(reached)
                    )
                    outcomes.append(intake.learner.learn(rows, predicting))
                self._warn_of_order(before, intake.learner)
                self._learner = intake.learner
            if len(outcomes) == 1:
                return outcomes[0]
            return Outcome(*map(np.concatenate, zip(*outcomes, strict=True)))

    def _unless_adopted(self, draft: Learner, undo: Callable[[], None]) -> None:
        if self._learner is not draft:
            undo()

    def _warn_of_order(self, before: Learner | None, after: Learner) -> None:
        was_sorted = before is not None and before.state.order.is_sorted
        if after.state.order.is_sorted and not (was_sorted or after.state.options.drifts):
            warnings.warn(
                "the rows come sorted by label, and in that order one pass is less exact. "
                "Shuffle them, or use fit, fit_batches or partial_fit_batches",
                OrderWarning,
                stacklevel=4,
            )

    @locked
    def _fit(
        self,
        source: BatchSource,
        classes: ArrayLike | None,
        progress: Progress | None,
        room: int,
        resuming: bool,
    ) -> Self:
        source = fitting.repeatable(source)
        is_too_wide, grouped, late = False, None, None
        reading = Reading()
        if not (resuming and self._learner):
            reading = Reading.of_whole(FrameSurvey.of(read_table(batch["X"]) for batch in source()))
        while True:
            intake = self._intake(self._learner.copy() if resuming and self._learner else None)
            intake.is_too_wide, intake.grouped, intake.reading = is_too_wide, grouped, reading
            intake.late = late
            try:
                passes = fitting.fit(intake, source, classes, progress or (lambda *_: None), room)
                break
            except LateError as error:
                late = error.late
            except fitting.OutgrownError:
                is_too_wide, is_grouped, columns = intake.form
                grouped = columns if is_grouped else None
        self._learner, self.n_iter_ = intake.learner, passes
        return self
