"""The mirror of `refimpl.integrators`. The reference's classes choose among the twins here."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from accel import gaussian, kalman
from accel.linalg import diagonal, factorise, flushed, inverse_cholesky, product, whitener
from accel.model.arrays import JAX
from accel.model.settings import Settings
from accel.model.twins import register_twin, twin_of
from accel.relinearising import damped_step
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.integrators import EKF, SigmaPoints
from refimpl.methods import Method
from refimpl.model import quadrature
from refimpl.model.arrays import Matrix, Vector
from refimpl.model.checks.rules import checked_linearisation
from refimpl.model.damping import widened
from refimpl.model.families.base import Family
from refimpl.model.families.binary import Bernoulli, Binomial
from refimpl.model.families.categorical import Categorical
from refimpl.model.families.counts import Poisson
from refimpl.model.functions import ConditionalMoments
from refimpl.model.likelihood import Likelihood

Values = TypeVar("Values")


def linearise(integrator: Method, moments: ConditionalMoments, belief: Belief) -> Linearisation:
    """`Integrator.linearise`, by the integrator's twin."""
    twin = twin_of(integrator)
    linear = twin(integrator, moments, belief)
    if twin in (_by_taylor, _by_sigma_points):
        return linear
    linear = checked_linearisation(integrator, linear, len(belief.mean))
    # A twin's own NumPy tables are float64, whatever the caller's precision.
    return Linearisation(*(part.astype(belief.mean.dtype) for part in linear))


def relinearise(
    settings: Settings, moments: ConditionalMoments, prior: Belief, y: Vector
) -> Linearisation:
    """`Integrator.relinearise`."""

    def again(state: tuple[Belief, Linearisation], _: None) -> tuple[tuple, None]:
        about, linear = state
        posterior = kalman.condition(prior, linear, y, is_guarded=False).posterior
        about = damped_step(moments, linear, y, about, posterior)
        linear = linearise(settings.method, moments, widened(JAX, about, prior.variances))
        return (about, linear), None

    linear = linearise(settings.method, moments, prior)
    if settings.iterations == 1:
        return linear
    about: Belief = Gaussian(prior.mean, prior.covariance)
    return lax.scan(again, (about, linear), length=settings.iterations - 1)[0][1]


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
    if isinstance(belief, Gaussian):
        root, whiten = factorise(belief.covariance)
    else:
        root = gaussian.triangular_root(belief)
        whiten = whitener(root)
    points = belief.mean[:, None] + product(root, units.T)
    means, covariances = at_points(lambda z: (moments.mean(z), moments.covariance(z)), points)

    mean = product(means, weights)
    deviations = means - mean[:, None]
    unit_slope = product(deviations, covariance_weights[:, None] * units)
    residuals = deviations - product(unit_slope, units.T)
    # Outputs with no noise, and roots that are nearly singular, come only as square roots.
    if not isinstance(belief, Gaussian):
        reach = abs(belief.mean) + jnp.sqrt(belief.variances)
        sizes = abs(means).max(axis=1) + product(abs(jax.jacfwd(moments.mean)(belief.mean)), reach)
        sizes = jnp.nan_to_num(lax.stop_gradient(sizes), posinf=0)[:, None]
        residuals = flushed(residuals, sizes * abs(weights).sum())
        unit_slope = flushed(unit_slope, sizes * (abs(covariance_weights) @ abs(units)))
    slope = product(unit_slope, whiten)
    offset = mean - product(slope, belief.mean)

    noise = product(covariances, weights)
    if np.any(weights < 0):
        positive = np.maximum(weights, 0)
        cautious = product(covariances, positive / positive.sum())
        variances = noise if noise.ndim == 1 else diagonal(noise)
        noise = jnp.where(jnp.any(variances < 0), cautious, noise)
    if noise.ndim == 1:
        basis = quadrature.misfit_basis(quadrature.Rule(*rule)).astype(mean.dtype)
        return Linearisation(jnp.hstack([slope, product(residuals, basis)]), offset, noise)
    return Linearisation(
        slope, offset, noise + product(residuals * covariance_weights, residuals.T)
    )


register_twin(EKF, _by_taylor)
register_twin(SigmaPoints, _by_sigma_points)  # type: ignore[type-abstract]
