"""Numerical settings on which the two back ends must agree."""

import numpy as np

# The step lengths that a damped relinearisation tries, and how far above the least cost (in
# chi-square units) the longest acceptable one may be.
STEP_LADDER = np.power(0.5, np.arange(24.0))
STEP_SLACK = 1.0
# Where, in the prior's deviations, to look for a second state that would explain y.
AMBIGUITY_GRID = np.linspace(-4, 4, 17)
# An iterated smoother has converged when its last step moved no mean by this many deviations.
SETTLED_MOVE = 0.01

# From this many outputs up, independent noise stays a diagonal. They are then taken in groups.
MANY_OUTPUTS = GROUP_OUTPUTS = 8
# A sum is zero if it is within this many roundings of its terms.
ROUNDINGS = 8

LINE_SEARCH_HALVINGS = 100
# Within this many standard deviations of the mode, Newton takes whole steps.
NEWTON_BASIN = 1e-3
# How close to the mode EP starts, in standard deviations, and the Newton steps that may take.
START_TOLERANCE, START_STEPS = 1e-3, 200

# LinearDynamics crosses a gap by repeated squaring, one bit of the gap at a time.
GAP_BITS = 20


def cancellation_limit(dtype: np.dtype[np.floating] | type[float]) -> float:
    """How far a subtraction may shrink a variance before half of its digits are gone."""
    return float(np.finfo(dtype).eps) ** -0.5


def gram_limit(dtype: np.dtype[np.floating] | type[float]) -> float:
    """How far a Gram matrix may cancel before its rows are whitened first."""
    return float(np.finfo(dtype).eps) ** -0.4


def determined_share(dtype: np.dtype[np.floating] | type[float]) -> float:
    """An output with no noise is known already if its deviation is this share of its terms'."""
    return float(np.finfo(dtype).eps) ** (2 / 3)


def most_blur(dtype: np.dtype[np.floating] | type[float]) -> float:
    """How many roundings one short row of a root may pass on, before real entries would go too."""
    return float(np.finfo(dtype).eps) ** -0.25


def indefinite_share(dtype: np.dtype[np.floating] | type[float]) -> float:
    """How far a correlation may be from a valid one, and still be put down to rounding."""
    return float(np.finfo(dtype).eps) ** 0.4


CANCELLATION_LIMIT = cancellation_limit(float)
