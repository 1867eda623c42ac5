"""What the rows say of a dense belief's weights, apart from any prior.

With static weights, posterior = prior x sites. Dividing the prior out leaves the sites as one
Gaussian factor, which can be multiplied by any other prior.
"""

from typing import Generic, NamedTuple, Self, TypeVar, overload

import numpy as np
from scipy.linalg import blas

from cmgf.arrays import Floats, Matrix, Vector
from cmgf.learning.prior import Independent
from refimpl import Gaussian, SquareRootGaussian
from refimpl.design import Factor
from refimpl.linalg import inverse_root

Dense = Gaussian | SquareRootGaussian
Form = TypeVar("Form")

_TIGHTENING = 1e3


@overload
def mapped(belief: SquareRootGaussian, matrix: Matrix) -> SquareRootGaussian: ...
@overload
def mapped(belief: Gaussian, matrix: Matrix) -> Gaussian: ...
def mapped(belief: Dense, matrix: Matrix) -> Dense:
    """The belief about `matrix` times each block of the weights, in the same form."""

    def times(array: Floats) -> Floats:
        return (matrix @ array.reshape(-1, len(matrix), array[0].size)).reshape(array.shape)

    if isinstance(belief, Gaussian):
        covariance = times(times(belief.covariance).T)
        return Gaussian(times(belief.mean), (covariance + covariance.T) / 2)
    return SquareRootGaussian(times(belief.mean), times(belief.root))


class Product(NamedTuple, Generic[Form]):
    """A prior times the rows' factor.

    `white_means` are in the prior's deviations, and `shares` are the variances over the prior's.
    Each is (blocks, weights in a block).
    """

    belief: Form
    white_means: Matrix
    shares: Matrix
    misfit: float

    @property
    def chi_square(self) -> float:
        """The misfit at the mean, plus the mean's squared distance from the prior's."""
        return self.misfit + float(np.vdot(self.white_means, self.white_means))


class RowsFactor(NamedTuple):
    """What the rows say: a `Factor` in u, with the base whose weights are mean + root u.

    For a Normal y, `misfit` is the sum of squared residuals at u = 0, over the noise variance.
    """

    base: SquareRootGaussian
    precision: Matrix
    shift: Vector
    misfit: float

    @classmethod
    def within(cls, posterior: Dense, prior: Independent, chi_square: float) -> Self:
        """posterior / prior. `chi_square` is the misfit plus the mean's squared prior distance."""
        base = SquareRootGaussian.of(posterior)
        mean, root = prior.whitened(base)
        misfit = chi_square - float(mean @ mean)
        return cls(base, np.eye(len(mean)) - root.T @ root, root.T @ mean, misfit)

    def about(self, base: SquareRootGaussian, matrix: Matrix) -> Self:
        """The same factor about a new base. `matrix` takes its weights to the old one's."""
        old, new = self.base, mapped(base, matrix)
        u = np.linalg.solve(old.root, new.mean - old.mean)
        root = np.linalg.solve(old.root, new.root)
        shift = self.shift - self.precision @ u
        misfit = self.misfit - float((self.shift + shift) @ u)
        return type(self)(base, root.T @ self.precision @ root, root.T @ shift, misfit)

    def misfit_at(self, u: Vector) -> float:
        """The `misfit` of other weights than the base's mean."""
        return max(self.misfit - float((2 * self.shift - self.precision @ u) @ u), 0)

    def raised(self, power: float) -> Self:
        """The factor of a Normal y's rows, when the noise variance is divided by `power`."""
        return type(self)(
            self.base, power * self.precision, power * self.shift, power * self.misfit
        )

    def cleaned(self) -> Self:
        """The factor without its rounding, which a far smaller noise would take for data."""
        strengths, axes = np.linalg.eigh(self.precision)
        real = strengths > 1e-13 * max(strengths[-1], 1)
        axes, strengths = axes[:, real], strengths[real]
        return self._replace(precision=axes * strengths @ axes.T, shift=axes @ (self.shift @ axes))

    def rescaled(self, back: Matrix, forward: Matrix, prior: Independent) -> Self:
        """The factor after a change of scale. `back` and `forward` take the weights either way."""
        if abs(forward).max() < _TIGHTENING:
            return self._replace(base=mapped(self.base, forward))
        # An outlier has made the `prior` far tighter than the posterior, so it is the base.
        return self.about(prior.belief(), back)

    def change(self, prior: Independent) -> Factor:
        """The posterior under a prior, divided by this factor's base."""
        precision, shift = self._with(prior)
        return Factor(precision - np.eye(len(shift)), shift)

    def times(self, prior: Independent) -> Product[SquareRootGaussian]:
        """The posterior under a prior."""
        base, (precision, shift) = self.base, self._with(prior)
        root_u = inverse_root(precision)
        u = root_u @ (root_u.T @ shift)
        # `Whitened(u, root_u).over(base)`, in half the time, since root_u is triangular.
        move, root = base.root @ u, blas.dtrmm(1.0, root_u, base.root.T, trans_a=True).T
        inverse_sds, shape = prior.inverse_sds, prior.means.shape
        white_means = inverse_sds * (base.mean - prior.means.ravel() + move).reshape(shape)
        shares = np.where(inverse_sds > 0, inverse_sds**2 * np.vecdot(root, root).reshape(shape), 1)
        belief = SquareRootGaussian(base.mean + move, root)
        return Product(belief, white_means, shares, self.misfit_at(u))

    def _with(self, prior: Independent) -> Factor:
        mean, root = prior.whitened(self.base)
        # Directions of u that move no weight, under a prior variance of 0, get a unit precision.
        pinned = np.diag(~root.any(axis=0))
        return Factor(self.precision + root.T @ root + pinned, self.shift - root.T @ mean)
