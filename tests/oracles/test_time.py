"""Weights that move: gaps, smoothing, forecasts, and drift learned from the data."""

from dataclasses import replace

import elec2
import jax
import neural_network
import numpy as np
import poisson_lds
import pytest
from scipy.optimize import minimize

import accel
from refimpl import (
    EKF,
    GLM,
    Bernoulli,
    Forgetting,
    Gaussian,
    LinearDynamics,
    Normal,
    Poisson,
    RandomWalk,
    StateSpaceModel,
    components,
)
from tests.support import ACCEL, REF, base, both, close, glm, namespace, same, worst


@both
def test_in_a_gap_the_mean_holds_and_the_variance_grows(back):
    run = back.filter(glm(Bernoulli(), 1, dynamics=RandomWalk(0.3)), [1, np.nan, np.nan, 0])
    close(np.diff(run.filtered_means[:3, 0]), np.zeros(2))
    close(np.diff(run.filtered_variances[:3, 0]), np.full(2, 0.3))
    close(run.log_predictives[1:3], np.zeros(2))


@both
@pytest.mark.parametrize(
    "dynamics", [RandomWalk(0.3), Forgetting(0.9), LinearDynamics([[0.8]], 0.3)]
)
def test_irregular_times_equal_a_grid_with_missing_rows(back, dynamics):
    model = glm(Bernoulli(), 1, dynamics=dynamics)
    grid = REF.smooth(model, [1, 0, *[np.nan] * 9, 1])
    run = back.smooth(model, [1, 0, 1], times=[0, 1, 11])
    close(
        [run.smoothed_means, run.marginal_loglik],
        [grid.smoothed_means[[0, 1, 11]], grid.marginal_loglik],
    )
    at_once = back.smooth(model, [1, 0, 1], times=[5, 5, 5])
    close(at_once.filtered_means, REF.filter(glm(Bernoulli(), 1), [1, 0, 1]).filtered_means)
    with pytest.raises(ValueError, match=r"row 2.*backwards"):
        back.smooth(model, [1, 0, 1], times=[0, 2, 1])


def _first(z):
    return z[0]


def _one(z):
    return 1.0


@both
@pytest.mark.parametrize("general", [False, True])
def test_a_time_varying_covariance_carries_the_state_into_its_own_row(back, general):
    noise = np.array([9, 0, 5])[:, None, None] * np.eye(3)
    model, inputs, method = glm(Normal(), 3, dynamics=RandomWalk(noise)), np.eye(3), None
    if general:
        model, inputs, method = (
            StateSpaceModel(np.zeros(3), 1.0, same, noise, _first, _one),
            None,
            EKF(),
        )
    run = back.smooth(model, np.full(3, np.nan), inputs, method)
    close([run.filtered_variances[:, 0], run.smoothed_variances[:, 0]], [np.array([1, 1, 6.0])] * 2)
    states, _ = back.simulate(model, 3, inputs, seed=0)
    assert np.array_equal(states[0], states[1]) and np.all(states[1] != states[2])


@both
@pytest.mark.parametrize("noise", [2.0, np.array([1.0, 2, 3])])
def test_a_scalar_or_vector_covariance_is_a_diagonal(back, noise):
    run = back.filter(glm(Normal(), 3, 0.0, RandomWalk(noise)), [np.nan] * 2, np.ones((2, 3)))
    close(run.posterior.covariance, noise * np.eye(3))


@both
@pytest.mark.parametrize("dynamics", [None, RandomWalk(0.0), LinearDynamics(np.eye(3), 0.0)])
def test_without_drift_every_smoothed_state_is_the_last(back, dynamics):
    y, inputs = base(100)
    run = back.smooth(glm(Bernoulli(), 3, dynamics=dynamics), y, inputs * [1, 1e5, 1])
    assert (
        np.max(abs(run.smoothed_means - run.posterior.mean) / run.posterior.variances**0.5) < 1e-8
    )
    np.testing.assert_allclose(run.smoothed_variances / run.posterior.variances, 1, rtol=1e-8)


def test_a_wide_smoother_keeps_its_precision_where_the_later_rows_say_far_more():
    random = np.random.default_rng(0)
    inputs = random.standard_normal((50, 6)) * [1, 1e5, 1, 1, 1e3, 1]
    run = ACCEL.smooth(glm(Normal(), 6, 1e4, RandomWalk(0.0)), random.standard_normal(50), inputs)
    assert (
        np.max(abs(run.smoothed_means - run.posterior.mean) / run.posterior.variances**0.5) < 1e-8
    )
    np.testing.assert_allclose(run.smoothed_variances / run.posterior.variances, 1, rtol=1e-8)


def _rate(z):
    return namespace(z).exp(z)


@both
@pytest.mark.parametrize("general", [False, True])
def test_the_iterated_ekf_smoother_reaches_the_joint_mode(back, general):
    y = np.array([40, 2, 0, 9, 25])
    model = glm(Poisson(), 1, dynamics=RandomWalk(0.3))
    if general:
        model = StateSpaceModel([0.0], 1.0, same, 0.3, _rate, _rate)
    mode = minimize(
        lambda z: z[0] ** 2 / 2 + np.sum(np.diff(z) ** 2) / 0.6 + np.sum(np.exp(z) - y * z),
        np.ones(5),
    ).x
    run = back.smooth(model, y, None, EKF(), iterations=20, evidence=False)
    close(run.smoothed_means[:, 0], mode, 1e-5)


@both
def test_ep_through_time_removes_the_filters_bias(back):
    y, inputs = base(100)
    order = np.argsort(y)
    exact = REF.ep(glm(Bernoulli(), 3), y, inputs).posterior
    run = back.smooth(
        glm(Bernoulli(), 3, dynamics=RandomWalk(0.0)), y[order], inputs[order], iterations=15
    )
    assert worst(Gaussian(run.filtered_means[-1], None), exact) > 0.5
    assert worst(Gaussian(run.smoothed_means[0], None), exact) < 1e-3


