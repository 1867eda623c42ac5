"""Moment matching for a softmax whose k predictors are independent, in O(k), with a diagonal site.

As a function of a[c], class c's probability is sigmoid(a[c] - s), where s is the log-sum-exp of the
other classes. So each class faces a rough Gaussian for its s, in a match of `labels`. Then every s
is moved by one amount, which makes the probabilities sum to 1 and so mends most of that roughness.

The result is exact for two classes, and for any number as the variances vanish. The classes run
along the last axis, and `variances` is shaped like `mean`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from refimpl.gaussian import Predictor, Site
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.families.binary import Bernoulli
from refimpl.model.likelihood import Likelihood
from refimpl.model.quadrature import CLASS_DAMPING, CLASS_STEPS, CLASS_TEMPERING
from refimpl.tilted import labels, scalar


class Contest(NamedTuple):
    """How each class stands against all the others. Each array is (..., k)."""

    margins: Array  # the mean of a[c] - s
    slopes: Array  # of the class's log odds, in its mean
    log_probabilities: Array


def contest(mean: Array, variances: Array) -> Contest:
    """Set each class against the rest, for predictors N(mean, diag(variances))."""
    others = _log_sum_of_others(mean, variances)
    margins = mean - others.mean
    log_odds, slopes = _log_odds(margins, variances + others.variance)

    # Newton's method for the rise in s at which the log of the total probability is 0.
    for _ in range(CLASS_STEPS):
        chances = expit(log_odds)
        total = chances.sum(axis=-1, keepdims=True)
        # Where one class is certain, the total hardly moves. The damping keeps that step finite.
        fall = np.sum(chances * (1 - chances + CLASS_DAMPING) * slopes, axis=-1, keepdims=True)
        rise = np.log(total) * total / fall
        margins, log_odds = margins - rise, log_odds - rise * slopes
    return Contest(margins, slopes, log_softmax(log_expit(log_odds), axis=-1))


def match_moments(likelihood: Likelihood, mean: Array, variances: Array) -> tuple[Site, Array]:
    """The site, with its precision as a diagonal, (..., k), and weight x log P(y) for log Z."""
    is_label = likelihood.family.statistic(NUMPY, likelihood.y) == 1
    margins, slopes, log_probabilities = contest(mean, variances)

    # The label's margin d = a[y] - s falls with each rival's predictor, by that rival's share in s.
    shares = softmax(np.where(is_label, -np.inf, log_probabilities + np.log(slopes)), axis=-1)
    loadings = is_label - shares
    parts = loadings**2 * variances
    centre, variance = np.sum(margins, axis=-1, where=is_label), parts.sum(axis=-1)
    weights = np.asarray(likelihood.weight) if likelihood.is_weighted else None
    win = Likelihood(Bernoulli(), np.ones_like(likelihood.y), weights)
    (strength, pull), _ = scalar.match_moments(win, centre, variance)
    alpha = (pull - strength * centre) / (1 + strength * variance)

    # Each class sees the site on d through the noise of the other classes. A rival also has the
    # curvature of s. The loadings sum to 0, so the slopes alpha x loading do too.
    strength, alpha = strength[..., None], alpha[..., None]
    through_margin = loadings**2 * strength / (1 + strength * (variance[..., None] - parts))
    precision = through_margin + np.maximum(alpha, 0) * shares * (1 - shares) * slopes
    shift = alpha * loadings * (1 + precision * variances) + precision * mean
    log_z = likelihood.weight * np.sum(log_probabilities, axis=-1, where=is_label)
    site = Site(likelihood.masked(precision, 1), likelihood.masked(shift, 1))
    return site, likelihood.masked(log_z)


def _log_sum_of_others(mean: Array, variances: Array) -> Predictor:
    """For each class, a Gaussian for s.

    Doubt lets a class with a low mean win, as a temperature T would. So s has the mean
    T log sum exp(mean / T). Its variance is that of an average of the predictors, by weights that
    are those terms, each times its class's own 1 / T so that one vague class cannot blur the rest.
    """
    sharpness = (1 + CLASS_TEMPERING * variances) ** -0.5
    temperature = np.sum(softmax(mean, axis=-1) * sharpness**2, axis=-1, keepdims=True) ** -0.5
    highest = mean.max(axis=-1, keepdims=True)
    scores = (mean - highest) / temperature
    log_weights = scores + np.log(sharpness)
    with np.errstate(divide="ignore"):  # a variance may be 0
        log_squares = _log_sums_without_each(2 * log_weights + np.log(variances))
    variance = np.exp(log_squares - 2 * _log_sums_without_each(log_weights))
    return Predictor(highest + temperature * _log_sums_without_each(scores), variance)


def _log_sums_without_each(logs: Array) -> Array:
    """Entry c is log sum exp of all the other entries: of those before c, and those after it."""
    nothing = np.full_like(logs[..., :1], -np.inf)
    before = np.logaddexp.accumulate(np.concatenate([nothing, logs[..., :-1]], -1), axis=-1)
    after = np.logaddexp.accumulate(np.concatenate([nothing, logs[..., :0:-1]], -1), axis=-1)
    return np.logaddexp(before, after[..., ::-1])


def _log_odds(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The log odds of a logistic label whose predictor is N(mean, variance), and their slope."""
    # Only the less likely outcome has a probability whose complement keeps its digits.
    log_z, alpha, _ = labels.derivatives("logit", -abs(mean), variance)
    complement = -np.expm1(log_z)
    return np.sign(mean) * (np.log(complement) - log_z), alpha / complement
