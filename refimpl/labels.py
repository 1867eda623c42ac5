"""Moment matching for a label of 0 or 1, with the arguments and results of `tilted`.

By symmetry, a label of 0 is a label of 1 whose predictor has the other sign. Terms run along
the last axis, where a row's sum has the same bits whichever other rows are with it.
"""

from math import erfc, exp, log, pi, sqrt

import numpy as np
from scipy.special import erfcx

from refimpl.model import quadrature
from refimpl.model.arrays import Array
from refimpl.model.links import LINKS
from refimpl.model.quadrature import LABEL_MEAN, LABEL_ORDER, LABEL_VARIANCE
from refimpl.model.rows import Site

# log Z, with alpha = dlogZ/dmean and beta = -d2logZ/dmean2.
Derivatives = tuple[Array, Array, Array]

_NODES = np.transpose(quadrature.hermite(LABEL_ORDER)).tolist()
_TERMS = [(w, s**-2) for w, s in np.transpose(quadrature.PROBIT_MIXTURES["logit"]).tolist()]


def match_moments(link: str, y: Array, mean: Array, variance: Array) -> tuple[Site, Array]:
    """The site and log Z of one label or of many."""
    if link == "logit" and isinstance(mean, float) and not np.ndim(y):
        return match_one(float(y), mean, variance)
    sign, variance = 2 * y - 1, np.asarray(variance)
    signed = sign * mean
    narrow = (variance <= LABEL_VARIANCE) & (abs(signed) <= LABEL_MEAN) & (link == "logit")
    if narrow.all():
        log_z, alpha, beta = _by_nodes(signed, variance)
    elif not narrow.any():
        log_z, alpha, beta = _by_probits(link, signed, variance)
    else:
        log_z, alpha, beta = found = np.empty((3, len(signed)))
        found[:, narrow] = _by_nodes(signed[narrow], variance[narrow])
        found[:, ~narrow] = _by_probits(link, signed[~narrow], variance[~narrow])
    beta = np.maximum(beta, 0)
    shrink = np.maximum(1 - beta * variance, 1 / (1 + LINKS[link].steepest * variance))
    return Site.from_derivatives(sign * alpha, beta, shrink, mean), log_z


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


def match_one(y: float, mean: float, variance: float) -> tuple[Site, float]:
    """`match_moments` for one logistic label, in plain floats: a tenth of the time of arrays."""
    sign, mean, variance = 2 * y - 1, float(mean), float(variance)
    narrow = variance <= LABEL_VARIANCE and abs(mean) <= LABEL_MEAN
    log_z, alpha, beta = (_one_by_nodes if narrow else _one_by_probits)(sign * mean, variance)
    beta = max(beta, 0.0)
    shrink = max(1 - beta * variance, 1 / (1 + variance / 4))
    return Site.from_derivatives(sign * alpha, beta, shrink, mean), log_z


def _one_by_nodes(mean: float, variance: float) -> Derivatives:
    sd, total, first, second = sqrt(variance), 0.0, 0.0, 0.0
    for node, weight in _NODES:
        odds = exp(node * sd + mean)
        q = 1.0 / (1.0 + odds)
        term = weight * odds * q
        total += term
        first += term * q
        second += term * q * q
    alpha = first / total
    return log(total), alpha, alpha * alpha - (2 * second - first) / total


def _one_by_probits(mean: float, variance: float) -> Derivatives:
    reflect = mean < -variance / 2
    centre = -mean - variance if reflect else mean
    if not centre > -20 * sqrt(1 + variance):  # the terms would underflow
        return _by_probits("logit", np.float64(mean), np.float64(variance))
    total, first, second, root_half = 0.0, 0.0, 0.0, sqrt(0.5)
    for weight, inverse_square in _TERMS:
        slope = 1.0 / sqrt(inverse_square + variance)
        z = slope * centre
        density = weight * slope * exp(-0.5 * z * z)
        total += weight * erfc(-root_half * z)
        first += density
        second += density * slope * z
    alpha = sqrt(2 / pi) * first / total
    log_z = log(total / 2) + (mean + variance / 2 if reflect else 0.0)
    return log_z, 1 - alpha if reflect else alpha, alpha**2 + sqrt(2 / pi) * second / total
