"""A classifier's target."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cmgf.arrays import Floats, Vector
from cmgf.features.stats import ColumnStats
from cmgf.responses.base import Response
from cmgf.responses.labels import Labels
from refimpl import Bernoulli, Categorical, Family


@dataclass(frozen=True, eq=False)
class Classes(Response):
    """Labels: two share one logistic predictor, and three or more have a softmax."""

    labels: Labels
    starting_variances = (2.0, 0.15, 0.7, 0.25)
    predictor_variance = 3.0

    @property
    def blocks(self) -> int:  # type: ignore[override]
        return len(self.labels.known) if len(self.labels.known) > 2 else 1

    @property
    def name(self) -> str:  # type: ignore[override]
        return "categorical" if self.blocks > 1 else "bernoulli"

    @property
    def title(self) -> str:  # type: ignore[override]
        return "softmax regression" if self.blocks > 1 else "logistic regression"

    @property
    def predictor_name(self) -> str:  # type: ignore[override]
        return "class's score" if self.blocks > 1 else "log odds"

    def family(self, noise: float = 1.0) -> Family:
        return Categorical(self.blocks) if self.blocks > 1 else Bernoulli()

    def coded(self, y: np.ndarray, classes: ArrayLike | None) -> tuple[Self, Vector]:
        labels, codes = Labels.coding(self.labels, y, classes)
        return self if labels is self.labels else type(self)(labels), codes

    def shaped(self, expected: Floats) -> Floats:
        """Each class's probability, (rows, classes), in the sorted order of the labels."""
        if self.blocks > 1:
            return np.minimum(expected, 1)  # a mixture can be rounded past that
        by_code = 1 - expected[:, 0], expected[:, 0]
        return np.stack([by_code[code] for code in self.labels.order], axis=1)

    def adopted(self, expected: Floats, earlier: Response) -> Floats:
        """A class that the `earlier` response lacked has a probability of 0."""
        if earlier.blocks == self.blocks:
            return expected
        assert earlier.labels
        if earlier.blocks == 1:
            expected = np.hstack([1 - expected, expected])
        chances = np.zeros((len(expected), self.blocks))
        chances[:, earlier.labels.codes_in(self.labels)] = expected
        return chances

    def level(self, target: ColumnStats) -> float:
        """The prior stays centred on even odds."""
        return 0.0
