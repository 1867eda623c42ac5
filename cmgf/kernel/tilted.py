"""The loops of `refimpl.tilted.scalar`: moment matching for a row that has one predictor."""

import math

import numpy as np

from cmgf.arrays import Vector
from cmgf.kernel.families import Likelihood, curvature, log_density, score, xp
from cmgf.kernel.labels import Matched
from cmgf.kernel.native import inlined, jitable
from refimpl.model import quadrature
from refimpl.model.quadrature import BENDS, LEVELS, PANEL_NODES, PANEL_WEIGHTS, SIDES

_NODES, _NODE_WEIGHTS = quadrature.hermite(quadrature.NARROW_ORDER)
# In a tall table most rows are so narrow that four nodes give the same answer, to 1e-10. That takes
# a slight skew, and a slight kurtosis, which is about the curvature times the width squared.
_FEW_NODES, _FEW_WEIGHTS = quadrature.hermite(4)
_SLIGHT_WIDTH, _SLIGHT_SKEW, _SLIGHT_KURTOSIS = 5e-3, 1e-3, 1e-5


@jitable
def match_moments(likelihood: Likelihood, mean: float, variance: float, edges: Vector) -> Matched:
    """The site of a row whose predictor is N(mean, variance), and log Z. `edges` is scratch."""
    mode = _mode(likelihood, mean, variance)
    bend = curvature(likelihood, mode)
    width = variance / (1 + variance * bend)
    sd = math.sqrt(min(width, 1.0))
    skew = width * abs(curvature(likelihood, mode + sd) - curvature(likelihood, mode - sd))
    if not (width <= quadrature.NARROW_VARIANCE and skew <= quadrature.NARROW_SKEW):
        return _panels(likelihood, mean, variance, mode, edges)
    nodes, weights = _NODES, _NODE_WEIGHTS
    if width <= _SLIGHT_WIDTH and skew <= _SLIGHT_SKEW and bend * width**2 <= _SLIGHT_KURTOSIS:
        nodes, weights = _FEW_NODES, _FEW_WEIGHTS
    return _hermite(likelihood, mean, variance, mode, nodes, weights)


@inlined
def quadratic(likelihood: Likelihood, mean: float, variance: float, centre: float) -> Matched:
    """The closed form for the log likelihood's second-order expansion about `centre`."""
    slope, bend = score(likelihood, centre), curvature(likelihood, centre)
    gap, spread = centre - mean, 1 + bend * variance
    exponent = (variance * slope**2 - 2 * slope * gap - bend * gap**2) / (2 * spread)
    log_z = log_density(likelihood, centre) + exponent - math.log(spread) / 2
    return bend, slope + bend * centre, log_z


@inlined
def _hermite(
    likelihood: Likelihood,
    mean: float,
    variance: float,
    mode: float,
    nodes: Vector,
    weights: Vector,
) -> Matched:
    bend, shift, log_z = quadratic(likelihood, mean, variance, mode)
    slope, peak = score(likelihood, mode), log_density(likelihood, mode)
    width = variance / (1 + bend * variance)
    centre = mode + (variance * slope - (mode - mean)) / (1 + bend * variance)
    total = first = second = 0.0
    for i in range(len(nodes)):
        a = centre + nodes[i] * math.sqrt(width)
        step = a - mode
        remainder = log_density(likelihood, a) - (peak + slope * step - bend * step**2 / 2)
        # A concave density cannot pass its tangent, so any more than this is rounding.
        term = weights[i] * math.exp(min(remainder, bend * step**2 / 2))
        remainder_slope = score(likelihood, a) - slope + bend * step
        total += term
        first += term * remainder_slope
        second += term * (curvature(likelihood, a) - bend - remainder_slope**2)
    alpha = first / total
    beta = second / total + alpha**2
    shrink = 1 - beta * width
    precision = max(bend + beta / shrink, 0.0)
    return precision, shift + (alpha + beta * centre) / shrink, log_z + math.log(total)


@inlined
def _panels(
    likelihood: Likelihood, mean: float, variance: float, mode: float, edges: Vector
) -> Matched:
    peak, pull = log_density(likelihood, mode), 2 * (mode - mean)
    for i in range(len(LEVELS)):
        near, far = 1e-3, 1.01 * math.sqrt(2 * LEVELS[i] * variance)
        for _ in range(quadrature.LEVEL_BISECTIONS):
            middle = math.sqrt(near * far)
            step = SIDES[i] * middle
            height = log_density(likelihood, mode + step) - step * (step + pull) / (2 * variance)
            if height - peak > -LEVELS[i]:
                near = middle
            else:
                far = middle
        edges[i] = SIDES[i] * far
    bend = likelihood.family.bend(xp, likelihood.y) - mode
    for i in range(len(BENDS)):
        edges[len(LEVELS) + i] = min(max(BENDS[i] + bend, edges[0]), edges[len(LEVELS) - 1])
    panels = len(LEVELS) + len(BENDS)
    edges[panels] = 0.0
    _sort(edges, panels + 1)

    total = first = second = 0.0
    for panel in range(panels):
        width = edges[panel + 1] - edges[panel]
        for i in range(len(PANEL_NODES) if width else 0):
            step = edges[panel] + PANEL_NODES[i] * width
            height = log_density(likelihood, mode + step) - step * (step + pull) / (2 * variance)
            term = PANEL_WEIGHTS[i] * width * math.exp(height - peak)
            total += term
            first += term * step
            second += term * step**2
    # The steps count from the mode, which is within two deviations of the mean: little cancels.
    move = first / total
    precision = max(1 / (second / total - move**2) - 1 / variance, 0.0)
    shift = precision * (mode + move) + (mode - mean + move) / variance
    log_gaussian = -((mode - mean) ** 2) / (2 * variance) - math.log(2 * math.pi * variance) / 2
    return precision, shift, peak + log_gaussian + math.log(total)


@jitable
def _sort(values: Vector, count: int) -> None:
    for i in range(1, count):
        for j in range(i, 0, -1):
            if values[j] < values[j - 1]:
                values[j], values[j - 1] = values[j - 1], values[j]


@inlined
def _mode(likelihood: Likelihood, mean: float, variance: float) -> float:
    a = mean
    reach = a + 2 * variance * score(likelihood, a)
    low, high, previous = min(a, reach), max(a, reach), np.inf
    for _ in range(quadrature.MODE_ITERATIONS):
        spread = 1 + variance * curvature(likelihood, a)
        step = (variance * score(likelihood, a) - (a - mean)) / spread
        rounding = min(2.0**-50 * abs(a), 0.01 if spread > 2 else np.inf)
        if not abs(step) > 1e-3 * min(math.sqrt(variance / spread), 1.0) + rounding:
            break
        if step > 0:
            low = a
        else:
            high = a
        if low <= a + step <= high and abs(step) < previous / 2:
            a += step
        else:
            a = math.sinh((math.asinh(low) + math.asinh(high)) / 2)
        previous = abs(step)
    return a
