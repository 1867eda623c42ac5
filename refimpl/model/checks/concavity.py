"""Validation that a user's family is log-concave, as moment matching and Newton's method assume.

The log density is tabulated about a few predictors, each with the y that it expects, at distances
that cover every scale. No point of a concave function lies below a chord between two others.
"""

import numpy as np

from refimpl.model.arrays import NUMPY, Array, Flags, Matrix, Namespace
from refimpl.model.errors import Status
from refimpl.model.families.base import Family
from refimpl.model.families.binary import Bernoulli, Binomial
from refimpl.model.families.counts import NegativeBinomial, Poisson
from refimpl.model.families.normal import Normal
from refimpl.model.inspector import Inspector

CURE = (
    "Moment matching and Newton's method need one peak. Try the canonical link, or give the mean "
    "and the variance to a StateSpaceModel, which needs no density"
)

_KNOWN_CONCAVE = (Bernoulli, Binomial, NegativeBinomial, Normal, Poisson)
_CENTRES = np.array([[-2.0], [0.0], [2.0]])
_DISTANCES = np.geomspace(1e-12, 1e12, 112)
_STEPS = np.r_[-_DISTANCES[::-1], 0, _DISTANCES]
_MIDDLE = len(_DISTANCES)
_SLACK = 0.01  # how far below a chord the log density may lie
# A formula may clamp its exponent where the log density has fallen this far from the centre's,
_DEPTH = 1e4
_FAR = 10.0  # or hold it constant from this distance on.


def check_concavity(inspector: Inspector, family: Family, y: Array) -> None:
    """Refuse a family whose log density is not concave in a, unless every y is missing."""
    if type(family) in _KNOWN_CONCAVE or family.predictor_shape:
        return
    xp = inspector.namespace(y, *vars(family).values())
    with np.errstate(all="ignore"):
        is_concave = _is_concave(xp, family, np.dtype(float) if xp is NUMPY else y.dtype)
    good = is_concave | xp.all(xp.isnan(y))
    name, rule = type(family).__name__, f"its log density must be concave in a, and is not. {CURE}"
    # The grid is the value at fault, and too long for a message to show.
    inspector.require(good, Status.BAD_MODEL, name, _STEPS, rule)


def _is_concave(xp: Namespace, family: Family, dtype: np.dtype) -> Flags:
    centres, steps = xp.asarray(_CENTRES, dtype), xp.asarray(_STEPS, dtype)
    y = family.mean(xp, centres)
    y = xp.where(xp.isfinite(y), y, centres)  # a Cauchy has no mean
    y = xp.round(y) if family.discrete else y
    logs = family.log_density(xp, y, centres + steps)
    counted = _within_clamps(xp, logs) & family.supports(xp, y)
    raised = logs + _SLACK + 64 * xp.limits(logs).eps * (abs(logs) + abs(y))

    # A point is on or above every chord if no slope into it is less than any slope out of it.
    runs = steps[:, None] - steps
    slopes = (raised[:, :, None] - logs[:, None, :]) / runs
    least_in = xp.min(xp.where(counted[:, None, :] & (runs > 0), slopes, np.inf), axis=2)
    most_out = xp.max(xp.where(counted[:, None, :] & (runs < 0), slopes, -np.inf), axis=2)
    return xp.all(~counted | (least_in >= most_out))


def _within_clamps(xp: Namespace, logs: Matrix) -> Flags:
    """The points that are reached from the centre before any overflow or clamp."""
    index = np.arange(len(_STEPS))
    outward = np.clip(index + np.sign(index - _MIDDLE), 0, index[-1])
    is_flat = (logs == logs[:, outward]) & (abs(_STEPS) >= _FAR)
    ends = is_flat | ~xp.isfinite(logs) | (logs < logs[:, _MIDDLE, None] - _DEPTH)
    left = xp.max(xp.where(ends & (index <= _MIDDLE), index, -1), axis=1, keepdims=True)
    right = xp.min(xp.where(ends & (index >= _MIDDLE), index, len(index)), axis=1, keepdims=True)
    return (left < index) & (index < right)
