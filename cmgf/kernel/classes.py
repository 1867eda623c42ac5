"""The loops of `refimpl.tilted.classes`: a softmax whose predictors are independent, in O(k).

The records' `variances` and `precisions` hold the diagonals alone, as (rows, members, k, 1).
"""

import math

from numba.extending import register_jitable

from cmgf.arrays import Array3, Matrix, Vector
from cmgf.kernel import labels
from cmgf.kernel.elementary import exp
from cmgf.kernel.layout import Records
from cmgf.kernel.native import OPTIONS, inlined, jitable
from cmgf.kernel.restraint import NEGLIGIBLE_SHARE
from cmgf.kernel.softmax import EDGES, WinRule
from refimpl.model.quadrature import CLASS_DAMPING, CLASS_STEPS, CLASS_TEMPERING

# Two planes of the scratch array, with their rows: what `_contest` finds, and its working.
_FOUND, _WORKING = range(2)
_MARGINS, _SLOPES, _LOG_ODDS, _CHANCES = range(4)
_SHARPNESS, _ODDS, _VARIANCES, _SHARES = range(4)
# Lets LLVM add up the terms in any order, and so take several classes at a time.
_summing = register_jitable(fastmath={"reassoc", "contract"}, **OPTIONS)


def expect_independent_classes(records: Records, start: int, stop: int, usual: float) -> int:
    """Fill in each class's probability, averaged over the members. `usual` is not read."""
    classes, room = records.means.shape[2], records.scratch
    chances = room[_FOUND, _CHANCES]
    for t in range(start, stop):
        expected = records.expected[t]
        for c in range(classes):
            expected[c] = 0.0
        for m in range(len(records.noises)):
            if records.shares[t, m] <= NEGLIGIBLE_SHARE:
                continue
            total = _contest(records.means[t, m], records.variances[t, m], room)
            share = records.shares[t, m] / total
            for c in range(classes):
                expected[c] += share * chances[c]
    return stop


@inlined
def match_independently(
    match_win: WinRule,
    label: int,
    weight: float,
    mean: Vector,
    variances: Matrix,
    room: Array3,
    precision: Matrix,
    shift: Vector,
) -> float:
    """Write one row's site, and return its log Z."""
    classes, found = len(mean), room[_FOUND]
    total = _contest(mean, variances, room)
    slopes, log_odds, shares = found[_SLOPES], found[_LOG_ODDS], room[_WORKING, _SHARES]
    _share_among_rivals(label, log_odds[:classes], slopes, shares)

    centre, variance = found[_MARGINS, label], variances[label, 0]
    for c in range(classes):
        variance += shares[c] ** 2 * variances[c, 0]
    strength, pull, log_win = match_win(weight, centre, variance, room[EDGES, 0])
    if math.isnan(log_win):
        return math.nan
    alpha = (pull - strength * centre) / (1 + strength * variance)

    for c in range(classes):
        loading = 1.0 if c == label else -shares[c]
        noise = variance - loading**2 * variances[c, 0]
        through_margin = loading**2 * strength / (1 + strength * noise)
        own = through_margin + max(alpha, 0.0) * shares[c] * (1 - shares[c]) * slopes[c]
        precision[c, 0] = own
        shift[c] = alpha * loading * (1 + own * variances[c, 0]) + own * mean[c]
    log_chance = min(log_odds[label], 0.0) - math.log1p(math.exp(-abs(log_odds[label])))
    return weight * (log_chance - math.log(total))


@_summing
def _share_among_rivals(label: int, log_odds: Vector, slopes: Vector, shares: Vector) -> None:
    """Shares in proportion to probability x slope, even where every rival's would underflow."""
    highest = min(log_odds[_leader(log_odds, label)], 0.0)
    total = 0.0
    for c in range(len(log_odds)):
        scaled = exp(min(min(log_odds[c], 0.0) - highest, 0.0))
        share = slopes[c] * scaled / (1 + exp(-abs(log_odds[c])))
        shares[c] = 0.0 if c == label else share
        total += shares[c]
    for c in range(len(log_odds)):
        shares[c] /= total


