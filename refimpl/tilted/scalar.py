"""Moment matching in one dimension.

The tilted distribution is p(y | a) N(a; mean, variance) / Z. Each function here returns log Z and
the site that gives N(mean, variance) the tilted distribution's mean and variance. Arguments may
hold many rows; quadrature nodes run along a new leading axis.
"""

import numpy as np

from refimpl.gaussian import Site
from refimpl.model import quadrature
from refimpl.model.arrays import Array, Flags
from refimpl.model.families.binary import Bernoulli
from refimpl.model.families.normal import Normal
from refimpl.model.likelihood import Likelihood
from refimpl.model.tilting import has_fallen, site_from_derivatives
from refimpl.tilted import labels


def match_moments(likelihood: Likelihood, mean: Array, variance: Array) -> tuple[Site, Array]:
    """The site and log Z, by the best rule for the family."""
    family = likelihood.family
    if type(family) is Bernoulli and not likelihood.is_weighted:
        return labels.match_moments(family.link, likelihood.y, mean, variance)
    if type(family) is Normal:
        return _quadratic(likelihood, mean, variance, likelihood.y)
    mode = _mode(likelihood, mean, variance)
    narrow = _is_narrow(likelihood, variance, mode)
    if narrow.all():
        return _hermite(likelihood, mean, variance, mode)
    if not narrow.any():
        return _panels(likelihood, mean, variance, mode)
    precision, shift, log_z = np.empty((3, len(mode)))
    for rule, rows in ((_hermite, narrow), (_panels, ~narrow)):
        result = rule(likelihood.take(rows), mean[rows], variance[rows], mode[rows])
        (precision[rows], shift[rows]), log_z[rows] = result
    return Site(precision, shift), log_z


def _is_narrow(likelihood: Likelihood, variance: Array, mode: Array) -> Flags:
    """Whether the tilted distribution is so narrow and so little skewed as to be nearly normal."""
    width = variance / (1 + variance * likelihood.curvature(mode))
    sd = np.sqrt(np.minimum(width, 1))
    skew = width * abs(likelihood.curvature(mode + sd) - likelihood.curvature(mode - sd))
    return (width <= quadrature.NARROW_VARIANCE) & (skew <= quadrature.NARROW_SKEW)


def _quadratic(
    likelihood: Likelihood, mean: Array, variance: Array, centre: Array
) -> tuple[Site, Array]:
    """The closed form for the log likelihood's second-order expansion about `centre`."""
    score, curvature = likelihood.score(centre), likelihood.curvature(centre)
    gap, spread = centre - mean, 1 + curvature * variance
    exponent = (variance * score**2 - 2 * score * gap - curvature * gap**2) / (2 * spread)
    log_z = likelihood.log_density(centre) + exponent - np.log(spread) / 2
    return Site(curvature, score + curvature * centre), log_z


def _hermite(
    likelihood: Likelihood, mean: Array, variance: Array, mode: Array
) -> tuple[Site, Array]:
    """The expansion about the mode, corrected by Gauss-Hermite quadrature of what it leaves out."""
    site, log_z = _quadratic(likelihood, mean, variance, mode)
    score, curvature = likelihood.score(mode), site.precision
    width = variance / (1 + curvature * variance)
    centre = mode + (variance * score - (mode - mean)) / (1 + curvature * variance)
    nodes, weights = quadrature.hermite(quadrature.NARROW_ORDER)
    a = centre + np.multiply.outer(nodes, np.sqrt(width))
    step = a - mode

    expansion = likelihood.log_density(mode) + score * step - curvature * step**2 / 2
    remainder = likelihood.log_density(a) - expansion
    largest = remainder.max(axis=0)
    terms = (np.exp(remainder - largest).T * weights).T
    total = terms.sum(axis=0)
    # Moments come from derivatives of the remainder, which stay accurate as the width vanishes.
    slope = likelihood.score(a) - score + curvature * step
    alpha = (terms * slope).sum(axis=0) / total
    beta = (terms * (likelihood.curvature(a) - curvature - (slope - alpha) ** 2)).sum(0) / total
    extra = site_from_derivatives(alpha, beta, 1 - beta * width, centre)
    site = Site(np.maximum(curvature + extra.precision, 0), site.shift + extra.shift)
    return site, log_z + largest + np.log(total)


