"""The Gaussian family, for which every method is the Kalman filter."""

import math
from typing import Self

from refimpl.model.arrays import Array, Flags, Namespace, Random, Scalar
from refimpl.model.families.base import Family
from refimpl.model.inspector import Inspector


class Normal(Family):
    """y ~ N(a, variance).

    Parameters
    ----------
    variance : ()
        Above zero. It is kept as the attribute `noise`, since `variance` is a method.
    """

    support = "a Normal observation must be finite"

    def __init__(self, variance: Scalar = 1.0) -> None:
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

    def supports(self, xp: Namespace, y: Array) -> Flags:
        return xp.isfinite(y)

    def bend(self, xp: Namespace, y: Array) -> Array:
        return y

    def marginal_moments(self, xp: Namespace, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean, variance + self.noise

    def cdf(self, xp: Namespace, y: Array, a: Array) -> Array:
        return xp.ndtr((y - a) / xp.sqrt(self.noise))

    def sample(self, xp: Namespace, random: Random, a: Array) -> Array:
        return a + xp.sqrt(self.noise) * random.standard_normal(xp.shape(a))

    def checked(self, inspector: Inspector) -> Self:
        return type(self)(inspector.positive_scalar("Normal's variance", self.noise))
