"""How a GLM's weights move between rows. Each kind gives the move as a linear model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from refimpl.gaussian import Belief, Linearisation
from refimpl.model.arrays import ABSENT, NUMPY, Matrix, Node, Scalar, Vector, as_array, as_matrix
from refimpl.model.rows import Row


class Dynamics(Node, ABC):
    """w[t] = F w[t-1] + b + N(0, Q), where F, b and Q follow the time between the rows."""

    @abstractmethod
    def transition(self, row: Row, prior: Belief) -> Linearisation:
        """Give the move into a row.

        Parameters
        ----------
        row
            Its `elapsed` is the time since the row before. Its `noise`, unless that is None,
            is this row's own covariance.
        prior
            The model's prior, which `Forgetting` returns to.

        Returns
        -------
        Linearisation
            F, b and Q.
        """


@dataclass(frozen=True, eq=False)
class Static(Dynamics):
    """The weights stay where they are."""

    def transition(self, row: Row, prior: Belief) -> Linearisation:
        return random_walk(np.zeros_like(prior.mean))


@dataclass(frozen=True, eq=False)
class RandomWalk(Dynamics):
    """w[t] = w[t-1] + N(0, elapsed x covariance).

    Parameters
    ----------
    covariance : (), (d,), (d, d) or (rows, d, d)
        What the weights gain in one unit of time. With one matrix for each row, entry t carries
        the weights from row t - 1 into row t.
    """

    covariance: Scalar

    def transition(self, row: Row, prior: Belief) -> Linearisation:
        covariance = as_array(self.covariance) if row.noise is None else row.noise
        return random_walk(row.elapsed * covariance)


@dataclass(frozen=True, eq=False)
class Forgetting(Dynamics):
    """The belief relaxes toward the prior N(m0, P0), so its variance never exceeds the prior's.

    It is an Ornstein-Uhlenbeck process whose stationary law is the prior. With
    r = retention^elapsed: P <- r P + (1 - r) P0, and m - m0 shrinks by sqrt(r).

    Parameters
    ----------
    retention : ()
        Above 0 and at most 1, which forgets nothing.
    """

    retention: Scalar

    def transition(self, row: Row, prior: Belief) -> Linearisation:
        kept = np.power(self.retention, row.elapsed)
        slope = np.sqrt(kept)
        return Linearisation(slope, (1 - slope) * prior.mean, (1 - kept) * prior.covariance)


@dataclass(frozen=True, eq=False)
class LinearDynamics(Dynamics):
    """w[t] = matrix w[t-1] + N(0, covariance), once for each whole unit of time.

    Parameters
    ----------
    matrix : (d, d)
    covariance : (), (d,), (d, d) or (rows, d, d)
        As for `RandomWalk`.
    loading : (d,), optional
        Set by the builders in `components`, whose `inputs` lays out the rows from it. It is the
        constant input of each weight, or NaN where the weight is for a column of yours.
    """

    matrix: Matrix
    covariance: Scalar
    loading: Vector = ABSENT

    def transition(self, row: Row, prior: Belief) -> Linearisation:
        covariance = as_array(self.covariance) if row.noise is None else row.noise
        step = Linearisation(self.matrix, np.zeros(len(self.matrix)), as_matrix(NUMPY, covariance))
        return _repeated(step, int(row.elapsed))


def random_walk(noise: Matrix) -> Linearisation:
    """The transition that only adds `noise`, a matrix or its diagonal."""
    return Linearisation(as_array(1.0), as_array(0.0), noise)


def _repeated(step: Linearisation, count: int) -> Linearisation:
    """`count` steps as one, by halving."""
    if count == 0:
        return random_walk(np.zeros_like(step.noise))
    if count == 1:
        return step
    half = _repeated(step, count // 2)
    even = _then(half, half)
    return _then(even, step) if count % 2 else even


def _then(first: Linearisation, second: Linearisation) -> Linearisation:
    """Two steps with no offset, one after the other: F = F2 F1 and Q = F2 Q1 F2' + Q2."""
    noise = second.slope @ first.noise @ second.slope.T + second.noise
    return Linearisation(second.slope @ first.slope, first.offset, noise)
