"""Learning a Normal's variance or a negative binomial's dispersion from held-out predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.buffers import records_of
from cmgf.kernel.rules import rule_for
from cmgf.learning.prior import NOISE_FLOOR
from cmgf.responses.base import Response
from refimpl.model.rows import Rows

WINDOW = 2048
_STEP = 0.05  # between the values of log noise at which the predictions are scored
_NEARBY = np.exp([-_STEP, 0, _STEP])
_VAGUENESS = 9.0  # the variance of the prior on log noise


def scores(
    response: Response,
    noise: float,
    rows: Rows,
    means: Vector,
    variances: Vector,
    at_noise: Vector | None = None,
) -> Matrix:
    """Each row's log probability, (3, rows), at a little less noise, at `noise`, and at more.

    `at_noise` is the second of those, if it is known.
    """
    family = response.family(noise)
    records = records_of(rows, family, noise * (_NEARBY if at_noise is None else _NEARBY[::2]))
    records.means[..., 0], records.variances[..., 0, 0] = means[:, None], variances[:, None]
    rule_for(family, weighted=True).match(records, 0, len(rows))
    return records.log_z.T if at_noise is None else np.insert(records.log_z.T, 1, at_noise, axis=0)


def improved(noise: float, totals: Vector, typical: float) -> float:
    """A Newton step in log noise, from the totals of `scores`, under a prior about `typical`."""
    slope = (totals[2] - totals[0]) / (2 * _STEP) - np.log(noise / typical) / _VAGUENESS
    curvature = max((2 * totals[1] - totals[0] - totals[2]) / _STEP**2, 0) + 1 / _VAGUENESS
    # Far from the peak the score is nearly linear, and a whole step would overshoot.
    return float(noise * np.exp(slope / max(curvature, abs(slope) / 1.5)))


@dataclass(frozen=True, eq=False)
class Recent:
    """The last `WINDOW` rows, and each member's predictor for them: (rows, members)."""

    y: Vector
    weights: Vector
    means: Matrix
    variances: Matrix

    @classmethod
    def after(cls, earlier: Self | None, y: Vector, weights: Vector, *predictors: Matrix) -> Self:
        """The window after more rows, given their predictors' means and variances."""
        parts = [y, weights, *predictors]
        before = vars(earlier).values() if earlier else [part[:0] for part in parts]
        pairs = zip(before, parts, strict=True)
        return cls(*(np.concatenate([old, new[-WINDOW:]])[-WINDOW:] for old, new in pairs))

    def stands_for(self, count: int) -> bool:
        """Whether these are enough of a stream of so many rows. Saving a model drops them."""
        return len(self.y) >= min(count, WINDOW) / 4

    def tuned(self, response: Response, noises: Vector, typical: float) -> Vector:
        """Each member's noise, moved toward the one under which it predicted these rows best."""
        noises, rows = noises.copy(), Rows(self.y)
        for m, predictor in enumerate(zip(self.means.T, self.variances.T, strict=True)):
            for _ in range(6 if response.is_gaussian else 1):
                totals = scores(response, noises[m], rows, *predictor) @ self.weights
                noises[m] = max(improved(noises[m], totals, typical), NOISE_FLOOR * typical)
        return noises
