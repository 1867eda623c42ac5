"""Ordinary data on which a default could be confidently wrong: the prior, and wild values."""

import numpy as np
import pandas as pd
import pytest

import cmgf
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.features.encoder import Roles
from cmgf.features.terms import LEVELS
from cmgf.learning import shrinkage
from tests.cmgf.simulated import estimator

METHODS = ["fit", "partial_fit"]


def test_the_priors_factors_give_the_moments_of_an_integral_over_the_weights(monkeypatch):
    """With independent evidence for each level of one column, a whole step is exact."""
    monkeypatch.setattr(shrinkage, "_STEP", 1.0)
    monkeypatch.setattr(shrinkage, "_MEDIAN_LOG_SDS", np.full(4, 1e-3))
    estimates, precisions = np.array([0.1, -0.3, 0.2, 4.0]), np.array([9.0, 30, 2, 25])
    evidence = precisions, precisions * estimates, np.zeros(4), np.ones(4)
    roles = Roles(np.full(4, LEVELS), np.zeros(4, int), 4)
    found = shrinkage.matched(
        shrinkage.Evidence(*np.array(evidence)[:, None]), roles, np.full(4, np.exp(-2))
    )
    variances = 1 / (precisions + 1 / found.variances[0])
    means = variances * (precisions * estimates + found.means[0] / found.variances[0])

    log_v, w = np.linspace(-11, 7, 200)[:, None, None], np.linspace(-4, 6, 4001)
    usual, large = np.exp(-(w**2) / (2 * np.exp(log_v)) - log_v / 2), np.exp(-(w**2) / 8) / 2
    joint = (0.97 * usual + 0.03 * large) * np.exp(
        -precisions[:, None] * (w - estimates[:, None]) ** 2 / 2
    )
    of_levels = joint.sum(axis=2, keepdims=True)
    of_v = np.exp(-((log_v + 2) ** 2) / (2 * 1.5**2)) * of_levels.prod(axis=1, keepdims=True)
    posteriors = (joint / of_levels * of_v).sum(axis=0) / of_v.sum()
    np.testing.assert_allclose(means, posteriors @ w, atol=1e-3)
    np.testing.assert_allclose(variances, posteriors @ w**2 - (posteriors @ w) ** 2, rtol=5e-3)


@pytest.mark.parametrize("covariance", ["auto", "dense"])
@pytest.mark.parametrize("method", METHODS)
def test_a_real_level_among_a_hundred_null_ones_is_not_crushed(method, covariance):
    random = np.random.default_rng(0)
    levels = random.permutation(np.r_[np.repeat(np.arange(100), 30), [100] * 15])
    y = (levels == 100) | (random.random(len(levels)) < 0.05)
    model = OnlineClassifier(covariance=covariance)
    getattr(model, method)(pd.DataFrame({"shop": levels.astype(str)}), y)
    row = pd.DataFrame({"shop": ["100"]})
    assert model.predict_proba(row)[0, 1] > 0.8
    assert model.predict_interval(row)[1][0, 1] > 0.95


@pytest.mark.parametrize(("rows", "coverage"), [(500, 0.92), (100, 0.87)])
def test_the_interval_of_one_real_flag_among_ten_covers_it(rows, coverage):
    covered = []
    for seed in range(100):
        random = np.random.default_rng(seed)
        X = random.random((rows, 10)) < 0.5
        model = OnlineClassifier().fit(X, X[:, 0] - 0.5 + random.logistic(size=rows) > 0)
        low, high = model.posterior_.interval()
        covered.append(low[1] < 1 < high[1])
    assert np.mean(covered) >= coverage


@pytest.mark.parametrize("method", METHODS)
def test_a_useless_column_of_levels_costs_next_to_nothing(method):
    random = np.random.default_rng(0)
    real, useless = random.integers(0, 200, (2, 15_000))
    effects = random.normal(0, 1.5, 200)
    y = effects[real] + random.logistic(size=len(real)) > 0
    X, losses = pd.DataFrame({"real": real, "useless": useless}).astype(str), []
    for columns in (["real"], ["real", "useless"]):
        model = getattr(OnlineClassifier(), method)(X[columns][:5000], y[:5000])
        losses.append(-np.log(abs(model.predict_proba(X[5000:])[:, 0] - y[5000:])).mean())
    assert losses[1] < 1.01 * losses[0]
    assert model.group_sd_["real"] == pytest.approx(effects.std(), rel=0.1)
    assert model.group_sd_["useless"] < model.group_sd_["real"] / 4


