"""One row at a time: an event to learn, or two rows to compare."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from cmgf.estimators.base import OnlineEstimator
from cmgf.estimators.comparison import Comparison, compared
from cmgf.features.frames import Table, read_event
from cmgf.learning.events import DECLINED, Events
from cmgf.learning.intake import check_unchanged
from cmgf.learning.options import Options
from cmgf.learning.pairs import joint_predictors, read_pair
from cmgf.locking import locked
from cmgf.responses.labels import Label
from refimpl import InputError


class EventEstimator(OnlineEstimator):
    """Takes an event straight to the kernel or, if it is declined there, as a table of one row."""

    def learn_one(
        self, x: object, y: object, classes: ArrayLike | None = None, **options: object
    ) -> None:
        """Learn one row. The result is that of `partial_fit` on a batch of that row.

        Parameters
        ----------
        x : dict, array-like of shape (columns,) or sparse array of shape (1, columns)
            The row. A dict maps the names of columns to numbers or text. A cell is missing if it
            is None or NaN, or if the dict lacks its key. A new key starts at its prior.
        y : str, int or float
            The row's label or value.
        classes : array-like of shape (classes,), optional
            All of a classifier's labels. Without them, a new label becomes a class.
        **options : scalar
            The row options of `fit`, each as a single value.

        Raises
        ------
        InputError, LimitError
            As in `partial_fit`. A key that misspells a known one is an error.
        """
        with self._lock:
            learner, room = self._learner, DECLINED
            events = learner and (learner.events or self._open_events())
            if events and (classes is None or self._has_classes(classes)):
                room = events.learn(x, y, options)
            if room == DECLINED:
                self._learn(self._event(x, learning=True), np.array([y]), classes, options, False)
            elif not room:
                self._warn_of_order(learner, self._catch_up())

    @locked
    def compare(
        self,
        row: object,
        baseline: object,
        level: float = 0.95,
        *,
        of: str = "predictor",
        exponentiate: bool = False,
    ) -> Comparison | dict[Label, Comparison]:
        """Estimate how much higher the prediction is for one row than for another.

        A column that neither dict has is held at its average. Each level that the model has not
        seen adds the prior's doubt about it. With drift, the weights are those of the last row
        learnt.

        Parameters
        ----------
        row, baseline : dict, array-like of shape (columns,) or (1, columns), or frame of one row
            The two rows. A cell that only one of two dicts has is missing in the other.
        level : float, default 0.95
            The posterior probability of the central interval.
        of : "predictor" or "mean", default "predictor"
            "predictor" compares on the scale of the weights, such as the log odds. "mean" compares
            the probability of a class, or the mean of y for one trial or one unit of exposure.
        exponentiate : bool, default False
            Whether to turn a difference of predictors into an odds ratio or a rate ratio.

        Returns
        -------
        Comparison or dict
            `row` minus `baseline`. For two classes it is about the later one. For three or more
            it is a dict with a `Comparison` for each label.

        Raises
        ------
        InputError
            If a row is invalid, a dict has a key that is not among the model's columns, `level`
            is not strictly between 0 and 1, or `of` is unknown or is "mean" with `exponentiate`.
        """
        learner = self._current
        state, drift = learner.reported, learner.upkeep.drift(learner.state)
        read_one = partial(self._event, learning=False)
        pair = read_pair(state.encoder, [row, baseline], read_one, type(self).__name__)
        found = compared(state, joint_predictors(state, drift, pair), level, of, exponentiate)
        return found[None] if state.response.blocks == 1 else found

    def _open_events(self) -> Events | None:
        """The learner's events, unless the parameters have changed since it began."""
        with suppress(InputError):
            check_unchanged(self._fitted, Options.checked(vars(self)), self._response())
            return self._fitted.open_events()
        return None

    def _has_classes(self, classes: ArrayLike) -> bool:
        labels = self._learner.state.response.labels if self._learner else None
        return labels is not None and set(classes) == labels.codes.keys()  # type: ignore[arg-type]

    def _event(self, x: object, learning: bool) -> Table:
        """An event as a table of one row."""
        if self._learner is None:
            return read_event(x)
        names, width = self._state.encoder.names, self._state.encoder.width
        if issparse(x) or not hasattr(x, "keys"):
            return read_event(x)
        cells: Mapping = x  # type: ignore[assignment]
        if names is None and (self._learner.count or not learning):
            if len(cells) != width or set(cells.keys()) != set(range(width)):
                raise InputError(
                    "the model learnt from arrays, whose columns have no names: pass an array, "
                    f"or a dict with the keys 0 to {width - 1}"
                )
            return read_event([cells[column] for column in range(width)])
        return read_event(cells, None if learning else names)
