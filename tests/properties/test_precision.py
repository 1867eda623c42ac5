"""With any prior and any singular noise, the smoother gives the joint Gaussian's exact answer."""

import math
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel.testing import strategies
from accel.testing.state_space import Parts, bending_model
from refimpl import EKF, UKF, Gaussian
from tests.joint import Linear, solve
from tests.support import ACCEL, REF

ROWS, SIZE = 5, 2


def quarters(*shape):
    """Multiples of a quarter, whose products floats hold exactly: singular means singular."""
    entries = st.lists(st.integers(-4, 4), min_size=math.prod(shape), max_size=math.prod(shape))
    return entries.map(lambda drawn: np.reshape(drawn, shape) / 4)


@st.composite
def roots(draw, ranks):
    rank = draw(ranks)
    return (np.eye(SIZE) + draw(quarters(SIZE, SIZE)) / 2) * (np.arange(SIZE) < rank)


@st.composite
def problems(draw):
    """A model, with y drawn from it. Prior variances run from 1e-12 to 1e14."""
    powers = st.sampled_from([0, -20, -10, 10, 17, 23]) | st.integers(-20, 23)
    prior = draw(roots(st.just(SIZE))) * 2.0 ** draw(powers)
    drift, noise = (draw(roots(st.sampled_from([2, 1, 0]))) / 2 for _ in range(2))
    move, see = (np.eye(SIZE) + draw(quarters(SIZE, SIZE)) for _ in range(2))
    mean = draw(quarters(SIZE))

    # A vague prior is no promise of a large state.
    state, y = (
        mean + prior @ draw(quarters(SIZE)) / max(1, 2.0 ** np.frexp(abs(prior).max())[1]),
        [],
    )
    for _ in range(ROWS):
        y.append(see @ state + noise @ draw(quarters(SIZE)))
        state = move @ state + drift @ draw(quarters(SIZE))
    y = np.where(draw(strategies.subsets(ROWS, SIZE)), np.nan, y)
    return Linear(mean, prior @ prior.T, move, drift @ drift.T, see, noise @ noise.T), y


@jax.jit
def _compiled(model, y, inputs):
    return ACCEL.smooth(model, y, inputs, EKF())


SMOOTHERS = {
    "refimpl, EKF": lambda *data: REF.smooth(*data, EKF()),
    "refimpl, UKF": lambda *data: REF.smooth(*data, UKF()),
    "accel, UKF": lambda *data: ACCEL.smooth(*data, UKF()),
    "accel under jit, EKF": _compiled,
}


@pytest.mark.parametrize("smoother", SMOOTHERS)
@given(problems())
def test_the_smoother_is_the_joint_gaussian(smoother, problem):
    linear, y = problem
    model = bending_model(Gaussian(linear.mean, linear.prior), linear.drift)
    inputs = np.tile(Parts(linear.move, linear.see, linear.noise, np.zeros(())).packed(), (ROWS, 1))
    run = SMOOTHERS[smoother](replace(model, emission_log_density=None), y, inputs)
    exact = solve(linear, y, exactly=True)

    # Where the answer has no spread, what is left is the rounding of the largest deviation so far.
    rounding = 1e-12 * max(1, linear.prior.max()) ** 0.5 * max(1, abs(exact.means).max())
    sds = np.sqrt(exact.at().diagonal(axis1=1, axis2=2)) + 1e6 * rounding
    assert run.status == 0
    assert np.all(abs(run.smoothed_means - exact.means) <= 1e-6 * sds)
    for lag, found in enumerate([run.smoothed_covariances, run.smoothed_cross_covariances]):
        units = sds[: ROWS - lag, :, None] * sds[lag:, None, :]
        assert np.all(abs(found - exact.at(lag)) <= 1e-6 * units)
    if not np.isnan(exact.log_evidence):
        assert run.gaussian_loglik == pytest.approx(exact.log_evidence, abs=1e-5)
