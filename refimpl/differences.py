"""Numerical derivatives, such as the EKF's when a model has no Jacobian. `accel` has autodiff."""

from collections.abc import Callable

import numpy as np

from refimpl.gaussian import Belief
from refimpl.model.arrays import Matrix, Vector

_EPSILON = np.finfo(float).eps
_SHRINK = 8.0  # from each step to the next


def jacobian(function: Callable[[Vector], Vector], belief: Belief) -> Matrix:
    """The derivative at the belief's mean, (m, d), by central differences."""
    scales = np.maximum(abs(belief.mean), np.sqrt(abs(belief.variances)))
    steps = _EPSILON ** (1 / 3) * np.where(scales > 0, scales, 1)
    with np.errstate(all="ignore"):  # a first step may be long enough to overflow
        columns = [_column(function, belief.mean, *each) for each in enumerate(steps)]
    return np.column_stack(columns)


def term_sizes(function: Callable[[Vector], Vector], belief: Belief) -> Vector:
    """The size of the terms that each output is summed from, (m,), which sets its rounding."""
    return abs(jacobian(function, belief)) @ (abs(belief.mean) + np.sqrt(abs(belief.variances)))


def _column(function: Callable[[Vector], Vector], at: Vector, index: int, step: float) -> Vector:
    """One variable's derivatives. The step shrinks until two estimates differ only by rounding.

    A variable's size says little of the distance over which a function bends: a position of
    5,000,000 m may be 20 m from a beacon.
    """

    def estimate(step: float) -> tuple[Vector, Vector]:
        above, below = at.copy(), at.copy()
        above[index] += step
        below[index] -= step
        high, low, width = function(above), function(below), above[index] - below[index]
        return (high - low) / width, 4 * _EPSILON * (abs(high) + abs(low)) / width

    shortest = max(_EPSILON * step, 64 * _EPSILON * abs(at[index]))
    slope, _ = estimate(step)
    best, least_error = slope, np.full_like(slope, np.inf)
    while step > shortest:
        step /= _SHRINK
        finer, rounding = estimate(step)
        gap = abs(finer - slope)
        # Two estimates can agree by both being flat, far outside a bend. So errors are relative.
        error = (gap + rounding) / np.maximum(abs(finer), np.finfo(float).tiny)
        is_better = (error < least_error) | ~np.isfinite(best)
        best, least_error = np.where(is_better, slope, best), np.fmin(error, least_error)
        if np.all((gap <= rounding) | (least_error < 1e-9)):
            break
        slope = finer
    return best
