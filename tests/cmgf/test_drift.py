"""Drift when labels come late, rows come a little out of order, or only some weights move."""

import numpy as np
import pandas as pd
import pytest
from benchmark_defaults import flights, served_loss

import cmgf
from cmgf import OnlineClassifier, OnlineRegressor
from refimpl import InputError, Normal
from tests.cmgf.simulated import assert_same_posterior, base, messy


def loss(probabilities, y):
    return -np.log(abs(probabilities[:, 0] - y)).mean()


def runs_of_labels(rows=2000):
    """Rows whose labels share a noise that lasts for about 20 of them."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 2))
    noise = np.repeat(random.normal(0, 4, rows // 20), 20)
    return X, 1 * (X @ [2, -2] + noise + random.logistic(size=rows) > 0)


@pytest.mark.parametrize("covariance", ["dense", "grouped", "diagonal"])
def test_auto_is_quick_for_the_next_row_and_safe_for_later_ones(covariance):
    X, y = runs_of_labels(6000)
    static, bank = (OnlineClassifier(drift=drift, covariance=covariance) for drift in (0, "auto"))
    near, far = [], []
    for model in (static, bank):
        near.append(loss(model.predict_then_fit(X[:3000], y[:3000]), y[:3000]))
        far.append(loss(model.predict_proba(X[3000:]), y[3000:]))
    assert near[1] < 0.9 * near[0]
    assert far[1] < 1.1 * far[0]


@pytest.mark.parametrize("delay", [0, 100])
def test_single_events_are_predicted_for_the_delay_that_their_labels_have(delay):
    X, y = runs_of_labels()
    model, found, as_batches = OnlineClassifier(drift="auto").partial_fit(X[:1], y[:1]), [], []
    for t in range(1 + delay, len(y)):
        found.append(list(model.predict_proba_one(X[t]).values()))
        if t % 100 == 0:
            as_batches.append(model.predict_proba(X[[t, t]])[0] - found[-1])
        model.learn_one(X[t - delay], y[t - delay])
    if delay:
        np.testing.assert_allclose(as_batches, 0, atol=1e-12)
    else:
        wanted = OnlineClassifier(drift="auto").predict_then_fit(X, y)
        np.testing.assert_allclose(found, wanted[1:], rtol=1e-7)
        # A second row with no label between is further ahead.
        model.predict_proba_one(X[0])
        second = list(model.predict_proba_one(X[1]).values())
        np.testing.assert_allclose(second, model.predict_proba(X[:2])[1])


def test_flights_with_late_labels_are_served_better_than_without_drift(data):
    table = flights()[:30_000]
    assert served_loss(table, "auto") < served_loss(table, 0.0) < 0.6


def test_electricity_prices_are_followed_from_one_row_to_the_next(data):
    table = pd.read_csv(data / "elec2/elec.csv.gz")
    y = table.pop("class").to_numpy()
    found = OnlineClassifier(drift="auto").predict_then_fit(table, y)
    assert 0 <= found.min() <= found.max() <= 1
    assert np.mean(found.argmax(axis=1) == y) > 0.93
    assert loss(found, y) < 0.19


def test_auto_finds_that_the_intercept_alone_moves():
    random = np.random.default_rng(0)
    X = random.standard_normal((6000, 10))
    y = X.sum(axis=1) + np.cumsum(random.normal(0, 0.03, 6000)) + random.logistic(size=6000) > 0
    model = OnlineClassifier(drift="auto").fit(X, y)
    assert model.drifting_ == "intercept"
    np.testing.assert_allclose(model.coef_, 1, atol=0.15)


@pytest.mark.parametrize("covariance", ["dense", "grouped"])
def test_only_the_columns_that_have_a_rate_drift(covariance, tmp_path):
    X, y, _ = messy("normal", 300)
    rates = {"intercept": 1e-3, "income": 4e-3, "city": 1e-2}
    OnlineRegressor(drift=rates, covariance=covariance).fit(X, y, times=X.index).save(
        tmp_path / "m"
    )
    model = cmgf.load(tmp_path / "m")
    assert (model.drift, model.drift_, model.drifting_) == (rates, 1e-2, "some")

    rows = X[:2].assign(income=[X.income.mean(), 1e5], age=[3, 0], city=[None, "a"]).fillna("b")
    ends = [model.predict_interval(rows, 0.6827, "mean", times=[t, t]) for t in (300, 400)]
    gained = np.diff([((high - low) / 2) ** 2 for low, high in ends], axis=0)[0] / y[:256].var()
    income = (rows.income.to_numpy() - X.income[:256].mean()) / X.income[:256].std(ddof=0)
    np.testing.assert_allclose(gained, 100 * (1e-3 + 4e-3 * income**2 + 1e-2), rtol=1e-3)


@pytest.mark.parametrize("covariance", ["dense", "diagonal", 2])
def test_a_drifting_intercept_is_a_kalman_filters_local_level(covariance):
    y = np.random.default_rng(0).normal(size=50).cumsum()
    model = OnlineRegressor(Normal(2.0), 4.0, {"intercept": 0.5}, covariance=covariance)
    found = model.predict_then_fit(np.zeros((50, 1)), y)
    # A dense model's rate is for y in its standard deviations, which it learns as it goes.
    rate = 0.5 * (model._learner.upkeep.spread**2 if covariance == "dense" else 1)
    mean, variance = 0.0, 4.0 - rate
    for t in range(50):
        assert t < 32 or found[t] == pytest.approx(mean)
        gain = (variance + rate) / (variance + rate + 2)
        mean, variance = mean + gain * (y[t] - mean), 2 * gain


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"drift": {"incom": 1e-3}}, "'incom', but the model has no such column"),
        ({"drift": {"income": -1}}, "drift for 'income' must be"),
        ({"drift": {"income": 1e-3}, "covariance": "diagonal"}, "one drift for all"),
        ({"drift": {"intercept": 1e-3}, "fit_intercept": False}, "'intercept', but"),
    ],
)
def test_a_bad_rate_is_named(parameters, words):
    with pytest.raises(InputError, match=words):
        OnlineClassifier(**parameters).fit(*messy("binary", 20)[:2])


@pytest.mark.parametrize("covariance", ["dense", "diagonal"])
def test_an_early_sentinel_or_a_useless_timestamp_costs_under_two_percent(covariance):
    X, y = base(5000)
    X[:, 0] = 40 + 12 * X[:, 0]
    wild, stamped = X.copy(), np.c_[X, 1.7e9 + 60 * np.arange(5000)]
    wild[100, 0] = 9999
    model = OnlineClassifier(drift=1e-4, covariance=covariance)
    clean, *others = (-model.fit(each, y).log_evidence_ for each in (X, wild, stamped))
    assert max(others) < 1.02 * clean


def test_a_row_that_is_a_little_late_is_learnt_at_the_present_time_and_counted(tmp_path):
    (X, y), random = base(300), np.random.default_rng(0)
    times = np.arange(300) + random.uniform(0, 4, 300)
    latest = np.maximum.accumulate(times)
    wanted = OnlineClassifier(drift=1e-3).fit(X, y, times=latest)
    events = OnlineClassifier(drift=1e-3)
    for t in range(300):
        events.learn_one(X[t], y[t], times=times[t])
    events.save(tmp_path / "model")
    for model in (
        OnlineClassifier(drift=1e-3).fit(X, y, times=times),
        events,
        cmgf.load(tmp_path / "model"),
    ):
        assert_same_posterior(model, wanted)
        assert model.n_late_rows_ == np.count_nonzero(times < latest) > 50


@pytest.mark.parametrize("order", ["shuffled", "reversed"])
def test_rows_that_are_mostly_unsorted_are_refused(order):
    (X, y), model = base(200), OnlineClassifier(drift=1e-3)
    times = np.random.default_rng(0).permutation(200) if order == "shuffled" else -np.arange(200)
    with pytest.raises(InputError, match="sort the rows by time"):
        model.fit(X, y, times=times)
    with pytest.raises(InputError, match="sort the rows by time"):
        for t in range(200):
            model.learn_one(X[t], y[t], times=times[t])
    assert model.n_rows_ < 30
