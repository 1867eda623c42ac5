"""Moment matching for a label of 0 or 1, with the arguments and results of `scalar`.

By symmetry, a label of 0 is a label of 1 whose predictor has the other sign. The terms of
each sum run along the last axis.
"""

from math import pi, sqrt

import numpy as np
from scipy.special import erfcx

from refimpl.gaussian import Site
from refimpl.model import quadrature
from refimpl.model.arrays import Array
from refimpl.model.families.binary import LINKS
from refimpl.model.quadrature import LABEL_MEAN, LABEL_ORDER, LABEL_VARIANCE
from refimpl.model.tilting import site_from_derivatives

# log Z, with alpha = dlogZ/dmean and beta = -d2logZ/dmean2.
Derivatives = tuple[Array, Array, Array]


def match_moments(link: str, y: Array, mean: Array, variance: Array) -> tuple[Site, Array]:
    """The site and log Z of one label or of many."""
    sign, variance = 2 * y - 1, np.asarray(variance)
    log_z, alpha, beta = derivatives(link, sign * mean, variance)
    beta = np.maximum(beta, 0)
    shrink = np.maximum(1 - beta * variance, 1 / (1 + LINKS[link].steepest * variance))
    return site_from_derivatives(sign * alpha, beta, shrink, mean), log_z


def derivatives(link: str, mean: Array, variance: Array) -> Derivatives:
    """The log probability of a 1, and its derivatives."""
    narrow = (variance <= LABEL_VARIANCE) & (abs(mean) <= LABEL_MEAN) & (link == "logit")
    if narrow.all():
        return _by_nodes(mean, variance)
    if not narrow.any():
        return _by_probits(link, mean, variance)
    log_z, alpha, beta = found = np.empty((3, *mean.shape))
    found[:, narrow] = _by_nodes(mean[narrow], variance[narrow])
    found[:, ~narrow] = _by_probits(link, mean[~narrow], variance[~narrow])
    return log_z, alpha, beta


def _by_nodes(mean: Array, variance: Array) -> Derivatives:
    """Gauss-Hermite sums of the logistic p, and of its derivatives p q and p q (q - p)."""
    nodes, weights = quadrature.hermite(LABEL_ORDER)
    odds = np.exp(np.sqrt(variance)[..., None] * nodes + mean[..., None])
    q = 1 / (1 + odds)
    p = odds * q
    total, slopes = np.vecdot(p, weights), p * q
    alpha = np.vecdot(slopes, weights) / total
    return np.log(total), alpha, alpha**2 - np.vecdot(slopes * (q - p), weights) / total


def _by_probits(link: str, mean: Array, variance: Array) -> Derivatives:
    """With F(a) = sum_k w_k Phi(s_k a), Z = sum_k w_k Phi(s_k mean / sqrt(1 + s_k^2 variance))."""
    weights, scales = quadrature.PROBIT_MIXTURES[link]
    # The mixture has no relative accuracy in the logistic's left tail. The identity
    # Z(mean) = exp(mean + variance / 2) Z(-mean - variance) moves the integral out of it.
    reflect = (link == "logit") & (mean < -variance / 2)
    centre = np.where(reflect, -mean - variance, mean)

    slopes = 1 / np.sqrt(variance[..., None] + scales**-2.0)
    z = slopes * centre[..., None]
    # Dividing every term by exp(-offset) keeps the largest from underflowing.
    offset = np.minimum(z[..., -1], 0) ** 2 / 2
    bell = np.exp(offset[..., None] - z**2 / 2)
    tail = bell * erfcx(abs(z) / sqrt(2)) / 2
    density = slopes * bell / sqrt(2 * pi)
    total = np.vecdot(np.where(z < 0, tail, 1 - tail), weights)
    alpha = np.vecdot(density, weights) / total
    beta = alpha**2 + np.vecdot(density * slopes * z, weights) / total
    log_z = np.log(total) - offset + np.where(reflect, mean + variance / 2, 0)
    return log_z, np.where(reflect, 1 - alpha, alpha), beta
