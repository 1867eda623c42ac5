"""Takes a model through a table: one pass in order, then more until the order no longer matters."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from cmgf.commands.cursor import as_numbers
from cmgf.commands.notes import Notes
from cmgf.estimators.building import Estimator
from cmgf.features import frames
from cmgf.features.stats import Order
from cmgf.learning import fitting, survey, threads
from cmgf.learning.clock import Clock
from cmgf.learning.intake import Batches
from cmgf.limits import OrderWarning
from cmgf.tables.chunks import Chunk
from cmgf.tables.table import Table
from refimpl.model.errors import InputError


def labelled(values: Chunk) -> Chunk:
    """The rows that have a target."""
    return values.part(values.columns[0].is_valid().to_numpy(zero_copy_only=False))


def _one_blas_thread() -> AbstractContextManager[None]:
    """One long dot product would wake BLAS's threads, which then spin on the other cores."""
    return threads.suited(weights=0)


@dataclass
class Training:
    """`progress` is told the number of the pass, and the rows that it has done.

    `skipped` holds the positions, among the labelled rows, of those that were learnt before.
    `seen` is given each batch as it is learnt, and before any checkpoint.
    """

    model: Estimator
    notes: Notes
    table: Table
    checkpoint: Path | None
    progress: Callable[[int, int], None]
    skipped: range = range(0)
    seen: Callable[[Chunk], None] = lambda batch: None
    unlabelled: int = 0
    order: Order = field(default_factory=Order)

    def values(self) -> Iterator[Chunk]:
        """The table's rows that have a target."""
        schema = self.notes.schema
        positions = schema.positions(self.table)
        unlabelled, order = 0, Order()
        for values in self.table.ahead(lambda cells: schema.read(cells, positions)):
            unlabelled += values.columns[0].null_count
            values = labelled(values)
            if len(values.rows):
                with _one_blas_thread():
                    order = order.updated(as_numbers(values.columns[0]))
                yield values
        self.unlabelled, self.order = unlabelled, order

    def stream(self, values: Iterator[Chunk]) -> None:
        """Predict each row and then learn it.

        Batches end at fixed row counts, so a resumed fit does the very same arithmetic.
        """
        history, cursor = self.notes.history, self.notes.cursor
        every = self.notes.options["checkpoint_every"]
        with threads.Helper() as helper:
            for chunk in values:
                while len(chunk.rows):
                    count = min(history.rows_left_in_stage, every - cursor.rows % every)
                    batch, chunk = chunk.part(slice(count)), chunk.part(slice(count, None))
                    # If learning fails nothing is saved, so the rows can be noted in the meantime.
                    helper.start(partial(cursor.advance, batch), partial(self.seen, batch))
                    self._learn(batch)
                    helper.wait()
                    if history.rows % history.stride == 0:
                        history.end_stage(self.model.summary())
                    if cursor.rows % every == 0:
                        self.keep()
                    self.progress(1, cursor.rows)

    def _learn(self, batch: Chunk) -> None:
        schema, history = self.notes.schema, self.notes.history
        if self.notes.passes:  # the order of the earlier rows left no mark on the weights
            self.notes.passes, self.notes.looks_sorted = 0, False
        given = schema.arguments(batch)
        if not isinstance(X := given["X"], frames.Table) and (width := X.shape[1]) > schema.width:
            self.notes.schema = replace(schema, width=width)
            self.model.widen(width)
        if "times" in given:
            self._check_times(given["times"], batch.rows)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OrderWarning)
            predicted, scores = self.model.score_then_fit(classes=schema.classes, **given)
        self.notes.looks_sorted |= any(w.category is OrderWarning for w in caught)
        weights = given.get("sample_weight", np.ones(len(scores)))
        with _one_blas_thread():
            if schema.classes is None:
                history.add_values(schema.response, given, predicted, weights, scores)
            else:
                outcomes = np.column_stack([given["y"] == each for each in schema.classes])
                history.add_labels(outcomes, predicted, weights)

    def _check_times(self, times: np.ndarray, rows: np.ndarray) -> None:
        """The model would refuse the same times, but could not name the file's rows."""
        learner = self.model._learner
        try:
            (learner.clock if learner else Clock()).advanced(times, len(times))
        except InputError:
            raise InputError(
                f"by row {rows[-1]}, many rows are far earlier than those that were learnt before "
                "them. Sort the rows by the --time column"
            ) from None

    def settle(self) -> None:
        """Fit all the rows again: until the posterior stops moving, or for a low rank, shuffled."""
        model, schema = self.model, self.notes.schema

        def source() -> Batches:
            return map(schema.arguments, self.values())

        def progress(number: int, rows: int, distance: float) -> None:
            self.progress(1 + number, rows)

        # An earlier fit has not counted any rows of zero weight.
        has_same_rows = model._fitted.count == self.order.stats.total[0]
        if has_same_rows and not self.order.matters and survey.can_go_on(model._fitted):
            intake = model._intake(model._fitted.copy())
            model.n_iter_ = fitting.settle(intake, source, progress)
            model._learner = intake.learner
        else:
            model.fit_batches(source, schema.classes, progress)
        self.notes.passes = int(model.n_iter_)

    def _after(self) -> Iterator[Chunk]:
        """The labelled rows, less those that were learnt before."""
        start = 0
        for values in self.values():
            before = slice(max(self.skipped.start - start, 0))
            after = slice(max(self.skipped.stop - start, 0), None)
            parts = [values.part(before), values.part(after)] if self.skipped else [values]
            yield from (part for part in parts if len(part.rows))
            start += len(values.rows)

    def finds_new_rows_ordered(self) -> bool:
        """Whether the order matters of the rows that the model has yet to learn."""
        order = Order()
        for values in self._after():
            order = order.updated(as_numbers(values.columns[0]))
        return order.matters

    def stream_shuffled(self, values: Iterator[Chunk]) -> None:
        """Take the loss in the table's order, then go back and learn the rows in a random one."""
        notes, model = self.notes, copy.deepcopy(self.model)
        biased = notes.looks_sorted and not notes.passes
        replace(self, checkpoint=None).stream(values)
        if notes.schema.width:
            model.widen(notes.schema.width)
        self.model = model.partial_fit_batches(
            lambda: map(notes.schema.arguments, self._after()), notes.schema.classes
        )
        notes.looks_sorted = biased

    def keep(self) -> None:
        """Write the checkpoint, if there is one."""
        if self.checkpoint is not None:
            self.model.checkpoint(self.checkpoint, notes=self.notes.to_json())
