"""The mirror of `refimpl.evidence`. A GLM's log Z comes with its site, from `accel.methods`."""

import math
from functools import partial

import jax.numpy as jnp
from jax import lax

from accel import gaussian, kalman
from accel.fast.derivatives import in_forward_mode
from accel.integrators import at_points
from accel.linalg import diagonal, factorise, log_density, product, weighted_gram
from accel.model.arrays import JAX
from refimpl.gaussian import Belief, Linearisation
from refimpl.model import functions, quadrature
from refimpl.model.arrays import Array, Matrix, Vector
from refimpl.model.rows import Rows
from refimpl.models import StateSpaceModel


def log_correction(
    model: StateSpaceModel, posterior: Belief, linear: Linearisation, row: Rows
) -> Array:
    """log E[p(y | z) / N(y; A z + b, R)] under the posterior, or 0 if all of y is missing."""

    def correction() -> Array:
        (slope, offset, noise), y = kalman.observed_part(linear, row.y)
        size = len(posterior.mean)
        units, weights, _ = (table.astype(y.dtype) for table in quadrature.general_rule(size))
        states = posterior.mean[:, None] + product(gaussian.triangular_root(posterior), units.T)
        residuals = (y - offset)[:, None] - product(slope[:, :size], states)
        if noise.ndim == 2:
            linearised = log_density(*factorise(noise), residuals)
        else:
            linearised = _independent_log_density(noise, slope[:, size:], residuals)
        true = _true_log_densities(model, row, states, posterior.mean)
        return JAX.logsumexp(true - linearised + jnp.log(weights))

    return lax.cond(jnp.all(jnp.isnan(row.y)), lambda: jnp.zeros((), row.y.dtype), correction)


def _true_log_densities(
    model: StateSpaceModel, row: Rows, states: Matrix, centre: Vector
) -> Vector:
    """log p(y | state) at each column of `states`, over the components of y that are seen."""
    seen = ~jnp.isnan(row.y)
    # A missing component is given a likely value, so that its discarded term has a finite gradient.
    likely = functions.emission_moments(JAX, model, row.inputs, row.y, centre).mean(centre)
    filled = jnp.where(seen, row.y, lax.stop_gradient(likely))
    terms = at_points(partial(functions.log_density_terms, JAX, model, row.inputs, filled), states)
    if len(terms) == len(seen):
        return jnp.sum(jnp.where(seen[:, None], terms, 0), axis=0)

    def summed(model: StateSpaceModel, row: Rows, state: Vector) -> Array:
        return functions.log_density_terms(JAX, model, row.inputs, row.y, state)[0]

    # A density that sums its own terms has to see the NaN, in order to leave it out.
    partly = partial(at_points, partial(in_forward_mode, summed, model, row), states)
    return lax.cond(jnp.all(seen), lambda: terms[0], partly)


def _independent_log_density(variances: Vector, shared: Matrix, residuals: Matrix) -> Vector:
    free = variances > 0
    weights = jnp.where(free, 1 / jnp.where(free, variances, 1), 0)
    distances = product(weights, residuals**2)
    volume = jnp.sum(jnp.log(jnp.where(free, 2 * math.pi * variances, 1))) / 2
    if shared.size:
        identity = jnp.eye(shared.shape[1], dtype=shared.dtype)
        root, whiten = factorise(identity + weighted_gram(shared.T, weights))
        distances -= jnp.sum(product(product(whiten, shared.T * weights), residuals) ** 2, axis=0)
        volume += jnp.sum(jnp.log(diagonal(root)))
    return -distances / 2 - volume
