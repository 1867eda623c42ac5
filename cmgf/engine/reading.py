"""A compact belief in the user's units, without a matrix over the terms."""

from typing import Any, NamedTuple

import numpy as np

from cmgf.engine.weights import positions
from cmgf.features.centring import Centring
from refimpl import DiagonalGaussian, LowRankGaussian
from refimpl.model.arrays import Array


class Reading(NamedTuple):
    """The terms to read, the intercept first, and the scale of each."""

    blocks: int
    places: Array
    scales: Array
    centring: Centring

    def of(self, belief: Any, owed: float, correlated: bool) -> Any:
        """Those terms' weights. A low rank stays one if `correlated`, which needs every term."""
        blocks, terms = self.blocks, len(belief.mean) // self.blocks
        at, scales = positions(blocks, self.places, terms), np.tile(self.scales, blocks)
        correlated, variances = correlated and isinstance(belief, LowRankGaussian), belief.variances
        mean = belief.mean[at] / scales
        diagonal = abs((belief.diagonal if correlated else variances)[at] + owed) / scales / scales
        if len(shifts := self.centring.shifts):
            # The intercepts take the centring back, as if they were independent of those weights.
            centred = positions(blocks, self.centring.places, terms).reshape(blocks, -1)
            mean[:: len(self.places)] += belief.mean[centred] @ shifts
            diagonal[:: len(self.places)] += abs(variances[centred] + owed) @ shifts**2
        if correlated:
            return LowRankGaussian(mean, diagonal, belief.rank, belief.factor[at])
        return DiagonalGaussian(mean, diagonal)
