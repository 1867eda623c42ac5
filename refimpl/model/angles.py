"""Angles, for which values a whole turn apart are the same.

A filter subtracts and averages, which is wrong across the cut at pi. So each of a model's functions
is first made continuous about the belief, and the results are wrapped only at the end.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from refimpl.gaussian import Belief
from refimpl.model.arrays import Array, Namespace, Scalar, Vector

TURN = 2 * math.pi
_PROBE = 0.01  # radians

Form = TypeVar("Form", bound=Belief)


def wrapped(values: Array, angles: Sequence[int]) -> Array:
    """`values`, with these entries of the last axis brought into (-pi, pi]."""
    if not angles or values is None:
        return values
    xp = values.__array_namespace__()
    rounding = 8 * np.finfo(values.dtype).eps  # so that pi itself does not come out as -pi
    turns = xp.ceil(values / TURN - 0.5 - rounding)
    return values - _turn_of_each(values, angles) * turns


def wrapped_belief(belief: Form, angles: Sequence[int]) -> Form:
    """The belief with its mean `wrapped`."""
    return replace(belief, mean=wrapped(belief.mean, angles)) if angles else belief  # type: ignore[type-var]


def continuous(
    xp: Namespace,
    function: Callable[[Vector], Vector],
    angles: Sequence[int],
    about: Vector,
    state_angles: Sequence[int],
    toward: Scalar,
) -> Callable[[Vector], Vector]:
    """`function`, with whole turns added to its `angles` so that it has no jump near `about`.

    At `about` itself, it lies within half a turn of `toward`.
    """
    if not angles:
        return function
    centre = function(about)
    turn = _turn_of_each(centre, angles)

    def nearest(value: Vector, target: Scalar) -> Vector:
        return value - turn * xp.round((value - target) / TURN)

    # An output that turns with a heading goes on doing so, however unsure that heading is.
    winding = xp.zeros((len(centre), len(about)), about.dtype)
    for axis in np.eye(len(about), dtype=about.dtype)[list(state_angles)]:
        change = nearest(function(about + _PROBE * axis) - centre, 0.0)
        winding = winding + xp.outer(xp.round(change / _PROBE), axis)
    centre = nearest(centre, toward)
    return lambda z: nearest(function(z), centre + xp.sum(winding * (z - about), axis=1))


def _turn_of_each(values: Array, angles: Sequence[int]) -> Vector:
    """A whole turn for each angle, and zero for the other entries."""
    return (TURN * np.isin(np.arange(values.shape[-1]), angles)).astype(values.dtype)