@jitable
def _contest(mean: Vector, variances: Matrix, room: Array3) -> float:
    """Fill the plane `_FOUND`. Returns the total of its chances, which is close to 1."""
    classes, found = len(mean), room[_FOUND]
    margins, slopes, log_odds = found[_MARGINS], found[_SLOPES], found[_LOG_ODDS][:classes]
    _face_the_others(mean, variances, margins, room[_WORKING])
    variance, complements = room[_WORKING, _VARIANCES], found[_CHANCES]
    # In three loops, so that no class waits for a long chain of steps in the one before.
    for c in range(classes):
        log_odds[c], slopes[c], _ = labels.derivatives(-abs(margins[c]), variance[c])
    for c in range(classes):
        complements[c] = 1 - exp(log_odds[c])
        slopes[c] /= complements[c]
    for c in range(classes):
        log_odds[c] = math.copysign(math.log(complements[c]) - log_odds[c], margins[c])

    total, fall = _chances(log_odds, slopes, found[_CHANCES])
    for _ in range(CLASS_STEPS):
        rise = math.log(total) * total / fall
        for c in range(classes):
            margins[c] -= rise
            log_odds[c] -= rise * slopes[c]
        total, fall = _chances(log_odds, slopes, found[_CHANCES])
    return total


@_summing
def _chances(log_odds: Vector, slopes: Vector, chances: Vector) -> tuple[float, float]:
    """Write the chances. Returns their total, and how fast that falls as the margins do, damped."""
    total = fall = 0.0
    for c in range(len(log_odds)):
        chance = 1 / (1 + exp(min(-log_odds[c], 700.0)))
        chances[c] = chance
        total += chance
        fall += chance * (1 - chance + CLASS_DAMPING) * slopes[c]
    return total, fall


@_summing
def _face_the_others(mean: Vector, variances: Matrix, margins: Vector, working: Matrix) -> None:
    """Write the mean and the variance of each predictor less the log-sum-exp of the others."""
    classes, leader = len(mean), _leader(mean, -1)
    sharpness, odds, spreads = working[_SHARPNESS], working[_ODDS], working[_VARIANCES]
    first, second = mean[leader], mean[_leader(mean, leader)]
    total = sharp_total = 0.0
    for c in range(classes):
        spreads[c] = variances[c, 0]
    for c in range(classes):
        sharpness[c] = 1 / math.sqrt(1 + CLASS_TEMPERING * spreads[c])
        term = exp(mean[c] - first)
        total += term
        sharp_total += term * sharpness[c] ** 2
    temperature = math.sqrt(total / sharp_total)

    # The sums leave the leader out, and are scaled by the runner-up, so that they cannot underflow.
    total = weights = squares = 0.0
    for c in range(classes):
        term = exp(min(mean[c] - second, 0.0) / temperature)
        odds[c] = 0.0 if c == leader else term
        total += odds[c]
        weights += odds[c] * sharpness[c]
        squares += (odds[c] * sharpness[c]) ** 2 * spreads[c]

    # Each other class takes its own term from those sums, and adds the leader's.
    scale = exp((second - first) / temperature)
    leading_weight, leading_variance = sharpness[leader], spreads[leader]
    for c in range(classes):
        weight = odds[c] * sharpness[c]
        rest = max(squares - weight**2 * spreads[c], 0.0)
        all_squares = leading_weight**2 * leading_variance + scale**2 * rest
        spreads[c] += all_squares / (leading_weight + scale * (weights - weight)) ** 2
    for c in range(classes):
        margins[c] = mean[c] - first - temperature * math.log(1 + scale * (total - odds[c]))
    margins[leader] = first - second - temperature * math.log(total)
    spreads[leader] = leading_variance + squares / weights**2


@inlined
def _leader(scores: Vector, left_out: int) -> int:
    """The place of the highest score, not counting the one that is `left_out`."""
    best = 1 if left_out == 0 else 0
    highest = scores[best]
    for c in range(len(scores)):
        if scores[c] > highest and c != left_out:
            best, highest = c, scores[c]
    return best
