"""Learning from rows that can be read again, so that their order need not matter."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from cmgf.learning import spool, survey, threads
from cmgf.learning.intake import Batches, Intake
from cmgf.learning.rereading import Progress
from cmgf.learning.wide import refit
from refimpl import InputError
from refimpl.model.rows import Rows

# Gives the same batches each time that it is called.
BatchSource = Callable[[], Batches]


class OutgrownError(Exception):
    """The learner changed its form, so the rows that were read before are of no use to it."""


def repeatable(source: BatchSource) -> BatchSource:
    """The source, refused if it gives one iterator twice, whose first rows would then be lost."""
    if not callable(source):
        raise InputError(
            f"source must be a function that gives the batches, not a {type(source).__name__}: "
            "for a list of them, pass `lambda: batches`"
        )
    last = None

    def batches() -> Batches:
        nonlocal last
        before, last = last, source()
        if last is before and isinstance(last, Iterator):
            raise InputError("source gave a used iterator: its batches must be the same every time")
        return last

    return batches


def fit(
    intake: Intake, source: BatchSource, classes: ArrayLike | None, progress: Progress, room: int
) -> int:
    """Give the intake's learner all the rows, keeping up to `room` numbers. Returns the passes.

    With drift they come in order. A new dense or grouped learner revisits them. Any other takes
    them once, shuffled, after which a new diagonal one revisits them too.
    """
    afresh, drifts = intake.draft is None, intake.options.drifts
    if afresh and intake.response.labels and classes is None:
        intake.find_classes(source())

    def read() -> Iterator[Rows]:
        form = None
        for rows in intake.read(source(), classes):
            rows = rows if rows.weights is None or drifts else rows[rows.weights > 0]
            if not drifts and form not in (None, intake.form):
                raise OutgrownError
            if len(rows):
                form, intake.has_read = intake.form, True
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
    if afresh and not drifts and not intake.is_compact:
        with spool.Spool[Rows]() as store:
            surveyed = survey.Survey(intake.learner, store, room)
            for rows in spool.gathered(batches):
                surveyed.see(rows)
                progress(0, intake.learner.count, np.inf)
            with threads.suited(intake.learner.state.size):
                return surveyed.fit(read, progress)
    if not (afresh and not drifts and intake.learner.state.beliefs.form == "diagonal"):
        _learn(intake, batches if drifts else spool.shuffled(batches), progress)
        return 1
    with spool.Spool[Rows]() as cells:
        kept: list[int] = []

        def keeping(rows: Rows) -> Rows:
            kept.append(cells.put(rows))
            return rows

        _learn(intake, map(keeping, spool.shuffled(batches)), progress)
        return 1 + refit(intake.learner, map(cells.get, kept), progress)


def settle(intake: Intake, source: BatchSource, progress: Progress) -> int:
    """`fit`, for a learner that has streamed these very rows and `survey.can_go_on` from there."""
    with threads.suited(intake.learner.state.size):
        return survey.go_on(intake.learner, lambda: intake.read(source(), None), progress)


def _learn(intake: Intake, batches: Iterable[Rows], progress: Progress) -> None:
    for rows in batches:
        intake.learner.learn(rows, predicting=False)
        progress(0, intake.learner.count, np.inf)
