"""Two models from dynamax's notebooks, beside textbook filters in 50 digits.

dynamax adds 1e-9 to the diagonal of each matrix that it solves with. The textbook filters can do
the same, which shows that these problems and tolerances tell the two answers apart.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal, localcontext
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import expit

from refimpl import EKF, UKF, StateSpaceModel
from tests.support import ACCEL, REF, namespace, same

BOOST = 1e-9
STEP, GRAVITY, UNITS = 0.0125, 9.8, 6

exact = np.vectorize(Decimal, otypes=[object])


def swing(z):
    xp = namespace(z)
    return z + STEP * xp.stack([z[1], -GRAVITY * xp.sin(z[0])])


def sideways(z):
    return namespace(z).sin(z[:1])


def network(w, x):
    """One hidden layer of logistic units."""
    slopes, biases, heights = w[:-1].reshape(3, UNITS)
    return heights @ (1 + namespace(w).tanh((slopes * x + biases) / 2)) / 2 + w[-1:]


def network_jacobian(w, x):
    slopes, biases, heights = w[:-1].reshape(3, UNITS)
    hidden = expit(slopes * x + biases)
    rises = heights * hidden * (1 - hidden)
    return np.hstack([rises * x, rises, hidden, 1])[None]


def sine(angle):
    term = total = angle
    for power in range(3, 81, 2):
        term *= -(angle**2) / (power * (power - 1))
        total += term
    return total


def exact_swing(z, _):
    return z + Decimal(STEP) * np.array([z[1], -Decimal(GRAVITY) * sine(z[0])])


@cache
def logistic(a):
    return 1 / (1 + (-a).exp())


def exact_network(w, x):
    hidden = [logistic(a) for a in w[:UNITS] * Decimal(x) + w[UNITS : 2 * UNITS]]
    return w[2 * UNITS : -1] @ np.array(hidden) + w[-1:]


class Problem(NamedTuple):
    """A model with one output, its data, and its functions for decimals. None is the identity."""

    model: StateSpaceModel
    y: np.ndarray
    inputs: np.ndarray | None
    move: Callable | None
    see: Callable
    noise: float


def pendulum(seed=0, rows=400):
    random, start = np.random.default_rng(seed), np.array([math.pi / 2, 0])
    drift = np.array([[STEP**3 / 3, STEP**2 / 2], [STEP**2 / 2, STEP]])
    states = [start]
    for shock in random.standard_normal((rows, 2)) @ np.linalg.cholesky(drift).T:
        states.append(swing(states[-1]) + shock)
    y = np.sin(np.array(states)[1:, 0]) + 0.3 * random.standard_normal(rows)
    model = StateSpaceModel(start, 0.1 * np.eye(2), swing, drift, sideways, lambda z: 0.09)
    return Problem(model, y, None, exact_swing, lambda z, _: np.array([sine(z[0])]), 0.09)


def regression(seed=0, rows=200):
    random, identity = np.random.default_rng(seed), np.eye(3 * UNITS + 1)
    x = random.permutation(np.linspace(-3, 3, rows) + 0.1 * random.standard_normal(rows))
    y = x + x**3 - 5 * np.sin(2 * x) + 3 * random.standard_normal(rows)
    scales = np.append(np.repeat([1, 0, UNITS**-0.5], UNITS), 0)  # the biases start at zero
    start = scales * random.standard_normal(len(scales))
    model = StateSpaceModel(start, 100 * identity, same, 1e-4 * identity, network, lambda w, x: 9.0)
    return Problem(model, y, x, None, exact_network, 9.0)


def regression_with_jacobian():
    """This EKF magnifies small errors, so refimpl's differences would leave it 3e-4 off."""
    problem = regression()
    return problem._replace(model=replace(problem.model, emission_jacobian=network_jacobian))


def extended(function, mean, covariance, u):
    """The mean and covariance of function(z), and its covariance with z, by its tangent."""
    value, step = function(mean, u), Decimal("1e-25")
    nudges = step * exact(np.eye(len(mean)))
    slope = np.array([(function(mean + nudge, u) - value) / step for nudge in nudges]).T
    cross = covariance @ slope.T
    return value, slope @ cross, cross


def unscented(function, mean, covariance, u):
    """The same in two dimensions, by sigma points with alpha^2 = 3, beta = 2 and kappa = 1."""
    (a, b), (_, c) = covariance
    columns = np.array([[a.sqrt(), b / a.sqrt()], [0, (c - b * b / a).sqrt()]])
    offsets = 3 * np.vstack([0 * mean, columns, -columns])
    weights = exact([14, 1, 1, 1, 1]) / 18  # of the covariance too, since 1 - alpha^2 + beta = 0
    values = np.array([function(mean + offset, u) for offset in offsets])
    spread = values - weights @ values
    return weights @ values, spread.T * weights @ spread, offsets.T * weights @ spread


def textbook(problem, moments, boost=0.0):
    """The filter's results and, for the pendulum, the Rauch-Tung-Striebel smoother's."""
    model, y, inputs, move, see, noise = problem
    mean, covariance = exact(model.initial_mean), exact(model.initial_covariance)
    drift, filtered, moves = exact(model.dynamics_covariance), [], []
    with localcontext(prec=50):
        for row, seen in enumerate(exact(y)):
            u = None if inputs is None else inputs[row]
            if row and move:
                mean, covariance, cross = moments(move, mean, covariance, u)
                moves.append((mean, covariance + drift, cross))
            if row:
                covariance = covariance + drift
            expected, variance, cross = moments(see, mean, covariance, u)
            variance = variance[0, 0] + Decimal(noise)
            gain = cross / (variance + Decimal(boost))
            mean, covariance = (
                mean + gain @ (seen - expected),
                covariance - variance * gain @ gain.T,
            )
            filtered.append((mean, covariance))

        smoothed = filtered[-1:]
        for row in reversed(range(len(moves))):
            (mean, covariance), (ahead, spread, cross) = filtered[row], moves[row]
            (a, b), (_, c) = spread + exact(boost * np.eye(2))
            gain = cross @ np.array([[c, -b], [-b, a]]) / (a * c - b * b)
            shift, change = smoothed[0][0] - ahead, smoothed[0][1] - spread
            smoothed.insert(0, (mean + gain @ shift, covariance + gain @ change @ gain.T))

    passes = {"filtered": filtered, "smoothed": smoothed} if move else {"filtered": filtered}
    return {
        f"{name}_{part}": np.array([belief[index] for belief in beliefs], float)
        for name, beliefs in passes.items()
        for index, part in enumerate(["means", "covariances"])
    }


def gap(found, expected):
    """The largest difference in any mean or covariance."""
    return np.max([np.max(abs(found[name] - values)) for name, values in expected.items()])


@pytest.mark.parametrize(
    ("build", "job", "method", "moments", "back", "tolerance"),
    [
        (pendulum, "smooth", EKF(), extended, REF, 1e-8),
        (pendulum, "smooth", UKF(3**0.5, 2, 1), unscented, ACCEL, 1e-11),
        (regression, "filter", EKF(), extended, ACCEL, 1e-7),
        (regression_with_jacobian, "filter", EKF(), extended, REF, 1e-7),
    ],
    ids=["pendulum-refimpl", "pendulum-accel", "network-accel", "network-refimpl"],
)
def test_nothing_is_added_to_a_solve(build, job, method, moments, back, tolerance):
    problem = build()
    right = textbook(problem, moments)
    assert gap(textbook(problem, moments, BOOST), right) > 30 * tolerance
    run = getattr(back, job)(problem.model, problem.y, problem.inputs, method)
    assert gap(vars(run), right) < tolerance
