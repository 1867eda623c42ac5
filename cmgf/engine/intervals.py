"""`Predictive.interval`, made quick for the usual row, whose doubt is small beside its noise."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from refimpl import Normal, Predictive
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Array, Namespace
from refimpl.model.inspector import checked_tail

# The most that the predictor's variance may be, times the likelihood's curvature and on its own.
_NARROW = 0.25


@dataclass(frozen=True, eq=False)
class _Narrow(Predictive):
    """Rows for which a few Gauss-Hermite nodes are enough, and Cantelli's bounds are close."""

    tail: float = 0.0

    def nodes(self, xp: Namespace, bend: Array, width: Array) -> tuple[Array, Array]:
        points, weights = quadrature.hermite(8)
        spread = np.outer(points, np.sqrt(self.predictor_variances))
        return self.predictor_means + spread, weights[:, None]

    def bracket(self, xp: Namespace) -> tuple[Array, Array]:
        (low, high), mean = super().bracket(xp), self.mean()
        reach = np.sqrt(self.variance() / self.tail) + 1
        return np.maximum(low, np.floor(mean - reach)), np.minimum(high, np.ceil(mean + reach))


def interval(predictive: Predictive, level: float) -> Array:
    """The ends, (2, rows), of a central interval for each row's y."""
    tail, (family, *arrays) = checked_tail(level), vars(predictive).values()
    mean = predictive.mean()
    if isinstance(family, Normal):
        return mean + np.outer([1, -1], ndtri(tail) * np.sqrt(predictive.variance()))
    with np.errstate(invalid="ignore", over="ignore"):
        curvature = predictive.row_family.curvature(NUMPY, mean + 1, predictive.predictor_means)
        narrow = predictive.predictor_variances * np.maximum(curvature, 1) < _NARROW
    ends = np.empty((2, len(mean)))
    for rows, kind, more in ((narrow, _Narrow, {"tail": tail}), (~narrow, Predictive, {})):
        if rows.any():
            chosen = (x if x is None else x[rows] for x in arrays)
            ends[:, rows] = kind(family, *chosen, **more).interval(level)
    return ends