@np.errstate(over="ignore")  # far out, a density may underflow by way of an infinite exponent
def _panels(
    likelihood: Likelihood, mean: Array, variance: Array, mode: Array
) -> tuple[Site, Array]:
    """Gauss-Legendre panels, with edges that follow both the Gaussian and the likelihood."""
    peak = likelihood.log_density(mode)

    def log_integrand(step: Array) -> Array:
        gaussian = -step * (step + 2 * (mode - mean)) / (2 * variance)
        return likelihood.log_density(mode + step) - peak + gaussian

    # Bisect, on a log scale, for the distances at which the integrand has fallen by each level.
    ones = np.ones_like(mode)
    levels = np.multiply.outer(quadrature.LEVELS, ones)
    sides = np.multiply.outer(quadrature.SIDES, ones)
    near, far = np.full_like(levels, 1e-3), 1.01 * np.sqrt(2 * levels * variance)
    for _ in range(quadrature.LEVEL_BISECTIONS):
        middle = np.sqrt(near * far)
        inside = log_integrand(sides * middle) > -levels
        near, far = np.where(inside, middle, near), np.where(inside, far, middle)
    bends = np.add.outer(quadrature.BENDS, likelihood.bend() - mode)
    edges = np.sort(np.concatenate([sides * far, [0 * ones], bends.clip(-far[0], far[-1])]), axis=0)

    widths = np.diff(edges, axis=0)
    steps = edges[:-1] + np.multiply.outer(quadrature.PANEL_NODES, widths)
    terms = np.multiply.outer(quadrature.PANEL_WEIGHTS, widths) * np.exp(log_integrand(steps))
    total = terms.sum(axis=(0, 1))
    move = (terms * steps).sum(axis=(0, 1)) / total
    tilted_variance = (terms * (steps - move) ** 2).sum(axis=(0, 1)) / total

    precision = np.maximum(1 / tilted_variance - 1 / variance, 0)
    shift = precision * (mode + move) + (mode - mean + move) / variance
    log_gaussian = -((mode - mean) ** 2) / (2 * variance) - np.log(2 * np.pi * variance) / 2
    return Site(precision, shift), peak + log_gaussian + np.log(total)


@np.errstate(all="ignore")
def _mode(likelihood: Likelihood, mean: Array, variance: Array) -> Array:
    """The root of variance score(a) = a - mean, by Newton's method kept inside a bracket.

    Where Newton leaves the bracket or crawls, as it does down an exponential, the step is a
    bisection of asinh(a), which finds the order of magnitude first. So it is where a step went
    so far past the root that the formulas overflow, or are clamped and slope the wrong way.
    """
    a = mean + np.zeros_like(likelihood.y)
    reach = a + 2 * variance * likelihood.score(a)
    low, high = np.minimum(a, reach), np.maximum(a, reach)
    previous = np.full_like(a, np.inf)
    for _ in range(quadrature.MODE_ITERATIONS):
        spread = 1 + variance * likelihood.curvature(a)
        step = (variance * likelihood.score(a) - (a - mean)) / spread
        # On an exponential a step is 1 however far the root is, so rounding cannot excuse it.
        rounding = np.minimum(2**-50 * abs(a), np.where(spread > 2, 0.01, np.inf))
        tolerance = 1e-3 * np.minimum(np.sqrt(variance / spread), 1) + rounding
        is_lost = ~np.isfinite(step + spread) & (a != mean)
        is_outward = (abs(a - mean) > quadrature.MODE_TRUST) & (step * (a - mean) > 0)
        if is_outward.any():
            is_lost |= is_outward & has_fallen(likelihood, mean, variance, a)
        step = np.where(is_lost, np.copysign(np.inf, mean - a), step)
        searching = is_lost | (abs(step) > tolerance)
        if not searching.any():
            break
        low, high = np.where(step > 0, a, low), np.where(step < 0, a, high)
        newton = (low <= a + step) & (a + step <= high) & (abs(step) < previous / 2)
        proposal = np.where(newton, a + step, np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2))
        a, previous = np.where(searching, proposal, a), abs(step)
    return a
