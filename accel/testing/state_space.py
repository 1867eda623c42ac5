"""A state space model that bends from linear to nonlinear, and its exact answer when linear.

Each row's matrices arrive in its input, so every model of one size shares one compilation. With z
the state and b the row's bend, which is 0 or 1:

    z[t] = F z[t-1] + 0.2 b sin(z[t-1]) + N(0, Q)
    E[y | z] = (1 - b) H z + b tanh(H z)
    Cov[y | z] = R (1 + b E[y | z][0]^2 / 2)
"""

from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn, SearchStrategy
from scipy.linalg import block_diag

from accel.testing import strategies
from accel.testing.problems import Problem
from accel.testing.strategies import Powers, filler
from refimpl import Belief, Gaussian, StateSpaceModel
from refimpl.model.arrays import Array, Matrix, Vector

OUTPUTS = 2


class Parts(NamedTuple):
    """What one row's input holds."""

    move: Matrix  # F, (d, d)
    see: Matrix  # H, (2, d)
    noise: Matrix  # R, (2, 2)
    bend: Array  # b, ()

    def packed(self) -> Vector:
        """The input."""
        return np.concatenate([np.ravel(part) for part in self])

    @classmethod
    def of(cls, u: Vector, size: int) -> "Parts":
        """The parts of an input, for a state of this size."""
        matrices = u[:-5].reshape(size + OUTPUTS, size)
        return cls(matrices[:size], matrices[size:], u[-5:-1].reshape(OUTPUTS, OUTPUTS), u[-1])


def bending_model(prior: Gaussian, noise: Array) -> StateSpaceModel:
    """The model, for a prior and the dynamics' covariance Q, (d, d) or (rows, d, d)."""
    functions = _emission, _emission_covariance, _log_density, _move_jacobian, _emission_jacobian
    return StateSpaceModel(prior.mean, prior.covariance, _move, noise, *functions)


@st.composite
def state_space_problems(
    draw: DrawFn,
    rows: SearchStrategy[int],
    states: SearchStrategy[int],
    *,
    linear: bool = False,
    scale: Powers = (-2, 0),
    condition: int = 2,
    noise_by_row: bool = False,
) -> Problem[StateSpaceModel]:
    """Draw the model, with some components of y missing.

    Parameters
    ----------
    rows, states
        How many rows there are, and how many entries the state has.
    linear
        Whether the model is linear and Gaussian.
    scale
        The powers of ten between which the prior's largest variance lies. The noise of the
        dynamics and of y is within a few powers of that.
    condition
        The condition number of each covariance goes up to this power of ten.
    noise_by_row
        Whether the dynamics have a covariance for each row.

    Returns
    -------
    Problem
    """
    count, size, variance = draw(rows), draw(states), draw(strategies.scales(*scale))
    start = draw(strategies.gaussians(size, condition=condition))
    prior = Gaussian(start.mean * variance**0.5, start.covariance * variance)
    drift = variance * draw(strategies.covariances(size, (-2, -1), condition, stream=3))
    if noise_by_row:
        drift = np.multiply.outer(draw(strategies.cycles(strategies.scales(-1, 0), count)), drift)
    noise = variance * draw(strategies.covariances(OUTPUTS, (-1, 0), condition, stream=4))

    change = draw(strategies.vectors(size * size, 0.3)).reshape(size, size)
    moves = 0.4 * filler(count, size, size, stream=1) + change
    sees = 0.4 * filler(count, OUTPUTS, size, stream=2)
    bend = np.array(0.0 if linear else 1.0)
    inputs = [Parts(*pair, noise, bend).packed() for pair in zip(moves, sees, strict=True)]

    y = variance**0.5 * draw(strategies.vectors(count * OUTPUTS)).reshape(count, OUTPUTS)
    y[draw(strategies.subsets(count, OUTPUTS))] = np.nan
    return Problem(bending_model(prior, drift), y, np.array(inputs))


def without_density(problem: Problem[StateSpaceModel]) -> Problem[StateSpaceModel]:
    """The problem with no `emission_log_density`, which changes no belief and is slow to sum."""
    return replace(problem, model=replace(problem.model, emission_log_density=None))


