"""Sites: how a method turns one row's likelihood into a Gaussian factor in its predictor."""

import numpy as np

from refimpl import kalman, softmax, tilted
from refimpl.linalg import cholesky, symmetrised, whitener
from refimpl.methods import MomentMatching, Settings
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import predictor_moments
from refimpl.model.rows import Likelihood, Site


def match_moments(likelihood: Likelihood, mean: Array, variance: Array) -> tuple[Site, Array]:
    """The moment-matched site and the log predictive probability, of one row or of many."""
    rule = softmax if likelihood.family.predictor_shape else tilted
    site, log_z = rule.match_moments(likelihood, mean, variance)
    return likelihood.silenced_site(site), likelihood.silenced(log_z)


def compute(
    settings: Settings, likelihood: Likelihood, mean: Array, variance: Array
) -> tuple[Site, Array]:
    """One row's site when its predictor is N(mean, variance), and its evidence if wanted."""
    if isinstance(settings.method, MomentMatching):
        return match_moments(likelihood, mean, variance)
    log_z = match_moments(likelihood, mean, variance)[1] if settings.evidence else None
    predictor = Gaussian(np.atleast_1d(mean), np.atleast_2d(variance))
    y = np.atleast_1d(likelihood.family.statistic(NUMPY, likelihood.y))
    moments = predictor_moments(likelihood)
    linear = kalman.relinearise(settings.method, moments, predictor, y, settings.iterations)
    # N(y; A a + b, R) as a factor in a has precision A' R^-1 A and shift A' R^-1 (y - b).
    whiten = whitener(cholesky(linear.noise))
    slope, residual = whiten @ linear.slope, whiten @ (y - linear.offset)
    precision, shift = slope.T @ slope, slope.T @ residual
    site = Site(precision.reshape(np.shape(variance)), shift.reshape(np.shape(mean)))
    return likelihood.silenced_site(site), log_z


def cavities(sites: Site, means: Array, variances: Array) -> tuple[Array, Array]:
    """Each row's predictor with its own site divided out: what all the other rows say of it."""
    gradients = slopes(sites, means)
    if means.ndim == 1:
        variances = variances / leftover(sites, variances)
        return means - variances * gradients, variances
    variances = symmetrised(np.linalg.solve(leftover(sites, variances), variances))
    return means - np.vecdot(variances, gradients[:, None]), variances


def leftover(sites: Site, variances: Array) -> Array:
    """I - V precision: the share of each predictor's precision that is not its own site's."""
    if variances.ndim == 1:
        return np.maximum(1 - variances * sites.precision, 64 * np.finfo(float).eps)
    return np.eye(variances.shape[-1]) - variances @ sites.precision


def slopes(sites: Site, means: Array) -> Array:
    """The gradient of each log site at its predictor's mean."""
    if means.ndim == 1:
        return sites.shift - sites.precision * means
    return sites.shift - np.vecdot(sites.precision, means[:, None])


def evidence(
    sites: Site, means: Array, variances: Array, cavity_means: Array, log_z: Array
) -> Array:
    """Each row's part in EP's log evidence: log Z + (g' V g - log det(leftover)) / 2.

    Z and V are the row's predictive probability and predictor variance given the other rows,
    and g is its site's slope at the posterior mean.
    """
    pull, share = slopes(sites, means) * (means - cavity_means), leftover(sites, variances)
    if means.ndim == 1:
        return log_z + (pull - np.log(share)) / 2
    return log_z + (pull.sum(axis=1) - np.linalg.slogdet(share)[1]) / 2
