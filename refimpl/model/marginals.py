"""What every form of belief has in common."""

from abc import ABC, abstractmethod
from typing import Self

from scipy.special import ndtri

from refimpl.model.arrays import Array, Node
from refimpl.model.errors import InputError
from refimpl.model.inspector import Inspector, checked_tail


class Marginals(Node, ABC):
    """What every form of belief offers."""

    mean: Array

    @property
    @abstractmethod
    def variances(self) -> Array:
        """The diagonal of the covariance."""

    @abstractmethod
    def checked(self, inspector: Inspector, name: str) -> Self:
        """The same belief, validated and in full shapes."""

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """A central credible interval for each entry."""
        half_width = -float(ndtri(checked_tail(level))) * abs(self.variances) ** 0.5
        return self.mean - half_width, self.mean + half_width


def checked_mean(inspector: Inspector, name: str, mean: Array) -> Array:
    """A belief's mean, which must be a finite vector."""
    mean = inspector.finite(f"{name} mean", mean)
    if mean.ndim != 1 or not len(mean):
        raise InputError(f"{name} mean must be a vector, not of shape {mean.shape}")
    return mean
