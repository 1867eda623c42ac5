"""The dense forms of a belief about the state. `beliefs` in each back end updates them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from refimpl.model.arrays import Array, Namespace
from refimpl.model.compact import Compact
from refimpl.model.errors import InputError
from refimpl.model.inspector import Inspector
from refimpl.model.marginals import Marginals, checked_mean
from refimpl.model.memory import check_fits


@dataclass(frozen=True, eq=False)
class Gaussian(Marginals):
    """N(mean, covariance), of shapes (d,) and (d, d).

    As a prior, the covariance may also be a scalar (a multiple of I) or a vector (a diagonal).
    """

    mean: Array
    covariance: Array

    @property
    def variances(self) -> Array:
        """The diagonal of the covariance."""
        return self.covariance.diagonal(axis1=-2, axis2=-1)

    def checked(self, inspector: Inspector, name: str) -> Self:
        """The same belief, validated and in full shapes."""
        mean = checked_mean(inspector, name, self.mean)
        covariance = inspector.covariance(f"{name} covariance", self.covariance, len(mean))
        if covariance.ndim == 1:
            cure = "Use a DiagonalGaussian or a LowRankGaussian, or give a StateSpaceModel a rank"
            check_fits(f"a dense covariance of {len(mean):,} weights", 32 * len(mean) ** 2, cure)
            covariance = inspector.namespace(covariance).diag(covariance)
        return type(self)(mean, covariance)


@dataclass(frozen=True, eq=False)
class SquareRootGaussian(Marginals):
    """N(mean, root root'). The root holds twice the range of scales that a covariance can."""

    mean: Array
    root: Array

    @property
    def covariance(self) -> Array:
        """root root'."""
        return self.root @ self.root.mT

    @property
    def variances(self) -> Array:
        """The diagonal of the covariance."""
        return (self.root**2).sum(axis=-1)

    def checked(self, inspector: Inspector, name: str) -> Self:
        """The same belief, validated."""
        mean = checked_mean(inspector, name, self.mean)
        root = inspector.finite(f"{name} root", self.root)
        if root.shape != (len(mean), len(mean)):
            raise InputError(f"{name} root has shape {root.shape}; it must be {mean.shape * 2}")
        return type(self)(mean, root)


Dense = Gaussian | SquareRootGaussian
Belief = Dense | Compact


def checked_belief(inspector: Inspector, name: str, belief: Belief) -> Belief:
    """Any belief, validated."""
    if not isinstance(belief, Belief):
        raise InputError(f"{name} must be a Gaussian(mean, covariance), not {belief!r}")
    return belief.checked(inspector, name)


class Whitened(NamedTuple):
    """N(mean, root root') over u, where the weights are base.mean + base.root u.

    The batch fits work in u, where the base belief is N(0, I) whatever the units of the columns,
    even if it fixes some weights. `root` is triangular.
    """

    mean: Array
    root: Array

    def over(self, base: Any) -> Any:
        """The same belief over the variables that `base` describes."""
        return type(base)(base.mean + base.root @ self.mean, base.root @ self.root)

    def log_volume(self, xp: Namespace) -> Array:
        """log N(mean; 0, I) - log N(mean; mean, root root'): the prior's part in an evidence."""
        return xp.sum(xp.log(self.root.diagonal())) - self.mean @ self.mean / 2
