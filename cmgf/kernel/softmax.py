"""The loops of `refimpl.tilted.softmax`: moment matching for one row of k classes.

A label's factors make a chain, in which each step waits for the one before. A prediction needs the
chain of every label, so each step is taken for all in turn, and the processor overlaps them.
"""

import math
from collections.abc import Callable

from cmgf.arrays import Array3, Matrix, Vector
from cmgf.kernel.buffers import CHAIN_PLANES, SHARED_PLANES
from cmgf.kernel.labels import Matched
from cmgf.kernel.linalg import clear
from cmgf.kernel.native import head, inlined, jitable
from cmgf.kernel.vectors import add_scaled, dot, set_scaled

# Matches a logistic label of 1, given its weight, its predictor's mean and variance, and scratch.
WinRule = Callable[[float, float, float, Vector], Matched]
EDGES = 3  # one of the shared planes of the scratch array
# The planes of a chain, the rows of the plane that holds vectors, and the places in its last row.
_LOADINGS, _REDUCTIONS, _VECTORS = range(CHAIN_PLANES)
_MEAN, _LOADING, _WITH_S, _PULLS, _STRENGTHS, _SHARES, _NUMBERS = range(7)
_CONSTANT, _LOG_Z, _CENTRE, _VARIANCE = range(4)


@jitable
def match_factors(
    match_win: WinRule,
    first_label: int,
    chains: int,
    weight: float,
    prior: Vector,
    covariance: Matrix,
    room: Array3,
) -> None:
    """For so many labels, match the factor against each rival. See `log_z` and `collect_site`."""
    classes = len(prior)
    for chain in range(chains):
        _begin(room, chain, first_label + chain, prior, covariance)
    for step in range(classes - 1):
        for chain in range(chains):
            label = first_label + chain
            _project(room, chain, label, step + (step >= label), covariance)
        for chain in range(chains):
            _match(room, chain, step + (step >= first_label + chain), match_win, weight)
        for chain in range(chains):
            rival = step + (step >= first_label + chain)
            _absorb(room, chain, rival, weight, classes, step == classes - 2)


@inlined
def _plane(chain: int, plane: int) -> int:
    return SHARED_PLANES + CHAIN_PLANES * chain + plane


@inlined
def _begin(room: Array3, chain: int, label: int, prior: Vector, covariance: Matrix) -> None:
    vectors = room[_plane(chain, _VECTORS)]
    set_scaled(vectors[_MEAN], 1.0, prior)
    set_scaled(vectors[_WITH_S], 1.0, covariance[label])
    set_scaled(vectors[_LOADING], 0.0, prior)
    vectors[_LOADING, label] = 1.0
    vectors[_NUMBERS, _CONSTANT] = vectors[_NUMBERS, _LOG_Z] = 0.0


@inlined
def _project(room: Array3, chain: int, label: int, j: int, covariance: Matrix) -> None:
    """Find the moments of s - a[j], whose contrast is the loading less 1 at j."""
    reductions, vectors = room[_plane(chain, _REDUCTIONS)], room[_plane(chain, _VECTORS)]
    classes, numbers = len(covariance), vectors[_NUMBERS]
    loading, cross = head(vectors[_LOADING], classes), head(reductions[j], classes)
    set_scaled(room[_plane(chain, _LOADINGS), j], 1.0, loading)
    set_scaled(cross, 1.0, head(vectors[_WITH_S], classes))
    add_scaled(cross, -1.0, covariance[j])
    for i in range(j):
        if i != label:
            add_scaled(cross, reductions[i, j], head(reductions[i], classes))
    numbers[_CENTRE] = dot(loading, vectors[_MEAN]) - vectors[_MEAN, j] + numbers[_CONSTANT]
    numbers[_VARIANCE] = dot(loading, cross) - cross[j]


@inlined
def _match(room: Array3, chain: int, j: int, match_win: WinRule, weight: float) -> None:
    vectors = room[_plane(chain, _VECTORS)]
    centre, variance = vectors[_NUMBERS, _CENTRE], max(vectors[_NUMBERS, _VARIANCE], 0.0)
    strength, pull, log_factor = match_win(weight, centre, variance, room[EDGES, 0])
    vectors[_STRENGTHS, j], vectors[_PULLS, j] = strength, pull
    vectors[_NUMBERS, _LOG_Z] += log_factor


@inlined
def _absorb(room: Array3, chain: int, j: int, weight: float, classes: int, is_last: bool) -> None:
    """Move the mean by rival j's factor, and linearise s for the next."""
    vectors = room[_plane(chain, _VECTORS)]
    numbers, cross = vectors[_NUMBERS], head(room[_plane(chain, _REDUCTIONS), j], classes)
    strength, variance = vectors[_STRENGTHS, j], numbers[_VARIANCE]
    spread = 1 + strength * variance
    alpha = (vectors[_PULLS, j] - strength * numbers[_CENTRE]) / spread
    share = vectors[_SHARES, j] = min(max(alpha / weight, 0.0), 1.0)
    vectors[_PULLS, j] -= strength * numbers[_CONSTANT]
    add_scaled(vectors[_MEAN], alpha, cross)
    if is_last:
        return
    set_scaled(vectors[_LOADING], 1 - share, head(vectors[_LOADING], classes))
    vectors[_LOADING, j] = share
    lift = _entropy(share) + _entropy(1 - share) + math.log(spread) / (2 * weight)
    numbers[_CONSTANT] = (1 - share) * numbers[_CONSTANT] + lift
    with_new_s = (1 - share) * variance + cross[j]
    add_scaled(vectors[_WITH_S], -share - strength / spread * with_new_s, cross)
    set_scaled(cross, math.sqrt(strength / spread), cross)


@inlined
def log_z(room: Array3, chain: int) -> float:
    """The log probability of a label whose chain `match_factors` has left in `room`."""
    return room[_plane(chain, _VECTORS), _NUMBERS, _LOG_Z]


@inlined
def collect_site(label: int, room: Array3, precision: Matrix, shift: Vector) -> None:
    """Write the product of the first chain's factors as one site."""
    contrasts, vectors = room[_plane(0, _LOADINGS)], room[_plane(0, _VECTORS)]
    classes = len(shift)
    clear(shift)
    for c in range(classes):
        clear(precision[c])
        contrasts[c, c] = -1.0
    dilution = 1.0
    for j in range(classes - 1, -1, -1):
        if j == label:
            continue
        contrast, strength = head(contrasts[j], classes), vectors[_STRENGTHS, j]
        lost = strength * (1 - dilution) * dot(contrast, vectors[_MEAN])
        add_scaled(shift, vectors[_PULLS, j] - lost, contrast)
        for c in range(classes):
            if contrast[c]:
                add_scaled(precision[c], strength * dilution * contrast[c], contrast)
        dilution *= 1 - vectors[_SHARES, j]


@inlined
def _entropy(p: float) -> float:
    return -p * math.log(p) if p > 0 else 0.0
