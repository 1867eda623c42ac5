"""The mirror of `refimpl.integrators`. The reference's classes choose among the twins here."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from accel import kalman
from accel.linalg import diagonal, factorise, inverse_cholesky, product
from accel.model.arrays import JAX
from accel.model.settings import Settings
from accel.model.twins import register_twin, twin_of
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.integrators import EKF, SigmaPoints
from refimpl.methods import Method
from refimpl.model.arrays import Matrix, Vector
from refimpl.model.checks.rules import checked_linearisation
from refimpl.model.families.base import Family
from refimpl.model.families.binary import Bernoulli, Binomial
from refimpl.model.families.categorical import Categorical
from refimpl.model.families.counts import Poisson
from refimpl.model.functions import ConditionalMoments
from refimpl.model.rows import Likelihood

Values = TypeVar("Values")


def linearise(integrator: Method, moments: ConditionalMoments, belief: Belief) -> Linearisation:
    """`Integrator.linearise`, by the integrator's twin."""
    linear = twin_of(integrator)(integrator, moments, belief)
    linear = checked_linearisation(integrator, linear, len(belief.mean))
    # A twin's own NumPy tables are float64, whatever the caller's precision.
    return Linearisation(*(part.astype(belief.mean.dtype) for part in linear))


def relinearise(
    settings: Settings, moments: ConditionalMoments, prior: Belief, y: Vector
) -> Linearisation:
    """`Integrator.relinearise`."""

    def again(state: tuple[Belief, Linearisation], _: None) -> tuple[tuple, None]:
        about, linear = state
        about = kalman.damped_step(moments, linear, y, about, kalman.condition(prior, linear, y))
        return (about, linearise(settings.method, moments, about)), None

    linear = linearise(settings.method, moments, prior)
    if settings.iterations == 1:
        return linear
    return lax.scan(again, (prior, linear), length=settings.iterations - 1)[0][1]


def site(settings: Settings, likelihood: Likelihood, predictor: Predictor) -> Site:
    """`Integrator.site`."""
    family, (mean, variance) = likelihood.family, predictor
    is_plain_ekf = twin_of(settings.method) is _by_taylor and settings.iterations == 1
    if is_plain_ekf and _is_canonical(family):
        # With a canonical link, the EKF's site is the log likelihood's own expansion.
        precision = likelihood.curvature(mean)
        return Site(precision, likelihood.score(mean) + product(precision, mean))

    moments = ConditionalMoments(
        partial(family.mean, JAX), likelihood.covariance, likelihood.jacobian
    )
    belief = Gaussian(mean.reshape(-1), variance.reshape(mean.size, mean.size))
    y = family.statistic(JAX, likelihood.y).reshape(-1)
    slope, offset, noise = relinearise(settings, moments, belief, y)
    if mean.ndim == 0:
        slope, noise = slope[0, 0], noise[0, 0]
        gain = jnp.where(noise <= 0, 0, slope / jnp.where(noise <= 0, 1, noise))
        return Site(gain * slope, gain * (y - offset)[0])
    whiten = inverse_cholesky(noise)
    slope = product(whiten, slope)
    return Site(product(slope.T, slope), product(slope.T, product(whiten, y - offset)))


def _is_canonical(family: Family) -> bool:
    logit = getattr(family, "link", "logit") == "logit"
    return logit and type(family) in (Bernoulli, Binomial, Categorical, Poisson)


def at_points(function: Callable[[Vector], Values], points: Matrix) -> Values:
    """A function at each column of `points`. Points stay on the last axis, where they vectorise."""
    return jax.vmap(function, in_axes=1, out_axes=-1)(points)


def _by_taylor(integrator: EKF, moments: ConditionalMoments, belief: Belief) -> Linearisation:
    mean, noise = moments.mean(belief.mean), moments.covariance(belief.mean)
    automatic = jax.jacrev if len(mean) < len(belief.mean) else jax.jacfwd
    slope = (moments.jacobian or automatic(moments.mean))(belief.mean)
    return Linearisation(slope, mean - product(slope, belief.mean), noise)


def _by_sigma_points(
    integrator: SigmaPoints, moments: ConditionalMoments, belief: Belief
) -> Linearisation:
    rule = integrator.rule(len(belief.mean))
    units, weights, covariance_weights = (table.astype(belief.mean.dtype) for table in rule)
    root, whiten = factorise(belief.covariance)
    points = belief.mean[:, None] + product(root, units.T)
    means, covariances = at_points(lambda z: (moments.mean(z), moments.covariance(z)), points)

    mean = product(means, weights)
    deviations = means - mean[:, None]
    unit_slope = product(deviations, covariance_weights[:, None] * units)
    slope = product(unit_slope, whiten)

    residuals = deviations - product(unit_slope, units.T)
    misfit = product(residuals * covariance_weights, residuals.T)
    noise = product(covariances, weights)
    if np.any(weights < 0):
        positive = np.maximum(weights, 0)
        cautious = product(covariances, positive / positive.sum())
        noise = jnp.where(jnp.any(diagonal(noise) < 0), cautious, noise)
    return Linearisation(slope, mean - product(slope, belief.mean), noise + misfit)


register_twin(EKF, _by_taylor)
register_twin(SigmaPoints, _by_sigma_points)  # type: ignore[type-abstract]
