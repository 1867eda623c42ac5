"""A belief held as a square root of its covariance, which no subtraction can make indefinite."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from refimpl.gaussian import Belief, Linearisation, Predictor, Site
from refimpl.linalg import cholesky, mapped_root, noise_root, triangularised
from refimpl.model.arrays import NUMPY, Array, Matrix, Scalar, Vector, as_matrix, full_product


@dataclass(frozen=True, eq=False)
class SquareRootGaussian(Belief):
    """The belief N(m, S S'). S holds twice the range of scales that a covariance can.

    Parameters
    ----------
    mean : (d,)
    root : (d, d)
        S, which need not be triangular.
    """

    mean: Vector
    root: Matrix
    if TYPE_CHECKING:

        def __init__(self, mean: ArrayLike, root: ArrayLike) -> None: ...

    @staticmethod
    def of(belief: Belief) -> "SquareRootGaussian":
        """Hold a belief as a square root.

        Parameters
        ----------
        belief
            In any form.

        Returns
        -------
        SquareRootGaussian
        """
        return SquareRootGaussian(belief.mean, belief.covariance_root())

    @property
    def covariance(self) -> Matrix:
        """S S', (d, d)."""
        return full_product(self.root, self.root.mT)

    @property
    def variances(self) -> Vector:
        return (self.root**2).sum(axis=-1)

    def covariance_root(self) -> Matrix:
        return self.root

    def triangular_root(self) -> Matrix:
        return triangularised(self.root)

    def drift(self, transition: Linearisation) -> "SquareRootGaussian":
        # [A S, Q^(1/2)] is a root of A P A' + Q. Making it triangular makes it square again.
        slope, offset, noise = transition
        wide = np.hstack([mapped_root(slope, self.root), noise_root(as_matrix(NUMPY, noise))])
        return SquareRootGaussian(np.dot(slope, self.mean) + offset, triangularised(wide))

    def project(self, x: Array, offset: Scalar = 0.0) -> Predictor:
        # With f = x'S, the variance x'Px is f f'.
        whitened = x @ self.root
        return Predictor(x @ self.mean + offset, whitened @ whitened.T)

    def absorb(self, x: Array, site: Site, offset: Scalar = 0.0) -> "SquareRootGaussian":
        if x.ndim == 2:
            return self._absorb_jointly(x, site, offset)
        # The mean moves as a `Gaussian`'s does. With u = P x and s = 1 + precision v, Potter's
        #     S <- S - u f precision / (s + sqrt(s))
        # has the square P - u u' precision / s.
        predictor, whitened = self.project(x, offset), x @ self.root
        cross = self.root @ whitened
        spread = 1 + site.precision * predictor.variance
        mean = self.mean + cross * (site.shift - site.precision * predictor.mean) / spread
        gain = cross * site.precision / (spread + np.sqrt(spread))
        return SquareRootGaussian(mean, self.root - np.outer(gain, whitened))

    def _absorb_jointly(self, x: Matrix, site: Site, offset: Scalar) -> "SquareRootGaussian":
        """The same for k predictors. With precision = R R' and C C' = I + R' V R:

        S <- S - U R C'^-1 (C + I)^-1 R' F
        """
        predictor, whitened = self.project(x, offset), x @ self.root
        cross = self.root @ whitened.T
        identity, strength = np.eye(len(x)), cholesky(site.precision)
        spread = cholesky(identity + strength.T @ predictor.variance @ strength)
        gain = np.linalg.solve(spread, strength.T).T  # R C'^-1

        slope = site.shift - site.precision @ predictor.mean
        mean = self.mean + cross @ (slope - gain @ gain.T @ predictor.variance @ slope)
        change = cross @ gain @ np.linalg.solve(spread + identity, strength.T @ whitened)
        return SquareRootGaussian(mean, self.root - change)
