"""The Kalman filter on a plain covariance, which is several times quicker than on its root.

Each step watches for the cancellation that a root would avoid. Where it finds any, the mean turns
to NaN, and the pass is run again on roots.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from accel.gaussian import push_forward
from accel.linalg import (
    cholesky,
    diagonal,
    factorise,
    is_covariance,
    log_density,
    outer,
    product,
    weighted_gram,
)
from refimpl.gaussian import Belief, Gaussian, Linearisation
from refimpl.model.arrays import Array, Flags, Matrix, Vector
from refimpl.model.constants import gram_limit


def drift(belief: Belief, transition: Linearisation, is_noise_known: bool) -> Gaussian:
    """`Gaussian.drift`. The noise is checked too, unless it `is_noise_known` to be a covariance."""
    moved = push_forward(belief, transition)
    sound = np.array(True) if is_noise_known else is_covariance(transition.noise)
    if np.ndim(transition.slope):
        sound &= _keeps_digits(belief, transition.slope, diagonal(moved.covariance))
    return guarded(moved, sound)


def condition(
    belief: Belief, linear: Linearisation, y: Vector, seen: Flags
) -> tuple[Gaussian, Array, Flags]:
    """The posterior, y's log density, and whether both are sound. Missing outputs are zeros."""
    slope, offset, noise = linear
    innovation = y - product(slope[:, : len(belief.mean)], belief.mean) - offset
    if noise.ndim == 1:
        return _condition_on_independent(belief, slope, noise, innovation, seen)
    cross = product(slope, belief.covariance)  # Cov[y, z]
    spread = product(cross, slope.T) + noise
    root, whiten = factorise(spread)
    if len(y) == 1:  # one division, where the whitener would take a square root as well
        inverse = _inverse(spread[0, 0])
        mean = belief.mean + cross[0] * (inverse * innovation[0])
        covariance = belief.covariance - inverse * outer(cross[0], cross[0])
        sound = _keeps_digits(belief, slope, noise[0])
    else:
        gain_root = product(whiten, cross)
        mean = belief.mean + product(product(whiten, innovation), gain_root)
        covariance = belief.covariance - product(gain_root.T, gain_root)
        sound = _keeps_digits(belief, slope, diagonal(cholesky(noise)) ** 2) & is_covariance(noise)
    return Gaussian(mean, covariance), log_density(root, whiten, innovation), sound


def guarded(belief: Gaussian, sound: Flags) -> Gaussian:
    """The belief, with a mean of NaN unless it is `sound`."""
    return Gaussian(jnp.where(sound, belief.mean, jnp.nan), belief.covariance)


def _condition_on_independent(
    belief: Belief, slope: Matrix, variances: Vector, innovation: Vector, seen: Flags
) -> tuple[Gaussian, Array, Flags]:
    """In information form, over the white variables of the belief and of the shared noise."""
    size, root = len(belief.mean), cholesky(belief.covariance)
    weights = _inverse(variances)
    # One Gram matrix holds every sum over the outputs.
    sums = weighted_gram(jnp.vstack([slope.T, innovation]), weights)
    is_shared = np.arange(slope.shape[1]) >= size
    extended = jnp.pad(root, (0, int(is_shared.sum()))) + np.diag(is_shared).astype(root.dtype)
    information = product(extended.T, product(sums[:-1, :-1], extended))
    factor, whiten = factorise(jnp.eye(len(extended), dtype=root.dtype) + information)
    new_root = product(extended[:size], whiten.T)
    pull = product(whiten, product(sums[-1, :-1], extended))

    posterior = Gaussian(belief.mean + product(new_root, pull), product(new_root, new_root.T))
    volume = jnp.sum(jnp.log(jnp.where(seen, 2 * math.pi * variances, 1))) / 2
    score = (jnp.sum(pull**2) - sums[-1, -1]) / 2 - volume - jnp.sum(jnp.log(diagonal(factor)))
    terms = diagonal(sums)[:-1] * jnp.sum(extended**2, axis=1)
    sound = (jnp.sum(terms) <= gram_limit(root.dtype)) & jnp.all(~seen | (variances > 0))
    return posterior, score, sound


def _keeps_digits(belief: Belief, slope: Matrix, variances: Vector) -> Flags:
    """Whether these variances stand clear of the rounding in those of slope z."""
    terms = product(slope**2, diagonal(belief.covariance))
    return jnp.all(lax.stop_gradient(terms <= gram_limit(slope.dtype) * variances))


def _inverse(variance: Array) -> Array:
    return jnp.where(variance <= 0, 0, 1 / jnp.where(variance <= 0, 1, variance))
