"""Watches how far the weights move between tunings, so that a turn in a stream brings one on.

Sites go stale with the square of that distance. No revision follows a stream's last rows, so the
distance must be short all along. Shuffled rows do not move the weights far enough to matter here.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.arrays import Vector
from cmgf.learning.factors import Dense
from cmgf.learning.sampling_error import solved
from cmgf.learning.state import State

_STALENESS = 0.1  # the standard deviations that a revision should be worth
_MOST_GROWTH = 2  # of the reach, from one revision to the next
_MARGIN = 3  # of the least reach, over the distance that shuffled rows would move the weights
_NEAR = 0.8  # the share of the reach at which a look brings on a tuning
# The gaps between looks, in rows and as shares of the count.
_FEWEST_ROWS, _LEAST_SHARE = 64, 1 / 256
_CALM_ROWS, _CALM_SHARE = 512, 1 / 16
_HURRIED_LOOKS = 4


@dataclass(frozen=True, eq=False)
class Watch:
    """Distances are in the belief's standard deviations, over all the weights together."""

    mean: Vector  # at the last tuning
    reach: float  # how far from it the weights may go
    longest_gap: int  # between looks
    next_look: int = 0  # a row count

    @classmethod
    def starting(cls, state: State, reach: float, speed: float, gap: int, is_hurried: bool) -> Self:
        """The watch for the `gap` between two tunings, which stale sites may have hurried.

        The weights were moving at this `speed` a row.
        """
        shuffled_move = math.sqrt(state.weights_in_use() * gap / state.count)
        reach = max(reach, shuffled_move + _MARGIN)
        longest_gap = max(int(state.count * _CALM_SHARE), _CALM_ROWS)
        if is_hurried:
            longest_gap = min(longest_gap, gap // _HURRIED_LOOKS)
        watch = cls(state.dense.means[0].copy(), reach, longest_gap)
        return watch.looking_again(state, 0.0, speed)

    def distance(self, belief: Dense) -> float:
        """How far the belief has moved since the last tuning."""
        return float(np.linalg.norm(solved(belief.covariance_root(), belief.mean - self.mean)))

    def is_reached(self, distance: float) -> bool:
        return distance >= _NEAR * self.reach

    def looking_again(self, state: State, distance: float, speed: float) -> Self:
        """The watch that looks when the weights, `distance` away now, will be at its reach."""
        count = state.count
        arrival = (self.reach - distance) / max(speed, 1e-9)
        # A tuning costs at least as much as one row for each weight.
        fewest = max(count * _LEAST_SHARE, _FEWEST_ROWS, state.weights_in_use())
        gap = max(min(arrival, self.longest_gap), fewest)
        return replace(self, next_look=count + math.ceil(gap))


def reach_after(distance: float, staleness: float) -> float:
    """How far the weights may go, if the last `distance` made their sites so stale."""
    return distance * min(math.sqrt(_STALENESS / max(staleness, 1e-9)), _MOST_GROWTH)
