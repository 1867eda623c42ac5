"""The smoother: a `Chain` from a pass of the filter, and the iterations that refine it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from refimpl import kalman
from refimpl.chain import Chain, linked, padded
from refimpl.dynamics import random_walk
from refimpl.gaussian import Belief, Linearisation, Predictor, Site
from refimpl.integrators import Integrator
from refimpl.methods import Method
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.damping import has_settled, next_damping, toward, widened
from refimpl.model.functions import dynamics_moments
from refimpl.model.likelihood import Likelihood
from refimpl.model.results import SmootherResult, with_no_rows
from refimpl.model.rows import Row
from refimpl.models import GLM, Model, StateSpaceModel, Update
from refimpl.propagation import divide_out
from refimpl.relinearising import damped_step, is_ambiguous


class Smoothed(NamedTuple):
    """The posterior over paths and, if it was iterated, whether that converged."""

    chain: Chain
    converged: bool | None = None


@dataclass(frozen=True)
class Smoother:
    """Smooths a model's `rows`, of which there is at least one."""

    model: Model
    method: Method
    iterations: int
    rows: Sequence[Row]

    def first_step(self, belief: Belief, row: Row) -> Update:
        """One row of the first pass.

        Iterating an update commits it to one mode of the posterior, before the later rows can say
        which is right. So a `StateSpaceModel`'s is not iterated where it has two to choose from.
        """
        model, method = self.model, self.method
        belief = model.predict(belief, row, method)
        update = model.update(belief, row, method, self.iterations)
        if isinstance(model, StateSpaceModel) and self.iterations > 1:
            moments = model.emission(belief, row, cast(Integrator, method))
            linear = cast(Linearisation, update.stand_in)
            if is_ambiguous(moments, linear, row.y, belief, update.posterior):
                return model.update(belief, row, cast(Integrator, method))
        return update

    def smoothed(self, first: Sequence[Update]) -> Smoothed:
        """The posterior over paths, from what the `first` pass did at each row."""
        befores = [self.model.prior, *(update.posterior for update in first[:-1])]
        transitions = [
            self.model.transition(before, row, self.method) if row.elapsed else self._no_move()
            for before, row in zip(befores, self.rows, strict=True)
        ]
        stand_ins = [update.stand_in for update in first]
        if isinstance(self.model, GLM):
            sites = Site(*map(np.array, zip(*stand_ins, strict=True)))
            return self._with_revised_sites(self.model, transitions, sites)
        chain = self._conditioned(transitions, cast(list[Linearisation], stand_ins))
        return self._relinearised(cast(StateSpaceModel, self.model), chain, first)

    def _no_move(self) -> Linearisation:
        return random_walk(np.zeros_like(self.model.prior.mean))

    def _with_revised_sites(
        self, model: GLM, transitions: Sequence[Linearisation], sites: Site
    ) -> Smoothed:
        """EP through time: each site is found again, against what all the other rows say."""

        def site_of(row: Row) -> Site:
            return Site(sites.precision[row.number], sites.shift[row.number])

        def observe(number: int, joint: Belief) -> Belief:
            row = self.rows[number]
            x = padded(model.design(row.x), len(model.prior.mean))
            return joint.absorb(x, site_of(row), row.offset)

        def revised(row: Row, cavity: Predictor) -> Site:
            likelihood = Likelihood(model.family, row.y, row.weight, row.trials)
            if not likelihood.observed:
                return site_of(row)
            return self.method.site(likelihood, cavity, self.iterations)

        chain, converged = linked(model.prior, transitions, observe), None
        path, damping, last_residual = chain.marginals(), 1.0, np.inf
        for _ in range(self.iterations - 1):
            views = [
                belief.project(model.design(row.x), row.offset)
                for belief, row in zip(path, self.rows, strict=True)
            ]
            predictors = Predictor(*map(np.array, zip(*views, strict=True)))
            cavities = map(Predictor, *divide_out(sites, predictors)[-1])
            found = list(map(revised, self.rows, cavities))
            proposed = Site(*map(np.array, zip(*found, strict=True)))

            residual = np.sum(abs(predictors.variance * (proposed.precision - sites.precision)))
            damping = float(next_damping(NUMPY, damping, residual, last_residual))
            sites, last_residual = toward(sites, proposed, damping), residual
            chain = linked(model.prior, transitions, observe)
            before, path = path, chain.marginals()
            converged = bool(has_settled(NUMPY, _squared_moves(before, path) / damping**2))
        return Smoothed(chain, converged)

    def _conditioned(
        self, transitions: Sequence[Linearisation], emissions: Sequence[Linearisation]
    ) -> Chain:
        """The chain of a `StateSpaceModel` that has been linearised."""

        def observe(number: int, joint: Belief) -> Belief:
            linear = emissions[number]
            linear = linear._replace(slope=padded(linear.slope, self.model.integrated_size))
            return kalman.condition(joint, linear, self.rows[number].y).posterior

        return linked(self.model.prior, transitions, observe)

    def _relinearised(
        self, model: StateSpaceModel, chain: Chain, first: Sequence[Update]
    ) -> Smoothed:
        """Iterated posterior linearisation: filter and smooth a model linearised about the path."""
        method, rows = cast(Integrator, self.method), self.rows

        def transition(row: Row, before: Belief, after: Belief) -> Linearisation:
            moments = dynamics_moments(NUMPY, model, row.x, row.noise, before.mean, after.mean)
            return method.linearise(moments, before)

        path: Sequence[Belief] = chain.marginals()
        converged, damping, last_residual = None, 1.0, np.inf
        for _ in range(self.iterations - 1):
            abouts = [
                widened(NUMPY, belief, update.predicted.variances)
                for belief, update in zip(path, first, strict=True)
            ]
            moments = [model.emission(*each, method) for each in zip(path, rows, strict=True)]
            emissions = list(map(method.linearise, moments, abouts))
            transitions = [self._no_move(), *map(transition, rows[1:], abouts, abouts[1:])]
            chain = self._conditioned(transitions, emissions)
            targets = chain.marginals()

            moves = _squared_moves(path, targets)
            damping = float(next_damping(NUMPY, damping, moves.sum(), last_residual))
            converged, last_residual = bool(has_settled(NUMPY, moves)), moves.sum()
            path = [
                damped_step(moment, emission, row.y, old, new, damping)
                for moment, emission, row, old, new in zip(
                    moments, emissions, rows, path, targets, strict=True
                )
            ]
        return Smoothed(chain, converged)


def _squared_moves(old: Sequence[Belief], new: Sequence[Belief]) -> Array:
    """How far each mean of a path has moved, in its new variance, (rows, d)."""
    moves = np.array([after.mean - before.mean for before, after in zip(old, new, strict=True)])
    variances = np.array([belief.variances for belief in new])
    return moves**2 / np.where(variances > 0, variances, np.inf)


def result(run: SmootherResult, smoothed: Smoothed | None) -> SmootherResult:
    """The first pass's result, with the smoothed beliefs if there are any rows."""
    if smoothed is None:
        return with_no_rows(run)
    chain, converged = smoothed
    path = chain.marginals()
    return replace(
        run,
        posterior=run.posterior if converged is None else path[-1],
        smoothed_means=np.array([belief.mean for belief in path]),
        smoothed_covariances=np.array([belief.covariance for belief in path]),
        smoothed_cross_covariances=chain.cross_covariances(),
        converged=converged,
    )
