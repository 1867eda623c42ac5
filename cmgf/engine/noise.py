"""Learning a Normal's variance or a negative binomial's dispersion from held-out predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmgf.engine.options import Options
from refimpl import sites
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.rows import Likelihood, Rows

WINDOW = 2048
_STEP = 0.05  # between the values of log noise at which the predictions are scored
_VAGUENESS = 9.0  # the variance of the prior on log noise


def scores(options: Options, noise: float, rows: Rows, means: Array, variances: Array) -> Array:
    """Each row's log probability, (3, rows), at a little less noise, at `noise`, and at more."""
    families = [options.likelihood(noise * np.exp(step)) for step in (-_STEP, 0, _STEP)]
    likelihoods = [Likelihood(NUMPY, family, rows) for family in families]
    return np.array([sites.match_moments(each, means, variances)[1] for each in likelihoods])


def improved(noise: float, totals: Array, typical: float) -> float:
    """A Newton step in log noise, from the totals of `scores`, under a prior about `typical`."""
    slope = (totals[2] - totals[0]) / (2 * _STEP) - np.log(noise / typical) / _VAGUENESS
    curvature = max((2 * totals[1] - totals[0] - totals[2]) / _STEP**2, 0) + 1 / _VAGUENESS
    # Far from the peak the score is nearly linear, and a whole step would overshoot.
    return float(noise * np.exp(slope / max(curvature, abs(slope) / 1.5)))


@dataclass(frozen=True, eq=False)
class Recent:
    """The last `WINDOW` rows, and each member's predictor for them: (rows, members)."""

    y: Array
    weights: Array
    means: Array
    variances: Array

    @classmethod
    def after(cls, earlier: Self | None, rows: Rows, means: Array, variances: Array) -> Self:
        parts = [rows.y, np.ones(len(rows)) if rows.weights is None else rows.weights]
        parts += [means.T, variances.T]
        before = vars(earlier).values() if earlier else [part[:0] for part in parts]
        pairs = zip(before, parts, strict=True)
        return cls(*(np.concatenate([old, new[-WINDOW:]])[-WINDOW:] for old, new in pairs))

    def tuned(self, options: Options, noises: Array, typical: float) -> Array:
        """Each member's noise, moved toward the one under which it predicted these rows best."""
        noises = noises.copy()
        rows, weights = Rows(self.y), self.weights
        for m, predictor in enumerate(zip(self.means.T, self.variances.T, strict=True)):
            for _ in range(6 if options.family == "normal" else 1):
                totals = scores(options, noises[m], rows, *predictor) @ weights
                noises[m] = max(improved(noises[m], totals, typical), 1e-12 * typical)
        return noises
