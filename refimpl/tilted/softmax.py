"""Moment matching for the softmax, in O(k^3) for k classes.

With s running through the log-sum-exp of the observed class and then of each rival j in turn,

    softmax(a)[y] = product over j of sigmoid(s - a[j])

exactly. Each factor is one-dimensional, so `scalar` matches it, after which s is linearised in a
for the next. The result is exact for two classes, and for any number as the variance vanishes.
"""

import numpy as np
from scipy.special import entr

from refimpl.gaussian import Site
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.families.binary import Bernoulli
from refimpl.model.likelihood import Likelihood
from refimpl.tilted import scalar


def match_moments(likelihood: Likelihood, mean: Array, covariance: Array) -> tuple[Site, Array]:
    """The site and log Z for predictors N(mean, covariance), of shapes (..., k), (..., k, k)."""
    classes = np.eye(mean.shape[-1])
    weights = np.asarray(likelihood.weight) if likelihood.is_weighted else None
    win = Likelihood(Bernoulli(), np.ones_like(likelihood.y), weights)
    # s = loading . a + constant
    loading, constant = likelihood.family.statistic(NUMPY, likelihood.y), np.zeros(())
    shift, log_z = np.zeros_like(mean), np.zeros(())
    # Factor j is a site on contrasts[j] . a. It takes the square of reductions[j] off Cov[a].
    contrasts, reductions = np.zeros_like(covariance), np.zeros_like(covariance)
    strengths, dilutions = np.zeros_like(mean), np.ones_like(mean)
    with_s = _times(loading, covariance)  # Cov[a, s]

    for j, rival in enumerate(classes):
        is_rival, contrast = likelihood.y != j, loading - rival
        taken = _times(reductions[..., :j, j], reductions[..., :j, :])
        cross = with_s - covariance[..., j, :] + taken
        centre, variance = np.vecdot(contrast, mean) + constant, np.vecdot(contrast, cross)
        site, log_factor = scalar.match_moments(win, centre, np.maximum(variance, 0))
        strength, spread = is_rival * site.precision, 1 + is_rival * site.precision * variance
        alpha = is_rival * (site.shift - strength * centre) / spread
        mean = mean + alpha[..., None] * cross
        shift = shift + (is_rival * site.shift - strength * constant)[..., None] * contrast
        log_z = log_z + is_rival * log_factor
        reduction = np.sqrt(strength / spread)[..., None] * cross
        contrasts[..., j, :] = contrast
        reductions[..., j, :] = reduction
        strengths[..., j] = strength

        # The rival's share of the new log-sum-exp. The earlier factors act through the old one,
        # so their curvature is diluted by the same share.
        share = np.clip(alpha / likelihood.weight, 0, 1)[..., None]
        dilutions[..., :j] *= 1 - share
        # The tangent with that slope, raised by the average gap between it and the curve.
        lift = (entr(share) + entr(1 - share))[..., 0] + np.log(spread) / (2 * likelihood.weight)
        loading, constant = loading - share * contrast, (1 - share[..., 0]) * constant + lift
        with_s = with_s - share * cross - np.vecdot(reduction, loading)[..., None] * reduction

    precision = contrasts.mT @ ((strengths * dilutions)[..., None] * contrasts)
    # Dilution must not move the mean.
    lost = strengths * (1 - dilutions) * _times(mean, contrasts.mT)
    return Site(precision, shift - _times(lost, contrasts)), log_z


def _times(vector: Array, matrix: Array) -> Array:
    return (vector[..., None, :] @ matrix)[..., 0, :]
