"""The mirror of `refimpl.tilted.scalar`.

The mode and the nodes are found outside the gradient. The rules hold wherever those lie, so
their gradients are the integrals' own.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from accel.model.arrays import JAX
from accel.tilted import labels
from refimpl.gaussian import Site
from refimpl.model import quadrature
from refimpl.model.arrays import Array, Flags
from refimpl.model.families.binary import Bernoulli
from refimpl.model.families.normal import Normal
from refimpl.model.likelihood import Likelihood
from refimpl.model.tilting import has_fallen, site_from_derivatives


def match_moments(likelihood: Likelihood, mean: Array, variance: Array) -> tuple[Site, Array]:
    """The site and log Z, by the best rule for the family."""
    family = likelihood.family
    if type(family) is Bernoulli and not likelihood.is_weighted:
        return labels.match_moments(family.link, likelihood.y, mean, variance)
    if type(family) is Normal:
        return _quadratic(likelihood, mean, variance, likelihood.y)
    (y, weights, trials), m, v = lax.stop_gradient((likelihood.given, mean, variance))
    frozen = Likelihood(lax.stop_gradient(family), y, weights, trials, JAX)
    mode = _mode(frozen, m, v)
    return lax.cond(
        _is_narrow(frozen, v, mode),
        lambda: _hermite(likelihood, mean, variance, mode),
        lambda: _panels(likelihood, mean, variance, mode, _edges(frozen, m, v, mode)),
    )


def _is_narrow(likelihood: Likelihood, variance: Array, mode: Array) -> Flags:
    width = variance / (1 + variance * likelihood.curvature(mode))
    sd = jnp.sqrt(jnp.minimum(width, 1))
    skew = width * abs(likelihood.curvature(mode + sd) - likelihood.curvature(mode - sd))
    return (width <= quadrature.NARROW_VARIANCE) & (skew <= quadrature.NARROW_SKEW)


def _quadratic(
    likelihood: Likelihood, mean: Array, variance: Array, centre: Array
) -> tuple[Site, Array]:
    score, curvature = likelihood.score(centre), likelihood.curvature(centre)
    gap, spread = centre - mean, 1 + curvature * variance
    exponent = (variance * score**2 - 2 * score * gap - curvature * gap**2) / (2 * spread)
    log_z = likelihood.log_density(centre) + exponent - jnp.log(spread) / 2
    return Site(curvature, score + curvature * centre), log_z


def _hermite(
    likelihood: Likelihood, mean: Array, variance: Array, mode: Array
) -> tuple[Site, Array]:
    site, log_z = _quadratic(likelihood, mean, variance, mode)
    score, curvature = likelihood.score(mode), site.precision
    width = variance / (1 + curvature * variance)
    centre = mode + (variance * score - (mode - mean)) / (1 + curvature * variance)
    nodes, weights = (t.astype(mean.dtype) for t in quadrature.hermite(quadrature.NARROW_ORDER))
    a = centre + nodes * jnp.sqrt(jnp.maximum(width, JAX.limits(width).tiny))
    step = a - mode

    expansion = likelihood.log_density(mode) + score * step - curvature * step**2 / 2
    remainder = likelihood.log_density(a) - expansion
    largest = lax.stop_gradient(jnp.max(remainder))
    terms = weights * jnp.exp(remainder - largest)
    total = jnp.sum(terms)
    slope = likelihood.score(a) - score + curvature * step
    alpha = jnp.sum(terms * slope) / total
    beta = jnp.sum(terms * (likelihood.curvature(a) - curvature - (slope - alpha) ** 2)) / total
    extra = site_from_derivatives(alpha, beta, 1 - beta * width, centre)
    site = Site(jnp.maximum(curvature + extra.precision, 0), site.shift + extra.shift)
    return site, log_z + largest + jnp.log(total)


def _log_integrand(
    likelihood: Likelihood, mean: Array, variance: Array, mode: Array, step: Array
) -> Array:
    """The log of the tilted density at mode + step, less its value at the mode."""
    gaussian = -step * (step + 2 * (mode - mean)) / (2 * variance)
    return likelihood.log_density(mode + step) - likelihood.log_density(mode) + gaussian


def _edges(likelihood: Likelihood, mean: Array, variance: Array, mode: Array) -> Array:
    """The panels' edges, in order, as steps from the mode."""
    tables = (quadrature.LEVELS, quadrature.SIDES, quadrature.BENDS)
    levels, sides, bends = (table.astype(mean.dtype) for table in tables)

    def bisect(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        near, far = bracket
        middle = jnp.sqrt(near * far)
        inside = _log_integrand(likelihood, mean, variance, mode, sides * middle) > -levels
        return jnp.where(inside, middle, near), jnp.where(inside, far, middle)

    start = jnp.full_like(levels, 1e-3), 1.01 * jnp.sqrt(2 * levels * variance)
    far = lax.fori_loop(0, quadrature.LEVEL_BISECTIONS, bisect, start)[1]
    inner = jnp.clip(bends + (likelihood.bend() - mode), -far[0], far[-1])
    edges = jnp.concatenate([sides * far, jnp.zeros(1, far.dtype), inner])
    # Sorted by counting, because XLA's sort does not fit in a kernel.
    index = np.arange(len(edges))
    before = jnp.where(index < index[:, None], edges <= edges[:, None], edges < edges[:, None])
    return jnp.sum(jnp.where(before.sum(axis=1) == index[:, None], edges, 0), axis=1)


def _panels(
    likelihood: Likelihood, mean: Array, variance: Array, mode: Array, edges: Array
) -> tuple[Site, Array]:
    widths = (edges[1:] - edges[:-1])[:, None]
    steps = edges[:-1, None] + widths * quadrature.PANEL_NODES.astype(mean.dtype)
    heights = jnp.exp(_log_integrand(likelihood, mean, variance, mode, steps))
    terms = widths * quadrature.PANEL_WEIGHTS.astype(mean.dtype) * heights
    total = terms.sum()
    move = (terms * steps).sum() / total
    tilted_variance = (terms * (steps - move) ** 2).sum() / total

    precision = jnp.maximum(1 / tilted_variance - 1 / variance, 0)
    shift = precision * (mode + move) + (mode - mean + move) / variance
    log_gaussian = -((mode - mean) ** 2) / (2 * variance) - jnp.log(2 * math.pi * variance) / 2
    return Site(precision, shift), likelihood.log_density(mode) + log_gaussian + jnp.log(total)


class _Search(NamedTuple):
    a: Array
    step: Array  # Newton's, from a
    is_searching: Flags
    low: Array
    high: Array
    last_length: Array
    steps: int


def _mode(likelihood: Likelihood, mean: Array, variance: Array) -> Array:
    def newton_step(a: Array) -> tuple[Array, Flags]:
        spread = 1 + variance * likelihood.curvature(a)
        step = (variance * likelihood.score(a) - (a - mean)) / spread
        rounding = 4 * JAX.limits(a).eps * abs(a)
        rounding = jnp.where(spread > 2, jnp.minimum(rounding, 0.01), rounding)
        tolerance = 1e-3 * jnp.minimum(jnp.sqrt(variance / spread), 1) + rounding
        is_lost = ~jnp.isfinite(step + spread) & (a != mean)
        is_outward = (abs(a - mean) > quadrature.MODE_TRUST) & (step * (a - mean) > 0)
        is_lost |= lax.cond(
            is_outward, lambda: has_fallen(likelihood, mean, variance, a), lambda: False
        )
        step = jnp.where(is_lost, jnp.where(a < mean, jnp.inf, -jnp.inf), step)
        return step, is_lost | (abs(step) > tolerance)

    def advance(state: _Search) -> _Search:
        a, step, _, low, high, previous, count = state
        low, high = jnp.where(step > 0, a, low), jnp.where(step < 0, a, high)
        newton = (low <= a + step) & (a + step <= high) & (abs(step) < previous / 2)
        a = lax.cond(
            newton, lambda: a + step, lambda: jnp.sinh((jnp.arcsinh(low) + jnp.arcsinh(high)) / 2)
        )
        return _Search(a, *newton_step(a), low, high, abs(step), count + 1)

    reach = mean + 2 * variance * likelihood.score(mean)
    bracket = jnp.minimum(mean, reach), jnp.maximum(mean, reach)
    start = _Search(mean, *newton_step(mean), *bracket, jnp.full_like(mean, jnp.inf), 0)
    limit = quadrature.MODE_ITERATIONS
    return lax.while_loop(lambda s: s.is_searching & (s.steps < limit), advance, start).a
