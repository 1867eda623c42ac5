"""The mirror of `refimpl.integrators`, whose classes hold the settings."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from accel.linalg import diagonal, factorise, product
from refimpl.integrators import EKF, SigmaPoints
from refimpl.model.arrays import Array
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import ConditionalMoments, Linearisation


def linearise(
    integrator: EKF | SigmaPoints, moments: ConditionalMoments, belief: Gaussian
) -> Linearisation:
    """The linear model that stands in for `moments` where `belief` has its mass."""
    if isinstance(integrator, EKF):
        mean, noise = moments.mean(belief.mean), moments.covariance(belief.mean)
        automatic = jax.jacrev if len(mean) < len(belief.mean) else jax.jacfwd
        slope = (moments.jacobian or automatic(moments.mean))(belief.mean)
    else:
        mean, slope, noise = _by_sigma_points(integrator, moments, belief)
    return Linearisation(slope, mean - product(slope, belief.mean), noise)


def at_points(function: Callable, points: Array) -> Array:
    """A function at each column of `points`. Points stay on the last axis, where they vectorise."""
    return jax.vmap(function, in_axes=1, out_axes=-1)(points)


def _by_sigma_points(
    integrator: SigmaPoints, moments: ConditionalMoments, belief: Gaussian
) -> tuple[Array, Array, Array]:
    rule = integrator.rule(len(belief.mean))
    units, weights, covariance_weights = (table.astype(belief.mean.dtype) for table in rule)
    root, whiten = factorise(belief.covariance)
    points = belief.mean[:, None] + product(root, units.T)
    means, covariances = at_points(lambda z: (moments.mean(z), moments.covariance(z)), points)

    mean = product(means, weights)
    deviations = means - mean[:, None]
    unit_slope = product(deviations, covariance_weights[:, None] * units)
    residuals = deviations - product(unit_slope, units.T)
    misfit = product(residuals * covariance_weights, residuals.T)
    noise = product(covariances, weights)
    if np.any(weights < 0):
        positive = np.maximum(weights, 0)
        cautious = product(covariances, positive / positive.sum())
        noise = jnp.where(jnp.any(diagonal(noise) < 0), cautious, noise)
    return mean, product(unit_slope, whiten), noise + misfit
