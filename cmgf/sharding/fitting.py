"""The sharded fit: sources of rows for Newton's method and for EP, whose rows are on workers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import numpy as np
from distributed import Client, Future
from numpy.typing import ArrayLike

from cmgf.arrays import Vector
from cmgf.estimators.base import OnlineEstimator
from cmgf.features.reading import Reading
from cmgf.features.surveying import FrameSurvey
from cmgf.learning import rereading, survey, threads
from cmgf.learning.intake import Batches
from cmgf.learning.learner import Learner
from cmgf.learning.passes import Step, Totals
from cmgf.learning.replay import Replay
from cmgf.learning.rereading import Progress
from cmgf.learning.state import State
from cmgf.responses.classes import Classes
from cmgf.responses.labels import Label, Labels
from cmgf.sharding import scheduling, summaries, tasks
from cmgf.sharding.scheduling import Value
from cmgf.sharding.suitability import check_shardable, dense_only
from cmgf.sharding.tasks import Job, Request, Shard
from refimpl import InputError, SquareRootGaussian
from refimpl.design import Factor
from refimpl.laplace import NewtonSource

Estimator = TypeVar("Estimator", bound=OnlineEstimator)
Name = TypeVar("Name")


def fit_shards(
    estimator: Estimator,
    shards: Iterable[Name],
    read: Callable[[Name], Batches],
    client: Client,
    classes: ArrayLike | None = None,
    progress: Progress | None = None,
) -> Estimator:
    """Do what `estimator.fit_batches` does, with each shard's rows on a Dask worker.

    No row leaves its worker, so the fitted estimator remembers none for replay. After an error,
    the estimator is as it was.

    Parameters
    ----------
    estimator : OnlineClassifier or OnlineRegressor
        It has no drift, and its `covariance` is "auto", "dense" or "grouped".
    shards : iterable
        A name for each shard, such as its path.
    read : callable
        `read(shard)` runs on a worker, and must give the same batches at every call. A batch is a
        dict of "X", with shape (rows, columns), "y", with shape (rows,), and any row options.
    client : distributed.Client
        The cluster to run on.
    classes : array-like of shape (classes,), optional
        All of a classifier's labels. Giving them saves one reading of the shards.
    progress : callable, optional
        As in `fit_batches`. It is called at the start and at the end of each pass.

    Returns
    -------
    OnlineClassifier or OnlineRegressor
        `estimator` itself, fitted.

    Raises
    ------
    InputError
        If the estimator cannot be sharded, the shards hold no row, their columns differ, or one
        holds invalid data or changes during the fit.
    LimitError
        If the model would have too many classes, or too many weights for a dense covariance.
    ConvergenceError
        If Newton's method or EP does not converge.
    """
    if isinstance(shards, str | bytes):
        raise InputError(f"shards must be a list, such as sorted(glob.glob({shards!r}))")
    parts = [Shard(*pair) for pair in enumerate(shards)]
    if not parts:
        raise InputError("there are no shards to fit")
    own = check_shardable(estimator)
    # The workers pick no rows for replay. Until they have been counted, all levels are grouped.
    intake = replace(estimator._intake(None), options=replace(own, replay=0, covariance="grouped"))
    job = Job(read, intake, classes)
    if intake.response.labels and classes is None:
        found: set[Label] = _total(client, set.union, tasks.find_classes, job, parts)
        intake.response = Classes(Labels.of(found, declared=False))
    elif intake.response.labels:
        intake.response = intake.response.coded(np.zeros(0), classes)[0]
    columns: FrameSurvey = _total(client, FrameSurvey.plus, tasks.survey, job, parts[:1])
    if parts[1:] and not columns.is_settled:
        columns = columns.plus(_total(client, FrameSurvey.plus, tasks.survey, job, parts[1:]))
    intake.reading = Reading.of_whole(columns)
    with dense_only():
        seen = _total(client, summaries.added, tasks.summarise, job, parts)
        if seen is None:
            raise InputError("the shards hold no rows, or only rows of zero weight")
        learner = seen.learner(own, intake.response)
    intake.options = replace(intake.options, covariance="dense")  # so the form stays as it is now
    with threads.suited(learner.state.size):
        passes = _fit(client, job, learner, parts, progress or (lambda *_: None))
    with estimator._lock:
        estimator._learner, estimator.n_iter_ = learner, passes
    return estimator


def _total(
    client: Client,
    plus: Callable[[Value, Value], Value],
    task: Callable,
    job: Job,
    parts: list[Shard],
) -> Value:
    return scheduling.total(client, plus, scheduling.each(client, task, job, parts))


@dataclass(eq=False)
class _Workers:
    """Runs rounds of tasks under the latest prior and noise of a `state`."""

    client: Client
    job: Job
    state: State

    def current_job(self) -> Job:
        """The job with the state in it. A request has the belief, so the state leaves it out."""
        state, options = self.state, self.job.intake.options
        light = replace(
            state, beliefs=state.correlated.hollow(), prior=state.prior.untuned(), options=options
        )
        return replace(self.job, intake=replace(self.job.intake, draft=Learner(light, Replay())))

    def each(self, task: Callable, given: object, *own: Sequence[object]) -> list[Future]:
        """The futures of `task(request, ...)`, with one item of each of `own`."""
        return scheduling.each(self.client, task, Request(self.current_job(), given), *own)


@dataclass(eq=False)
class _Samples(NewtonSource):
    """The sample, whose parts stay on the workers. `count` is its rows, once it is expanded."""

    workers: _Workers
    parts: list[Future]
    count: int = 0

    def expansion(self, belief: SquareRootGaussian) -> tuple[float, Factor]:
        sums = self.workers.each(tasks.expand, belief, self.parts)
        totals: Totals = scheduling.total(self.workers.client, Totals.plus, sums)
        self.count = totals.rows
        assert isinstance(totals.factor, Factor)
        return totals.evidence, totals.factor

    def log_likelihood(self, weights: Vector, move: Vector) -> float:
        client = self.workers.client
        hands = scheduling.hands(client, self.parts)
        found = client.gather(self.workers.each(tasks.log_likelihoods, (weights, move), hands))
        # Sorted, so that the rounding does not depend on how the parts were dealt.
        return sum(sorted(chain.from_iterable(found)))


@dataclass(eq=False)
class _Passes:
    """Makes passes over some `parts`, each a shard or a sample. Their sites stay on the workers."""

    workers: _Workers
    parts: Sequence[Shard | Future]
    progress: Progress
    sites: Sequence[Future | bytes] = ()

    def __call__(self, step: Step) -> Totals:
        client = self.workers.client
        self.progress(step.number, 0, step.distance)
        self.sites = self.sites or [b""] * len(self.parts)
        # No name holds the pairs or the old sites, so Dask frees each as soon as it is used.
        sums, self.sites = scheduling.halves(
            client, self.workers.each(tasks.revise, step, self.parts, self.sites)
        )
        totals: Totals = scheduling.total(client, Totals.plus, sums)
        self.progress(step.number, totals.rows, step.distance)
        return totals


def _fit(
    client: Client, job: Job, learner: Learner, shards: list[Shard], progress: Progress
) -> int:
    """The steps of `Survey.fit`, on a learner that has the statistics of all the shards."""
    state, upkeep = learner.state, survey.begin(learner)
    share = min(survey.sample_size(state) / state.count, 1)
    workers = _Workers(client, replace(job, share=share), state)
    progress(0, state.count, np.inf)
    parts: Sequence[Shard | Future] = shards
    if survey.needs_start(state):
        drawn = scheduling.each(client, tasks.draw, workers.current_job(), shards)
        samples = _Samples(workers, drawn)
        survey.start_at_mode(state, samples)
        if share < survey.SMALL_SHARE:
            on_samples = _Passes(workers, samples.parts, lambda *_: None)
            rereading.fit(state, upkeep, on_samples, samples.count, survey.ROUGH)
        if share == 1:
            parts = samples.parts  # they hold every row, so no shard need be read again
    upkeep.schedule(state, 0.0)
    on_all = _Passes(workers, parts, progress)
    return rereading.fit(state, upkeep, on_all, state.count, rereading.tolerance_of(state))
