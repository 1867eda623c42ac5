"""How a GLM's weights move between observations. Each back end's `motion` applies them."""

from dataclasses import dataclass, replace
from typing import Self

from refimpl.model.arrays import Array, Node
from refimpl.model.errors import InputError, Status
from refimpl.model.inspector import Inspector

# LinearDynamics crosses a gap by repeated squaring, one bit of the gap at a time.
GAP_BITS = 20


class Dynamics(Node):
    """w[t] = F w[t-1] + b + noise, where F, b and the noise follow the time between the rows."""

    def checked(self, inspector: Inspector, size: int) -> Self:
        """The same dynamics, validated for `size` weights."""
        return self


@dataclass(frozen=True, eq=False)
class Static(Dynamics):
    """The weights stay where they are."""


@dataclass(frozen=True, eq=False)
class RandomWalk(Dynamics):
    """The weights gain `covariance` per unit of time.

    It is a scalar, one variance per weight, a matrix, or (rows, d, d) with entry t carrying the
    weights from row t - 1 into row t.
    """

    covariance: Array

    def checked(self, inspector: Inspector, size: int) -> Self:
        name = "RandomWalk's covariance"
        return type(self)(inspector.covariance(name, self.covariance, size, over_time=True))


@dataclass(frozen=True, eq=False)
class Forgetting(Dynamics):
    """The belief relaxes toward the prior N(m0, P0), so its variance never exceeds the prior's.

    In one unit of time, P <- retention P + (1 - retention) P0, and m - m0 shrinks by
    sqrt(retention): an Ornstein-Uhlenbeck process whose stationary law is the prior.
    """

    retention: Array

    def checked(self, inspector: Inspector, size: int) -> Self:
        name = "Forgetting's retention"
        retention = inspector.scalar(name, inspector.positive(name, self.retention))
        inspector.require(retention <= 1, Status.BAD_MODEL, name, retention, "it cannot exceed 1")
        return type(self)(retention)


@dataclass(frozen=True, eq=False)
class LinearDynamics(Dynamics):
    """w[t] = matrix w[t-1] + N(0, covariance), once for each whole unit of time.

    The builders in `components` also set `loading`, from which `inputs` lays out the rows: it is
    the constant input of each state entry, and NaN where the entry weights a column of yours.
    """

    matrix: Array
    covariance: Array
    loading: Array = None

    def checked(self, inspector: Inspector, size: int) -> Self:
        matrix = inspector.finite("LinearDynamics' matrix", self.matrix)
        if matrix.shape != (size, size):
            raise InputError(
                f"LinearDynamics' matrix has shape {matrix.shape}, but the prior has {size} weights"
            )
        name = "LinearDynamics' covariance"
        covariance = inspector.covariance(name, self.covariance, size, over_time=True)
        return replace(self, matrix=matrix, covariance=covariance, loading=None)
