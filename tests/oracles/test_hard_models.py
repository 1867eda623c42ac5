"""State space models on which filters and smoothers are known to go wrong without a word."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import accel
from refimpl import (
    EKF,
    GLM,
    UKF,
    GaussHermite,
    Gaussian,
    InputError,
    LinearDynamics,
    Normal,
    NumericalError,
    SquareRootGaussian,
    StateSpaceModel,
    Status,
)
from tests.joint import Linear, solve
from tests.support import ACCEL, REF, both, close, namespace, same

SHOCK = np.array([1.0, 0.4])


def arma(weight=0.6):
    """ARMA(1, 1), seen without noise."""
    move, drift = np.array([[weight, 1], [0, 0]]), np.outer(SHOCK, SHOCK)
    return Linear(np.zeros(2), np.eye(2), move, drift, np.eye(1, 2), np.zeros((1, 1)))


def cruising(variance):
    """Constant velocity in the plane, seen in position."""
    move = np.eye(4) + np.eye(4, k=2)
    return Linear(
        np.zeros(4), variance * np.eye(4), move, 0.01 * np.eye(4), np.eye(2, 4), np.eye(2)
    )


SERIES = np.random.default_rng(0).standard_normal((100, 1))
TRACK = np.arange(8.0)[:, None] * [1, -0.5] + np.random.default_rng(1).standard_normal((8, 2))


def assert_solves(run, exact, tolerance):
    scale = np.sqrt(exact.at().max())
    close(run.smoothed_means, exact.means, tolerance, scale)
    close(run.smoothed_covariances, exact.at(), tolerance, scale**2)
    close(run.smoothed_cross_covariances, exact.at(1), tolerance, scale**2)


@pytest.mark.parametrize(
    ("back", "method", "iterations"),
    [
        *((back, method, 1) for back in (REF, ACCEL) for method in (EKF(), UKF(), GaussHermite(3))),
        (REF, UKF(), 3),
    ],
)
def test_arma_seen_without_noise(back, method, iterations):
    run = back.smooth(arma().model(), SERIES, method=method, iterations=iterations)
    exact = solve(arma(), SERIES)
    assert_solves(run, exact, 1e-6)
    close(run.gaussian_loglik, exact.log_evidence, 1e-9)


def test_paths_of_a_state_seen_without_noise_pass_through_y():
    exact = solve(arma(), SERIES[:20])
    for back in (REF, ACCEL):
        paths = back.paths(arma().model(), SERIES[:20], method=EKF(), seed=0, count=4000)
        close(np.ptp(paths[..., 0] - SERIES[:20, 0]), 0.0, 1e-12, scale=1)
        close(np.cov(np.asarray(paths)[:, :2, 1].T), exact.covariances[:2, 1, :2, 1], 0.1)


def test_the_gradient_is_right_where_roots_are_needed():
    def evidence(weight):
        model = replace(
            arma().model(), dynamics_function=lambda z: jnp.array([weight * z[0] + z[1], 0])
        )
        return ACCEL.filter(model, SERIES, method=EKF(), keep="last").gaussian_loglik

    above, below = (solve(arma(0.6 + step), SERIES).log_evidence for step in (1e-5, -1e-5))
    close(jax.jit(jax.grad(evidence))(0.6), (above - below) / 2e-5, 1e-6)


@pytest.mark.parametrize("is_rooted", [False, True])
def test_a_vague_prior_in_float32(is_rooted):
    linear = cruising(1e6)
    model, exact = linear.model(np.float32), solve(linear, TRACK[:6], exactly=True)
    if is_rooted:
        root = SquareRootGaussian(model.initial_mean, 1e3 * np.eye(4, dtype=np.float32))
        model = replace(model, initial_covariance=root)
        assert_solves(
            REF.smooth(replace(linear.model(), initial_covariance=root), TRACK[:6], method=UKF()),
            exact,
            1e-9,
        )
    run = ACCEL.smooth(model, TRACK[:6], method=UKF())
    assert run.smoothed_means.dtype == np.float32
    assert_solves(run, exact, 1e-3)


@both
def test_a_glm_is_smoothed_under_a_vague_prior(back):
    move, y = np.array([[1.0, 1], [0, 1]]), TRACK[:6, :1]
    linear = Linear(np.zeros(2), 1e14 * np.eye(2), move, 0.01 * np.eye(2), np.eye(1, 2), np.eye(1))
    model = GLM(Normal(1.0), Gaussian(np.zeros(2), 1e14), LinearDynamics(move, 0.01))
    run = back.smooth(model, y, np.tile([1.0, 0], (6, 1)))
    assert_solves(run, solve(linear, y, exactly=True), 1e-6)


def test_sigma_points_too_close_for_float32_are_refused():
    linear, method = cruising(10.0), UKF(1e-3, 2, 0)
    with pytest.raises(InputError, match=r"magnify rounding .* float32"):
        ACCEL.smooth(linear.model(np.float32), TRACK, method=method)
    assert_solves(REF.smooth(linear.model(), TRACK, method=method), solve(linear, TRACK), 1e-6)


def _grow(x, t):
    return 0.9 * x + 10 * x / (1 + x**2) + 8 * namespace(x).cos(1.2 * t)


GROWTH = StateSpaceModel([5.0], 4.0, _grow, 1.0, lambda x, t: x**2 / 20, lambda x, t: 1.0)


def test_more_iterations_keep_the_track():
    times, random = np.arange(50.0), np.random.default_rng(0)
    states = np.empty((200, 50))
    states[:, 0] = 5 + 2 * random.standard_normal(200)
    for t in range(1, 50):
        states[:, t] = _grow(states[:, t - 1], times[t]) + random.standard_normal(200)
    y = states**2 / 20 + random.standard_normal(states.shape)

    def error(iterations):
        inputs = np.tile(times, (200, 1))
        run = accel.smoother_bank(GROWTH, UKF(1, 0, 2), y, inputs, iterations=iterations)
        return run, np.sqrt(np.mean((run.smoothed_means[..., 0] - states) ** 2))

    (once, plain), (run, iterated) = error(1), error(10)
    assert iterated < 0.95 * plain
    assert once.converged is None and 0 < run.converged.mean() < 1
    member = int(np.argmax(run.converged))
    ours = REF.smooth(GROWTH, y[member], times, UKF(1, 0, 2), iterations=10)
    close(ours.smoothed_means, run.smoothed_means[member], 1e-6)
    assert ours.converged is True
    assert REF.smooth(GROWTH, y[member], times, UKF(1, 0, 2), iterations=2).converged is False


@pytest.mark.parametrize("method", [EKF(), UKF()])
def test_counts_from_the_ricker_map_still_get_iterated_updates(method):
    def rate(z):
        return 10 * np.exp(z)

    random, states = np.random.default_rng(0), [np.log(7)]
    for _ in range(29):
        states.append(3.8 + states[-1] - np.exp(states[-1]) + 0.3 * random.standard_normal())
    model = StateSpaceModel([np.log(7)], 1.0, lambda z: 3.8 + z - np.exp(z), 0.09, rate, rate)
    run = REF.smooth(model, random.poisson(rate(states)), method=method, iterations=10)
    assert np.sqrt(np.mean((run.smoothed_means[:, 0] - states) ** 2)) < 0.6


def test_differences_follow_the_function_and_not_the_coordinates():
    origin = np.array([5.4e6, 5.4e6])
    beacons = origin + np.array([[20.0, 0], [0, 20], [-15, -15]])

    def ranges(z):
        return namespace(z).sqrt(((z - beacons) ** 2).sum(axis=1))

    model = StateSpaceModel(origin + 3, 25.0, same, 0.1, ranges, lambda z: 0.25)
    y = ranges(origin) + 0.5 * np.random.default_rng(0).standard_normal((10, 3))
    ours, theirs = (back.filter(model, y, method=EKF()).filtered_means for back in (REF, ACCEL))
    close(ours - origin, theirs - origin, 1e-6, scale=1)


@pytest.mark.parametrize("method", [EKF(), UKF()])
def test_a_function_may_edit_its_arguments(method):
    def edits(z, u):
        u += 1
        z[0] += u[0] * np.sin(z[1])
        return z

    def run(move):
        model = StateSpaceModel([1.0, 2.0], 1.0, move, 0.1, lambda z, u: z[0] + u, lambda z, u: 1.0)
        return REF.smooth(model, SERIES[:5], np.zeros((5, 1)), method).smoothed_means

    close(run(edits), run(lambda z, u: np.array([z[0] + np.sin(z[1]), z[1]])))


@both
@pytest.mark.parametrize(("method", "variance"), [(UKF(), 1.2), (EKF(), 1.1)])
def test_noise_that_depends_on_the_state(back, method, variance):
    model = StateSpaceModel([1.0], 1.0, same, lambda z: 0.1 * z**2, same, lambda z: 1.0)
    run = back.filter(model, [np.nan, np.nan], method=method)
    close(run.predicted_covariances[:, 0, 0], np.array([1, variance]))


INDEFINITE = np.array([[1.0, 1.2], [1.2, 1.0]])
INVALID = {
    "indefinite R": (0.1, lambda z: INDEFINITE),
    "negative R": (0.1, lambda z: np.array([1, -0.01])),
    "indefinite Q": (lambda z: 0.01 * INDEFINITE, lambda z: 1.0),
}


@pytest.mark.parametrize("name", INVALID)
def test_a_noise_that_is_no_covariance_is_a_fault(name):
    drift, noise = INVALID[name]
    model = StateSpaceModel(np.zeros(2), 1.0, same, drift, same, noise)
    with pytest.raises(NumericalError, match="covariance"):
        REF.filter(model, TRACK, method=EKF())
    assert jax.jit(partial(ACCEL.filter, model, method=EKF()))(TRACK).status == Status.BREAKDOWN
