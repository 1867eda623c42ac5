"""The sharded fit: the passes of `rereading`, with each shard's rows on a worker."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from distributed import Client
from sklearn.base import clone

from cmgf.engine import rereading, survey, threads
from cmgf.engine.rereading import Progress, Step, Totals
from cmgf.engine.static import StaticLearner
from cmgf.estimators.base import OnlineEstimator
from cmgf.estimators.labels import Labels
from cmgf.sharding import census, crew, tasks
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
    # A clone holds no rows of an earlier fit.
    job = Job(read, clone(estimator).set_params(**_ON_WORKERS)._intake(False), classes)
    if job.intake.family == "classes" and classes is None:
        found = crew.total(client, set.union, crew.each(client, tasks.find_classes, job, parts))
        job.intake.labels = Labels.of(found, declared=False)
    elif job.intake.family == "classes":
        job.intake.labels = Labels.coding(None, np.zeros(0), classes)[0]
    with dense_only():
        seen = crew.total(client, census.added, crew.each(client, tasks.take_census, job, parts))
    if seen is None:
        raise InputError("the shards hold no rows, or only rows of zero weight")
    learner = seen.learner(replace(seen.options, replay=own.replay, covariance=own.covariance))
    with threads.suited(learner.size):
        passes = _Fit(client, job, learner).run(parts, progress or (lambda *_: None))
    estimator._adopt(learner, job.intake.labels)
    estimator.n_iter_ = passes
    return estimator


class _Fit:
    """The steps of `Survey.fit`, on a learner that has the statistics of all the shards."""

    def __init__(self, client: Client, job: Job, learner: StaticLearner) -> None:
        self.client, self.learner = client, learner
        self.job = replace(job, share=min(survey.sample_size(learner) / learner.count, 1))

    def run(self, parts: list[Any], progress: Progress) -> int:
        learner = self.learner
        survey.begin(learner)
        progress(0, learner.count, np.inf)
        if learner.options.family != "normal":
            samples = self._each(tasks.draw, None, parts)
            count = self._find_mode(samples)
            if self.job.share < 1 / 2:
                self._settle(samples, count, lambda *_: None, survey.ROUGH)
            parts = samples if self.job.share == 1 else parts
        learner.schedule(0.0)
        return self._settle(parts, learner.count, progress, rereading.TOLERANCE)

    def _each(self, task: Callable[..., Any], step: Step | None, *own: list[Any]) -> list[Any]:
        light = replace(
            self.learner, beliefs=(), options=replace(self.learner.options, **_ON_WORKERS)
        )
        job = replace(self.job, intake=replace(self.job.intake, learner=light), step=step)
        return crew.each(self.client, task, job, *own)

    def _settle(self, parts: list[Any], count: int, progress: Progress, tolerance: float) -> int:
        sites: list[Any] = [b""] * len(parts)

        def sweep(step: Step) -> Totals:
            progress(step.number, 0, step.distance)
            sums, sites[:] = crew.halves(self.client, self._each(tasks.revise, step, parts, sites))
            totals = crew.total(self.client, Totals.plus, sums)
            progress(step.number, totals.rows, step.distance)
            return totals

        return rereading.settle(self.learner, sweep, count, tolerance)

    def _find_mode(self, samples: list[Any]) -> int:
        """Newton's method on the sample, halving any step that goes downhill. Returns its rows."""
        learner, groups = self.learner, self.learner.groups()
        belief = learner.prior.belief(groups)
        best, height = belief, -np.inf
        for number in range(survey.NEWTON_STEPS):
            sums = self._each(tasks.expand, Step(number, belief, 1.0, np.inf), samples)
            totals = crew.total(self.client, Totals.plus, sums)
            offset = learner.prior.whitened(groups, belief).mean
            reached = totals.evidence - offset @ offset / 2
            if not reached >= height - 1e-12 * abs(height):
                belief = SquareRootGaussian((best.mean + belief.mean) / 2, belief.root)
                continue
            exchange = learner.exchange(totals.factor(belief), 0)
            best, height, belief, change = belief, reached, exchange.belief, exchange.change
            if np.linalg.norm(np.linalg.solve(change.root, change.mean)) <= survey.NEAR:
                learner.beliefs = (belief,)
                return totals.rows
        raise Status.NOT_CONVERGED.error(f"after {survey.NEWTON_STEPS} Newton steps, ")
