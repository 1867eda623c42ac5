"""Numerical settings on which the two back ends must agree."""

from typing import Any

import numpy as np

from refimpl.model.arrays import Array, Namespace

# The step lengths that a damped relinearisation tries, and how far above the least cost (in
# chi-square units) the longest acceptable one may be.
STEP_LADDER = 0.5 ** np.arange(24)
STEP_SLACK = 1.0

LINE_SEARCH_HALVINGS = 100
# Within this many standard deviations of the mode, Newton takes whole steps.
NEWTON_BASIN = 1e-3


def next_damping(xp: Namespace, damping: Array, residual: Array, previous: Array) -> Array:
    """The length of a parallel update: cut when the residual grows, restored slowly as it falls."""
    # Below 1e-9 the residual is rounding, which grows and falls at random.
    return xp.where(residual > previous + 1e-9, damping / 2, xp.minimum(1.2 * damping, 1))


def cancellation_limit(dtype: Any) -> float:
    """How far a subtraction may shrink a variance before half of its digits are gone."""
    return float(np.finfo(dtype).eps) ** -0.5


def gram_limit(dtype: Any) -> float:
    """How far a Gram matrix may cancel before its rows are whitened first."""
    return float(np.finfo(dtype).eps) ** -0.4
