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
from dataclasses import dataclass
from functools import partial

import numpy as np

from refimpl import differences, kalman
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.linalg import cholesky, flushed, whitener
from refimpl.methods import Method
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Vector
from refimpl.model.constants import MANY_OUTPUTS
from refimpl.model.damping import widened
from refimpl.model.errors import LimitError
from refimpl.model.functions import ConditionalMoments
from refimpl.model.inspector import whole_number
from refimpl.model.likelihood import Likelihood
from refimpl.model.quadrature import Rule
from refimpl.relinearising import damped_step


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
            posterior = kalman.condition(prior, linear, y).posterior
            about = damped_step(moments, linear, y, about, posterior)
            linear = self.linearise(moments, widened(NUMPY, about, prior.variances))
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

    def keeps_diagonal(self, dimension: int, outputs: int) -> bool:
        """Say whether independent noise is to reach `linearise` as a diagonal, and not a matrix.

        Many outputs then cost time in proportion to their number. It is never so for a `linearise`
        of your own.

        Parameters
        ----------
        dimension, outputs
            The lengths of z and of y.

        Returns
        -------
        bool
        """
        if outputs < MANY_OUTPUTS:
            return False
        if isinstance(self, SigmaPoints) and type(self).linearise is SigmaPoints.linearise:
            # The outputs share one variable of noise for about each point.
            return len(self.rule(dimension).weights) <= outputs
        return type(self).linearise is EKF.linearise


@dataclass(frozen=True)
class EKF(Integrator):
    """The extended Kalman filter: a first-order Taylor expansion about the mean.

    With f(z) = E[y | z]: slope = f'(m), offset = f(m) - slope m and noise = Cov[y | z = m].
    """

    def linearise(self, moments: ConditionalMoments, belief: Belief) -> Linearisation:
        if moments.jacobian is None:
            slope = differences.jacobian(moments.mean, belief)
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
        units, weights, covariance_weights = rule = self.rule(len(belief.mean))
        root = belief.triangular_root()
        points = belief.mean + units @ root.T
        means = np.array(list(map(moments.mean, points)))
        covariances = np.array(list(map(moments.covariance, points)))

        noise = np.tensordot(weights, covariances, axes=1)
        variances = noise if noise.ndim == 1 else noise.diagonal()
        if np.any(variances < 0):
            # Only a negative weight can do this to true covariances: leave those points out.
            noise = np.average(covariances, axis=0, weights=np.maximum(weights, 0))

        # Regress E[y | z] on the units u, whose covariance is I.
        mean = weights @ means
        unit_slope = (covariance_weights * (means - mean).T) @ units
        residuals = means - mean - units @ unit_slope.T

        # A nearly singular L^-1 would magnify rounding, and so would an output with no noise.
        sizes = abs(means).max(axis=0)
        if np.any(variances == 0):
            sizes = sizes + differences.term_sizes(moments.mean, belief)
            residuals = flushed(residuals, sizes * abs(weights).sum())
        unit_slope = flushed(unit_slope, np.outer(sizes, abs(covariance_weights) @ abs(units)))
        slope = unit_slope @ whitener(root)  # the whitener is L^-1
        offset = mean - slope @ belief.mean

        # Cov[y] - slope P slope' would cancel. It is E[Cov[y | z]] plus the regression's misfit.
        if noise.ndim == 1:  # see `keeps_diagonal`
            shared = residuals.T @ quadrature.misfit_basis(Rule(*rule))
            return Linearisation(np.hstack([slope, shared]), offset, noise)
        return Linearisation(slope, offset, noise + (covariance_weights * residuals.T) @ residuals)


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
