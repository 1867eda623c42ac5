"""The mirror of `refimpl.kalman`. Missing components are masked, since shapes are fixed."""

import jax
import jax.numpy as jnp
from jax import lax

from accel.linalg import inverse_cholesky, outer, product, symmetrised
from refimpl.gaussian import Belief, Gaussian, Linearisation
from refimpl.model.arrays import Array, Scalar
from refimpl.model.constants import STEP_LADDER, STEP_SLACK
from refimpl.model.functions import ConditionalMoments


def condition(belief: Belief, linear: Linearisation, y: Array) -> Gaussian:
    """The belief given y, whose NaN components are missing, in Joseph's form."""
    (slope, offset, noise), y = observed_part(linear, y)
    cross = product(slope, belief.covariance)
    spread = product(cross, slope.T) + noise
    if len(y) == 1:
        gain = cross.T * jnp.where(spread <= 0, 0, 1 / jnp.where(spread <= 0, 1, spread))
    else:
        whiten = inverse_cholesky(spread)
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


def damped_step(
    moments: ConditionalMoments,
    linear: Linearisation,
    y: Array,
    start: Belief,
    target: Belief,
    longest: Scalar = 1.0,
) -> Gaussian:
    """Move from `start`, where `linear` was made, toward the posterior `target` that it gave."""
    seen = ~jnp.isnan(y)
    part, y = observed_part(linear, y)
    whiten, move = inverse_cholesky(part.noise), target.mean - start.mean
    distance = jnp.sum(product(inverse_cholesky(target.covariance), move) ** 2)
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
