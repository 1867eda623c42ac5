"""Beliefs whose memory is linear in the number of weights. `compact` in each back end updates them.

Each row's update is followed by a projection back into the form, so the belief is not the prior
times sites. Nothing can be taken back: they run one pass, under a fixed prior.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from refimpl.model.arrays import Array
from refimpl.model.errors import InputError, LimitError
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.marginals import Marginals, checked_mean
from refimpl.model.memory import check_fits


@dataclass(frozen=True, eq=False)
class Compact(Marginals):
    """A belief built on a diagonal covariance, which as a prior may be a scalar."""

    mean: Array
    diagonal: Array

    @property
    @abstractmethod
    def covariance(self) -> Array:
        """The whole (d, d) matrix."""

    def _checked_parts(self, inspector: Inspector, name: str) -> tuple[Array, Array]:
        mean = checked_mean(inspector, name, self.mean)
        if np.ndim(self.diagonal) > 1:
            raise InputError(f"{name} diagonal must be a scalar or a vector of variances")
        return mean, inspector.covariance(f"{name} diagonal", self.diagonal, len(mean))

    def _identity(self) -> Array:
        size = len(self.mean)
        check_fits(f"a covariance of {size:,} weights", 24 * size**2, "Use the belief's variances")
        return np.eye(size, dtype=self.mean.dtype)


@dataclass(frozen=True, eq=False)
class DiagonalGaussian(Compact):
    """Independent weights, with the variances `diagonal`. A sparse row costs only its non-zeros."""

    @property
    def variances(self) -> Array:
        return self.diagonal

    @property
    def covariance(self) -> Array:
        return self.diagonal * self._identity()

    def checked(self, inspector: Inspector, name: str) -> Self:
        return type(self)(*self._checked_parts(inspector, name))


@dataclass(frozen=True, eq=False)
class LowRankGaussian(Compact):
    """A precision that is diagonal plus low rank, as in Chang and others' LoFi filter.

    With D = diag(diagonal) and Z = factor, of shape (d, rank), the covariance is
    D^(1/2) (I + Z Z')^-1 D^(1/2). A prior leaves the factor out, and is then N(mean, D).
    """

    rank: int
    factor: Array = None
    static = ("rank",)

    def _explained(self) -> Array:
        """E with (I + Z Z')^-1 = I - E' E."""
        xp, z = self.factor.__array_namespace__(), self.factor
        inner = xp.eye(self.rank, dtype=z.dtype) + z.mT @ z
        return xp.linalg.solve(xp.linalg.cholesky(inner), z.mT)

    @property
    def variances(self) -> Array:
        return self.diagonal * abs(1 - (self._explained() ** 2).sum(axis=-2))

    @property
    def covariance(self) -> Array:
        identity, explained, sds = self._identity(), self._explained(), self.diagonal**0.5
        return sds[:, None] * (identity - explained.T @ explained) * sds

    def checked(self, inspector: Inspector, name: str) -> Self:
        mean, diagonal = self._checked_parts(inspector, name)
        shape = len(mean), whole_number("rank", self.rank, 1)
        if self.rank > len(mean):
            raise LimitError(f"rank {self.rank} exceeds the {len(mean)} weights")
        check_fits(f"a factor of shape {shape}", 32 * len(mean) * self.rank, "Lower the rank")
        factor = np.zeros(shape, inspector.dtype) if self.factor is None else self.factor
        factor = inspector.finite(f"{name} factor", factor)
        if factor.shape != shape:
            raise InputError(f"{name} factor has shape {factor.shape}; it must be {shape}")
        return type(self)(mean, diagonal, self.rank, factor)


def refuse_compact(belief: object, job: str) -> None:
    """Raise if `job`, which needs all that the rows said, is asked of a compact belief."""
    if isinstance(belief, Compact):
        raise InputError(
            f"{job} needs a dense Gaussian: a {type(belief).__name__} discards part of what each "
            "row says, so it only filters and predicts, in one pass"
        )
