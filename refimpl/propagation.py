"""Expectation propagation (EP): revise every site until all of them agree with the posterior.

A filter finds each site once, against a belief that has seen only the earlier rows, and never
corrects it. That is why one pass is biased. A *sweep* of EP divides each row's site out of the
posterior, matches moments against what is left (the *cavity*), and multiplies the new site in.
All the rows go at once, so their order cannot matter. In the terms of `gaussian`, a sweep is

    cavity   = posterior.absorb(x, Site(-precision, -shift)).project(x)        for each row
    new site = MomentMatching().site(likelihood, cavity)                       for each row
    posterior = the prior, having absorbed all the new sites

The code takes each line for many rows at once, which `Design` does, and in the white coordinates
of `laplace`. It sees the rows only through a `SiteSource`, so they may be in memory, on disk or on
many machines.

This is the last of the eight files. docs/mathematics.md lists the further reading.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol, Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened
from refimpl.design import Design, Factor
from refimpl.gaussian import Predictor, Site
from refimpl.laplace import NewtonBatch, find_mode
from refimpl.linalg import inverse_root, solve, symmetrised
from refimpl.model.arrays import NUMPY, Array, Vector
from refimpl.model.checks.models import checked_static_glm
from refimpl.model.checks.rows import checked_rows
from refimpl.model.constants import START_STEPS, START_TOLERANCE
from refimpl.model.damping import Damping, toward
from refimpl.model.errors import Status
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.results import FitResult
from refimpl.model.rows import Inputs, RowOptions
from refimpl.models import GLM
from refimpl.tilted.matching import match_moments

# Gives some rows' moment-matched sites and log Z, from their predictors' means and variances.
Matcher = Callable[[Array, Array], tuple[Site, Array]]


class ExpectationPropagation:
    """The Gaussian in which every row's site matches moments, given all the other rows.

    It starts from the Laplace fit, and usually ends far closer to the exact posterior.

    Parameters
    ----------
    model
        A `GLM` whose weights stay put, with a dense prior.
    tolerance
        EP stops at a sweep that moves the posterior by this many standard deviations.
    max_iterations
        The most sweeps that it may take.

    Raises
    ------
    InputError
        If an argument is not valid.
    """

    def __init__(self, model: GLM, tolerance: float = 1e-6, max_iterations: int = 300) -> None:
        self.model = checked_static_glm(Inspector(), model, "expectation propagation")
        self.tolerance = float(Inspector().positive_scalar("tolerance", tolerance))
        self.max_iterations = whole_number("max_iterations", max_iterations, 1)

    def fit(self, y: ArrayLike, inputs: Inputs = None, **options: Unpack[RowOptions]) -> FitResult:
        """Fit all the rows at once.

        Parameters
        ----------
        y, inputs, **options
            As for `LaplaceApproximation.fit`.

        Returns
        -------
        FitResult
            The posterior, each row's site, and EP's estimate of the log evidence.

        Raises
        ------
        InputError
            If an argument is not valid.
        ConvergenceError
            If the sites have not settled after `max_iterations` sweeps.
        """
        rows = checked_rows(Inspector(), self.model, y, inputs, options)
        prior = SquareRootGaussian.of(self.model.prior)
        newton = NewtonBatch(self.model.family, rows)
        laplace = find_mode(newton, prior, START_TOLERANCE, START_STEPS).fit

        batch = SiteBatch(newton.design, partial(match_moments, newton.likelihood), newton.sites)
        end = propagate(batch, laplace.over(prior), self.tolerance, self.max_iterations)
        if not end.has_settled:
            raise Status.NOT_CONVERGED.error(f"after {end.sweeps} sweeps of EP, ")

        fit = end.change.over(laplace)
        posterior = fit.over(prior)
        rows_part = revise(batch.design, batch.match, batch.sites, posterior).log_evidences()
        return FitResult(
            posterior=posterior,
            marginal_loglik=rows_part.sum() + fit.log_volume(NUMPY),
            sites=batch.sites,
            iterations=end.sweeps,
        )


class SiteSource(Protocol):
    """Rows with a site each, as EP sees them."""

    def sweep(self, belief: SquareRootGaussian, damping: float) -> Factor:
        """Move each site the share `damping` of the way to its revision against `belief`.

        Returns what the belief must be multiplied by: the new sites over the old.
        """


class Propagation(NamedTuple):
    """Where EP ended. `change` is the posterior, in units that make its start N(0, I)."""

    change: Whitened
    sweeps: int
    has_settled: bool


def propagate(
    source: SiteSource, start: SquareRootGaussian, tolerance: float, max_sweeps: int
) -> Propagation:
    """Sweep from `start`, which holds the source's sites, until a sweep is under `tolerance`.

    Every row corrects the same error at once, so whole steps can overshoot and swing to and fro.
    `Damping` shortens them when they do.
    """
    identity = np.eye(len(start.mean))
    change, damping = Whitened.standard(len(identity)), Damping.none(NUMPY, identity)
    for sweeps in range(1, max_sweeps + 1):
        factor = source.sweep(change.over(start), float(damping.share))

        # In the factor's coordinates the belief is N(0, I), so their product has these moments.
        root = inverse_root(identity + factor.precision)
        change = Whitened(root @ (root.T @ factor.shift), root).over(change)

        damping = damping.after(NUMPY, factor.precision, factor.shift)
        if damping.distance <= tolerance:
            return Propagation(change, sweeps, has_settled=True)
    return Propagation(change, max_sweeps, has_settled=False)


class Revision(NamedTuple):
    """Some rows' sites, matched again to their cavities. Each array has the rows along axis 0."""

    slopes: Array  # of each old site's log, at its predictor's mean
    others: Array  # I - V precision: the share of the predictor's precision that is not its site's
    predictors: Predictor  # under the posterior
    cavities: Predictor  # the same with the row's own site divided out
    sites: Site
    log_z: Vector  # log p(y) under the cavity

    def log_evidences(self) -> Vector:
        """Each row's part in EP's log evidence: log Z + (g' V g - log det others) / 2.

        V is the cavity's variance, and g the slope. It holds once the sites have settled.
        """
        pull = self.slopes * (self.predictors.mean - self.cavities.mean)
        if pull.ndim == 1:
            return self.log_z + (pull - np.log(self.others)) / 2
        return self.log_z + (pull.sum(axis=1) - np.linalg.slogdet(self.others)[1]) / 2


