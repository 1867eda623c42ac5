"""Running statistics of y: its level and spread for the prior, and whether it is sorted."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cmgf.engine.options import Options
from cmgf.features.scaling import Moments
from refimpl.model.arrays import Array
from refimpl.model.rows import Rows


@dataclass(frozen=True, eq=False)
class Target:
    """The moments of y, its total exposure or trials, and for labels their counts and runs."""

    moments: Moments = field(default_factory=Moments)
    size: float = 0.0
    labels: Array = 0.0
    runs: int = 0
    last: float = -1.0

    def seeing(self, options: Options, rows: Rows) -> Self:
        """The statistics after one or more rows."""
        y = rows.y
        if options.family == "classes":
            counts = np.bincount(y.astype(int), minlength=max(options.blocks, 2))
            runs = self.runs + int(np.count_nonzero(y[1:] != y[:-1]) + (y[0] != self.last))
            return replace(self, labels=self.labels + counts, runs=runs, last=float(y[-1]))
        moments = self.moments if len(self.moments.mean) else self.moments.extended(y[:1])
        size = np.ones(len(y)) if rows.weights is None else rows.weights
        if options.family != "normal":
            size = size * (np.exp(rows.offsets) if options.counts else rows.trials)
        moments = moments.seeing(y[:, None], rows.weights)
        return replace(self, moments=moments, size=self.size + float(size.sum()))

    @property
    def variance(self) -> float:
        return float(self.moments.variance.sum())

    def level(self, options: Options) -> float:
        """The predictor that fits y best on its own."""
        if options.family == "classes" or not options.fit_intercept or not self.size:
            return 0.0
        if options.family == "normal":
            return float(self.moments.mean[0])
        total = float(self.moments.mean[0] * self.moments.total[0]) + 0.5
        return float(np.log(total / (self.size if options.counts else self.size + 1 - total)))

    def spread(self, options: Options) -> float:
        """The size of a Normal y about its `level`, which is 0 until it has left it."""
        offset = float(self.moments.mean.sum()) - self.level(options)
        return float(np.sqrt(self.variance + offset**2))

    @property
    def looks_sorted(self) -> bool:
        """Whether the label has changed far less often than it would in a random order."""
        count = np.sum(self.labels)
        expected = count - np.sum(np.square(self.labels)) / max(count, 1)
        return bool(self.runs < expected / 50)
