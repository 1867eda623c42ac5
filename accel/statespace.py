"""The mirror of `refimpl.statespace`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from accel import compact, kalman
from accel.arrays import JAX
from accel.integrators import at_points, linearise
from accel.linalg import cholesky, diagonal, identity_like, product, whitener
from refimpl.methods import Settings
from refimpl.model import quadrature
from refimpl.model.arrays import Array
from refimpl.model.compact import Compact
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import (
    Linearisation,
    dynamics_moments,
    emission_log_density,
    emission_moments,
)
from refimpl.model.results import Records
from refimpl.model.rows import Rows, Site
from refimpl.model.specs import StateSpaceModel


def is_still(model: StateSpaceModel, belief: Any, row: Rows) -> bool:
    """Whether the dynamics return their argument, on which every integrator is exact."""
    program = jax.make_jaxpr(dynamics_moments(JAX, model, row).mean)(belief.mean).jaxpr
    return program.outvars == program.invars


def transition(
    model: StateSpaceModel, settings: Settings, about: Gaussian, row: Rows
) -> Linearisation:
    """The move into `row`, which for the first row is no move."""
    moments = dynamics_moments(JAX, model, row)
    if is_still(model, about, row):
        return Linearisation(1.0, 0.0, row.gaps * moments.covariance(about.mean))
    still = identity_like(about.covariance), jnp.zeros_like(about.mean), 0 * about.covariance
    return lax.cond(
        row.gaps > 0,
        lambda: linearise(settings.method, moments, about),
        lambda: Linearisation(*still),
    )


def update(
    model: StateSpaceModel,
    settings: Settings,
    belief: Any,
    row: Rows,
    linear: Linearisation | None = None,
) -> tuple[Any, Records]:
    """The belief after one row, whose emission is linearised here unless that is given."""
    if linear is None:
        moments = emission_moments(JAX, model, row)
        linear = kalman.relinearise(settings.method, moments, belief, row.y, settings.iterations)
    negative = diagonal(linear.noise) < 0
    linear = linear._replace(offset=jnp.where(negative, jnp.nan, linear.offset))
    if isinstance(belief, Compact):
        return _update_compact(belief, *kalman.observed_part(linear, row.y))
    posterior = kalman.condition(belief, linear, row.y)
    if not settings.evidence:
        return posterior, {}
    part, y = kalman.observed_part(linear, row.y)
    predicted = kalman.push_forward(belief, part)
    stand_in = kalman.log_density(predicted.covariance, y - predicted.mean)
    record = {"gaussian_log_predictives": stand_in}
    if model.emission_log_density is not None:
        record["log_predictives"] = stand_in + lax.cond(
            jnp.all(jnp.isnan(row.y)),
            lambda: jnp.zeros_like(stand_in),
            lambda: _log_correction(model, posterior, part, y, row),
        )
    return posterior, record


def _update_compact(belief: Compact, linear: Linearisation, y: Array) -> tuple[Compact, Records]:
    projection, whiten = (
        compact.project(belief, linear.slope, linear.offset),
        whitener(linear.noise),
    )
    precision = product(whiten.T, whiten)
    stand_in = kalman.log_density(projection.variance + linear.noise, y - projection.mean)
    posterior = compact.absorb(belief, projection, Site(precision, product(precision, y)))
    return posterior, {"gaussian_log_predictives": stand_in}


def _log_correction(
    model: StateSpaceModel, posterior: Gaussian, linear: Linearisation, y: Array, row: Rows
) -> Array:
    units, weights, _ = (t.astype(y.dtype) for t in quadrature.general_rule(len(posterior.mean)))
    states = posterior.mean[:, None] + product(cholesky(posterior.covariance), units.T)
    true = at_points(lambda state: emission_log_density(JAX, model, row, state), states)
    residuals = (y - linear.offset)[:, None] - product(linear.slope, states)
    return JAX.logsumexp(true - kalman.log_density(linear.noise, residuals) + jnp.log(weights))
