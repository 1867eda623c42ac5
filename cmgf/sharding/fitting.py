"""The sharded fit: the passes of `rereading`, with each shard's rows on a worker."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from distributed import Client

from cmgf.estimators.base import OnlineEstimator
from cmgf.learning import rereading, survey, threads
from cmgf.learning.beliefs import DenseBeliefs
from cmgf.learning.learner import Learner
from cmgf.learning.replay import Replay, retuned
from cmgf.learning.rereading import Progress, Step, Totals
from cmgf.responses.classes import Classes
from cmgf.responses.labels import Label, Labels
from cmgf.sharding import scheduling, summaries, tasks
from cmgf.sharding.scheduling import Value
from cmgf.sharding.suitability import check_shardable, dense_only
from cmgf.sharding.tasks import Job, Reader, Shard
from refimpl import InputError, SquareRootGaussian
from refimpl.model.errors import Status

Estimator = TypeVar("Estimator", bound=OnlineEstimator)
# The workers pick no rows for replay, and never turn to a compact covariance.
_ON_WORKERS: dict[str, Any] = {"replay": 0, "covariance": "dense"}


def fit_shards(
    estimator: Estimator,
    shards: Iterable[Any],
    read: Reader,
    client: Client,
    classes: Any = None,
    progress: Progress | None = None,
) -> Estimator:
    """`estimator.fit_batches` over all the `shards`, such as paths, on the workers of a client.

    A worker calls `read(shard)`, which gives that shard's batches as dicts of X, y and row
    options, the same each time. `progress` is told of the start and the end of each pass.
    An error leaves the estimator as it was.
    """
    if isinstance(shards, str | bytes):
        raise InputError(f"shards must be a list, such as sorted(glob.glob({shards!r}))")
    parts = [Shard(*pair) for pair in enumerate(shards)]
    if not parts:
        raise InputError("there are no shards to fit")
    own = check_shardable(estimator)
    intake = replace(estimator._intake(None), options=replace(own, **_ON_WORKERS))
    job = Job(read, intake, classes)
    if intake.response.labels and classes is None:
        found: set[Label] = _total(client, set.union, tasks.find_classes, job, parts)
        intake.response = Classes(Labels.of(found, declared=False))
    elif intake.response.labels:
        intake.response = intake.response.coded(np.zeros(0), classes)[0]
    with dense_only():
        seen = _total(client, summaries.added, tasks.summarise, job, parts)
    if seen is None:
        raise InputError("the shards hold no rows, or only rows of zero weight")
    learner = seen.learner(own, intake.response)
    with threads.suited(learner.state.size):
        passes = _Fit(client, job, learner).run(parts, progress or (lambda *_: None))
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


class _Fit:
    """The steps of `Survey.fit`, on a learner that has the statistics of all the shards."""

    def __init__(self, client: Client, job: Job, learner: Learner) -> None:
        self.client, self.state, self.replay = client, learner.state, survey.begin(learner)
        self.job = replace(job, share=min(survey.sample_size(self.state) / self.state.count, 1))

    def run(self, parts: list[Any], progress: Progress) -> int:
        state = self.state
        progress(0, state.count, np.inf)
        if not state.response.is_gaussian:
            samples = self._each(tasks.draw, None, parts)
            count = self._find_mode(samples)
            if self.job.share < 1 / 2:
                self._settle(samples, count, lambda *_: None, survey.ROUGH)
            parts = samples if self.job.share == 1 else parts
        self.replay.schedule(state, 0.0)
        return self._settle(parts, state.count, progress, rereading.TOLERANCE)

    def _each(self, task: Callable[..., Any], step: Step | None, *own: list[Any]) -> list[Any]:
        # The step has the belief, so the state need not bring it too.
        dense = self.state.dense
        no_members = replace(dense, means=dense.means[:0], matrices=dense.matrices[:0])
        light = replace(self.state, beliefs=no_members, options=self.job.intake.options)
        intake = replace(self.job.intake, draft=Learner(light, Replay()))
        return scheduling.each(self.client, task, replace(self.job, intake=intake, step=step), *own)

    def _settle(self, parts: list[Any], count: int, progress: Progress, tolerance: float) -> int:
        sites: list[Any] = [b""] * len(parts)

        def sweep(step: Step) -> Totals:
            progress(step.number, 0, step.distance)
            sums, sites[:] = scheduling.halves(
                self.client, self._each(tasks.revise, step, parts, sites)
            )
            totals: Totals = scheduling.total(self.client, Totals.plus, sums)
            progress(step.number, totals.rows, step.distance)
            return totals

        return rereading.settle(self.state, self.replay, sweep, count, tolerance)

    def _find_mode(self, samples: list[Any]) -> int:
        """Newton's method on the sample, halving any step that goes downhill. Returns its rows."""
        state, groups = self.state, self.state.groups()
        belief = state.prior.belief(groups)
        best, height = belief, -np.inf
        for number in range(survey.NEWTON_STEPS):
            sums = self._each(tasks.expand, Step(number, belief, 1.0, np.inf), samples)
            totals: Totals = scheduling.total(self.client, Totals.plus, sums)
            offset = state.prior.whitened(groups, belief).mean
            reached = totals.evidence - offset @ offset / 2
            if not reached >= height - 1e-12 * abs(height):
                belief = SquareRootGaussian((best.mean + belief.mean) / 2, belief.root)
                continue
            exchange = retuned(state, totals.factor(belief), 0)
            best, height, belief, change = belief, reached, exchange.belief, exchange.change
            if np.linalg.norm(np.linalg.solve(change.root, change.mean)) <= survey.NEAR:
                state.beliefs = DenseBeliefs.of(state.response.blocks, [belief])
                return totals.rows
        raise Status.NOT_CONVERGED.error(f"after {survey.NEWTON_STEPS} Newton steps, ")
