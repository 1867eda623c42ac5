"""The Laplace approximation: a Gaussian at the posterior's mode, with its curvature there.

This is the batch answer that an online filter is usually held against. Newton's method finds the
mode. With the prior N(m0, P0), and each row's score and curvature taken at a = x'w, it repeats

    g = P0^-1 (m0 - w) + sum of x score        H = P0^-1 + sum of x x' curvature
    w <- w + H^-1 g

and the posterior is N(w, H^-1). The code differs from this in two ways. It sees the rows only
through a `NewtonSource`, so they may be in memory or on many machines. And it works on u, where
w = base.mean + base.root u for some base belief, which is N(0, I) in u. A belief about u is
`Whitened`, and `.over(base)` turns it back into one about w. A `Factor` is a site in u.

Read `propagation` next.
"""

from typing import NamedTuple, Protocol, Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened
from refimpl.design import Design, Factor
from refimpl.gaussian import Site
from refimpl.linalg import inverse_root
from refimpl.model.arrays import NUMPY, Vector
from refimpl.model.checks.models import checked_static_glm
from refimpl.model.checks.rows import checked_rows
from refimpl.model.constants import LINE_SEARCH_HALVINGS, NEWTON_BASIN
from refimpl.model.errors import Status
from refimpl.model.families.base import Family
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.likelihood import Likelihood
from refimpl.model.results import FitResult
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import GLM


class LaplaceApproximation:
    """The Gaussian whose mean is the mode of log p(w, y), and whose precision is its curvature.

    Parameters
    ----------
    model
        A `GLM` whose weights stay put, with a dense prior.
    tolerance
        Newton's method stops at a step of this many posterior standard deviations.
    max_iterations
        The most steps that it may take.

    Raises
    ------
    InputError
        If an argument is not valid.
    """

    def __init__(self, model: GLM, tolerance: float = 1e-8, max_iterations: int = 200) -> None:
        self.model = checked_static_glm(Inspector(), model, "the Laplace approximation")
        self.tolerance = float(Inspector().positive_scalar("tolerance", tolerance))
        self.max_iterations = whole_number("max_iterations", max_iterations, 1)

    def fit(self, y: ArrayLike, inputs: Inputs = None, **options: Unpack[RowOptions]) -> FitResult:
        """Fit all the rows at once.

        Parameters
        ----------
        y : (rows,)
            The observations, with NaN where one is missing.
        inputs : (rows, p), optional
        **options : () or (rows,)
            `offsets`, `exposure`, `trials` and `weights`; see `RowOptions`.

        Returns
        -------
        FitResult
            The posterior q, and the log evidence log p(y | mode) + log p(mode) - log q(mode).

        Raises
        ------
        InputError
            If an argument is not valid.
        ConvergenceError
            If the mode is not found in `max_iterations` steps.
        """
        rows = checked_rows(Inspector(), self.model, y, inputs, options)
        prior = SquareRootGaussian.of(self.model.prior)
        batch = NewtonBatch(self.model.family, rows)
        mode = find_mode(batch, prior, self.tolerance, self.max_iterations)
        posterior = mode.fit.over(prior)
        log_likelihood = batch.log_likelihood(posterior.mean, np.zeros_like(prior.mean))
        return FitResult(
            posterior=posterior,
            marginal_loglik=log_likelihood + mode.fit.log_volume(NUMPY),
            sites=batch.sites,
            iterations=mode.steps,
        )


class NewtonSource(Protocol):
    """Rows, as Newton's method sees them. Both results add up over sets of rows."""

    def expansion(self, belief: SquareRootGaussian) -> tuple[float, Factor]:
        """The log likelihood at the belief's mean, and the rest of its second-order expansion."""

    def log_likelihood(self, weights: Vector, move: Vector) -> float:
        """log p(y | weights + move). They come apart so that a small move is not rounded away."""


class NewtonBatch(NewtonSource):
    """Rows in memory. `sites` holds each one's part in the latest expansion."""

    sites: Site

    def __init__(self, family: Family, rows: Rows) -> None:
        self.likelihood = Likelihood.of(NUMPY, family, rows)
        self.design = Design(rows, family.predictor_shape)

    def expansion(self, belief: SquareRootGaussian) -> tuple[float, Factor]:
        # About a, a row's log likelihood is a site with its own curvature and its own slope.
        likelihood, a = self.likelihood, self.design.predictors(belief.mean)
        curvatures = likelihood.masked(likelihood.curvature(a), 2)
        scores = likelihood.masked(likelihood.score(a), 1)
        self.sites = Site(curvatures, scores + self.design.rowwise(curvatures, a))
        return float(likelihood.total(a)), self.design.factor(curvatures, scores, belief.root)

    def log_likelihood(self, weights: Vector, move: Vector) -> float:
        a = self.design.predictors(weights) + self.design.times(move)
        with np.errstate(over="ignore"):  # a trial step may go far enough to overflow a density
            return float(self.likelihood.total(a))


class Mode(NamedTuple):
    """The Laplace posterior, in units that make the prior N(0, I), and the steps that it took."""

    fit: Whitened
    steps: int


def find_mode(
    source: NewtonSource, prior: SquareRootGaussian, tolerance: float, max_steps: int
) -> Mode:
    """Newton's method, from the prior's mean, until a step is under `tolerance` deviations.

    With g and H the gradient and the negative Hessian of the log posterior, a step is H^-1 g, and
    the covariance is H^-1. Each step is taken in coordinates that the step before made white. H is
    then close to I, so badly scaled and nearly collinear columns cost no accuracy.
    """
    fit, last_distance = Whitened.standard(len(prior.mean)), np.inf
    for steps in range(1, max_steps + 1):
        log_likelihood, rows = source.expansion(fit.over(prior))
        gradient = rows.shift - fit.root.T @ fit.mean
        hessian = rows.precision + fit.root.T @ fit.root
        rescale = inverse_root(hessian)  # rescale rescale' = H^-1
        root = fit.root @ rescale
        step = root @ (rescale.T @ gradient)
        distance = float(np.linalg.norm(rescale.T @ gradient))  # in posterior deviations

        if distance >= NEWTON_BASIN:
            step = _shortened(step, source, prior, fit.mean, log_likelihood)
        fit = Whitened(fit.mean + step, root)

        # Close to the mode, a step that is no shorter than the last is rounding.
        has_arrived = distance <= tolerance or last_distance <= distance < NEWTON_BASIN
        is_hessian_accurate = np.all(abs(np.log(rescale.diagonal())) < 1)  # since it was near I
        if has_arrived and is_hessian_accurate:
            return Mode(fit, steps)
        last_distance = distance
    raise Status.NOT_CONVERGED.error(f"after {max_steps} Newton steps, ")


def _shortened(
    step: Vector, source: NewtonSource, prior: SquareRootGaussian, u: Vector, log_likelihood: float
) -> Vector:
    """The step from u, halved until it does not lower the log posterior."""
    weights = prior.mean + prior.root @ u
    height = log_likelihood - u @ u / 2
    floor = height - 2**-46 * abs(height)  # allows for rounding
    for _ in range(LINE_SEARCH_HALVINGS):
        log_prior = -(u + step) @ (u + step) / 2
        if source.log_likelihood(weights, prior.root @ step) + log_prior >= floor:
            return step
        step = step / 2
    return np.zeros_like(step)
