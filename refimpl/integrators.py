"""Integrators: Gaussian expectations that turn conditional moments into a linear model.

For z ~ N(m, P), statistical linearisation replaces y given z by

    y = slope z + offset + N(0, noise)
    slope  = Cov[y, z] P^-1
    offset = E[y] - slope m
    noise  = Cov[y] - slope P slope'

which has the same joint mean and covariance. Integrators differ in how they take the expectations.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refimpl.linalg import cholesky, whitener
from refimpl.model import quadrature
from refimpl.model.arrays import Array
from refimpl.model.errors import LimitError
from refimpl.model.gaussians import Gaussian
from refimpl.model.inspector import whole_number
from refimpl.model.moments import ConditionalMoments, Linearisation


class Integrator(ABC):
    """Subclass this, or `SigmaPoints`, to run a rule of your own in the reference filter."""

    @abstractmethod
    def linearise(self, moments: ConditionalMoments, belief: Gaussian) -> Linearisation:
        """The linear model that stands in for `moments` where `belief` has its mass."""


@dataclass(frozen=True)
class EKF(Integrator):
    """The extended Kalman filter: a first-order Taylor expansion about the mean."""

    def linearise(self, moments: ConditionalMoments, belief: Gaussian) -> Linearisation:
        if moments.jacobian is None:
            slope = _central_differences(moments.mean, belief)
        else:
            slope = moments.jacobian(belief.mean)
        offset = moments.mean(belief.mean) - slope @ belief.mean
        return Linearisation(slope, offset, moments.covariance(belief.mean))


def _central_differences(function: Callable[[Array], Array], belief: Gaussian) -> Array:
    """The Jacobian at the mean, with steps that follow each variable's own scale."""
    scales = np.maximum(abs(belief.mean), np.sqrt(abs(belief.variances)))
    columns = []
    for index, scale in enumerate(scales):
        above, below = belief.mean.copy(), belief.mean.copy()
        step = np.finfo(float).eps ** (1 / 3) * (scale or 1.0)
        above[index] += step
        below[index] -= step
        columns.append((function(above) - function(below)) / (above[index] - below[index]))
    return np.column_stack(columns)


class SigmaPoints(Integrator):
    """Expectations as weighted sums over the points m + L u, where L L' = P."""

    @abstractmethod
    def rule(self, dimension: int) -> quadrature.Rule:
        """The points u and their weights. They must have mean 0 and covariance I."""

    def linearise(self, moments: ConditionalMoments, belief: Gaussian) -> Linearisation:
        units, weights, covariance_weights = self.rule(len(belief.mean))
        root = cholesky(belief.covariance)
        points = belief.mean + units @ root.T
        means = np.array([moments.mean(point) for point in points])
        covariances = np.array([moments.covariance(point) for point in points])

        mean = weights @ means
        unit_slope = (covariance_weights * (means - mean).T) @ units
        # Summing squared residuals avoids the cancellation in Cov[y] - slope P slope'.
        residuals = means - mean - units @ unit_slope.T
        misfit = (covariance_weights * residuals.T) @ residuals
        noise = np.tensordot(weights, covariances, axes=1)
        if np.any(noise.diagonal() < 0):
            # Only a negative weight can do this to true covariances: leave those points out.
            noise = np.average(covariances, axis=0, weights=np.maximum(weights, 0))
        slope = unit_slope @ whitener(root)
        return Linearisation(slope, mean - slope @ belief.mean, noise + misfit)


@dataclass(frozen=True)
class UKF(SigmaPoints):
    """The unscented Kalman filter: 2 d + 1 points, alpha sqrt(d + kappa) deviations out.

    The default kappa, 3 - d, holds them at sqrt(3) deviations in any dimension.
    """

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            # Plain floats, so that equal settings hash equal and are compiled once.
            object.__setattr__(self, name, None if value is None else float(value))

    def rule(self, dimension: int) -> quadrature.Rule:
        kappa = 3.0 - dimension if self.kappa is None else self.kappa
        return quadrature.unscented(self.alpha, self.beta, kappa, dimension)


@dataclass(frozen=True)
class GaussHermite(SigmaPoints):
    """A grid of order^d points, exact for polynomials of degree 2 order - 1 in each variable."""

    order: int = 10

    def __post_init__(self) -> None:
        if whole_number("order", self.order, 2) > quadrature.MAX_ORDER:
            raise LimitError(f"order cannot exceed {quadrature.MAX_ORDER}; use MomentMatching()")

    def rule(self, dimension: int) -> quadrature.Rule:
        return quadrature.hermite_grid(int(self.order), dimension)