def revise(design: Design, match: Matcher, sites: Site, belief: SquareRootGaussian) -> Revision:
    """Divide each row's site out of `belief`, and match moments against what is left."""
    predictors = Predictor(design.predictors(belief.mean), design.variances(belief.root))
    slopes, others, cavities = divide_out(sites, predictors)
    return Revision(slopes, others, predictors, cavities, *match(*cavities))


def divide_out(sites: Site, predictors: Predictor) -> tuple[Array, Array, Predictor]:
    """The `slopes`, `others` and `cavities` of a `Revision`. With the predictor N(mu, v):

    cavity variance = v / (1 - v precision)        cavity mean = mu - cavity variance x slope
    """
    means, variances = predictors
    slopes = sites.shift - Design.rowwise(sites.precision, means)
    if means.ndim == 1:
        others = np.maximum(1 - variances * sites.precision, 64 * np.finfo(float).eps)
        variances = variances / others
    else:
        others = np.eye(means.shape[1]) - variances @ sites.precision
        variances = symmetrised(solve(others, variances))
    return slopes, others, Predictor(means - Design.rowwise(variances, slopes), variances)


@dataclass(eq=False)
class SiteBatch(SiteSource):
    """Rows in memory. `latest` is the revision that the last sweep made."""

    design: Design
    match: Matcher
    sites: Site
    latest: Revision = field(init=False)

    def sweep(self, belief: SquareRootGaussian, damping: float) -> Factor:
        self.latest = revise(self.design, self.match, self.sites, belief)
        old, self.sites = self.sites, toward(self.sites, self.latest.sites, damping)
        ratio = Site(self.sites.precision - old.precision, self.sites.shift - old.shift)
        return self.design.product(ratio, self.latest.predictors.mean, belief.root)