class Exact(NamedTuple):
    """The posterior of the whole path, as one Gaussian (rows d,), and the log evidence."""

    path: Gaussian
    log_evidence: float
    size: int

    def at(self, row: int) -> Gaussian:
        """The state at one row, counted from 0, given all the rows."""
        span = slice(row * self.size, (row + 1) * self.size)
        return Gaussian(self.path.mean[span], self.path.covariance[span, span])


def exact_answer(problem: Problem[StateSpaceModel]) -> Exact:
    """Solve a linear problem by conditioning one large Gaussian, with no recursion at all."""
    model, size, rows = problem.model, len(problem.model.initial_mean), len(problem.y)
    parts = [Parts.of(u, size) for u in problem.inputs]

    # z[t] - F[t] z[t-1] are independent shocks, so the path is a linear map of those.
    links = np.eye(rows * size)
    if rows > 1:
        links[size:, :-size] -= block_diag(*(part.move for part in parts[1:]))
    spread = np.linalg.inv(links)
    drifts = np.broadcast_to(np.asarray(model.dynamics_covariance), (rows, size, size))
    shocks = block_diag(model.initial_covariance, *drifts[1:])
    prior = Gaussian(spread[:, :size] @ model.initial_mean, spread @ shocks @ spread.T)

    see = block_diag(*(part.see for part in parts))
    noise = block_diag(*(part.noise for part in parts))
    return Exact(*conditioned(prior, see, noise, problem.y.ravel()), size)


def conditioned(prior: Belief, see: Matrix, noise: Matrix, y: Vector) -> tuple[Gaussian, float]:
    """The posterior and log p(y), where y = see z + N(0, noise) and NaN is missing."""
    seen = ~np.isnan(y)
    see, noise = see[seen], noise[np.ix_(seen, seen)]
    residual = y[seen] - see @ prior.mean
    total = see @ prior.covariance @ see.T + noise
    gain = np.linalg.solve(total, see @ prior.covariance).T
    covariance = prior.covariance - gain @ see @ prior.covariance
    distance = residual @ np.linalg.solve(total, residual)
    log_evidence = -(distance + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
    return Gaussian(prior.mean + gain @ residual, covariance), float(log_evidence)


def _namespace(z: Vector) -> ModuleType:
    return z.__array_namespace__()


def _move(z: Vector, u: Vector) -> Vector:
    parts = Parts.of(u, len(z))
    return parts.move @ z + 0.2 * parts.bend * _namespace(z).sin(z)


def _move_jacobian(z: Vector, u: Vector) -> Matrix:
    xp, parts = _namespace(z), Parts.of(u, len(z))
    return parts.move + 0.2 * parts.bend * xp.diag(xp.cos(z))


def _emission(z: Vector, u: Vector) -> Vector:
    return _emission_moments(z, u)[0]


def _emission_covariance(z: Vector, u: Vector) -> Matrix:
    return _emission_moments(z, u)[1]


def _emission_moments(z: Vector, u: Vector) -> tuple[Vector, Matrix]:
    _, see, noise, bend = Parts.of(u, len(z))
    a = see @ z
    mean = a + bend * (_namespace(z).tanh(a) - a)
    return mean, noise * (1 + bend * mean[0] ** 2 / 2)


def _emission_jacobian(z: Vector, u: Vector) -> Matrix:
    _, see, _, bend = Parts.of(u, len(z))
    return (1 - bend * _namespace(z).tanh(see @ z) ** 2)[:, None] * see


def _log_density(y: Vector, z: Vector, u: Vector) -> Array:
    """The Gaussian density of the components of y that are not NaN."""
    xp, (mean, covariance) = _namespace(z), _emission_moments(z, u)
    seen = ~xp.isnan(y)
    first, second = xp.where(seen, y - mean, 0)
    # The first component, then the second given the first.
    slope = seen[0] * covariance[0, 1] / covariance[0, 0]
    left = covariance[1, 1] - slope * covariance[0, 1]
    first_term = first**2 / covariance[0, 0] + xp.log(2 * np.pi * covariance[0, 0])
    second_term = (second - slope * first) ** 2 / left + xp.log(2 * np.pi * left)
    return -(seen[0] * first_term + seen[1] * second_term) / 2
