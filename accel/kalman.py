"""The mirror of `refimpl.kalman`. Missing components are masked, since shapes are fixed."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from accel.arrays import JAX
from accel.integrators import linearise
from accel.linalg import diagonal, factorise, outer, product, symmetrised, whitener
from refimpl.model.arrays import Array
from refimpl.model.constants import STEP_LADDER, STEP_SLACK
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import ConditionalMoments, Linearisation, as_matrix


def push_forward(belief: Gaussian, linear: Linearisation) -> Gaussian:
    """The distribution of slope z + offset + noise."""
    slope, offset, noise = linear.slope, linear.offset, as_matrix(JAX, linear.noise)
    if np.ndim(slope) == 0:
        return Gaussian(slope * belief.mean + offset, slope**2 * belief.covariance + noise)
    covariance = symmetrised(product(slope, product(belief.covariance, slope.T)) + noise)
    return Gaussian(product(slope, belief.mean) + offset, covariance)


def condition(belief: Gaussian, linear: Linearisation, y: Array) -> Gaussian:
    """The belief given y, whose NaN components are missing, in Joseph's form."""
    (slope, offset, noise), y = observed_part(linear, y)
    cross = product(slope, belief.covariance)
    spread = product(cross, slope.T) + noise
    if len(y) == 1:
        gain = cross.T * jnp.where(spread <= 0, 0, 1 / jnp.where(spread <= 0, 1, spread))
    else:
        whiten = whitener(spread)
        gain = product(product(whiten, cross).T, whiten)
    reduced = belief.covariance - product(gain, cross)
    covariance = reduced - product(product(reduced, slope.T) - product(gain, noise), gain.T)
    mean = belief.mean + product(gain, y - product(slope, belief.mean) - offset)
    return Gaussian(mean, symmetrised(covariance))


def observed_part(linear: Linearisation, y: Array) -> tuple[Linearisation, Array]:
    """The model and y, with zeros for the missing components."""
    seen = ~jnp.isnan(y)
    slope, offset = jnp.where(seen[:, None], linear.slope, 0), jnp.where(seen, linear.offset, 0)
    noise = jnp.where(outer(seen, seen), linear.noise, 0)
    return Linearisation(slope, offset, noise), jnp.where(seen, y, 0)


def log_density(covariance: Array, residuals: Array) -> Array:
    """log N(residual; 0, covariance) along the first axis, over the components that are free."""
    root, whiten = factorise(covariance)
    scales = diagonal(root) * math.sqrt(2 * math.pi)
    volume = jnp.sum(jnp.log(jnp.where(scales == 0, 1, scales)))
    return -jnp.sum(product(whiten, residuals) ** 2, axis=0) / 2 - volume


def relinearise(
    integrator: Any, moments: ConditionalMoments, prior: Gaussian, y: Array, iterations: int
) -> Linearisation:
    """Linearise about the prior, then again and again about the posterior that results."""

    def again(state: tuple[Gaussian, Linearisation], _: None) -> tuple[Any, None]:
        about, linear = state
        about = damped_step(moments, linear, y, about, condition(prior, linear, y))
        return (about, linearise(integrator, moments, about)), None

    linear = linearise(integrator, moments, prior)
    if iterations == 1:
        return linear
    return lax.scan(again, (prior, linear), length=iterations - 1)[0][1]


def damped_step(
    moments: ConditionalMoments,
    linear: Linearisation,
    y: Array,
    start: Gaussian,
    target: Gaussian,
    longest: Array = 1.0,
) -> Gaussian:
    """Move from `start`, where `linear` was made, toward the posterior `target` that it gave."""
    seen = ~jnp.isnan(y)
    part, y = observed_part(linear, y)
    whiten, move = whitener(part.noise), target.mean - start.mean
    distance = jnp.sum(product(whitener(target.covariance), move) ** 2)
    residual = y - product(part.slope, start.mean) - part.offset
    origin = moments.mean(start.mean)

    def cost(step: Array) -> Array:
        change = jnp.where(seen, moments.mean(start.mean + step * move) - origin, 0)
        true = product(whiten, residual - change)
        linearised = product(whiten, residual - step * product(part.slope, move))
        return (1 - step) ** 2 * distance + jnp.sum(true**2) - jnp.sum(linearised**2)

    steps = longest * STEP_LADDER.astype(move.dtype)
    costs = lax.stop_gradient(jax.vmap(cost)(steps))
    costs = jnp.where(jnp.isnan(costs), jnp.inf, costs)
    step = jnp.max(jnp.where(costs <= costs.min() + STEP_SLACK, steps, 0))
    covariance = (1 - step) * start.covariance + step * target.covariance
    return Gaussian(start.mean + step * move, covariance)
