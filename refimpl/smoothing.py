"""The backward pass, and the iterations that refine a smoothed path."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refimpl import beliefs, glm, kalman, sites
from refimpl.forward import forward, steps_of
from refimpl.linalg import cholesky, symmetrised, whitener
from refimpl.methods import Settings
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.constants import next_damping
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import Linearisation, emission_moments
from refimpl.model.results import Records, recorded_sites
from refimpl.model.rows import Likelihood, Rows, Site
from refimpl.model.specs import GLM, Model, StateSpaceModel


class Chain(NamedTuple):
    """The posterior over paths, backwards: the last state, and each earlier one given the next."""

    last: Gaussian
    links: list[Linearisation]

    def marginals(self) -> list[Gaussian]:
        """The smoothed belief at each row. This is the Rauch-Tung-Striebel recursion."""
        path = [self.last]
        for link in reversed(self.links):
            path.append(kalman.push_forward(path[-1], link))
        return path[::-1]

    def sample(self, random: np.random.Generator, count: int) -> Array:
        """Whole paths, (count, rows, d)."""
        states = [beliefs.sample(self.last, random, count)]
        for slope, offset, noise in reversed(self.links):
            scatter = beliefs.sample(Gaussian(offset, noise), random, count)
            states.append(states[-1] @ slope.T + scatter)
        return np.stack(states[::-1], axis=1)


def chain(model: Model, settings: Settings, rows: Rows, records: Records) -> Chain:
    """The posterior over paths, from the records of a forward pass over at least one row."""
    first = _link_up(model, settings, rows, records)
    if settings.iterations == 1:
        return first
    if isinstance(model, GLM):
        current = recorded_sites(records)
        return _revise_sites(model, settings, rows, first, current)
    return _relinearise_path(model, settings, rows, first)


def reverse(filtered: Gaussian, transition: Linearisation) -> Linearisation:
    """The state given the next one: condition on the transition as if it were an observation."""
    slope, _, noise = transition
    identity = np.eye(len(noise))
    predicted = kalman.push_forward(filtered, transition)
    whiten = whitener(cholesky(predicted.covariance))
    if np.ndim(slope) == 0 and slope == 1:
        # P (P + Q)^-1 = I - Q (P + Q)^-1, which is exact for a weight that does not drift.
        gain = identity - (whiten @ noise).T @ whiten
    else:
        gain = (whiten @ np.dot(slope, filtered.covariance)).T @ whiten
    rest = identity - np.dot(gain, slope)
    covariance = rest @ filtered.covariance @ rest.T + gain @ noise @ gain.T
    return Linearisation(gain, filtered.mean - gain @ predicted.mean, symmetrised(covariance))


def _link_up(
    model: Model, settings: Settings, rows: Rows, records: Records, path: list | None = None
) -> Chain:
    filtered = list(map(Gaussian, records["filtered_means"], records["filtered_covariances"]))
    size = len(model.prior.mean)
    links = []
    for t, about in enumerate((path or filtered)[:-1]):
        row = rows[t + 1]
        transition = Linearisation(1.0, 0.0, np.zeros((size, size)))
        if row.gaps:
            transition = steps_of(model).transition(model, settings, about, row)
        links.append(reverse(filtered[t], transition))
    return Chain(filtered[-1], links)


def _revise_sites(model: GLM, settings: Settings, rows: Rows, last: Chain, current: Site) -> Chain:
    """EP through time: each site is computed again against what all the other rows say."""
    settings = replace(settings, evidence=False)
    damping, previous = 1.0, np.inf
    for _ in range(settings.iterations - 1):
        views = [glm.project(model, belief, rows[t]) for t, belief in enumerate(last.marginals())]
        means, variances = np.array([v.mean for v in views]), np.array([v.variance for v in views])
        computed = [
            sites.compute(settings, Likelihood(NUMPY, model.family, rows[t]), *cavity)[0]
            for t, cavity in enumerate(zip(*sites.cavities(current, means, variances), strict=True))
        ]
        proposed = Site(*map(np.array, zip(*computed, strict=True)))
        residual = np.sum(abs(variances * (proposed.precision - current.precision)))
        damping, previous = next_damping(NUMPY, damping, residual, previous), residual
        current = current.toward(proposed, damping)
        _, records = forward(model, settings, model.prior, rows, list(map(Site, *current)))
        last = _link_up(model, settings, rows, records)
    return last


def _relinearise_path(model: StateSpaceModel, settings: Settings, rows: Rows, last: Chain) -> Chain:
    """Iterated posterior linearisation: filter and smooth a model linearised about the path."""
    settings = replace(settings, evidence=False)
    moments = [emission_moments(NUMPY, model, rows[t]) for t in range(len(rows))]
    path, damping, previous = last.marginals(), 1.0, np.inf
    for _ in range(settings.iterations - 1):
        emissions = list(map(settings.method.linearise, moments, path))
        _, records = forward(model, settings, model.prior, rows, emissions, path)
        last = _link_up(model, settings, rows, records, path)
        targets = last.marginals()
        moves = np.array([new.mean - old.mean for old, new in zip(path, targets, strict=True)])
        variances = np.array([new.variances for new in targets])
        residual = np.sum(moves**2 / np.where(variances > 0, variances, np.inf))
        damping, previous = next_damping(NUMPY, damping, residual, previous), residual
        path = [
            kalman.damped_step(*row, longest=damping)
            for row in zip(moments, emissions, rows.y, path, targets, strict=True)
        ]
    return last
