"""The mirror of `refimpl.sites`."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jax import lax

from accel import kalman, kernel, softmax, tilted
from accel.arrays import JAX
from accel.linalg import identity_like, product, symmetrised, whitener
from refimpl.integrators import EKF
from refimpl.methods import MomentMatching, Settings
from refimpl.model.arrays import Array
from refimpl.model.binary import Bernoulli, Binomial
from refimpl.model.categorical import Categorical
from refimpl.model.counts import Poisson
from refimpl.model.family import Family
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import predictor_moments
from refimpl.model.rows import Likelihood, Rows, Site


def match_moments(likelihood: Likelihood, mean: Array, variance: Array) -> tuple[Site, Array]:
    """One row's moment-matched site and log predictive probability."""
    rule = softmax if likelihood.family.predictor_shape else tilted
    site, log_z = rule.match_moments(likelihood, mean, variance)
    return likelihood.silenced_site(site), likelihood.silenced(log_z)


def compute(
    settings: Settings, family: Family, row: Rows, mean: Array, variance: Array
) -> tuple[Site, Array]:
    """One row's site when its predictor is N(mean, variance), and its evidence if wanted."""
    likelihood = Likelihood(JAX, family, row)
    if isinstance(settings.method, MomentMatching):
        return match_moments(likelihood, mean, variance)
    log_z = match_moments(likelihood, mean, variance)[1] if settings.evidence else None
    if isinstance(settings.method, EKF) and settings.iterations == 1 and _is_canonical(family):
        # With a canonical link, the EKF's site is the log likelihood's own expansion.
        precision = likelihood.curvature(mean)
        site = Site(precision, likelihood.score(mean) + product(precision, mean))
        return likelihood.silenced_site(site), log_z
    predictor = Gaussian(mean.reshape(-1), variance.reshape(mean.size, mean.size))
    y = likelihood.family.statistic(JAX, likelihood.y).reshape(-1)
    moments = predictor_moments(likelihood)
    slope, offset, noise = kalman.relinearise(
        settings.method, moments, predictor, y, settings.iterations
    )
    if mean.ndim == 0:
        slope, noise = slope[0, 0], noise[0, 0]
        gain = jnp.where(noise <= 0, 0, slope / jnp.where(noise <= 0, 1, noise))
        site = Site(gain * slope, gain * (y - offset)[0])
    else:
        whiten = whitener(noise)
        slope = product(whiten, slope)
        site = Site(product(slope.T, slope), product(slope.T, product(whiten, y - offset)))
    return likelihood.silenced_site(site), log_z


def _is_canonical(family: Family) -> bool:
    logit = getattr(family, "link", "logit") == "logit"
    return logit and type(family) in (Bernoulli, Binomial, Categorical, Poisson)


def compute_all(
    family: Family, rows: Rows, means: Array, variances: Array, settings: Settings | None = None
) -> tuple[Site, Array]:
    """`compute` for many rows, each on its own; by default, moment matching."""
    settings = settings or Settings(MomentMatching())
    rows = replace(rows, inputs=None, noise=None)

    def one(row: Rows, mean: Array, variance: Array) -> tuple[Site, Array]:
        flat = Site(jnp.zeros_like(variance), jnp.zeros_like(mean))
        nothing = flat, jnp.zeros((), mean.dtype) if wants_evidence else None
        work = partial(compute, settings, family, row, mean, variance)
        return lax.cond(jnp.isnan(row.y), lambda: nothing, work)

    wants_evidence = settings.evidence or isinstance(settings.method, MomentMatching)
    return kernel.map_rows(one, rows, means, variances)


def cavities(sites: Site, means: Array, variances: Array) -> tuple[Array, Array]:
    """Each row's predictor with its own site divided out."""
    gradients = slopes(sites, means)
    if means.ndim == 1:
        variances = variances / leftover(sites, variances)
        return means - variances * gradients, variances
    variances = symmetrised(jnp.linalg.solve(leftover(sites, variances), variances))
    return means - jnp.sum(variances * gradients[:, None], axis=-1), variances


def leftover(sites: Site, variances: Array) -> Array:
    """I - V precision: the share of each predictor's precision that is not its own site's."""
    if variances.ndim == 1:
        return jnp.maximum(1 - variances * sites.precision, 64 * JAX.limits(variances).eps)
    return identity_like(variances) - product(variances, sites.precision)


def slopes(sites: Site, means: Array) -> Array:
    """The gradient of each log site at its predictor's mean."""
    if means.ndim == 1:
        return sites.shift - sites.precision * means
    return sites.shift - jnp.sum(sites.precision * means[:, None], axis=-1)


def evidence(
    sites: Site, means: Array, variances: Array, cavity_means: Array, log_z: Array
) -> Array:
    """Each row's part in EP's log evidence."""
    pull, share = slopes(sites, means) * (means - cavity_means), leftover(sites, variances)
    if means.ndim == 1:
        return log_z + (pull - jnp.log(share)) / 2
    return log_z + (pull.sum(axis=1) - jnp.linalg.slogdet(share)[1]) / 2
