"""The mirror of `refimpl.laplace`, whose one source of rows is an array on the device."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from accel.beliefs.square_root import square_root_of
from accel.design import Design
from accel.fast import warm
from accel.fast.iteration import iterate
from accel.linalg import diagonal, dot, identity_like, inverse_root
from accel.model import checks
from accel.model.arrays import JAX, aligned
from accel.model.calls import public_call
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened
from refimpl.gaussian import Site
from refimpl.model.arrays import Array, Flags, Scalar, Vector
from refimpl.model.checks.models import checked_static_glm
from refimpl.model.checks.rows import checked_rows
from refimpl.model.constants import LINE_SEARCH_HALVINGS, NEWTON_BASIN
from refimpl.model.errors import Status
from refimpl.model.families.base import Family
from refimpl.model.inspector import whole_number
from refimpl.model.likelihood import Likelihood
from refimpl.model.results import FitResult
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import GLM


@public_call
def laplace_approximation(
    model: GLM,
    y: ArrayLike,
    inputs: Inputs = None,
    *,
    tolerance: float = 1e-8,
    max_iterations: int = 200,
    **options: Unpack[RowOptions],
) -> FitResult:
    """Fit all the rows at once, as `refimpl.LaplaceApproximation` does.

    Parameters
    ----------
    model
        A `GLM` whose weights stay put, with a dense prior.
    y : (rows,)
        The observations, with NaN where one is missing.
    inputs : (rows, p), optional
    tolerance
        Newton's method stops at a step of this many posterior standard deviations.
    max_iterations
        The most steps that it may take.
    **options : () or (rows,)
        `offsets`, `exposure`, `trials` and `weights`; see `RowOptions`.

    Returns
    -------
    FitResult
        The Gaussian at the posterior's mode, and the log evidence. Under jit or vmap, a fault in
        the values is its `status`, not an error.

    Raises
    ------
    InputError
        If an argument is not valid.
    ConvergenceError
        If the mode is not found in `max_iterations` steps.
    """
    job = "the Laplace approximation"
    return run_fit(_fit, job, model, y, inputs, tolerance, max_iterations, options)


def run_fit(
    fit: Callable[..., FitResult],
    job: str,
    model: GLM,
    y: ArrayLike,
    inputs: Inputs,
    tolerance: float,
    limit: int,
    options: RowOptions,
) -> FitResult:
    """Validate, run a compiled batch fit, and report how it ended."""
    inspector = checks.JaxInspector.of(model, inputs)
    model = checked_static_glm(inspector, model, job)
    rows = checked_rows(inspector, model, y, inputs, options)
    ends = (
        inspector.positive_scalar("tolerance", tolerance),
        whole_number("max_iterations", limit, 1),
    )
    return checks.reported(fit(model, aligned(rows), *ends, inspector.status))


@partial(jax.jit, static_argnames="limit")
def _fit(model: GLM, rows: Rows, tolerance: Array, limit: int, status: Array) -> FitResult:
    prior = checks.spoiled(status, square_root_of(model.prior))
    mode = find_mode(model.family, prior, rows, tolerance, limit)
    result = FitResult(
        posterior=mode.fit.over(prior),
        marginal_loglik=mode.log_likelihood + mode.fit.log_volume(JAX),
        sites=mode.sites,
        iterations=mode.steps,
    )
    settled = mode.has_arrived | jnp.isnan(mode.distance)
    return checks.concluded(result, checks.first_fault(status, settled, Status.NOT_CONVERGED))


class Mode(NamedTuple):
    """The state of the search. `fit` is in units that make the prior N(0, I)."""

    fit: Whitened
    sites: Site
    log_likelihood: Array  # at the mode, once it is found
    distance: Array  # of the last step, in posterior deviations
    has_arrived: Flags
    steps: int


class _Problem(NamedTuple):
    family: Family
    prior: SquareRootGaussian
    rows: Rows
    tolerance: Scalar


def find_mode(
    family: Family, prior: SquareRootGaussian, rows: Rows, tolerance: Scalar, max_steps: int
) -> Mode:
    """Damped Newton steps, each in coordinates that the step before made white."""
    origin = Whitened(jnp.zeros_like(prior.mean), identity_like(prior.root))
    problem = _Problem(family, prior, rows, tolerance)
    if warm.suits(rows, prior):
        frozen = lax.stop_gradient(problem)
        sample = frozen._replace(rows=warm.sample_of(frozen.rows), tolerance=warm.ROUGH_TOLERANCE)
        origin = warm.closer(_newton(origin, sample, warm.ROUGH_STEPS).fit, *frozen)
    return _newton(origin, problem, max_steps)


def _newton(origin: Whitened, problem: _Problem, max_steps: int) -> Mode:
    dtype, shape, count = origin.mean.dtype, problem.family.predictor_shape, len(problem.rows)
    flat = Site(jnp.zeros((count, *shape * 2), dtype), jnp.zeros((count, *shape), dtype))
    start = Mode(origin, flat, jnp.zeros((), dtype), jnp.array(jnp.inf, dtype), np.array(False), 0)

    def unfinished(_: _Problem, state: Mode) -> Flags:
        return ~state.has_arrived & (state.steps < max_steps) & ~jnp.isnan(state.distance)

    return iterate(_newton_step, unfinished, max_steps, problem, start)


def _newton_step(problem: _Problem, state: Mode) -> Mode:
    family, prior, rows, tolerance = problem
    likelihood, design = Likelihood.of(JAX, family, rows), Design(rows, family.predictor_shape)
    fit, belief = state.fit, state.fit.over(prior)
    a = design.predictors(belief.mean)
    curvatures = likelihood.masked(likelihood.curvature(a), 2)
    scores = likelihood.masked(likelihood.score(a), 1)
    precision, shift = design.factor(curvatures, scores, belief.root)

    gradient = shift - dot(fit.mean, fit.root)
    rescale = inverse_root(dot(fit.root.T, fit.root) + precision)
    root, whitened_step = dot(fit.root, rescale), dot(gradient, rescale)
    step, distance = dot(root, whitened_step), jnp.linalg.norm(lax.stop_gradient(whitened_step))
    move = design.times(dot(prior.root, step))

    # float32 cannot resolve the mode as finely, so its basin is wider.
    basin = NEWTON_BASIN if a.dtype == jnp.float64 else 100 * NEWTON_BASIN
    search = lax.stop_gradient((family, rows, a, move, fit.mean, step))
    length = lax.cond(distance < basin, lambda: jnp.ones((), a.dtype), lambda: _shortened(*search))
    arrived = (distance <= tolerance) | ((state.distance <= distance) & (distance < basin))
    arrived &= jnp.all(abs(jnp.log(diagonal(rescale))) < 1)
    return Mode(
        Whitened(fit.mean + length * step, root),
        Site(curvatures, scores + design.rowwise(curvatures, a)),
        lax.cond(arrived, lambda: likelihood.total(a + move), lambda: state.log_likelihood),
        distance,
        arrived,
        state.steps + 1,
    )


def _shortened(family: Family, rows: Rows, a: Array, move: Array, u: Vector, step: Vector) -> Array:
    """The share of the step from u, halved until it does not lower the log posterior."""
    likelihood = Likelihood.of(JAX, family, rows)

    def log_posterior(length: Scalar) -> Array:
        moved = u + length * step
        return likelihood.total(a + length * move) - dot(moved, moved) / 2

    start = log_posterior(0.0)
    floor = start - 64 * JAX.limits(a).eps * abs(start)
    return lax.while_loop(
        lambda length: ~(log_posterior(length) >= floor) & (length > 0.5**LINE_SEARCH_HALVINGS),
        lambda length: length / 2,
        jnp.ones((), a.dtype),
    )
