"""The two kinds of model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from refimpl.model.arrays import Array, Node
from refimpl.model.compact import Compact, DiagonalGaussian, LowRankGaussian
from refimpl.model.dynamics import Dynamics, Forgetting, LinearDynamics, RandomWalk, Static
from refimpl.model.errors import InputError
from refimpl.model.family import Family
from refimpl.model.gaussians import Belief, Gaussian, checked_belief
from refimpl.model.inspector import Inspector, whole_number

_COMPACT_DRIFT = (
    "a diagonal or low-rank belief drifts only as a random walk with a scalar or vector covariance"
)


@dataclass(frozen=True, eq=False)
class GLM(Node):
    """y[t] ~ family(inputs[t] . w[t]), where w[0] ~ prior and w moves by `dynamics`.

    Every integral is over the predictor alone, so a row costs O(d^2) whatever the method.
    """

    family: Family
    prior: Belief
    dynamics: Dynamics = field(default_factory=Static)

    @property
    def integrated_size(self) -> int:
        """The dimension of the integrals: the number of predictors in a row."""
        return math.prod(self.family.predictor_shape)

    @property
    def noise(self) -> Array:
        """The dynamics' covariance, if they have one."""
        return getattr(self.dynamics, "covariance", None)

    def checked(self, inspector: Inspector) -> Self:
        """The same model, validated and in full shapes."""
        if not isinstance(self.family, Family):
            raise InputError(f"family must be an instance like Bernoulli(), not {self.family!r}")
        if not isinstance(self.dynamics, Static | RandomWalk | Forgetting | LinearDynamics):
            raise InputError(
                f"dynamics must be an instance like RandomWalk(1e-4), not {self.dynamics!r}"
            )
        prior = checked_belief(inspector, "prior", self.prior)
        dynamics = self.dynamics.checked(inspector, len(prior.mean))
        walks = isinstance(dynamics, RandomWalk) and dynamics.covariance.ndim == 1
        if isinstance(prior, Compact) and not (walks or isinstance(dynamics, Static)):
            raise InputError(_COMPACT_DRIFT)
        return type(self)(self.family.checked(inspector), prior, dynamics)


@dataclass(frozen=True, eq=False)
class StateSpaceModel(Node):
    """Any model, by its conditional moments. With z the state and u the input:

        z[0] ~ N(initial_mean, initial_covariance)
        z[t] ~ N(dynamics_function(z[t-1], u[t]), dynamics_covariance)
        E[y[t] | z[t]] = emission_mean_function(z[t], u[t])
        Cov[y[t] | z[t]] = emission_cov_function(z[t], u[t])

    When the filter is given no inputs, the functions are called without u. A covariance is a
    scalar, a diagonal or a matrix, and `dynamics_covariance` may be (rows, d, d).
    `emission_log_density(y, z, u)` gives the model an evidence. The Jacobians, with respect to
    z, replace the EKF's numerical or automatic ones.

    For a very large state, such as a neural network's weights, `rank` holds the belief as a
    `LowRankGaussian`, or if it is 0 as a `DiagonalGaussian`. That needs the EKF, a
    `dynamics_function` that returns its argument, and scalar or vector covariances.
    """

    initial_mean: Array
    initial_covariance: Array
    dynamics_function: Callable[..., Array]
    dynamics_covariance: Array
    emission_mean_function: Callable[..., Array]
    emission_cov_function: Callable[..., Array]
    emission_log_density: Callable[..., Array] | None = None
    dynamics_jacobian: Callable[..., Array] | None = None
    emission_jacobian: Callable[..., Array] | None = None
    rank: int | None = None
    static = ("rank",)

    @property
    def prior(self) -> Any:
        """The belief at the first observation."""
        mean, covariance = self.initial_mean, self.initial_covariance
        if self.rank is None:
            return Gaussian(mean, covariance)
        if self.rank == 0:
            return DiagonalGaussian(mean, covariance)
        # A view of one zero, so that asking for the prior allocates nothing.
        zero = np.zeros((), getattr(mean, "dtype", float))
        shape = np.size(mean), whole_number("rank", self.rank, 0)
        return LowRankGaussian(mean, covariance, self.rank, np.broadcast_to(zero, shape))

    @property
    def has_evidence(self) -> bool:
        """Whether the filter can integrate a density of y over the whole state."""
        return self.emission_log_density is not None and self.rank is None

    @property
    def integrated_size(self) -> int:
        """The dimension of the integrals: the whole state."""
        return len(self.initial_mean)

    @property
    def noise(self) -> Array:
        """The dynamics' covariance."""
        return self.dynamics_covariance

    def checked(self, inspector: Inspector) -> Self:
        """The same model, validated and in full shapes."""
        for name in ("dynamics_function", "emission_mean_function", "emission_cov_function"):
            if not callable(getattr(self, name)):
                raise InputError(f"{name} must be a function of the state and the input")
        prior = self.prior.checked(inspector, "initial")
        noise = inspector.covariance(
            "dynamics_covariance", self.dynamics_covariance, len(prior.mean), over_time=True
        )
        if self.rank is not None and noise.ndim > 1:
            raise InputError(_COMPACT_DRIFT)
        return replace(
            self,
            initial_mean=prior.mean,
            initial_covariance=prior.covariance if self.rank is None else prior.diagonal,
            dynamics_covariance=noise,
        )


Model = GLM | StateSpaceModel
