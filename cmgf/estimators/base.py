"""What the classifier and the regressor share: taking in batches, all or nothing."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.utils import Tags

from cmgf.arrays import Floats, Vector
from cmgf.estimators.fitted import Fitted
from cmgf.features.frames import Table, read_table
from cmgf.learning import fitting, posterior, threads
from cmgf.learning.fitting import BatchSource
from cmgf.learning.intake import Intake, rows_to_predict
from cmgf.learning.learner import Learner, Outcome
from cmgf.learning.options import Options
from cmgf.learning.rereading import Progress
from cmgf.learning.validation import RowOptions
from cmgf.limits import OrderWarning
from cmgf.locking import locked
from refimpl import InputError, Predictive
from refimpl.model.inspector import whole_number

# How many numbers a fit keeps, so as not to read them again. Rows in memory are quick to read.
KEPT_FROM_MEMORY, KEPT_FROM_SOURCE = 2**21, 2**27


class OnlineEstimator(Fitted):
    """A Bayesian GLM that learns from a stream. Any number of threads may share one.

    X is a 2-D array, a SciPy sparse array or a data frame, and y has one value for each row. The
    row options, each one value for every row or one for all, are `sample_weight` and `times`, and
    for a regressor `exposure` and `trials`. Bad input raises `refimpl.InputError`, and leaves the
    model as it was.
    """

    def fit(self, X: object, y: object, sample_weight: object = None, **options: object) -> Self:
        """Start afresh on these rows. Without drift they are revisited, so their order is moot."""
        classes: ArrayLike | None = options.pop("classes", None)  # type: ignore[assignment]
        batch = {"X": read_table(X), "y": y, "sample_weight": sample_weight, **options}
        return self._fit(lambda: [batch], classes, None, KEPT_FROM_MEMORY, resuming=False)

    def fit_batches(
        self,
        source: BatchSource,
        classes: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """`fit`, for more rows than memory holds.

        Parameters
        ----------
        source
            Gives the same batches each time that it is called, as dicts of X, y and row options.
        classes
            All of a classifier's labels, which saves one reading of the source.
        progress
            Is told the pass, the rows done in it, and how many standard deviations the pass
            before moved the posterior.
        """
        return self._fit(source, classes, progress, KEPT_FROM_SOURCE, resuming=False)

    @locked
    def partial_fit_batches(self, source: BatchSource, classes: ArrayLike | None = None) -> Self:
        """Go on learning from a `source` that may be sorted. Without drift it is shuffled."""
        return self._fit(source, classes, None, KEPT_FROM_SOURCE, resuming=True)

    def partial_fit(
        self,
        X: object,
        y: object,
        classes: ArrayLike | None = None,
        sample_weight: object = None,
        **options: object,
    ) -> Self:
        """Learn these rows in order. `classes` names all the labels, if they may lack some."""
        given = options | {"sample_weight": sample_weight}
        self._learn(read_table(X), y, classes, given, predicting=False)
        return self

    def predict_then_fit(
        self, X: object, y: object, classes: ArrayLike | None = None, **options: object
    ) -> Floats:
        """`partial_fit`, returning the prediction that each row had before it was learnt.

        That is (rows, classes) probabilities for a classifier, and (rows,) means for a regressor.
        """
        return self.score_then_fit(X, y, classes, **options)[0]

    def score_then_fit(
        self, X: object, y: object, classes: ArrayLike | None = None, **options: object
    ) -> tuple[Floats, Vector]:
        """`predict_then_fit`, with the log probability that each prediction gave to its y."""
        with self._lock:
            outcome = self._learn(read_table(X), y, classes, options, predicting=True)
            return self._state.response.shaped(outcome.expected), outcome.log_probabilities

    @locked
    def widen(self, width: int) -> Self:
        """Let a model of arrays take `width` columns. The new ones were zero in all rows so far."""
        old = self._state.encoder
        if old.names is not None:
            raise InputError("only a model of arrays can be widened: a frame's columns are fixed")
        intake = self._intake(self._fitted.draft())
        intake.learner.state.encoder = replace(old, width=whole_number("width", width, old.width))
        intake.rows(read_table(csr_array((0, width))), [], None, {})
        self._learner = intake.learner
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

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
            before = self._learner
            intake = self._intake(before and before.draft())
            rows, draft = intake.rows(table, y, classes, given), intake.learner
            undo = draft.state.beliefs.protect(
                lambda: draft.state.encoder.places_reached(rows.inputs)
            )
            try:
                outcome = draft.learn(rows, predicting)
                self._warn_of_order(before, draft)
                self._learner = draft
            finally:
                if self._learner is not draft:
                    undo()
            return outcome

    def _warn_of_order(self, before: Learner | None, after: Learner) -> None:
        was_sorted = before is not None and before.state.order.is_sorted
        if after.state.order.is_sorted and not (was_sorted or after.state.options.drifts):
            warnings.warn(
                "the rows come sorted by label, and in that order one pass can end far from the "
                "right weights. Shuffle them, or use fit, fit_batches or partial_fit_batches",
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
        for is_too_wide in (False, True):
            intake = self._intake(self._learner.copy() if resuming and self._learner else None)
            intake.is_too_wide = is_too_wide
            with suppress(fitting.OutgrownError):
                passes = fitting.fit(intake, source, classes, progress or (lambda *_: None), room)
                break
        self._learner, self.n_iter_ = intake.learner, passes
        return self

    @locked
    def _expected(self, X: object, given: RowOptions) -> Floats:
        """E[y] for the rows of X, as users see it."""
        learner = self._fitted
        rows = rows_to_predict(learner, X, type(self).__name__, given)
        with threads.suited(learner.state.size):
            parts = [records.expected for records in learner.predict(rows, expecting=True)]
        return learner.state.response.shaped(np.concatenate(parts))

    @locked
    def _interval(
        self, X: object, given: RowOptions, ends: Callable[[Predictive], tuple[Floats, Floats]]
    ) -> tuple[Floats, Floats]:
        """The two `ends` that each row's predictive distribution gives, as users see them."""
        learner = self._fitted
        rows, state = rows_to_predict(learner, X, type(self).__name__, given), learner.state
        with threads.suited(state.size):
            parts = [
                ends(posterior.predictive(state, each)) for each in learner.predict(rows, False)
            ]
        first, second = (
            state.response.shaped(np.concatenate(end).reshape(-1, state.response.blocks))
            for end in zip(*parts, strict=True)
        )
        return np.minimum(first, second), np.maximum(first, second)
