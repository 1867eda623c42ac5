"""The mirror of `refimpl.propagation`."""

from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from accel import beliefs, checks, laplace, sites
from accel.arrays import JAX
from accel.design import Design
from accel.iteration import iterate
from accel.linalg import dot, identity_like
from refimpl.model import replay
from refimpl.model.arrays import Array
from refimpl.model.constants import next_damping
from refimpl.model.errors import Status
from refimpl.model.family import Family
from refimpl.model.gaussians import Belief, Gaussian, SquareRootGaussian, Whitened
from refimpl.model.results import FitResult
from refimpl.model.rows import RowOptions, Rows, Site
from refimpl.model.specs import GLM


def expectation_propagation(
    model: GLM,
    y: Any,
    inputs: Any = None,
    *,
    tolerance: float = 1e-6,
    max_iterations: int = 300,
    **options: Unpack[RowOptions],
) -> FitResult:
    """EP from the Laplace fit, until a sweep moves it under `tolerance` standard deviations."""
    job = "expectation propagation"
    return laplace.run_fit(_fit, job, model, y, inputs, tolerance, max_iterations, options)


@partial(jax.jit, static_argnames="limit")
def _fit(model: GLM, rows: Rows, tolerance: Array, limit: int, status: Array) -> FitResult:
    family, prior = model.family, checks.spoiled(status, beliefs.square_root(model.prior))
    if prior.mean.dtype == jnp.float32:
        tolerance = jnp.maximum(tolerance, 0.02)  # a sweep's own rounding
    start = laplace.find_mode(family, prior, rows, 1e-3, 200)
    end = propagate(family, start.fit.over(prior), rows, start.sites, tolerance, limit)
    fit = end.change.over(start.fit)
    posterior = fit.over(prior)
    result = FitResult(
        posterior=posterior,
        marginal_loglik=_row_evidence(family, posterior, rows, end.sites) + fit.log_volume(JAX),
        sites=end.sites,
        iterations=end.sweeps,
    )
    settled = ~(end.residual > tolerance)
    return checks.concluded(result, checks.first_fault(status, settled, Status.NOT_CONVERGED))


class Revision(NamedTuple):
    """Where some sweeps ended. `change` is relative to the belief that they started from."""

    change: Whitened
    sites: Site
    cavity_variances: Array
    residual: Array
    sweeps: Array
    damping: Array


def propagate(
    family: Family,
    start: SquareRootGaussian,
    rows: Rows,
    current: Site,
    tolerance: Array,
    limit: int,
) -> Revision:
    """Revise the sites of `rows`, which `start` already holds, along with anything else."""
    unchanged = Whitened(jnp.zeros_like(start.mean), identity_like(start.root))
    one = jnp.ones((), start.mean.dtype)
    return iterate(
        _sweep,
        lambda fixed, state: (state.residual > fixed[-1]) & (state.sweeps < limit),
        limit,
        (family, start, rows, tolerance),
        Revision(unchanged, current, current.precision, one * jnp.inf, 0, one),
    )


def _sweep(fixed: Any, state: Revision) -> Revision:
    family, start, rows, _ = fixed
    design = Design(rows, family.predictor_shape)
    belief, current = state.change.over(start), state.sites
    means, variances = design.times(belief.mean) + design.offsets, design.variances(belief.root)
    cavity_means, cavity_variances = sites.cavities(current, means, variances)
    proposed, _ = sites.compute_all(family, rows, cavity_means, cavity_variances)
    difference = Site(proposed.precision - current.precision, proposed.shift - current.shift)

    shift = dot(design.transposed_times(sites.slopes(difference, means)), belief.root)
    precision = design.gram(difference.precision, belief.root)
    residual = jnp.sqrt(lax.stop_gradient(dot(shift, shift) + jnp.sum(precision**2) / 2))
    damping = next_damping(JAX, state.damping, residual, state.residual)

    root = laplace.inverse_root(identity_like(precision) + damping * precision)
    change = Whitened(dot(root, dot(shift, root)) * damping, root).over(state.change)
    current = current.toward(proposed, damping)
    return Revision(change, current, cavity_variances, residual, state.sweeps + 1, damping)


def revise(
    family: Family, capacity: int, belief: Belief, rows: Rows, current: Site
) -> tuple[Belief, Site, Array]:
    """Replay's revision. The rows are padded to `capacity`, so that it compiles once."""
    count = len(rows)
    flat = Site(
        *(np.concatenate([x, np.zeros((capacity - count, *x.shape[1:]), x.dtype)]) for x in current)
    )
    belief, per_row = _revise(family, belief, rows.padded(np, capacity), flat)
    if not np.isfinite(np.asarray(belief.mean)).all():
        raise Status.BREAKDOWN.error()
    revised, cavity_variances = jax.tree.map(lambda x: np.asarray(x)[:count], per_row)
    return belief, revised, cavity_variances


@jax.jit
def _revise(family: Family, belief: Belief, rows: Rows, current: Site) -> tuple[Belief, Any]:
    start = beliefs.square_root(belief)
    end = propagate(family, start, rows, current, replay.TOLERANCE, replay.SWEEPS)
    revised = end.change.over(start)
    if isinstance(belief, Gaussian):
        revised = Gaussian(revised.mean, revised.covariance)
    return revised, (end.sites, end.cavity_variances)


def _row_evidence(family: Family, posterior: SquareRootGaussian, rows: Rows, final: Site) -> Array:
    design = Design(rows, family.predictor_shape)
    means = design.times(posterior.mean) + design.offsets
    variances = design.variances(posterior.root)
    cavity = sites.cavities(final, means, variances)
    _, log_z = sites.compute_all(family, rows, *cavity)
    return sites.evidence(final, means, variances, cavity[0], log_z).sum()
