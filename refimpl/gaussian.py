"""The belief about the weights, and the three things that a filter does to it.

A filter lets the belief *drift* as time passes, *projects* it on a row's inputs, and has it
*absorb* what the row's observation says. Shapes use d for the number of weights. Most rows have one
linear predictor a = x'w. A softmax over k classes has k of them, and its x is a matrix (k, d).

Read `models` next.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from refimpl.linalg import cholesky, symmetrised
from refimpl.model.arrays import NUMPY, Array, Matrix, Node, Scalar, Vector, as_matrix
from refimpl.model.constants import CANCELLATION_LIMIT
from refimpl.model.inspector import checked_tail


class Predictor(NamedTuple):
    """The Gaussian law of a row's linear predictor a.

    Parameters
    ----------
    mean : () or (k,)
    variance : () or (k, k)
    """

    mean: Array
    variance: Array


class Site(NamedTuple):
    """What one observation says about its predictor: the factor exp(shift a - precision a^2 / 2).

    It is as if a had been measured as shift / precision, with noise of variance 1 / precision.
    The sites of many rows stack along a first axis.

    Parameters
    ----------
    precision : () or (k, k)
    shift : () or (k,)
    """

    precision: Array
    shift: Array


class Linearisation(NamedTuple):
    """The linear-Gaussian model y = slope z + offset + N(0, noise).

    Parameters
    ----------
    slope : (m, d)
        Where y is the next state, a scalar stands for that multiple of the identity.
    offset : (m,)
    noise : (m, m)
        A vector stands for a diagonal matrix. An observation's slope may then have further
        columns, on standard normal variables that are the noise which its outputs share.
    """

    slope: Array
    offset: Array
    noise: Array


class Belief(Node, ABC):
    """A Gaussian over the weights. Its subclasses differ in how they hold the covariance.

    `Gaussian` is the plain form, and `refimpl.beliefs` has the others. A belief never changes:
    its methods return new ones. They check nothing, and need NumPy arrays in their full shapes,
    which a filter's results and its own `model.prior` have.

    Attributes
    ----------
    mean : (d,)
    covariance : (d, d)
    """

    mean: Vector
    if TYPE_CHECKING:  # some forms store the covariance, and some compute it

        @property
        def covariance(self) -> Matrix: ...

    @property
    def variances(self) -> Vector:
        """The diagonal of the covariance, (d,)."""
        return self.covariance.diagonal(axis1=-2, axis2=-1)

    @abstractmethod
    def drift(self, transition: Linearisation) -> "Belief":
        """Let the weights move.

        Parameters
        ----------
        transition
            The next weights as a linear function of the present ones, plus noise.

        Returns
        -------
        Belief
            The law of the next weights.
        """

    @abstractmethod
    def project(self, x: Array, offset: Scalar = 0.0) -> Predictor:
        """Find what the belief says about one row's predictor.

        Parameters
        ----------
        x : (d,) or (k, d)
            The row's inputs.
        offset : () or (k,)
            A known part of the predictor.

        Returns
        -------
        Predictor
            The law of a = x'w + offset.
        """

    @abstractmethod
    def absorb(self, x: Array, site: Site, offset: Scalar = 0.0) -> "Belief":
        """Apply Bayes' rule, with a site in place of the likelihood.

        Parameters
        ----------
        x, offset
            As for `project`.
        site
            A factor in the predictor a = x'w + offset.

        Returns
        -------
        Belief
            This belief times the site, normalised.
        """

    def would_cancel(self, x: Array, site: Site) -> bool:
        """Foresee a loss of precision in `absorb`. Only a `Gaussian` can have one.

        Parameters
        ----------
        x, site
            As for `absorb`.

        Returns
        -------
        bool
            Whether rounding would take half the digits of the predictor's new variance.
        """
        return False

    def covariance_root(self) -> Matrix:
        """Factorise the covariance.

        Returns
        -------
        (d, d)
            A matrix S for which S S' is the covariance.
        """
        return cholesky(self.covariance)

    def triangular_root(self) -> Matrix:
        """Find the Cholesky root of the covariance, which may be singular.

        Returns
        -------
        (d, d)
            The lower-triangular L for which L L' is the covariance.
        """
        return cholesky(self.covariance)

    def sample(self, random: np.random.Generator, count: int) -> Matrix:
        """Draw weights, as m + S e for standard normal e.

        Parameters
        ----------
        random
            The source of the draws.
        count
            How many to make.

        Returns
        -------
        (count, d)
        """
        noise = random.standard_normal((count, len(self.mean)))
        return self.mean + noise @ self.covariance_root().T

    def interval(self, level: float = 0.95) -> tuple[Vector, Vector]:
        """Give a central credible interval for each weight.

        Parameters
        ----------
        level
            The probability inside each interval.

        Returns
        -------
        low, high : (d,)

        Raises
        ------
        InputError
            If `level` is not between 0 and 1.
        """
        half_width = -float(ndtri(checked_tail(level))) * abs(self.variances) ** 0.5
        return self.mean - half_width, self.mean + half_width


@dataclass(frozen=True, eq=False)
class Gaussian(Belief):
    """The belief N(m, P), held as its mean and its covariance.

    Parameters
    ----------
    mean : (d,)
    covariance : (d, d)
        In a model's prior it may also be a scalar (a multiple of I) or a vector (a diagonal).
    """

    mean: Vector
    covariance: Matrix
    if TYPE_CHECKING:

        def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None: ...

    def drift(self, transition: Linearisation) -> "Gaussian":
        # The law of A w + b + N(0, Q) is N(A m + b, A P A' + Q).
        slope, offset, noise = transition
        mean = np.dot(slope, self.mean) + offset
        carried = np.dot(np.dot(slope, self.covariance), np.transpose(slope))
        return Gaussian(mean, symmetrised(carried + as_matrix(NUMPY, noise)))

    def project(self, x: Array, offset: Scalar = 0.0) -> Predictor:
        # The law of a = x'w + offset is N(x'm + offset, x'Px).
        variance = x @ self.covariance @ x.T
        if x.ndim == 1:
            variance = np.maximum(variance, 0)  # rounding can take a zero below itself
        return Predictor(x @ self.mean + offset, variance)

    def absorb(self, x: Array, site: Site, offset: Scalar = 0.0) -> "Gaussian":
        if x.ndim == 2:
            return self._absorb_jointly(x, site, offset)
        # With the predictor N(mu, v), and u = P x:
        #     m <- m + u (shift - precision mu) / (1 + precision v)
        #     P <- P - u u' precision / (1 + precision v)
        predictor = self.project(x, offset)
        cross = self.covariance @ x  # Cov[w, a]
        spread = 1 + site.precision * predictor.variance
        mean = self.mean + cross * (site.shift - site.precision * predictor.mean) / spread
        covariance = self.covariance - np.outer(cross, cross) * (site.precision / spread)
        return Gaussian(mean, covariance)

    def _absorb_jointly(self, x: Matrix, site: Site, offset: Scalar) -> "Gaussian":
        """The same equations for k predictors, where the division is by a matrix."""
        predictor = self.project(x, offset)
        cross = self.covariance @ x.T
        spread = np.eye(len(x)) + site.precision @ predictor.variance
        slope = site.shift - site.precision @ predictor.mean
        mean = self.mean + cross @ np.linalg.solve(spread, slope)
        covariance = self.covariance - cross @ np.linalg.solve(spread, site.precision) @ cross.T
        return Gaussian(mean, symmetrised(covariance))

    def would_cancel(self, x: Array, site: Site) -> bool:
        # The new variance, v / (1 + precision v), is what is left of terms as large as x_i^2 P_ii.
        variance = self.project(x).variance
        terms = np.sum(x**2 * self.covariance.diagonal())
        spread = 1 + np.vdot(site.precision, variance)
        return bool(terms * spread > CANCELLATION_LIMIT * np.atleast_2d(variance).trace())
