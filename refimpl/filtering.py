"""The conditional moments Gaussian filter, as users call it."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from refimpl import propagation, smoothing
from refimpl.forward import forward, predict
from refimpl.methods import Method, checked_settings
from refimpl.model import replay as replaying
from refimpl.model.arrays import Array
from refimpl.model.checks import checked_model, checked_rows
from refimpl.model.compact import refuse_compact
from refimpl.model.gaussians import Belief
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.results import (
    KEPT,
    SMOOTHING,
    WITHOUT_BELIEFS,
    FilterResult,
    Keep,
    SmootherResult,
    check_history,
)
from refimpl.model.rows import RowOptions
from refimpl.model.single import checked_observation, checked_step
from refimpl.model.specs import Model


class ConditionalMomentsFilter:
    """Online inference for a `GLM` or a `StateSpaceModel`.

    `iterations` above 1 relinearises each update about its posterior, and makes `smooth` refine
    its path that many times. `replay` is how many earlier rows `filter` keeps and revises.
    """

    def __init__(
        self, model: Model, method: Method | None = None, iterations: int = 1, replay: int = 0
    ) -> None:
        self.model = checked_model(Inspector(), model)
        self.settings = checked_settings(self.model, method, iterations, replay=replay)
        self.replay = replay

    def filter(
        self,
        y: Any,
        inputs: Any = None,
        *,
        keep: Keep = "all",
        evidence: bool = True,
        **options: Unpack[RowOptions],
    ) -> FilterResult:
        """Absorb the rows in order. `keep` says how much of the history to store."""
        model = self.model
        rows = checked_rows(Inspector(), model, y, inputs, options, keep in WITHOUT_BELIEFS)
        check_history(keep, len(rows), model.prior)
        settings = replace(self.settings, evidence=evidence, names=KEPT[keep])
        if not self.replay:
            return FilterResult.from_records(*forward(model, settings, model.prior, rows), keep)
        revise = partial(propagation.revise, model.family)
        stream, records = replaying.Stream(model.prior, self.replay).advanced(
            rows,
            partial(forward, model, replace(settings, names=settings.names + replaying.NEEDED)),
            revise,
            KEPT[keep] + ("log_predictives",),
        )
        return FilterResult.from_records(stream.revised(revise).belief, records, keep)

    def predict(
        self, belief: Belief, inputs: Any = None, *, elapsed: float = 1.0, step: int | None = None
    ) -> Belief:
        """The belief carried into the next row. `step` picks that row's time-varying Q."""
        belief, row = checked_step(Inspector(), self.model, belief, inputs, elapsed, step)
        return predict(self.model, self.settings, belief, row)

    def update(
        self, belief: Belief, y: Any, inputs: Any = None, **options: Unpack[RowOptions]
    ) -> Belief:
        """The belief after one observation."""
        model, belief, rows = checked_observation(
            Inspector(), self.model, belief, y, inputs, options
        )
        return forward(model, replace(self.settings, evidence=False), belief, rows)[0]

    def smooth(
        self, y: Any, inputs: Any = None, *, evidence: bool = True, **options: Unpack[RowOptions]
    ) -> SmootherResult:
        """The state at each row given all the rows. The filtered fields are the first pass's."""
        run, chain = self._chain(y, inputs, evidence, options)
        if chain is None:
            means, covariances = run.filtered_means, run.filtered_covariances
        else:
            path = chain.marginals()
            means = np.array([belief.mean for belief in path])
            covariances = np.array([belief.covariance for belief in path])
            if self.settings.iterations > 1:
                run = replace(run, posterior=chain.last)
        return replace(run, smoothed_means=means, smoothed_covariances=covariances)

    def sample_paths(
        self,
        y: Any,
        inputs: Any = None,
        *,
        seed: Any,
        count: int = 1,
        **options: Unpack[RowOptions],
    ) -> Array:
        """Draws of the whole path from the smoother's posterior, (count, rows, d)."""
        whole_number("count", count, 1)
        run, chain = self._chain(y, inputs, False, options)
        if chain is None:
            return np.empty((count, *run.filtered_means.shape))
        return chain.sample(np.random.default_rng(seed), count)

    def _chain(
        self, y: Any, inputs: Any, evidence: bool, options: RowOptions
    ) -> tuple[SmootherResult, smoothing.Chain | None]:
        model = self.model
        rows = checked_rows(Inspector(), model, y, inputs, options)
        refuse_compact(model.prior, "smoothing")
        check_history("all", len(rows), model.prior, copies=4)
        settings = replace(self.settings, evidence=evidence, names=SMOOTHING)
        belief, records = forward(model, settings, model.prior, rows)
        run = SmootherResult.from_records(belief, records, "all")
        return run, smoothing.chain(model, settings, rows, records) if len(rows) else None
