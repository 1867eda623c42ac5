"""Integrators: Gaussian expectations that turn conditional moments into a linear model.

Suppose that z ~ N(m, P), and that only E[y | z] and Cov[y | z] are known. Statistical
linearisation replaces y given z by

    y = slope z + offset + N(0, noise)

    slope  = Cov[y, z] P^-1
    offset = E[y] - slope m
    noise  = Cov[y] - slope P slope'

which gives y and z the same joint mean and covariance. Integrators differ only in how they take
those expectations. In a `GLM`, z is the row's predictor. In a `StateSpaceModel` it is the state.

Read `kalman` next.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from refimpl import kalman
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.linalg import cholesky, whitener
from refimpl.methods import Method
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Matrix, Vector
from refimpl.model.errors import LimitError
from refimpl.model.functions import ConditionalMoments
from refimpl.model.inspector import whole_number
from refimpl.model.quadrature import Rule
from refimpl.model.rows import Likelihood


class Integrator(Method):
    """A method that linearises. A subclass supplies `linearise`.

    Yours runs in `refimpl` as it is, and in `accel` once `accel.register_twin` has its JAX twin.
    """

    @abstractmethod
    def linearise(self, moments: ConditionalMoments, belief: Belief) -> Linearisation:
        """Find the linear model that stands in for `moments` where `belief` has its mass.

        Parameters
        ----------
        moments
            Three functions of z (d,): `mean` gives E[y | z] (m,), `covariance` gives
            Cov[y | z] (m, m), and `jacobian`, which may be None, the mean's derivative (m, d).
        belief
            The law of z. Its covariance may be singular.

        Returns
        -------
        Linearisation
            The slope (m, d), the offset (m,) and the noise (m, m).
        """

    def relinearise(
        self, moments: ConditionalMoments, prior: Belief, y: Vector, iterations: int
    ) -> Linearisation:
        """Linearise about the prior, then again and again about the posterior that results.

        Each posterior comes from the same prior, so y counts once however many iterations run.

        Parameters
        ----------
        moments, prior
            As for `linearise`.
        y : (m,)
            The observation, with NaN for a missing component.
        iterations
            How many times to linearise in all.

        Returns
        -------
        Linearisation
            The last one.
        """
        about = prior
        linear = self.linearise(moments, about)
        for _ in range(iterations - 1):
            posterior = kalman.condition(prior, linear, y)
            about = kalman.damped_step(moments, linear, y, about, posterior)
            linear = self.linearise(moments, about)
        return linear

    def site(self, likelihood: Likelihood, predictor: Predictor, iterations: int = 1) -> Site:
        # Linearise y in the predictor a, as a state of length 1, or k for k classes.
        family = likelihood.family
        moments = ConditionalMoments(
            partial(family.mean, NUMPY), likelihood.covariance, likelihood.jacobian
        )
        belief = Gaussian(np.atleast_1d(predictor.mean), np.atleast_2d(predictor.variance))
        y = np.atleast_1d(family.statistic(NUMPY, likelihood.y))  # y, or a class's one-hot row
        linear = self.relinearise(moments, belief, y, iterations)

        # As a factor in a, N(y; A a + b, R) has precision A' R^-1 A and shift A' R^-1 (y - b).
        # For one predictor those are A^2 / R and A (y - b) / R.
        whiten = whitener(cholesky(linear.noise))  # R^(-1/2), even if R is singular
        slope = whiten @ linear.slope
        residual = whiten @ (y - linear.offset)
        precision = (slope.T @ slope).reshape(np.shape(predictor.variance))
        shift = (slope.T @ residual).reshape(np.shape(predictor.mean))
        return Site(precision, shift)


@dataclass(frozen=True)
class EKF(Integrator):
    """The extended Kalman filter: a first-order Taylor expansion about the mean.

    With f(z) = E[y | z]: slope = f'(m), offset = f(m) - slope m and noise = Cov[y | z = m].
    """

    def linearise(self, moments: ConditionalMoments, belief: Belief) -> Linearisation:
        if moments.jacobian is None:
            slope = _central_differences(moments.mean, belief)
        else:
            slope = moments.jacobian(belief.mean)
        offset = moments.mean(belief.mean) - slope @ belief.mean
        return Linearisation(slope, offset, moments.covariance(belief.mean))


class SigmaPoints(Integrator):
    """Expectations as weighted sums over the points m + L u, where L L' = P.

    A subclass supplies `rule`, the points u and their weights. It then runs in both back ends.
    """

    @abstractmethod
    def rule(self, dimension: int) -> Rule:
        """Give the points that stand for a standard normal distribution.

        Parameters
        ----------
        dimension
            The length d of z.

        Returns
        -------
        Rule
            `Rule(points, weights, covariance_weights)`, as NumPy arrays of shapes (n, d), (n,)
            and (n,). The weights must sum to 1 and give the points a mean of 0. The covariance
            weights, which are usually the same, must give them a covariance of I.
        """

    def linearise(self, moments: ConditionalMoments, belief: Belief) -> Linearisation:
        units, weights, covariance_weights = self.rule(len(belief.mean))
        root = cholesky(belief.covariance)
        points = belief.mean + units @ root.T
        means = np.array(list(map(moments.mean, points)))
        covariances = np.array(list(map(moments.covariance, points)))

        # Regress E[y | z] on the units u, whose covariance is I.
        mean = weights @ means
        unit_slope = (covariance_weights * (means - mean).T) @ units
        slope = unit_slope @ whitener(root)  # the whitener is L^-1

        # Cov[y] - slope P slope' would cancel. It is E[Cov[y | z]] plus the regression's misfit.
        residuals = means - mean - units @ unit_slope.T
        misfit = (covariance_weights * residuals.T) @ residuals
        noise = np.tensordot(weights, covariances, axes=1)
        if np.any(noise.diagonal() < 0):
            # Only a negative weight can do this to true covariances: leave those points out.
            noise = np.average(covariances, axis=0, weights=np.maximum(weights, 0))
        return Linearisation(slope, mean - slope @ belief.mean, noise + misfit)


@dataclass(frozen=True)
class UKF(SigmaPoints):
    """The unscented Kalman filter: the mean, and a pair of points on each of the d axes.

    Parameters
    ----------
    alpha, kappa
        The pairs lie alpha sqrt(d + kappa) standard deviations out. The default kappa, 3 - d,
        holds them at sqrt(3) in any dimension.
    beta
        The centre's weight in covariances is greater by 1 - alpha^2 + beta.
    """

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            # Plain floats, so that equal settings hash equal and are compiled once.
            object.__setattr__(self, name, None if value is None else float(value))

    def rule(self, dimension: int) -> Rule:
        kappa = 3.0 - dimension if self.kappa is None else self.kappa
        return quadrature.unscented(self.alpha, self.beta, kappa, dimension)


@dataclass(frozen=True)
class GaussHermite(SigmaPoints):
    """A grid of order^d points, exact for polynomials of degree 2 order - 1 in each variable.

    The nodes on each axis are the roots of the probabilists' Hermite polynomial of that order,
    whose weight function is the standard normal density.

    Parameters
    ----------
    order
        The number of nodes on each axis, from 2 to 200.

    Raises
    ------
    InputError
        If `order` is not such a number.
    """

    order: int = 10

    def __post_init__(self) -> None:
        if whole_number("order", self.order, 2) > quadrature.MAX_ORDER:
            raise LimitError(f"order cannot exceed {quadrature.MAX_ORDER}; use MomentMatching()")

    def rule(self, dimension: int) -> Rule:
        return quadrature.hermite_grid(int(self.order), dimension)


def _central_differences(function: Callable[[Vector], Vector], belief: Belief) -> Matrix:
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
