"""The loops of `refimpl.tilted.softmax`: moment matching for one row of k classes."""

import math
from collections.abc import Callable

from cmgf.arrays import Array3, Matrix, Vector
from cmgf.kernel.labels import Matched
from cmgf.kernel.linalg import clear
from cmgf.kernel.native import inlined, jitable
from cmgf.kernel.vectors import add_scaled, dot, set_scaled

# Matches a logistic label of 1, given its weight, its predictor's mean and variance, and scratch.
WinRule = Callable[[float, float, float, Vector], Matched]
# The planes of the scratch array, and the rows of the plane that holds vectors.
_CONTRASTS, _REDUCTIONS, _VECTORS, EDGES = range(4)
_MEAN, _LOADING, _WITH_S, _SHIFT, _STRENGTHS, _DILUTIONS = range(6)


@jitable
def match_factors(
    match_win: WinRule, label: int, weight: float, prior: Vector, covariance: Matrix, room: Array3
) -> float:
    """Match the label's factor against each rival in turn. Returns log Z; see `collect_site`."""
    contrasts, reductions, vectors = room[_CONTRASTS], room[_REDUCTIONS], room[_VECTORS]
    classes = len(prior)
    mean, loading, with_s = vectors[_MEAN], vectors[_LOADING], vectors[_WITH_S]
    shift, strengths, dilutions = vectors[_SHIFT], vectors[_STRENGTHS], vectors[_DILUTIONS]
    for c in range(classes):
        mean[c], with_s[c] = prior[c], covariance[label, c]
        loading[c] = shift[c] = strengths[c] = reductions[label, c] = 0.0
        dilutions[c] = 1.0
    loading[label] = 1.0
    constant = log_z = 0.0

    for j in range(classes):
        if j == label:
            continue
        contrast, cross = contrasts[j][:classes], reductions[j][:classes]
        for c in range(classes):
            contrast[c], cross[c] = loading[c], with_s[c] - covariance[j, c]
        contrast[j] -= 1
        for i in range(j):
            add_scaled(cross, reductions[i, j], reductions[i][:classes])
        centre, variance = dot(contrast, mean) + constant, dot(contrast, cross)
        strength, pull, log_factor = match_win(weight, centre, max(variance, 0.0), room[EDGES, 0])
        spread = 1 + strength * variance
        alpha = (pull - strength * centre) / spread
        share = min(max(alpha / weight, 0.0), 1.0)
        for c in range(classes):
            mean[c] += alpha * cross[c]
            shift[c] += (pull - strength * constant) * contrast[c]
            loading[c] -= share * contrast[c]
            dilutions[c] *= 1 - share if c < j else 1.0
        lift = _entropy(share) + _entropy(1 - share) + math.log(spread) / (2 * weight)
        constant = (1 - share) * constant + lift
        add_scaled(with_s, -share - strength / spread * dot(cross, loading), cross)
        set_scaled(cross, math.sqrt(strength / spread), cross)
        strengths[j] = strength
        log_z += log_factor
    return log_z


@inlined
def collect_site(label: int, room: Array3, precision: Matrix, shift: Vector) -> None:
    """Write the product of the factors that `match_factors` left in `room` as one site."""
    vectors, classes = room[_VECTORS], len(shift)
    for c in range(classes):
        shift[c] = vectors[_SHIFT, c]
        clear(precision[c])
    for j in range(classes):
        if j == label:
            continue
        contrast = room[_CONTRASTS, j][:classes]
        strength, dilution = vectors[_STRENGTHS, j], vectors[_DILUTIONS, j]
        add_scaled(shift, -strength * (1 - dilution) * dot(contrast, vectors[_MEAN]), contrast)
        for c in range(classes):
            if contrast[c]:
                add_scaled(precision[c], strength * dilution * contrast[c], contrast)


@inlined
def _entropy(p: float) -> float:
    return -p * math.log(p) if p > 0 else 0.0
