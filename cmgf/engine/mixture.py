"""Predictions from a learner's members, each of which drifts at its own rate."""

from typing import NamedTuple

import numpy as np

from cmgf.engine import backends
from cmgf.engine.options import Options
from refimpl import Predictive
from refimpl.model.arrays import Array


class Mixture(NamedTuple):
    """Every member's Gaussian over every row's predictor. Arrays are (members, rows, ...)."""

    options: Options
    noises: Array
    shares: Array
    means: Array
    variances: Array
    trials: Array

    def mean(self, compiled: bool) -> Array:
        """E[y]."""
        family = self.options.likelihood()
        # A member's predicted count can overflow. By then it has no share worth counting.
        with np.errstate(over="ignore", invalid="ignore"):
            means = [
                backends.expected(Predictive(family, *predictor, self.trials), compiled)
                for predictor in zip(self.means, self.variances, strict=True)
            ]
            return self._averaged(np.array(means))

    def collapsed(self) -> Predictive:
        """One predictive distribution, whose predictor has the mixture's mean and variance."""
        mean = self._averaged(self.means)
        gaps = self.means - mean
        between = gaps**2 if mean.ndim == 1 else gaps[..., None] * gaps[..., None, :]
        family = self.options.likelihood(self.shares[:, 0] @ self.noises)
        return Predictive(family, mean, self._averaged(self.variances + between), self.trials)

    def _averaged(self, values: Array) -> Array:
        if len(values) == 1:
            return values[0]
        shares = self.shares.reshape(self.shares.shape + (1,) * (values.ndim - 2))
        return np.sum(np.where(shares > 1e-12, shares * values, 0), axis=0)
