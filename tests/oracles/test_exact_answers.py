"""Problems whose answers are known in closed form, or from published work."""

import numpy as np
import pytest
import van_drivers
from public_data import classification

from cmgf.accuracy import divergence
from refimpl import (
    EKF,
    UKF,
    Bernoulli,
    GaussHermite,
    Gaussian,
    Normal,
    Poisson,
    RandomWalk,
    StateSpaceModel,
)
from tests.support import ACCEL, REF, both, close, glm, same


def summary(run):
    return [run.posterior.mean[0], run.posterior.variances[0], run.marginal_loglik]


@both
def test_one_logistic_label(back):
    assert summary(back.filter(glm(Bernoulli(), 1), [1])) == pytest.approx(
        [0.41324, 0.82923, -0.69315], abs=6e-6
    )


@both
def test_a_predicted_probability_is_averaged_over_the_logit(back):
    predictive = back.predictive(Bernoulli(), Gaussian([2.0], 9.0), [[1.0]])
    assert predictive.mean()[0] == pytest.approx(0.71742, abs=6e-6)


@both
def test_one_large_count(back):
    assert summary(back.filter(glm(Poisson(), 1), [500])) == pytest.approx(
        [6.2011, 0.002023, -26.4003], rel=2e-4
    )


@both
@pytest.mark.parametrize(
    ("method", "iterations"), [(None, 1), (EKF(), 1), (UKF(), 5), (GaussHermite(3), 2)]
)
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_an_observation_counts_once_in_any_units(back, method, iterations, unit):
    run = back.filter(glm(Normal(unit**2), 1, unit**2), [unit], None, method, iterations=iterations)
    close([run.posterior.mean[0] / unit, run.posterior.variances[0] / unit**2], [0.5, 0.5])


@both
def test_noise_and_doubt_both_widen_a_prediction(back):
    predictive = back.predictive(Normal(9), Gaussian([0.0], 4.0), [[2.0]])
    close([predictive.variance()[0], predictive.predictor_variances[0]], [25, 16])
    close(
        [predictive.interval()[1][0], predictive.mean_interval()[1][0]],
        [5 * 1.959964, 4 * 1.959964],
        1e-7,
    )


def _two_sensors(z):
    return z * np.ones(2)


@both
def test_a_missing_sensor(back):
    model = StateSpaceModel([0.0], 1.0, same, 0.0, _two_sensors, lambda z: np.eye(2))
    run = back.filter(model, [[1, np.nan]], None, UKF())
    close([run.posterior.mean, run.posterior.covariance], [np.array([0.5]), np.array([[0.5]])])
    assert run.marginal_loglik is None


def test_exposure_pools_counts():
    pooled, apart = (
        REF.laplace(glm(Poisson(), 1), [30], exposure=10),
        REF.laplace(glm(Poisson(), 1), [3] * 10),
    )
    close(summary(pooled)[:2], summary(apart)[:2], 1e-8)


@both
@pytest.mark.parametrize(
    ("variance", "exact", "laplace"), [(100, -257.23, -257.26), (1, -247.30, -247.33)]
)
def test_pima_evidence(back, data, variance, exact, laplace):
    table = np.loadtxt(data / "pima532/pima_indian.dat")
    problem = (
        glm(Bernoulli(), 5, variance),
        table[:, 0],
        np.c_[np.ones(532), table[:, [1, 2, 5, 6]]],
    )
    assert back.laplace(*problem).marginal_loglik == pytest.approx(laplace, abs=0.01)
    assert back.ep(*problem).marginal_loglik == pytest.approx(exact, abs=0.05)


@both
def test_nile(back, data):
    volume = np.loadtxt(data / "nile/nile.csv", delimiter=",", skiprows=1)[:, 1]
    run = back.smooth(glm(Normal(15099), 1, 1e7, RandomWalk(1469.1)), volume)
    assert summary(run) == pytest.approx([798.370293, 4032.157942, -641.585578], abs=1e-6)


@both
@pytest.mark.parametrize("name", ["Longley", "Norris", "Wampler1"])
def test_certified_least_squares(back, data, name):
    lines = (data / f"nist/{name}.dat").read_text().splitlines()
    certified = [float(line.split()[1]) for line in lines[30:40] if line.strip().startswith("B")]
    table = np.loadtxt(lines[60:])
    columns = table[:, 1:] ** np.arange(1, 6) if name == "Wampler1" else table[:, 1:]
    fit = back.laplace(
        glm(Normal(), len(certified), 1e20), table[:, 0], np.c_[np.ones(len(table)), columns]
    )
    np.testing.assert_allclose(fit.posterior.mean, certified, rtol=1e-8)


@both
def test_admissions(back, data):
    table = np.loadtxt(data / "ucla/student_data.csv", delimiter=",", skiprows=1)
    inputs = np.c_[np.ones(400), table[:, 1:3], table[:, 3:] == [2, 3, 4]]
    expected = [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464]
    fit = back.laplace(glm(Bernoulli(), 6, 1e12), table[:, 0], inputs)
    np.testing.assert_allclose(fit.posterior.mean, expected, atol=1e-6)


def test_adult_streams_through_the_compiled_filter(data):
    y, inputs = classification("adult")
    run = ACCEL.filter(glm(Bernoulli(), 109), y, inputs, GaussHermite(20), keep="last")
    assert -run.marginal_loglik / len(y) == pytest.approx(0.322, abs=5e-4)


def test_van_drivers(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    law, level_sd = van_drivers.main()
    assert law == pytest.approx(-0.278, abs=0.03) and level_sd == pytest.approx(0.0245, rel=0.2)


@pytest.mark.parametrize(
    ("name", "margin"),
    [("pima532", 10), ("german", 10), ("bank", 10), ("spambase", 10), ("adult", 3)],
)
def test_one_pass_with_replay_beats_batch_laplace(data, name, margin):
    y, inputs = classification(name)
    model = glm(Bernoulli(), inputs.shape[1])
    back, exact = ACCEL if name == "adult" else REF, REF.ep(model, y, inputs).posterior
    streamed = back.filter(model, y, inputs, replay=2048, keep="last").posterior
    assert margin * divergence(exact, streamed) < divergence(
        exact, REF.laplace(model, y, inputs).posterior
    )
