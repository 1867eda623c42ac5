"""The loss of a regression that ignores every column, to set the model's loss beside."""

from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass
class Baseline:
    """The mean per unit of size (exposure or trials) so far, and the scatter about it."""

    weight: float = 0.0
    size: float = 0.0
    mean: float = 0.0
    scatter: float = 0.0
    squared_size: float = 0.0

    @property
    def variance(self) -> float:
        return self.scatter / (self.weight or 1)

    def learn_then_score(
        self, family: str, y: np.ndarray, sizes: np.ndarray, weights: np.ndarray
    ) -> float:
        """The rows' total log loss under the family with these moments, theirs included."""
        if not weights @ sizes:
            return 0.0
        before = self.mean
        self.weight += float(weights.sum())
        self.size += float(weights @ sizes)
        self.mean += float(weights @ (y - before * sizes)) / self.size
        means = self.mean * sizes
        self.scatter += float(weights @ (y - means) ** 2)
        self.scatter += self.squared_size * (self.mean - before) ** 2
        self.squared_size += float(weights @ sizes**2)
        excess = self.scatter - self.mean * self.size
        if family == "normal":
            scores = stats.norm.logpdf(y, means, self.variance**0.5 or 1)
        elif family == "binomial":
            scores = stats.binom.logpmf(y, sizes, np.clip(self.mean, 0, 1))
        elif family == "negative_binomial" and excess > 0:
            shape = self.mean**2 * self.squared_size / excess
            scores = stats.nbinom.logpmf(y, shape, shape / (shape + means))
        else:
            scores = stats.poisson.logpmf(y, means)
        return -float(weights[weights > 0] @ scores[weights > 0])
