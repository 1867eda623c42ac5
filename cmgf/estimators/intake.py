"""From a user's batch to rows that a learner can absorb, making the learner if there is none."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import column_or_1d

from cmgf.engine import batches
from cmgf.engine.compact import CompactLearner
from cmgf.engine.options import Options
from cmgf.engine.starting import new_learner
from cmgf.estimators.labels import Labels, distinct
from cmgf.features.frames import Table, read_table
from cmgf.features.vocabulary import Vocabulary
from cmgf.limits import MAX_SPARSE_WEIGHTS
from refimpl import InputError, LimitError
from refimpl.model.arrays import Array
from refimpl.model.inspector import Inspector
from refimpl.model.memory import check_fits
from refimpl.model.rows import Rows


@dataclass
class Intake:
    """A draft of an estimator's state, which the estimator adopts only if all goes well."""

    owner: str
    family: str
    parameters: Mapping[str, Any]
    learner: Any
    labels: Labels | None
    outgrown: bool = False  # whether the rows are known to be too wide for a dense covariance
    has_read: bool = False  # whether rows are waiting that hold the learner's terms

    @property
    def drifts(self) -> bool:
        return Options.checked(self.family, 1, self.parameters).drift != 0

    def survey_classes(self, ys: Iterable[Any]) -> None:
        """Learn the classes from every batch's y."""
        found: set[Any] = set()
        for y in ys:
            found.update(distinct(self._column(y))[0])
            self.labels = Labels.of(found, declared=False)

    @property
    def is_compact(self) -> bool:
        return self.learner.covariance != "dense"

    def read(self, source: Iterable[dict[str, Any]], classes: Any) -> Iterator[Rows]:
        """`rows` for each dict of X, y and row options. A dense learner's come dense."""
        for batch in source:
            options = {name: x for name, x in batch.items() if name not in ("X", "y")}
            rows = self.rows(read_table(batch["X"]), batch["y"], classes, options)
            yield from [rows] if self.is_compact else batches.dense_parts(rows)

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
        self._begin(options, table)
        table = self.learner.vocabulary.aligned(table, self.owner)
        vocabulary = self._grown(options, table)
        if not vocabulary.size:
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
        ready = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"
        try:
            return y if ready else column_or_1d(y, warn=True)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _grown(self, options: Options, table: Table) -> Vocabulary:
        """The vocabulary with the table's terms. Here the learner turns compact, if it is to."""
        if not self.is_compact:
            if options.covariance == "dense":
                return self._dense(table)
            width = table.cells.shape[1]
            widens = table.is_sparse and len(self.learner.vocabulary.number_terms) < width
            wide = widens and width * options.blocks > MAX_SPARSE_WEIGHTS
            if options.covariance == "auto" and not (wide or self.outgrown):
                with suppress(LimitError):
                    return self._dense(table)
            self.learner = CompactLearner.succeeding(self.learner)
        return self.learner.vocabulary.grown(table, options.blocks)

    def _dense(self, table: Table) -> Vocabulary:
        learner, blocks = self.learner, self.learner.options.blocks
        vocabulary = learner.vocabulary
        if not len(table) and table.names is None:
            table = Table(csr_array((1, vocabulary.width)), None, {}) if vocabulary.width else table
        vocabulary = vocabulary.grown(table, blocks)
        size = vocabulary.size * blocks
        needed = 8 * size**2 * (8 + 3 * len(learner.beliefs))  # with a tuning's working copies
        check_fits(f"a dense covariance of {size:,} weights", needed, "Use a diagonal one")
        return vocabulary

    def _begin(self, options: Options, table: Table) -> None:
        """A learner that has seen no row is made anew."""
        if self.learner is not None and (self.learner.count or self.has_read):
            if options != self.learner.options:
                raise InputError(
                    "the parameters have changed since learning began: set them back to go on, "
                    "or call fit to start afresh"
                )
            return
        self.learner = new_learner(options, table.cells.shape[1], table.names)
