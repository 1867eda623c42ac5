"""The loops of `refimpl.labels`: moment matching for one logistic label."""

import math

from cmgf.kernel.native import inlined, jitable
from cmgf.kernel.scalars import erfcx
from refimpl.model import quadrature
from refimpl.model.links import Logit
from refimpl.model.quadrature import LABEL_MEAN, LABEL_ORDER, LABEL_VARIANCE

# A site's precision and shift, and log Z.
Matched = tuple[float, float, float]
# log Z, with alpha = dlogZ/dmean and beta = -d2logZ/dmean2.
Derivatives = tuple[float, float, float]

# The nodes come in pairs of opposite sign, which share an exponential.
_NODES, _NODE_WEIGHTS = (
    half[LABEL_ORDER // 2 :].copy() for half in quadrature.hermite(LABEL_ORDER)
)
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
    if variance <= LABEL_VARIANCE and abs(mean) <= LABEL_MEAN:
        return _by_nodes(mean, variance)
    return _by_probits(mean, variance)


@inlined
def _by_nodes(mean: float, variance: float) -> Derivatives:
    sd, central_odds = math.sqrt(variance), math.exp(mean)
    total = slope = bend = 0.0
    for i in range(len(_NODES)):
        ratio = math.exp(_NODES[i] * sd)
        for odds in (central_odds * ratio, central_odds / ratio):
            q = 1 / (1 + odds)
            p = odds * q
            total += _NODE_WEIGHTS[i] * p
            slope += _NODE_WEIGHTS[i] * p * q
            bend += _NODE_WEIGHTS[i] * p * q * (q - p)
    alpha = slope / total
    return math.log(total), alpha, alpha**2 - bend / total


@inlined
def _by_probits(mean: float, variance: float) -> Derivatives:
    reflect = mean < -variance / 2
    centre = -mean - variance if reflect else mean
    offset = min(centre, 0.0) ** 2 / (variance + _PROBIT_VARIANCES[-1]) / 2
    total = density = bend = 0.0
    for i in range(len(_PROBIT_WEIGHTS)):
        slope = 1 / math.sqrt(variance + _PROBIT_VARIANCES[i])
        z = slope * centre
        bell = math.exp(offset - z * z / 2)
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
