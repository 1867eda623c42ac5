"""From a user's batch to rows that a learner can absorb, making the learner if there is none."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from cmgf.engine import batches
from cmgf.engine.drifting import DriftingLearner
from cmgf.engine.options import Options
from cmgf.engine.static import StaticLearner
from cmgf.estimators.labels import Labels, distinct
from cmgf.features.frames import Table
from cmgf.features.vocabulary import INTERCEPT, Vocabulary
from refimpl import InputError
from refimpl.model.arrays import Array
from refimpl.model.inspector import Inspector
from refimpl.model.rates import RATES
from refimpl.model.rows import Rows


@dataclass
class Intake:
    """A draft of an estimator's state, which the estimator adopts only if all goes well."""

    owner: str
    family: str
    parameters: dict[str, Any]
    learner: Any
    labels: Labels | None

    @property
    def drifts(self) -> bool:
        return Options.checked(self.family, 1, self.parameters).drift != 0

    def survey_classes(self, ys: Iterable[Any]) -> None:
        """Learn the classes from every batch's y."""
        found: set[Any] = set()
        for y in ys:
            found.update(distinct(self._column(y))[0])
            self.labels = Labels.of(found, declared=False)

    def rows(self, table: Table, y: Any, classes: Any, given: dict[str, Any]) -> Rows:
        """The validated batch. The learner gains its new terms, and the labels its new class."""
        y = self._column(y)
        if self.family == "classes":
            self.labels, y = Labels.coding(self.labels, y, classes)
        elif classes is not None:
            raise InputError("classes applies to a classifier, not to a regressor")
        else:
            y = Inspector().array("y", y)
        options = Options.checked(self.family, getattr(self.labels, "blocks", 1), self.parameters)
        vocabulary = self._vocabulary(options, table)
        table = vocabulary.aligned(table, self.owner)
        vocabulary = vocabulary.grown(table, options.blocks)
        if not vocabulary.terms:
            raise InputError("there is nothing to fit: X has no cells, and fit_intercept is False")
        rows = batches.checked_batch(options, vocabulary.coded(table), y, given)
        learner = self.learner
        learner.grow(vocabulary, rows.inputs)
        if options.drift != 0:
            clock, first = learner.clock, not learner.count
            rows, learner.clock = batches.timed(rows, given.get("times"), clock, first)
        return rows

    def _column(self, y: Any) -> Array:
        if y is None:
            raise InputError(f"{self.owner} requires y to be passed, but the target y is None")
        if np.ma.isMaskedArray(y):
            y = np.ma.filled(y.astype(object), np.nan)
        try:
            return y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _vocabulary(self, options: Options, table: Table) -> Vocabulary:
        """The vocabulary so far. A learner that has seen no row is made anew."""
        if self.learner is not None and self.learner.count:
            if options != self.learner.options:
                raise InputError(
                    "the parameters have changed since learning began: set them back to go on, "
                    "or call fit to start afresh"
                )
            return self.learner.vocabulary
        terms = (INTERCEPT,) if options.fit_intercept else ()
        vocabulary = Vocabulary(table.cells.shape[1], table.names, terms)
        if not len(table.cells) and table.names is None:
            vocabulary = vocabulary.grown(Table(np.zeros((1, vocabulary.width)), None, {}), 1)
        kind = StaticLearner if options.drift == 0 else DriftingLearner
        self.learner = kind.starting(
            options, vocabulary, len(RATES) if options.drift == "auto" else 1
        )
        return vocabulary
