"""The mirror of `refimpl.evidence`. A GLM's log Z comes with its site, from `accel.methods`."""

import math

import jax.numpy as jnp
from jax import lax

from accel import kalman
from accel.gaussian import push_forward
from accel.integrators import at_points
from accel.linalg import cholesky, diagonal, factorise, product
from accel.model.arrays import JAX
from refimpl.gaussian import Belief, Linearisation
from refimpl.model import quadrature
from refimpl.model.arrays import Array, Matrix, Vector
from refimpl.model.functions import emission_log_density
from refimpl.model.records import Records
from refimpl.model.rows import Rows
from refimpl.models import StateSpaceModel


def state_space_scores(
    model: StateSpaceModel, belief: Belief, posterior: Belief, linear: Linearisation, row: Rows
) -> Records:
    """The log probability of a row's y: as a Gaussian, and by the model's density if it has one."""
    part, y = kalman.observed_part(linear, row.y)
    predicted = push_forward(belief, part)
    gaussian = log_density(predicted.covariance, y - predicted.mean)
    scores = {"gaussian_log_predictives": gaussian}
    if model.has_evidence:
        scores["log_predictives"] = gaussian + lax.cond(
            jnp.all(jnp.isnan(row.y)),
            lambda: jnp.zeros_like(gaussian),
            lambda: _log_correction(model, posterior, part, y, row),
        )
    return scores


def log_density(covariance: Matrix, residuals: Array) -> Array:
    """log N(residual; 0, covariance) along the first axis, over the components that are free."""
    root, whiten = factorise(covariance)
    scales = diagonal(root) * math.sqrt(2 * math.pi)
    volume = jnp.sum(jnp.log(jnp.where(scales == 0, 1, scales)))
    return -jnp.sum(product(whiten, residuals) ** 2, axis=0) / 2 - volume


def _log_correction(
    model: StateSpaceModel, posterior: Belief, linear: Linearisation, y: Vector, row: Rows
) -> Array:
    units, weights, _ = (t.astype(y.dtype) for t in quadrature.general_rule(len(posterior.mean)))
    states = posterior.mean[:, None] + product(cholesky(posterior.covariance), units.T)
    true = at_points(lambda z: emission_log_density(JAX, model, row.inputs, row.y, z), states)
    residuals = (y - linear.offset)[:, None] - product(linear.slope, states)
    return JAX.logsumexp(true - log_density(linear.noise, residuals) + jnp.log(weights))
