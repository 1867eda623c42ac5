"""The mirror of `refimpl.laplace`."""

from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from accel import beliefs, checks, warm
from accel.arrays import JAX, aligned
from accel.design import Design
from accel.iteration import iterate
from accel.linalg import diagonal, dot, identity_like
from accel.sites import slopes
from refimpl.model.arrays import Array
from refimpl.model.checks import checked_rows, checked_static_glm
from refimpl.model.constants import LINE_SEARCH_HALVINGS, NEWTON_BASIN
from refimpl.model.errors import Status
from refimpl.model.family import Family
from refimpl.model.gaussians import SquareRootGaussian, Whitened
from refimpl.model.inspector import whole_number
from refimpl.model.results import FitResult
from refimpl.model.rows import Likelihood, RowOptions, Rows, Site
from refimpl.model.specs import GLM


def laplace_approximation(
    model: GLM,
    y: Any,
    inputs: Any = None,
    *,
    tolerance: float = 1e-8,
    max_iterations: int = 200,
    **options: Unpack[RowOptions],
) -> FitResult:
    """The Gaussian at the posterior's mode, found to `tolerance` standard deviations."""
    return run_fit(
        _fit, "the Laplace approximation", model, y, inputs, tolerance, max_iterations, options
    )


def run_fit(
    fit: Any, job: str, model: GLM, y: Any, inputs: Any, tolerance: float, limit: int, options: Any
) -> FitResult:
    """Validate, run a compiled batch fit, and report how it ended."""
    inspector = checks.JaxInspector.of(model, inputs)
    model = checked_static_glm(inspector, model, job)
    rows = checked_rows(inspector, model, y, inputs, options)
    tolerance, limit = (
        inspector.positive("tolerance", tolerance),
        whole_number("max_iterations", limit, 1),
    )
    return checks.reported(fit(model, aligned(rows), tolerance, limit, inspector.status))


@partial(jax.jit, static_argnames="limit")
def _fit(model: GLM, rows: Rows, tolerance: Array, limit: int, status: Array) -> FitResult:
    prior = checks.spoiled(status, beliefs.square_root(model.prior))
    end = find_mode(model.family, prior, rows, tolerance, limit)
    result = FitResult(
        posterior=end.fit.over(prior),
        marginal_loglik=end.log_likelihood + end.fit.log_volume(JAX),
        sites=end.sites,
        iterations=end.iterations,
    )
    settled = end.arrived | jnp.isnan(end.distance)
    return checks.concluded(result, checks.first_fault(status, settled, Status.NOT_CONVERGED))


class Newton(NamedTuple):
    """The state of the search for the mode."""

    fit: Whitened
    sites: Site
    log_likelihood: Array
    distance: Array
    arrived: Array
    iterations: Array


def find_mode(
    family: Family, prior: SquareRootGaussian, rows: Rows, tolerance: Array, limit: int
) -> Newton:
    """Damped Newton steps, each in coordinates that the step before made white."""
    origin = Whitened(jnp.zeros_like(prior.mean), identity_like(prior.root))
    if len(rows) >= max(warm.FROM_ROWS, warm.FROM_ROWS_PER_WEIGHT * len(prior.mean)):
        origin = warm.start(
            partial(_newton, origin), *lax.stop_gradient((family, prior, rows, tolerance))
        )
    return _newton(origin, family, prior, rows, tolerance, limit)


def _newton(
    origin: Whitened,
    family: Family,
    prior: SquareRootGaussian,
    rows: Rows,
    tolerance: Array,
    limit: int,
) -> Newton:
    dtype, shape = prior.mean.dtype, family.predictor_shape
    flat = Site(jnp.zeros((len(rows), *shape * 2), dtype), jnp.zeros((len(rows), *shape), dtype))
    start = Newton(origin, flat, jnp.zeros((), dtype), jnp.array(jnp.inf, dtype), False, 0)

    def unfinished(_: Any, state: Newton) -> Array:
        return ~state.arrived & (state.iterations < limit) & ~jnp.isnan(state.distance)

    return iterate(_newton_step, unfinished, limit, (family, prior, rows, tolerance), start)


def _newton_step(fixed: Any, state: Newton) -> Newton:
    family, prior, rows, tolerance = fixed
    likelihood, design = Likelihood(JAX, family, rows), Design(rows, family.predictor_shape)
    fit, belief = state.fit, state.fit.over(prior)
    a = design.times(belief.mean) + design.offsets
    curvature = likelihood.silenced(likelihood.curvature(a), 2)
    score = likelihood.silenced(likelihood.score(a), 1)
    gradient = dot(design.transposed_times(score), belief.root) - dot(fit.mean, fit.root)
    rescale = inverse_root(dot(fit.root.T, fit.root) + design.gram(curvature, belief.root))
    root, whitened_step = dot(fit.root, rescale), dot(gradient, rescale)
    step, distance = dot(root, whitened_step), jnp.linalg.norm(lax.stop_gradient(whitened_step))
    move = design.times(dot(prior.root, step))

    # float32 cannot resolve the mode as finely, so its basin is wider.
    basin = NEWTON_BASIN if a.dtype == jnp.float64 else 100 * NEWTON_BASIN
    search = lax.stop_gradient((family, rows, a, move, fit.mean, step))
    length = lax.cond(distance < basin, lambda: jnp.ones((), a.dtype), lambda: _backtrack(*search))
    arrived = (distance <= tolerance) | ((state.distance <= distance) & (distance < basin))
    arrived &= jnp.all(abs(jnp.log(diagonal(rescale))) < 1)
    return Newton(
        Whitened(fit.mean + length * step, root),
        Site(curvature, slopes(Site(curvature, score), -a)),
        lax.cond(
            arrived, lambda: _log_likelihood(likelihood, a + move), lambda: state.log_likelihood
        ),
        distance,
        arrived,
        state.iterations + 1,
    )


def inverse_root(precision: Array) -> Array:
    """An upper-triangular T with T T' = precision^-1, or a shorter one if that is singular."""
    singular = jnp.isnan(jnp.linalg.cholesky(lax.stop_gradient(precision))).any()
    share = 2**-20 if precision.dtype == jnp.float64 else 2**-10
    identity = identity_like(precision)
    root = jnp.linalg.cholesky(precision + singular * share * abs(precision) * identity)
    return solve_triangular(root, identity, lower=True).T


def _backtrack(family: Family, rows: Rows, a: Array, move: Array, u: Array, step: Array) -> Array:
    likelihood = Likelihood(JAX, family, rows)

    def log_posterior(length: Array) -> Array:
        moved = u + length * step
        return _log_likelihood(likelihood, a + length * move) - dot(moved, moved) / 2

    start = log_posterior(0.0)
    floor = start - 64 * JAX.limits(a).eps * abs(start)
    return lax.while_loop(
        lambda length: ~(log_posterior(length) >= floor) & (length > 0.5**LINE_SEARCH_HALVINGS),
        lambda length: length / 2,
        jnp.ones((), a.dtype),
    )


def _log_likelihood(likelihood: Likelihood, a: Array) -> Array:
    return likelihood.silenced(likelihood.log_density(a)).sum()
