"""The two kinds of model. Each carries a belief through one row by `predict`, then `update`.

A `GLM` is a regression, in which y depends on the weights through one linear predictor. A
`StateSpaceModel` is anything whose conditional mean and covariance can be written down.

Both take a `Row`, which holds y and x, and leave the approximation to a method. For now, think of
`method.site` and `method.linearise` as giving a Gaussian stand-in for whatever is not Gaussian.

Read `methods` next.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar, cast

import numpy as np
from scipy.linalg import block_diag

from refimpl import kalman
from refimpl.beliefs.compact import compact_prior
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.dynamics import Dynamics, Static, random_walk
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.integrators import Integrator
from refimpl.methods import Method
from refimpl.model import functions
from refimpl.model.arrays import NUMPY, Array, Matrix, Node, Scalar, Vector, as_array
from refimpl.model.families.base import Family
from refimpl.model.functions import ConditionalMoments, Function
from refimpl.model.likelihood import Likelihood
from refimpl.model.rows import Row

SuitedMethod = TypeVar("SuitedMethod", bound=Method)


class Update(NamedTuple):
    """What came of one observation.

    Attributes
    ----------
    predicted, posterior : Belief
        The belief before y was seen, and after.
    stand_in : Site or Linearisation
        What took the place of the likelihood.
    predictor : Predictor
        For a `GLM`, the law of a before y was seen.
    log_density : float
        For a `StateSpaceModel`, the log density of y under the linearised model.
    """

    predicted: Belief
    posterior: Belief
    stand_in: Site | Linearisation
    predictor: Predictor | None = None
    log_density: float = math.nan


class Model(Node, ABC, Generic[SuitedMethod]):
    """How a hidden state moves from row to row, and how each row's y depends on it."""

    state_angles: Sequence[int] = ()
    emission_angles: Sequence[int] = ()
    if TYPE_CHECKING:  # a GLM stores its prior, and a StateSpaceModel builds it

        @property
        def prior(self) -> Belief: ...

    @property
    @abstractmethod
    def integrated_size(self) -> int:
        """The number of variables that a method integrates over."""

    @property
    @abstractmethod
    def noise(self) -> Array | None:
        """The covariance that the dynamics add: (d,), (d, d), (rows, d, d) or None."""

    @property
    def has_evidence(self) -> bool:
        """Whether the filter can find the log probability of y."""
        return True

    def predict(self, belief: Belief, row: Row, method: SuitedMethod) -> Belief:
        """Carry the belief over the time that leads up to a row.

        Parameters
        ----------
        belief
            The belief after the row before.
        row
            One validated row. Its y is not read.
        method
            Linearises the dynamics, if they are not linear already.

        Returns
        -------
        Belief
            The belief at this row, before its y is seen.
        """
        if row.elapsed == 0:
            return belief
        return belief.drift(self.transition(belief, row, method))

    @abstractmethod
    def transition(self, belief: Belief, row: Row, method: SuitedMethod) -> Linearisation:
        """Give the move into a row as a linear model.

        Parameters
        ----------
        belief, row, method
            As for `predict`.

        Returns
        -------
        Linearisation
            The state at this row, given the state at the row before.
        """

    @abstractmethod
    def update(self, belief: Belief, row: Row, method: SuitedMethod, iterations: int = 1) -> Update:
        """Learn from a row's observation.

        Parameters
        ----------
        belief
            The belief at this row, before its y is seen.
        row
            One validated row. A y of NaN changes nothing.
        method
            Finds a Gaussian stand-in for the likelihood.
        iterations
            How many times an `Integrator` linearises.

        Returns
        -------
        Update
            The `posterior`, with the `stand_in` that led to it.
        """


@dataclass(frozen=True, eq=False)
class GLM(Model[Method]):
    """A generalised linear model: y[t] ~ family(x[t]'w[t]).

    Every integral is over the predictor alone, so a row costs O(d^2) whatever the method.

    Parameters
    ----------
    family
        The law of y given the predictor, such as `Bernoulli()` for logistic regression.
    prior
        The belief about the d weights at the first row.
    dynamics
        How the weights move between rows. By default they stay where they are.
    """

    family: Family
    prior: Belief
    dynamics: Dynamics = field(default_factory=Static)

    @property
    def integrated_size(self) -> int:
        return math.prod(self.family.predictor_shape)

    @property
    def noise(self) -> Array | None:
        return getattr(self.dynamics, "covariance", None)

    def transition(self, belief: Belief, row: Row, method: Method) -> Linearisation:
        return self.dynamics.transition(row, self.prior)

    def update(self, belief: Belief, row: Row, method: Method, iterations: int = 1) -> Update:
        # Project, site, absorb.
        x = self.design(row.x)
        predictor = belief.project(x, row.offset)
        likelihood = Likelihood(self.family, row.y, row.weight, row.trials)
        if likelihood.observed:
            site = method.site(likelihood, predictor, iterations)
        else:
            site = Site(np.zeros_like(predictor.variance), np.zeros_like(predictor.mean))
        if belief.would_cancel(x, site):  # as under a flat prior, on columns in raw units
            belief = SquareRootGaussian.of(belief)
        return Update(belief, belief.absorb(x, site, row.offset), site, predictor)

    def design(self, inputs: Vector) -> Array:
        """Lay a row's inputs out against the weights.

        Parameters
        ----------
        inputs : (p,)

        Returns
        -------
        (p,) or (k, k p)
            The inputs themselves or, for k classes, a copy of them for each class's own weights.
        """
        if not self.family.predictor_shape:
            return inputs
        return block_diag(*[inputs] * self.integrated_size)


