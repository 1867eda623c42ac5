"""Learning from rows that can be read again, so that their order need not matter."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from cmgf.engine import spool, stream, threads
from cmgf.engine.rereading import Progress
from cmgf.engine.survey import Survey
from cmgf.estimators.intake import Intake
from refimpl import InputError
from refimpl.model.rows import Rows

Batches = Callable[[], Iterable[dict[str, Any]]]


class OutgrownError(Exception):
    """The learner turned compact, so the rows that were read before are of no use to it."""


def repeatable(source: Batches) -> Batches:
    """The source, refused if it gives one iterator twice, whose first rows would then be lost."""
    last = None

    def batches() -> Iterable[dict[str, Any]]:
        nonlocal last
        before, last = last, source()
        if last is before and isinstance(last, Iterator):
            raise InputError("source gave a used iterator: its batches must be the same every time")
        return last

    return batches


def fit(intake: Intake, source: Batches, classes: Any, progress: Progress, room: int) -> int:
    """Give the intake's learner all the rows, keeping up to `room` numbers. Returns the passes.

    With drift they come in order. A new dense learner revisits them, and any other takes them
    once, shuffled.
    """
    afresh = intake.learner is None
    if afresh and intake.family == "classes" and classes is None:
        intake.survey_classes(batch["y"] for batch in source())

    def read() -> Iterator[Rows]:
        compact = None
        for rows in intake.read(source(), classes):
            rows = rows if rows.weights is None or intake.drifts else rows[rows.weights > 0]
            if not intake.drifts and compact not in (None, intake.is_compact):
                raise OutgrownError
            if len(rows):
                compact, intake.has_read = intake.is_compact, True
                yield rows

    batches = read()
    if (first := next(batches, None)) is None:
        if not afresh:
            return 1
        raise InputError(
            "fit found 0 samples, or only ones of zero weight, and needs at least 1. A source "
            "of batches must be the same every time; partial_fit accepts an empty batch"
        )
    batches = chain([first], batches)
    if afresh and not intake.drifts and not intake.is_compact:
        with spool.Spool() as store:
            survey = Survey(intake.learner, store, room)
            for rows in spool.gathered(batches):
                survey.see(rows)
                progress(0, intake.learner.count, np.inf)
            with threads.suited(intake.learner.size):
                return survey.fit(read, progress)
    for rows in batches if intake.drifts else spool.shuffled(batches):
        stream.learn(intake.learner, rows, False)
        progress(0, intake.learner.count, np.inf)
    return 1
