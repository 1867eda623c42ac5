"""The loops of `refimpl.tilted.labels`: moment matching for one logistic label."""

import math
from collections.abc import Callable

from cmgf.kernel.elementary import erfcx, exp
from cmgf.kernel.native import inlined, jitable, summing
from refimpl.model import quadrature
from refimpl.model.families.binary import Logit
from refimpl.model.quadrature import LABEL_MEAN, LABEL_ORDER, LABEL_VARIANCE

# A site's precision and shift, and log Z.
Matched = tuple[float, float, float]
# log Z, with alpha = dlogZ/dmean and beta = -d2logZ/dmean2.
Derivatives = tuple[float, float, float]

# Up to this variance, as in a tall table, so few nodes give the same answer to 1e-10.
_SLIGHT_VARIANCE, _SLIGHT_ORDER = 5e-3, 4
_PROBIT_WEIGHTS, _PROBIT_SCALES = quadrature.PROBIT_MIXTURES["logit"]
_PROBIT_VARIANCES = _PROBIT_SCALES**-2.0
_STEEPEST = Logit.steepest


@inlined
def match_moments(y: float, mean: float, variance: float) -> Matched:
    """The site of a label of 0 or 1 whose predictor is N(mean, variance), and its log Z."""
    sign = 2 * y - 1
    log_z, alpha, beta = derivatives(sign * mean, variance)
    beta = max(beta, 0.0)
    shrink = max(1 - beta * variance, 1 / (1 + _STEEPEST * variance))
    return beta / shrink, (sign * alpha + beta * mean) / shrink, log_z


@jitable
def derivatives(mean: float, variance: float) -> Derivatives:
    """The log probability of a 1, and its derivatives."""
    if not (variance <= LABEL_VARIANCE and abs(mean) <= LABEL_MEAN):
        return _by_probits(mean, variance)
    if variance <= _SLIGHT_VARIANCE:
        return _by_few_nodes(mean, variance)
    return _by_nodes(mean, variance)


def _rule_of(order: int) -> Callable[[float, float], Derivatives]:
    """Gauss-Hermite sums. LLVM takes the nodes together only if it knows how many they are."""
    nodes, weights = quadrature.hermite(order)

    @summing
    def by_nodes(mean: float, variance: float) -> Derivatives:
        sd, total, slope, bend = math.sqrt(variance), 0.0, 0.0, 0.0
        for i in range(len(nodes)):
            odds = exp(mean + nodes[i] * sd)
            q = 1 / (1 + odds)
            p = odds * q
            total += weights[i] * p
            slope += weights[i] * p * q
            bend += weights[i] * p * q * (q - p)
        alpha = slope / total
        return math.log(total), alpha, alpha**2 - bend / total

    return by_nodes


_by_nodes, _by_few_nodes = _rule_of(LABEL_ORDER), _rule_of(_SLIGHT_ORDER)


@summing
def _by_probits(mean: float, variance: float) -> Derivatives:
    reflect = mean < -variance / 2
    centre = -mean - variance if reflect else mean
    offset = min(centre, 0.0) ** 2 / (variance + _PROBIT_VARIANCES[-1]) / 2
    total = density = bend = 0.0
    for i in range(len(_PROBIT_WEIGHTS)):
        slope = 1 / math.sqrt(variance + _PROBIT_VARIANCES[i])
        z = slope * centre
        bell = exp(offset - z * z / 2)
        tail = bell * erfcx(abs(z) * math.sqrt(0.5)) / 2
        total += _PROBIT_WEIGHTS[i] * (tail if z < 0 else 1 - tail)
        density += _PROBIT_WEIGHTS[i] * slope * bell
        bend += _PROBIT_WEIGHTS[i] * slope * bell * slope * z
    alpha = density / (math.sqrt(2 * math.pi) * total)
    beta = alpha**2 + bend / (math.sqrt(2 * math.pi) * total)
    log_z = math.log(total) - offset
    if reflect:
        return log_z + mean + variance / 2, 1 - alpha, beta
    return log_z, alpha, beta
