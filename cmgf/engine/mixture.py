"""Predictions from a learner's members, each of which drifts at its own rate."""

from typing import NamedTuple

import numpy as np

from cmgf.engine import backends
from cmgf.engine.options import Options
from refimpl import Predictive
from refimpl.model.arrays import Array

_WIDEST = 4.0  # the variance of a count's log rate, past which its mean is that of the far tail


class Mixture(NamedTuple):
    """Every member's Gaussian over every row's predictor. Arrays are (members, rows, ...)."""

    options: Options
    noises: Array
    shares: Array
    means: Array
    variances: Array
    trials: Array
    usual: Array  # each row's predictor if every column were at its centre

    def mean(self, compiled: bool) -> Array:
        """E[y]."""
        family = self.options.likelihood()
        predictors = tamed(self.options, self.usual, self.means, self.variances)
        # A member's predicted count can overflow. By then it has no share worth counting.
        with np.errstate(over="ignore", invalid="ignore"):
            means = [
                backends.expected(Predictive(family, *predictor, self.trials), compiled)
                for predictor in zip(*predictors, strict=True)
            ]
            return averaged(self.shares, np.array(means))

    def collapsed(self) -> Predictive:
        """One predictive distribution, whose predictor has the mixture's mean and variance."""
        mean = averaged(self.shares, self.means)
        gaps = self.means - mean
        between = gaps**2 if mean.ndim == 1 else gaps[..., None] * gaps[..., None, :]
        family = self.options.likelihood(self.shares[:, 0] @ self.noises)
        return Predictive(
            family, mean, averaged(self.shares, self.variances + between), self.trials
        )


def tamed(options: Options, usual: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """The predictor from which to take a count's mean, exp(mean + variance / 2).

    In a stream's first rows, a value can lie hundreds of scales from its column's centre, and
    that mean overflows. The automatic prior would be tighter had it seen the value, so such a row
    is drawn in toward the `usual` one.
    """
    if not (options.counts and options.automatic):
        return means, variances
    share = np.sqrt(_WIDEST / np.maximum(variances, _WIDEST))
    return means - (1 - share) * np.maximum(means - usual, 0), np.minimum(variances, _WIDEST)


def averaged(shares: Array, values: Array) -> Array:
    """The members' values, weighted by shares that line up with their leading axes."""
    if len(values) == 1:
        return values[0]
    shares = shares.reshape(shares.shape + (1,) * (values.ndim - shares.ndim))
    return np.sum(shares * np.where(shares > 1e-12, values, 0), axis=0)
