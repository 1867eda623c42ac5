"""What the classifier and the regressor share: taking in batches, all or nothing."""

import copy
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import Tags

from cmgf.engine import backends, batches, stream, threads
from cmgf.engine.drifting import DriftingLearner
from cmgf.engine.mixture import Mixture
from cmgf.engine.rereading import Progress
from cmgf.estimators import fitting
from cmgf.estimators.fitted import Fitted
from cmgf.estimators.fitting import Batches
from cmgf.estimators.intake import Intake
from cmgf.features.frames import Table, read_table
from cmgf.limits import OrderWarning
from refimpl import InputError
from refimpl.model.arrays import Array
from refimpl.model.inspector import whole_number
from refimpl.model.rows import Rows

# How many numbers a fit keeps, so as not to read them again. Rows in memory are quick to read.
KEPT_FROM_MEMORY, KEPT_FROM_SOURCE = 2**21, 2**27


class OnlineEstimator(Fitted):
    """A Bayesian GLM that learns from a stream.

    The row options are `sample_weight` and `times`, and for a regressor `exposure` and `trials`.
    """

    _expected_rows = 0  # a caller that knows a stream to be long has it compiled from the start

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Self:
        """Start afresh on these rows. Without drift they are revisited, so their order is moot."""
        classes = options.pop("classes", None)
        batch = {"X": read_table(X), "y": y, "sample_weight": sample_weight, **options}
        return self._fit(lambda: [batch], classes, None, KEPT_FROM_MEMORY)

    def fit_batches(
        self, source: Batches, classes: Any = None, progress: Progress | None = None
    ) -> Self:
        """`fit`, for more rows than memory holds.

        Each call of `source` gives the same batches, as dicts of X, y and row options.
        `progress` is told the pass, the rows done in it, and how many standard deviations the
        pass before moved the posterior.
        """
        return self._fit(source, classes, progress, KEPT_FROM_SOURCE)

    def partial_fit_batches(self, source: Batches, classes: Any = None) -> Self:
        """Go on learning from a `source` that may be sorted. Without drift it is shuffled."""
        return self._fit(source, classes, None, KEPT_FROM_SOURCE, self.__sklearn_is_fitted__())

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, **options: Any
    ) -> Self:
        """Learn these rows in order. An error leaves the model as it was."""
        self._learn(read_table(X), y, classes, options | {"sample_weight": sample_weight}, False)
        return self

    def predict_then_fit(self, X: Any, y: Any, classes: Any = None, **options: Any) -> Array:
        """`partial_fit`, returning the prediction that each row had before it was learnt."""
        return self.score_then_fit(X, y, classes, **options)[0]

    def score_then_fit(
        self, X: Any, y: Any, classes: Any = None, **options: Any
    ) -> tuple[Array, Array]:
        """`predict_then_fit`, with the log probability that each prediction gave to its y."""
        outcomes = self._learn(read_table(X), y, classes, options, True)
        blocks = self._learner.options.blocks
        none = np.zeros((0, blocks) if blocks > 1 else 0)
        shaped = self._shaped(np.concatenate([none, *(each.predictions for each in outcomes)]))
        return shaped, np.concatenate([np.zeros(0), *(each.log_probabilities for each in outcomes)])

    def widen(self, width: int) -> Self:
        """Let a model of arrays take `width` columns. The new ones were zero in all rows so far."""
        intake, old = self._intake(True), self._learner.vocabulary
        if old.names is not None:
            raise InputError("only a model of arrays can be widened: a frame's columns are fixed")
        intake.learner.vocabulary = replace(old, width=whole_number("width", width, old.width))
        intake.rows(read_table(csr_array((0, width))), [], None, {})
        self._adopt(intake.learner, self._labels)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _shaped(self, means: Array) -> Array:
        """E[y] as users see it."""
        return means

    def _intake(self, resuming: bool) -> Intake:
        state = (copy.copy(self._learner), self._labels) if resuming else (None, None)
        return Intake(type(self).__name__, self._family(), vars(self), *state)

    def _learn(
        self, table: Table, y: Any, classes: Any, options: dict[str, Any], predicting: bool
    ) -> list[stream.Outcome]:
        intake = self._intake(self.__sklearn_is_fitted__())
        rows = intake.rows(table, y, classes, options)
        learner, was_sorted = intake.learner, intake.learner.target.looks_sorted
        with learner.attempt(rows):
            results = stream.learn(learner, rows, predicting, self._expected_rows)
            self._warn_of_order(learner, was_sorted)
        self._adopt(learner, intake.labels)
        return results

    def _warn_of_order(self, learner: Any, was_sorted: bool) -> None:
        if learner.target.looks_sorted and not was_sorted and learner.options.drift == 0:
            warnings.warn(
                "the rows come sorted by label, and in that order one pass can end far from the "
                "right weights. Shuffle them, or use fit, fit_batches or partial_fit_batches",
                OrderWarning,
                stacklevel=4,
            )

    def _fit(
        self, source: Batches, classes: Any, progress: Any, room: int, resuming: bool = False
    ) -> Self:
        source = fitting.repeatable(source)
        for outgrown in (False, True):
            intake = self._intake(resuming)
            # A diagonal belief is written in place, and an error is to leave the model as it was.
            intake.learner, intake.outgrown = copy.deepcopy(intake.learner), outgrown
            with suppress(fitting.OutgrownError):
                passes = fitting.fit(intake, source, classes, progress or (lambda *_: None), room)
                break
        self._adopt(intake.learner, intake.labels)
        self.n_iter_ = passes
        return self

    def _predicted(
        self, X: Any, options: dict[str, Any], answer: Callable[[Mixture], Array]
    ) -> Array:
        """`answer` for the rows of X, a chunk at a time."""
        learner = self._learner
        vocabulary = learner.vocabulary
        table = read_table(X, vocabulary.names)
        cells = vocabulary.coded(vocabulary.aligned(table, type(self).__name__))
        rows = batches.checked_batch(learner.options, cells, None, options)
        if isinstance(learner, DriftingLearner) and learner.options.drift != 0:
            rows = batches.ahead(rows, options.get("times"), learner.clock, not learner.count)
        size = backends.chunk_rows(len(vocabulary.terms), learner.options.blocks)
        chunks: Iterable[Rows] = (rows[i : i + size] for i in range(0, max(len(rows), 1), size))
        if learner.covariance == "dense":
            chunks = chain.from_iterable(map(batches.dense_parts, chunks))
        with threads.suited(learner.size):
            return np.concatenate([answer(learner.predict(chunk)) for chunk in chunks])