def test_forgetting_never_exceeds_the_prior():
    random = np.random.default_rng(0)
    inputs = np.c_[np.ones(10_000), random.random(10_000) < 0.05, np.zeros(10_000)]
    run = ACCEL.filter(
        glm(Bernoulli(), 3, 2.0, Forgetting(0.98)), random.integers(2, size=10_000), inputs
    )
    assert run.filtered_variances.max() <= 2 + 1e-12 and run.filtered_variances[:, 1].min() < 1.8


@both
def test_a_vague_forecast_of_counts_has_finite_quantiles(back):
    model = glm(Poisson(), 1, 100.0, RandomWalk(0.1))
    belief = REF.filter(model, np.zeros(50)).posterior
    ahead = back.forecast(model, belief, 100)
    close(ahead.state.variances[:, 0], belief.variances[0] + 0.1 * np.arange(1, 101))
    low, high = ahead.y.interval(0.999)
    draws = ahead.y.sample(0, 20_000)[:, -1]
    assert np.isfinite(high).all() and not low.any()
    assert np.mean(draws > high[-1]) < 0.0015 and np.mean(draws >= high[-1]) > 0


def test_level_trend_and_season_forecast_a_noiseless_series():
    parts = components.trend(0, 0), components.season(4), components.regression(1)
    dynamics, t = components.combine(*parts), np.arange(30)
    y = 2 + 0.5 * t + np.array([1, -2, 0, 1])[t % 4] + 3 * np.sin(t)
    inputs, model = (
        components.inputs(dynamics, 30, np.sin(t)),
        glm(Normal(1e-6), 6, 100.0, dynamics),
    )
    belief = REF.filter(model, y[:20], inputs[:20]).posterior
    close(REF.forecast(model, belief, inputs=inputs[20:]).y.mean(), y[20:], 1e-6)


def _drifting(seed, family, rows, drift, start):
    random = np.random.default_rng(seed)
    inputs = np.c_[np.ones(rows), random.standard_normal(rows)]
    states, y = accel.simulate(GLM(family, start, RandomWalk(drift)), inputs=inputs, seed=seed)
    return np.asarray(states), np.asarray(y), inputs


@pytest.mark.parametrize("seed", range(3))
def test_a_first_count_in_the_hundreds(seed):
    states, y, inputs = _drifting(seed, Poisson(), 600, 0.002, Gaussian(np.array([6, 0.2]), 0.0))
    run = ACCEL.smooth(glm(Poisson(), 2, dynamics=RandomWalk(0.002)), y, inputs)
    assert y[0] > 200 and np.sqrt(np.mean((run.smoothed_means - states) ** 2)) < 0.12


@pytest.mark.parametrize("family", [Bernoulli(), Poisson()], ids=repr)
def test_drift_is_recovered_and_intervals_cover(family):
    def build(drift):
        return glm(family, 2, dynamics=RandomWalk(drift))

    fitted, covered = [], []
    for seed in range(20):
        states, y, inputs = _drifting(seed, family, 2000, 0.002, Gaussian(np.zeros(2), 1.0))
        tuned = accel.maximise_evidence(build, {"drift": 0.1}, y, inputs)
        run = jax.device_get(ACCEL.smooth(tuned.model, y, inputs))
        fitted.append(tuned.parameters["drift"])
        covered.append(
            np.mean(abs(run.smoothed_means - states) < 1.96 * run.smoothed_variances**0.5)
        )
    assert 0.001 < np.median(fitted) < 0.004 and 0.92 < np.mean(covered) < 0.98


def test_tuning_finds_the_known_variances_of_the_nile(data):
    def build(noise, drift, start):
        return replace(
            glm(Normal(noise), 1, dynamics=RandomWalk(drift)), prior=Gaussian(start, 1e7)
        )

    volume = np.loadtxt(data / "nile/nile.csv", delimiter=",", skiprows=1)[:, 1]
    start = {"noise": 1e3, "drift": 1e2, "start": [-5.0]}
    found = accel.maximise_evidence(build, start, volume, unconstrained=["start"]).parameters
    assert [found["noise"], found["drift"]] == pytest.approx([15099, 1469.1], rel=0.02)


@pytest.mark.parametrize("rows", [1000, 20_000])
def test_choosing_the_drift_online_costs_little_where_there_is_none(rows):
    data = glm(Bernoulli(), 3), *base(rows)
    adaptive = accel.adaptive_filter(data[0], None, *data[1:])
    assert adaptive.marginal_loglik / ACCEL.filter(*data, keep="last").marginal_loglik < 1.01


@pytest.mark.parametrize("unit", [None, np.array([1.0, 0.0, 4.0]), np.ones((60, 1, 1)) * np.eye(3)])
def test_each_member_of_the_adaptive_filter_drifts_by_its_rate_times_the_models(unit):
    data, rates = base(60), [0.0, 0.03]
    model = glm(Bernoulli(), 3, dynamics=None if unit is None else RandomWalk(unit / 2))
    members = accel.adaptive_filter(model, None, *data, rates=rates).members
    for rate, member in zip(rates, members, strict=True):
        walk = RandomWalk(rate * (1 if unit is None else unit / 2))
        close(member.posterior, REF.filter(glm(Bernoulli(), 3, dynamics=walk), *data).posterior)


def test_elec2(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    accuracy, log_loss = elec2.main()
    assert accuracy >= 0.93 and log_loss <= 0.19


def test_the_state_space_studies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    filtered, smoothed = poisson_lds.main()
    assert smoothed < filtered < 0.5 and neural_network.main() > 0.97