def test_verbal_aggression_is_as_in_a_mixed_model(data):
    """A Laplace mixed model has -2.0 +- 0.27 for shouting, and sds of 1.27 and 0.52."""
    table = pd.read_csv(data / "verbagg/verbagg.csv.gz", dtype={"id": str})
    model = OnlineClassifier().fit(table.drop(columns=["mode", "r2"]), table.r2)
    found = model.compare({"btype": "shout"}, {"btype": "curse"})
    assert (found.estimate, found.sd) == pytest.approx((-2.0, 0.27), abs=0.05)
    assert [model.group_sd_[name] for name in ("id", "item")] == pytest.approx(
        [1.27, 0.52], rel=0.1
    )


def three_columns(task, rows=5000):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 3))
    a = X @ [2, 1, -1]
    return X, {
        "binary": 1 * (a + random.logistic(size=rows) > 0),
        "normal": a + random.normal(size=rows),
        "poisson": random.poisson(np.exp(a / 3)),
    }[task]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("task", ["binary", "normal", "poisson"])
def test_one_wild_cell_moves_no_weight_and_is_reported(task, method):
    X, y = three_columns(task)
    clean = getattr(estimator(task), method)(X, y)
    assert (clean.n_wild_rows_, clean.wild_values_) == (0, {})
    for row, value, label in [(0, 999_999, 0), (1, 1e15, 1), (70, 100, 0), (3000, 1000, 0)]:
        wild, labels = X.copy(), y.copy()
        wild[row, 0], labels[row] = value, label
        model = getattr(estimator(task), method)(wild, labels)
        np.testing.assert_allclose(model.coef_, clean.coef_, rtol=0.005)
        assert (model.n_wild_rows_, model.wild_values_) == (1, {"x0": [value]})


@pytest.mark.parametrize("covariance", ["dense", "grouped", "diagonal"])
def test_a_recurring_sentinel_is_set_aside_and_never_clipped(covariance, tmp_path):
    X, y = three_columns("normal")
    X[25::50, 1] = -999
    OnlineRegressor(covariance=covariance).partial_fit(X[:4000], y[:4000]).save(tmp_path / "model")
    model = cmgf.load(tmp_path / "model").partial_fit(X[4000:], y[4000:])
    np.testing.assert_allclose(model.coef_, [2, 1, -1], atol=0.05)
    assert model.n_wild_rows_ == 100
    assert model.predict([[0, 1000, 0]])[0] == pytest.approx(1000, rel=0.05)
    if covariance != "diagonal":
        assert model.predict([[1, -999, 0]])[0] == pytest.approx(2, abs=0.1)


def test_weights_that_sum_to_one_do_not_hide_a_wild_value():
    X, y = three_columns("normal", 500)
    X[100, 0] = 1e6
    assert OnlineRegressor().fit(X, y, np.full(500, 1 / 500)).n_wild_rows_ == 1


def test_a_fixed_prior_takes_every_value_as_it_is():
    X, y = three_columns("normal", 500)
    X[100, 0] = 1000
    model = OnlineRegressor(prior_variance=1e6).fit(X, y)
    np.testing.assert_allclose(model.coef_, np.linalg.lstsq(np.c_[X, np.ones(500)], y)[0][:3], 1e-4)
    assert (model.n_wild_rows_, model.wild_values_) == (0, {})


def test_a_column_that_is_nearly_always_zero_has_no_wild_value(tmp_path):
    X, y = three_columns("normal")
    X[:, 2] = np.arange(len(y)) % 250 == 0
    X[::1000, 2] = 3
    OnlineRegressor().partial_fit(X[:3000], y[:3000]).save(tmp_path / "model")
    assert cmgf.load(tmp_path / "model").partial_fit(X[3000:], y[3000:]).n_wild_rows_ == 0


@pytest.mark.parametrize("covariance", ["dense", "diagonal", 2])
@pytest.mark.parametrize("drift", [0.0, 1e-4])
def test_a_scale_follows_a_column_that_grows_a_thousandfold(drift, covariance):
    random = np.random.default_rng(0)
    X = random.standard_normal((2000, 2))
    X[:256, 0] /= 1000
    y = random.poisson(np.exp(2 + X @ [0.3, 0.1]))
    model = OnlineRegressor("poisson", drift=drift, covariance=covariance).partial_fit(X, y)
    low, high = model.predict_interval([[1, 0]])
    assert (low[0], high[0]) == pytest.approx((4, 17), abs=1)
    assert model.n_wild_rows_ < 30
