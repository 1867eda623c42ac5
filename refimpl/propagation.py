"""Expectation propagation (EP): revise every site until all agree with the posterior.

A sweep divides each row's site out of the posterior, matches moments against what is left, and
multiplies the new site in. All rows go at once, so their order cannot matter.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from refimpl import beliefs, laplace, sites
from refimpl.design import Design
from refimpl.model import replay
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.checks import checked_rows, checked_static_glm
from refimpl.model.constants import next_damping
from refimpl.model.errors import Status
from refimpl.model.family import Family
from refimpl.model.gaussians import Belief, Gaussian, SquareRootGaussian, Whitened
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.results import FitResult
from refimpl.model.rows import Likelihood, RowOptions, Rows, Site
from refimpl.model.specs import GLM

# Gives some rows' sites and log Z, from the means and the variances of their predictors.
Matcher = Callable[[Array, Array], tuple[Site, Array]]


class ExpectationPropagation:
    """EP from the Laplace fit, until a sweep moves it under `tolerance` standard deviations."""

    def __init__(self, model: GLM, tolerance: float = 1e-6, max_iterations: int = 300) -> None:
        self.model = checked_static_glm(Inspector(), model, "expectation propagation")
        self.tolerance = Inspector().positive("tolerance", tolerance)
        self.max_iterations = whole_number("max_iterations", max_iterations, 1)

    def fit(self, y: Any, inputs: Any = None, **options: Unpack[RowOptions]) -> FitResult:
        """The posterior and EP's estimate of the evidence."""
        rows = checked_rows(Inspector(), self.model, y, inputs, options)
        family, prior = self.model.family, beliefs.square_root(self.model.prior)
        start, first_sites, _, _ = laplace.find_mode(family, prior, rows, 1e-3, 200)
        end = propagate(
            family, start.over(prior), rows, first_sites, self.tolerance, self.max_iterations
        )
        if not end.residual <= self.tolerance:
            raise Status.NOT_CONVERGED.error(f"after {end.sweeps} sweeps of EP, ")
        fit = end.change.over(start)
        posterior = fit.over(prior)
        return FitResult(
            posterior=posterior,
            marginal_loglik=_row_evidence(family, posterior, rows, end.sites)
            + fit.log_volume(NUMPY),
            sites=end.sites,
            iterations=end.sweeps,
        )


class Revision(NamedTuple):
    """Where some sweeps ended. `change` is relative to the belief that they started from."""

    change: Whitened
    sites: Site
    cavity_variances: Array
    residual: Array
    sweeps: int


def propagate(
    family: Family,
    start: SquareRootGaussian,
    rows: Rows,
    current: Site,
    tolerance: float,
    max_sweeps: int,
    match: Matcher | None = None,
) -> Revision:
    """Revise the sites of `rows`, which `start` already holds, along with anything else.

    `match` stands in for `sites.match_moments` on these rows, if it is given.
    """
    match = match or partial(sites.match_moments, Likelihood(NUMPY, family, rows))
    design = Design(rows, family.predictor_shape)
    identity = np.eye(len(start.mean))
    state = Revision(Whitened(np.zeros(len(identity)), identity), current, None, np.inf, 0)
    damping = 1.0
    while state.residual > tolerance and state.sweeps < max_sweeps:
        belief, current = state.change.over(start), state.sites
        means, variances = design.times(belief.mean) + design.offsets, design.variances(belief.root)
        cavity_means, cavity_variances = sites.cavities(current, means, variances)
        proposed, _ = match(cavity_means, cavity_variances)
        difference = Site(proposed.precision - current.precision, proposed.shift - current.shift)

        # The differences as one Gaussian factor, in coordinates where the belief is N(0, I).
        shift = belief.root.T @ design.transposed_times(sites.slopes(difference, means))
        precision = design.gram(difference.precision, belief.root)
        residual = np.sqrt(shift @ shift + np.sum(precision**2) / 2)
        damping = next_damping(NUMPY, damping, residual, state.residual)

        root = laplace.inverse_root(identity + damping * precision)
        change = Whitened(root @ (root.T @ shift) * damping, root).over(state.change)
        current = current.toward(proposed, damping)
        state = Revision(change, current, cavity_variances, residual, state.sweeps + 1)
    return state


def revise(
    family: Family, belief: Belief, rows: Rows, current: Site, match: Matcher | None = None
) -> tuple[Belief, Site, Array]:
    """Replay's revision: a few sweeps over the remembered rows. The belief keeps its form."""
    start = beliefs.square_root(belief)
    end = propagate(family, start, rows, current, replay.TOLERANCE, replay.SWEEPS, match)
    revised = end.change.over(start)
    if isinstance(belief, Gaussian):
        revised = Gaussian(revised.mean, revised.covariance)
    return revised, end.sites, end.cavity_variances


def _row_evidence(family: Family, posterior: SquareRootGaussian, rows: Rows, final: Site) -> Array:
    """The rows' part in the evidence."""
    design = Design(rows, family.predictor_shape)
    means = design.times(posterior.mean) + design.offsets
    variances = design.variances(posterior.root)
    cavity = sites.cavities(final, means, variances)
    _, log_z = sites.match_moments(Likelihood(NUMPY, family, rows), *cavity)
    return sites.evidence(final, means, variances, cavity[0], log_z).sum()
