"""What a worker does with a shard. No task returns a row in a form that can leave the worker."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cmgf.arrays import Vector
from cmgf.features.frames import read_table
from cmgf.features.surveying import FrameSurvey
from cmgf.learning import passes, threads
from cmgf.learning.intake import Batches, Intake
from cmgf.learning.passes import Step, Totals
from cmgf.learning.rereading import pass_of
from cmgf.learning.rows import chunks, joined
from cmgf.learning.survey import newton_batch
from cmgf.responses.labels import Label
from cmgf.sharding.summaries import Summary
from refimpl import InputError, SquareRootGaussian
from refimpl.laplace import NewtonBatch
from refimpl.model.rows import Rows

Given = TypeVar("Given")


@dataclass
class Shard:
    """A shard's position, and the user's name for it. Dask would look inside a bare tuple."""

    number: int
    name: object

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

    read: Callable[..., Batches]  # of a shard's name
    intake: Intake
    classes: ArrayLike | None
    share: float = 1.0

    def draft(self) -> Intake:
        """An intake for one task, since the threads of a worker share this job."""
        known = self.intake.draft
        return replace(self.intake, draft=known and known.draft(), is_closed=known is not None)

    def rows(self, shard: Shard, intake: Intake) -> Iterator[Rows]:
        """The shard's rows of positive weight."""
        with shard.blamed():
            for rows in intake.read(self.read(shard.name), self.classes):
                yield rows if rows.weights is None else rows[rows.weights > 0]


@dataclass
class Request(Generic[Given]):
    """The job, and what one round of tasks is given besides."""

    job: Job
    given: Given


class Sample:
    """Some rows of a shard. If Dask moves or spills them they are dropped, and read again."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self._rows: list[Rows] | None = None

    def __reduce__(self) -> tuple[type["Sample"], tuple[Shard]]:
        return type(self), (self.shard,)

    def rows(self, job: Job) -> list[Rows]:
        """The same rows, whichever worker draws them."""
        if self._rows is None:
            random = np.random.default_rng(self.shard.number)
            batches = job.rows(self.shard, job.draft())
            drawn = [rows[random.random(len(rows)) < job.share] for rows in batches]
            self._rows = [joined(drawn)] if drawn else []
        return self._rows

    def __sizeof__(self) -> int:
        """By which Dask sends a task to the rows, and not the reverse."""
        return sum(rows.inputs.nbytes + rows.y.nbytes for rows in self._rows or ())


def find_classes(job: Job, shard: Shard) -> set[Label]:
    """The labels in a shard."""
    with shard.blamed():
        return job.draft().find_classes(job.read(shard.name))


def survey(job: Job, shard: Shard) -> FrameSurvey:
    """What it takes to judge the shard's columns."""
    with shard.blamed():
        return FrameSurvey.of(read_table(batch["X"]) for batch in job.read(shard.name))


def summarise(job: Job, shard: Shard) -> Summary | None:
    """The shard's terms and statistics, or None if it has no rows."""
    intake = job.draft()
    for rows in job.rows(shard, intake):
        intake.has_read = intake.has_read or len(rows) > 0
        for chunk in chunks(rows, 0):
            intake.learner.see(chunk)
    return Summary.of(str(shard.name), intake.learner.state) if intake.has_read else None


def draw(job: Job, shard: Shard) -> Sample:
    """The shard's part of the sample."""
    sample = Sample(shard)
    sample.rows(job)
    return sample


def expand(request: Request[SquareRootGaussian], sample: Sample) -> Totals:
    """The sample's `NewtonSource.expansion`, with the log likelihood as `evidence`."""
    belief = request.given
    totals = Totals(passes.flat_factor(len(belief.mean)))
    with threads.suited(len(belief.mean)):
        for batch in _newton_batches(request.job, sample):
            log_likelihood, factor = batch.expansion(belief)
            totals = totals.plus(Totals(factor, batch.design.count, log_likelihood))
    return totals


def log_likelihoods(request: Request[tuple[Vector, Vector]], samples: list[Sample]) -> list[float]:
    """`NewtonSource.log_likelihood` of each piece of the samples, given weights and their move."""
    batches = (batch for sample in samples for batch in _newton_batches(request.job, sample))
    return [batch.log_likelihood(*request.given) for batch in batches]


def _newton_batches(job: Job, sample: Sample) -> Iterator[NewtonBatch]:
    state = job.intake.learner.state
    for rows in passes.pieces(state, sample.rows(job)):
        yield newton_batch(state, rows)


def revise(request: Request[Step], part: Shard | Sample, sites: bytes) -> tuple[Totals, bytes]:
    """One pass of EP: the sum of the part's sites, and the sites themselves for the next pass."""
    job, step = request.job, request.given
    state, store = job.intake.learner.state, io.BytesIO(sites)
    batches = part.rows(job) if isinstance(part, Sample) else job.rows(part, job.draft())
    with threads.suited(state.size):
        current = pass_of(state, step, store)
        for rows in passes.pieces(state, batches):
            current.add(rows)
    return current.totals(), store.getvalue()