@dataclass(frozen=True, eq=False)
class StateSpaceModel(Model[Integrator]):
    """Any model, given by its conditional moments. With z the state and u the row's input:

        z[0] ~ N(initial_mean, initial_covariance)
        z[t] ~ N(dynamics_function(z[t-1], u[t]), dynamics_covariance)
        E[y[t] | z[t]] = emission_mean_function(z[t], u[t])
        Cov[y[t] | z[t]] = emission_cov_function(z[t], u[t])

    u is a row of `inputs`: of an array, or of each array in a dict or tuple. When the filter is
    given no inputs, the functions are called without it. Any covariance may be a scalar (a multiple
    of I), a vector (a diagonal) or a matrix, and may be singular.

    Parameters
    ----------
    initial_mean : (d,)
    initial_covariance : (d, d) or SquareRootGaussian
        Of a belief, only the root is read.
    dynamics_function : (z, u) -> (d,)
    dynamics_covariance : (d, d), (rows, d, d) or (z, u) -> (d, d)
        With one for each row, entry t carries the state from row t - 1 into row t. A function is
        called as `dynamics_function` is.
    emission_mean_function : (z, u) -> (m,)
    emission_cov_function : (z, u) -> (m, m)
        For many outputs with independent noise, return the vector of variances, which is quicker.
    emission_log_density : (y, z, u) -> (m,) or (), optional
        log p(y | z). It gives the model an evidence, and changes no belief. If it returns one term
        for each output, those of the missing outputs are left out.
    dynamics_jacobian, emission_jacobian : (z, u) -> (d, d) and (m, d), optional
        Derivatives with respect to z, which replace the EKF's numerical or automatic ones.
    rank : int, optional
        For a very large state, such as a neural network's weights, holds the belief as a
        `LowRankGaussian`, or if it is 0 as a `DiagonalGaussian`. That needs the EKF, a
        `dynamics_function` that returns its argument, and scalar or vector covariances.
    state_angles, emission_angles : list of int
        The entries of z and of y that are angles, in radians. Results give them in (-pi, pi].
    """

    initial_mean: Vector
    initial_covariance: Scalar | SquareRootGaussian
    dynamics_function: Function
    dynamics_covariance: Scalar | Function
    emission_mean_function: Function
    emission_cov_function: Function
    emission_log_density: Function | None = None
    dynamics_jacobian: Function | None = None
    emission_jacobian: Function | None = None
    rank: int | None = None
    state_angles: Sequence[int] = ()
    emission_angles: Sequence[int] = ()
    static = ("rank", "state_angles", "emission_angles")

    def __post_init__(self) -> None:
        for name in ("state_angles", "emission_angles"):  # as tuples, which JAX can hash
            object.__setattr__(self, name, tuple(np.atleast_1d(getattr(self, name)).tolist()))

    @property
    def prior(self) -> Belief:
        """The belief about the d entries of the state at the first row."""
        if isinstance(self.initial_covariance, SquareRootGaussian):
            return SquareRootGaussian(self.initial_mean, self.initial_covariance.root)
        if self.rank is None:
            return Gaussian(self.initial_mean, self.initial_covariance)
        return compact_prior(self.initial_mean, self.initial_covariance, self.rank)

    @property
    def integrated_size(self) -> int:
        return len(self.initial_mean)

    @property
    def noise(self) -> Matrix | None:
        return None if callable(self.dynamics_covariance) else as_array(self.dynamics_covariance)

    @property
    def has_evidence(self) -> bool:
        return self.emission_log_density is not None and self.rank is None

    def predict(self, belief: Belief, row: Row, method: Integrator) -> Belief:
        if self.rank is None:
            belief = SquareRootGaussian.of(belief)  # `kalman` says why
        return super().predict(belief, row, method)

    def transition(self, belief: Belief, row: Row, method: Integrator) -> Linearisation:
        moments = functions.dynamics_moments(NUMPY, self, row.x, row.noise, belief.mean)
        if self.rank is not None:
            if not np.array_equal(moments.mean(belief.mean), belief.mean):
                raise functions.still_state_error()
            return random_walk(cast(Vector, self.noise))
        return method.linearise(moments, belief)

    def update(self, belief: Belief, row: Row, method: Integrator, iterations: int = 1) -> Update:
        # Linearise, then the Kalman filter.
        linear = method.relinearise(self.emission(belief, row, method), belief, row.y, iterations)
        condition = kalman.condition if self.rank is None else kalman.condition_by_site
        posterior, log_density = condition(belief, linear, row.y)
        return Update(belief, posterior, linear, log_density=log_density)

    def emission(self, belief: Belief, row: Row, method: Integrator) -> ConditionalMoments:
        """Bind the emission's functions to a row's input.

        Parameters
        ----------
        belief, row, method
            As for `update`.

        Returns
        -------
        ConditionalMoments
            Those of the row's y, as functions of the state alone.
        """
        diagonal = self.rank is None and method.keeps_diagonal(len(belief.mean), len(row.y))
        return functions.emission_moments(NUMPY, self, row.x, row.y, belief.mean, diagonal)
