"""The Laplace approximation: a Gaussian at the posterior's mode, with its curvature there."""

from typing import Any, Unpack

import numpy as np
from scipy.linalg import lapack

from refimpl import beliefs
from refimpl.design import Design
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.checks import checked_rows, checked_static_glm
from refimpl.model.constants import LINE_SEARCH_HALVINGS, NEWTON_BASIN
from refimpl.model.errors import Status
from refimpl.model.family import Family
from refimpl.model.gaussians import SquareRootGaussian, Whitened
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.results import FitResult
from refimpl.model.rows import Likelihood, RowOptions, Rows, Site
from refimpl.model.specs import GLM
from refimpl.sites import slopes


class LaplaceApproximation:
    """Damped Newton, until a step is below `tolerance` posterior standard deviations."""

    def __init__(self, model: GLM, tolerance: float = 1e-8, max_iterations: int = 200) -> None:
        self.model = checked_static_glm(Inspector(), model, "the Laplace approximation")
        self.tolerance = Inspector().positive("tolerance", tolerance)
        self.max_iterations = whole_number("max_iterations", max_iterations, 1)

    def fit(self, y: Any, inputs: Any = None, **options: Unpack[RowOptions]) -> FitResult:
        """The posterior and its evidence, log p(y | mode) + log p(mode) - log q(mode)."""
        rows = checked_rows(Inspector(), self.model, y, inputs, options)
        prior = beliefs.square_root(self.model.prior)
        fit, sites, log_likelihood, iterations = find_mode(
            self.model.family, prior, rows, self.tolerance, self.max_iterations
        )
        return FitResult(
            posterior=fit.over(prior),
            marginal_loglik=log_likelihood + fit.log_volume(NUMPY),
            sites=sites,
            iterations=iterations,
        )


def find_mode(
    family: Family, prior: SquareRootGaussian, rows: Rows, tolerance: float, max_iterations: int
) -> tuple[Whitened, Site, Array, int]:
    """The Laplace posterior, its sites, the log likelihood at the mode, and the steps taken.

    Each step is taken in coordinates that the step before made white. The Hessian is then close
    to I, so badly scaled and nearly collinear columns cost no accuracy.
    """
    likelihood, design = Likelihood(NUMPY, family, rows), Design(rows, family.predictor_shape)
    fit = Whitened(np.zeros(len(prior.mean)), np.eye(len(prior.mean)))
    previous = np.inf
    for iteration in range(1, max_iterations + 1):
        belief = fit.over(prior)
        a = design.times(belief.mean) + design.offsets
        curvature = likelihood.silenced(likelihood.curvature(a), 2)
        score = likelihood.silenced(likelihood.score(a), 1)
        gradient = belief.root.T @ design.transposed_times(score) - fit.root.T @ fit.mean
        hessian = fit.root.T @ fit.root + design.gram(curvature, belief.root)
        rescale = inverse_root(hessian)
        root, whitened_step = fit.root @ rescale, rescale.T @ gradient
        step, distance = root @ whitened_step, float(np.linalg.norm(whitened_step))
        move = design.times(prior.root @ step)

        length = 1.0 if distance < NEWTON_BASIN else _backtrack(likelihood, a, move, fit.mean, step)
        fit = Whitened(fit.mean + length * step, root)
        # Close to the mode, a step that is no shorter than the last is rounding.
        arrived = distance <= tolerance or previous <= distance < NEWTON_BASIN
        if arrived and np.all(abs(np.log(rescale.diagonal())) < 1):
            sites = Site(curvature, slopes(Site(curvature, score), -a))
            return fit, sites, _log_likelihood(likelihood, a + move), iteration
        previous = distance
    raise Status.NOT_CONVERGED.error(f"after {max_iterations} Newton steps, ")


def inverse_root(precision: Array) -> Array:
    """An upper-triangular T with T T' = precision^-1, or a shorter one if that is singular."""
    if not np.isfinite(precision).all():
        raise Status.BREAKDOWN.error()
    root, failed = lapack.dpotrf(precision.T)
    if failed:
        root = np.linalg.cholesky(precision + np.diag(2**-20 * abs(precision.diagonal()))).T
    return lapack.dtrtri(root, overwrite_c=True)[0]


def _backtrack(likelihood: Likelihood, a: Array, move: Array, u: Array, step: Array) -> float:
    """The longest of 1, 1/2, 1/4, ... that does not lower the log posterior."""

    def log_posterior(length: float) -> float:
        moved = u + length * step
        return _log_likelihood(likelihood, a + length * move) - moved @ moved / 2

    start = log_posterior(0.0)
    floor = start - 2**-46 * abs(start)
    lengths = 0.5 ** np.arange(LINE_SEARCH_HALVINGS)
    return next((length for length in lengths if log_posterior(length) >= floor), 0.0)


def _log_likelihood(likelihood: Likelihood, a: Array) -> Array:
    return likelihood.silenced(likelihood.log_density(a)).sum()
