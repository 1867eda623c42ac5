"""What a worker does with a shard. No task returns a row in a form that can leave the worker."""

import copy
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmgf.engine import rereading, threads
from cmgf.engine.batches import joined
from cmgf.engine.rereading import Totals
from cmgf.estimators.intake import Intake
from cmgf.sharding.census import Census
from refimpl import InputError
from refimpl.design import Design
from refimpl.model.arrays import NUMPY
from refimpl.model.rows import Likelihood, Rows

Reader = Callable[[Any], Iterable[dict[str, Any]]]


@dataclass
class Shard:
    """A shard's position, and the user's name for it. Dask would look inside a bare tuple."""

    number: int
    name: Any

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say which shard an error is about."""
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.name}: {error}") from None


@dataclass
class Job:
    """What all the shards have in common. `share` of their rows are in the sample."""

    read: Reader
    intake: Intake
    classes: Any
    share: float = 1.0
    step: Any = None

    def draft(self) -> Intake:
        """An intake for one task, since the threads of a worker share this job."""
        return replace(self.intake, learner=copy.copy(self.intake.learner))

    def rows(self, shard: Shard, intake: Intake) -> Iterator[Rows]:
        """The shard's rows of positive weight."""
        known = self.intake.learner
        with shard.blamed():
            for rows in intake.read(self.read(shard.name), self.classes):
                if known and intake.learner.vocabulary.terms != known.vocabulary.terms:
                    raise InputError("it has changed since it was first read")
                yield rows if rows.weights is None else rows[rows.weights > 0]


class Sample:
    """Some rows of a shard. If Dask moves or spills them they are dropped, and read again."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self._rows: list[Rows] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shard,)

    def rows(self, job: Job) -> list[Rows]:
        """The same rows, whichever worker draws them."""
        if self._rows is None:
            random, batches = (
                np.random.default_rng(self.shard.number),
                job.rows(self.shard, job.draft()),
            )
            drawn = [rows[random.random(len(rows)) < job.share] for rows in batches]
            self._rows = [joined(drawn)] if drawn else []
        return self._rows

    def __sizeof__(self) -> int:
        """By which Dask sends a task to the rows, and not the reverse."""
        return sum(rows.inputs.nbytes + rows.y.nbytes for rows in self._rows or ())


def find_classes(job: Job, shard: Shard) -> set[Any]:
    """The labels in a shard."""
    intake = job.draft()
    with shard.blamed():
        intake.survey_classes(batch["y"] for batch in job.read(shard.name))
    return set(intake.labels.known if intake.labels else ())


def take_census(job: Job, shard: Shard) -> Census | None:
    """The shard's terms and moments, or None if it has no rows."""
    intake = job.draft()
    for rows in job.rows(shard, intake):
        for chunk in rereading.chunks([rows], rows.inputs.shape[1], 1):
            intake.learner.see(chunk)
    seen = intake.learner is not None and intake.learner.count
    return Census.of(str(shard.name), intake.learner) if seen else None


def draw(job: Job, shard: Shard) -> Sample:
    """The shard's part of the sample."""
    sample = Sample(shard)
    sample.rows(job)
    return sample


def expand(job: Job, sample: Sample) -> Totals:
    """The log likelihood, as `evidence`, with its slope and curvature at the belief's mean."""
    learner, belief = job.intake.learner, job.step.belief
    family, totals = learner.options.likelihood(), Totals(0.0, 0.0)
    with threads.suited(len(belief.mean)):
        for rows in rereading.designed(learner, sample.rows(job)):
            likelihood = Likelihood(NUMPY, family, rows)
            design = Design(rows, family.predictor_shape)
            a = design.times(belief.mean) + design.offsets
            with np.errstate(all="ignore"):  # a step that overshoots is judged by its height alone
                own = Totals(
                    design.gram(likelihood.curvature(a), belief.root),
                    belief.root.T @ design.transposed_times(likelihood.score(a)),
                    rows=len(rows),
                    evidence=likelihood.log_density(a).sum(),
                )
            totals = totals.plus(own)
    return totals


def revise(job: Job, part: Shard | Sample, sites: bytes) -> tuple[Totals, bytes]:
    """One pass of EP: the sum of the part's sites, and the sites themselves for the next pass."""
    learner, store = job.intake.learner, io.BytesIO(sites)
    batches = part.rows(job) if isinstance(part, Sample) else job.rows(part, job.draft())
    with threads.suited(len(job.step.belief.mean)):
        current = rereading.Pass(learner, job.step, store)
        for rows in rereading.designed(learner, batches):
            current.revise(rows)
    return current.totals, store.getvalue()
