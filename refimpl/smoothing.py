"""The smoother: a `Chain` from a pass of the filter, and the iterations that refine it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from refimpl import kalman
from refimpl.chain import Chain, reverse
from refimpl.dynamics import random_walk
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.integrators import Integrator
from refimpl.methods import Method
from refimpl.model.arrays import NUMPY
from refimpl.model.damping import next_damping, toward
from refimpl.model.functions import ConditionalMoments, emission_moments
from refimpl.model.records import Records, recorded_sites
from refimpl.model.results import SmootherResult
from refimpl.model.rows import Likelihood, Row, Rows
from refimpl.models import GLM, Model, StateSpaceModel, Update
from refimpl.propagation import divide_out


@dataclass(frozen=True)
class Smoother:
    """Smooths the `rows`. `run` is the filter's loop over them, with a step of our choosing."""

    model: Model
    method: Method
    iterations: int
    rows: Rows
    run: Callable[[Callable[[Belief, Row], Update]], tuple[Belief, Records]]

    def chain(self, records: Records) -> Chain | None:
        """The posterior over paths, from the records of the first pass, if it had any rows."""
        if not len(self.rows):
            return None
        first = self._linked(records)
        if self.iterations == 1:
            return first
        if isinstance(self.model, GLM):
            return self._with_revised_sites(self.model, first, recorded_sites(records))
        return self._relinearised(cast(StateSpaceModel, self.model), first)

    def _linked(self, records: Records, path: Sequence[Belief] = ()) -> Chain:
        """The chain of a pass whose dynamics were linearised about `path`, or as it filtered."""
        filtered = list(map(Gaussian, records["filtered_means"], records["filtered_covariances"]))
        links = []
        for row in list(self.rows)[1:]:
            before = filtered[row.number - 1]
            if row.elapsed == 0:
                transition = random_walk(np.zeros_like(before.mean))
            else:
                about = path[row.number - 1] if path else before
                transition = self.model.transition(about, row, self.method)
            links.append(reverse(before, transition))
        return Chain(filtered[-1], links)

    def _with_revised_sites(self, model: GLM, chain: Chain, sites: Site) -> Chain:
        """EP through time: each site is found again, against what all the other rows say."""

        def step(belief: Belief, row: Row) -> Update:
            site = Site(sites.precision[row.number], sites.shift[row.number])
            return model.update(model.predict(belief, row, self.method), row, _Given(site))

        def revised(row: Row, cavity: Predictor) -> Site:
            likelihood = Likelihood(model.family, row.y, row.weight, row.trials)
            if not likelihood.observed:
                return Site(sites.precision[row.number], sites.shift[row.number])
            return self.method.site(likelihood, cavity, self.iterations)

        damping, last_residual = 1.0, np.inf
        for _ in range(self.iterations - 1):
            views = [
                belief.project(model.design(row.x), row.offset)
                for belief, row in zip(chain.marginals(), self.rows, strict=True)
            ]
            predictors = Predictor(*map(np.array, zip(*views, strict=True)))
            cavities = map(Predictor, *divide_out(sites, predictors)[-1])
            found = list(map(revised, self.rows, cavities))
            proposed = Site(*map(np.array, zip(*found, strict=True)))

            residual = np.sum(abs(predictors.variance * (proposed.precision - sites.precision)))
            damping = float(next_damping(NUMPY, damping, residual, last_residual))
            sites, last_residual = toward(sites, proposed, damping), residual
            chain = self._linked(self.run(step)[1])
        return chain

    def _relinearised(self, model: StateSpaceModel, chain: Chain) -> Chain:
        """Iterated posterior linearisation: filter and smooth a model linearised about the path."""
        method = cast(Integrator, self.method)
        moments = [emission_moments(NUMPY, model, row.x, len(row.y)) for row in self.rows]

        def step(belief: Belief, row: Row) -> Update:
            if row.elapsed:
                belief = belief.drift(model.transition(path[row.number - 1], row, method))
            return model.update(belief, row, _Linearised(emissions[row.number]))

        path, damping, last_residual = chain.marginals(), 1.0, np.inf
        for _ in range(self.iterations - 1):
            emissions = list(map(method.linearise, moments, path))
            chain = self._linked(self.run(step)[1], path)
            targets = chain.marginals()

            moves = np.array([new.mean - old.mean for old, new in zip(path, targets, strict=True)])
            variances = np.array([new.variances for new in targets])
            residual = np.sum(moves**2 / np.where(variances > 0, variances, np.inf))
            damping = float(next_damping(NUMPY, damping, residual, last_residual))
            last_residual = residual
            path = [
                kalman.damped_step(*row, longest=damping)
                for row in zip(moments, emissions, self.rows.y, path, targets, strict=True)
            ]
        return chain


def result(run: SmootherResult, chain: Chain | None, iterations: int) -> SmootherResult:
    """The first pass's result, with the smoothed beliefs of `chain`."""
    if chain is None:
        return replace(
            run, smoothed_means=run.filtered_means, smoothed_covariances=run.filtered_covariances
        )
    path = chain.marginals()
    return replace(
        run,
        posterior=chain.last if iterations > 1 else run.posterior,
        smoothed_means=np.array([belief.mean for belief in path]),
        smoothed_covariances=np.array([belief.covariance for belief in path]),
    )


@dataclass(frozen=True)
class _Given(Method):
    """Answers with a site that has been found already."""

    answer: Site

    def site(self, likelihood: Likelihood, predictor: Predictor, iterations: int = 1) -> Site:
        return self.answer


@dataclass(frozen=True)
class _Linearised(Integrator):
    """Answers with a linearisation that has been made already."""

    answer: Linearisation

    def linearise(self, moments: ConditionalMoments, belief: Belief) -> Linearisation:
        return self.answer
