"""The loss of a regression that ignores every column, to set the model's loss beside."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cmgf.arrays import Vector
from cmgf.features.stats import ColumnStats
from cmgf.responses.base import Response


@dataclass
class Baseline:
    """The weight of the rows so far, and the statistics of y per unit of exposure or trials."""

    weight: float = 0.0
    target: ColumnStats = field(default_factory=lambda: ColumnStats.empty(1))

    @classmethod
    def from_json(cls, numbers: list[float]) -> Self:
        """The baseline that `to_json` gave, in this release or an earlier one."""
        if not numbers:
            return cls()
        weight, size, mean, squares, *squared_size = numbers
        if squared_size and squared_size[0]:
            # Up to release 0.2, the squares were those of y itself about mean times size.
            squares = weight * mean + (squares - mean * size) * size / squared_size[0]
        total, means, sums = np.array([[size], [mean], [max(squares, 0)]])
        return cls(weight, replace(ColumnStats.empty(1), total=total, mean=means, squares=sums))

    def to_json(self) -> list[float]:
        target = self.target
        return [self.weight, *np.ravel([target.total, target.mean, target.squares]).tolist()]

    def learn_then_score(
        self, response: Response, y: Vector, sizes: Vector, weights: Vector
    ) -> Vector:
        """Each row's log probability under the family with these moments, theirs included."""
        if not weights @ sizes:
            return np.zeros(len(y))
        self.weight += float(weights @ (sizes > 0))
        self.target = response.observed(self.target, y, sizes, weights)
        return response.baseline(self.target, self.weight, y, sizes)
