"""The Gaussian family, for which every method is the Kalman filter."""

import math
from typing import Any, Self

from refimpl.model.arrays import Array, Namespace
from refimpl.model.family import Family
from refimpl.model.inspector import Inspector


class Normal(Family):
    """y ~ N(a, variance). The noise variance is kept as `noise`."""

    support = "a Normal observation must be finite"

    def __init__(self, variance: Array = 1.0) -> None:
        self.noise = variance

    def __repr__(self) -> str:
        return f"Normal(variance={self.noise})"

    def mean(self, xp: Namespace, a: Array) -> Array:
        return a

    def variance(self, xp: Namespace, a: Array) -> Array:
        return self.noise * xp.ones_like(a)

    def mean_slope(self, xp: Namespace, a: Array) -> Array:
        return xp.ones_like(a)

    def log_density(self, xp: Namespace, y: Array, a: Array) -> Array:
        return -((y - a) ** 2 / self.noise + xp.log(2 * math.pi * self.noise)) / 2

    def score(self, xp: Namespace, y: Array, a: Array) -> Array:
        return (y - a) / self.noise

    def curvature(self, xp: Namespace, y: Array, a: Array) -> Array:
        return xp.ones_like(a) / self.noise

    def supports(self, xp: Namespace, y: Array) -> Array:
        return xp.isfinite(y)

    def bend(self, xp: Namespace, y: Array) -> Array:
        return y

    def marginal_moments(self, xp: Namespace, mean: Array, variance: Array) -> Array:
        return mean, variance + self.noise

    def cdf(self, xp: Namespace, y: Array, a: Array) -> Array:
        return xp.ndtr((y - a) / xp.sqrt(self.noise))

    def sample(self, xp: Namespace, random: Any, a: Array) -> Array:
        return a + xp.sqrt(self.noise) * random.standard_normal(xp.shape(a))

    def checked(self, inspector: Inspector) -> Self:
        name = "Normal's variance"
        return type(self)(inspector.scalar(name, inspector.positive(name, self.noise)))
