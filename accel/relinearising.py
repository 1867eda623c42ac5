"""The mirror of `refimpl.relinearising`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from accel.gaussian import triangular_root
from accel.kalman import observed_part
from accel.linalg import inverse_cholesky, product, whitener
from refimpl.gaussian import Belief, Gaussian, Linearisation
from refimpl.model.arrays import Array, Flags, Scalar, Vector
from refimpl.model.constants import AMBIGUITY_GRID, STEP_LADDER, STEP_SLACK
from refimpl.model.functions import ConditionalMoments


def damped_step(
    moments: ConditionalMoments,
    linear: Linearisation,
    y: Vector,
    start: Belief,
    target: Belief,
    longest: Scalar = 1.0,
) -> Gaussian:
    """Move from `start`, where `linear` was made, toward the posterior `target` that it gave."""
    move, misfits = target.mean - start.mean, _misfits(moments, linear, y, start.mean)
    distance = jnp.sum(product(inverse_cholesky(target.covariance), move) ** 2)

    def cost(step: Array) -> Array:
        true, linearised = misfits(step * move)
        return (1 - step) ** 2 * distance + true - linearised

    steps = longest * STEP_LADDER.astype(move.dtype)
    costs = lax.stop_gradient(jax.vmap(cost)(steps))
    costs = jnp.where(jnp.isnan(costs), jnp.inf, costs)
    step = jnp.max(jnp.where(costs <= costs.min() + STEP_SLACK, steps, 0))
    covariance = (1 - step) * start.covariance + step * target.covariance
    return Gaussian(start.mean + step * move, covariance)


def is_ambiguous(
    moments: ConditionalMoments, linear: Linearisation, y: Vector, prior: Belief, posterior: Belief
) -> Flags:
    """Whether y has two explanations within the prior's reach."""
    move = posterior.mean - prior.mean
    squared_length = jnp.sum(product(whitener(triangular_root(prior)), move) ** 2)
    unit = move * lax.rsqrt(jnp.where(squared_length > 0, squared_length, 1))
    misfits = _misfits(moments, linear, y, prior.mean)
    heights = jax.vmap(lambda place: misfits(place * unit)[0])(AMBIGUITY_GRID.astype(move.dtype))
    heights = jnp.nan_to_num(heights, nan=jnp.finfo(move.dtype).max)
    # Running minima, by masks, since a scan of them would not fit in a kernel.
    is_before = np.tri(len(heights), dtype=bool)
    before, after = (
        jnp.where(mask, heights, jnp.inf).min(axis=1) for mask in (is_before, is_before.T)
    )
    return jnp.any(heights - jnp.maximum(before, after) > STEP_SLACK)


def _misfits(
    moments: ConditionalMoments, linear: Linearisation, y: Vector, start: Vector
) -> Callable[[Vector], tuple[Array, Array]]:
    seen = ~jnp.isnan(y)
    (slope, offset, noise), y = observed_part(linear, y)
    slope = slope[:, : len(start)]
    residual, origin = y - product(slope, start) - offset, moments.mean(start)
    whiten = inverse_cholesky(noise) if noise.ndim == 2 else None

    def squared(residual: Vector) -> Array:
        if whiten is None:
            return jnp.sum(residual**2 / jnp.where(noise > 0, noise, jnp.inf))
        return jnp.sum(product(whiten, residual) ** 2)

    def misfits(move: Vector) -> tuple[Array, Array]:
        change = jnp.where(seen, moments.mean(start + move) - origin, 0)
        return squared(residual - change), squared(residual - product(slope, move))

    return misfits
