"""The estimators' answers, against exact posteriors, known parameters and public data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import log_expit, softmax

from cmgf import OnlineClassifier, OnlineRegressor, OrderWarning
from cmgf.learning import rereading, survey
from refimpl import (
    GLM,
    Bernoulli,
    ExpectationPropagation,
    Gaussian,
    InputError,
    Poisson,
)
from tests.cmgf.simulated import (
    TASKS,
    assert_same_posterior,
    base,
    distance,
    estimator,
    expected,
    messy,
)


def propagated(X, y, variance=1.0, family=None):
    inputs = np.c_[np.ones(len(y)), X]
    model = GLM(family or Bernoulli(), Gaussian(np.zeros(inputs.shape[1]), variance))
    return ExpectationPropagation(model).fit(y, inputs)


def exact(X, y):
    """The posterior under N(0, I), by a sum over a grid about EP's."""
    guide, axis = propagated(X, y).posterior, np.linspace(-5, 5, 9)
    grid = guide.mean + np.stack(np.meshgrid(axis, axis, axis), -1).reshape(-1, 3) @ guide.root.T
    signed = (2 * y - 1)[:, None] * np.c_[np.ones(len(y)), X]
    shares = softmax([log_expit(signed @ w).sum() - w @ w / 2 for w in grid])
    return Gaussian(shares @ grid, np.cov(grid.T, aweights=shares, ddof=0))


def hard(name):
    X, y = base({"rare": 50_000, "rare and sharp": 50_000, "long": 20_000}.get(name, 1000))
    if name == "separable":
        return X, 1 * (X @ [1, 2] > 0.5)
    if name.startswith("rare"):
        score = X @ ([0.25, 0.5] if name == "rare" else [1, 2]) + np.random.default_rng(1).logistic(
            size=len(y)
        )
        return X, 1 * (score >= np.sort(score)[-57])
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


@pytest.mark.filterwarnings("ignore::cmgf.OrderWarning")
@pytest.mark.parametrize(
    ("name", "replay", "streamed"),
    [
        ("sorted", 2048, 0.3),
        ("separable", 2048, 0.3),
        ("rare", 2048, 0.3),
        ("rare and sharp", 8192, 0.3),
    ],
)
def test_hard_rows_come_close_to_the_exact_posterior(name, replay, streamed):
    X, y = hard(name)
    truth = exact(X, y)
    assert distance(OnlineClassifier(1.0).fit(X, y).posterior_, truth) < 0.1
    stream = OnlineClassifier(1.0, replay=replay).partial_fit(X, y)
    assert distance(stream.posterior_, truth) < streamed


def test_a_long_sorted_file_is_fitted_and_a_stream_of_it_is_warned():
    X, y = hard("long")
    assert distance(OnlineClassifier(1.0).fit(X, y).posterior_, exact(X, y)) < 0.1
    with pytest.warns(OrderWarning, match="sorted by label"):
        OnlineClassifier().partial_fit(X, y)


@pytest.mark.parametrize(("scale", "origin"), [(1e9, 0), (2e4, 5e4), (1e5, 1.7e9)])
@pytest.mark.parametrize("variance", [1.0, 1e12])
def test_a_fixed_prior_is_in_the_users_units(scale, origin, variance):
    X, y = base()
    X[:, 0] = origin + scale * X[:, 0]
    truth, model = propagated(X, y, variance), OnlineClassifier(variance)
    assert distance(model.partial_fit(X, y).posterior_, truth.posterior) < 0.2
    assert distance(model.fit(X, y).posterior_, truth.posterior) < 1e-3
    assert model.log_evidence_ == pytest.approx(truth.marginal_loglik, abs=1e-3)


def test_degenerate_columns_rows_and_priors_stay_finite():
    X, y = base(200)
    X[::9] = 0
    wide, wanted = np.c_[X, X[:, 0], np.ones(200), np.zeros(200)], OnlineClassifier().fit(X, y)
    for method in ("fit", "partial_fit"):
        model = getattr(OnlineClassifier(), method)(wide, y)
        np.testing.assert_allclose(model.predict_proba(wide), wanted.predict_proba(X), atol=0.02)
        assert model.coef_[0, 0] == pytest.approx(model.coef_[0, 2])
        for fixed in (OnlineClassifier(0.0), OnlineRegressor(prior_variance=0.0)):
            assert not getattr(fixed, method)(wide, y).posterior_.covariance.any()
        constant = getattr(OnlineRegressor(), method)(wide, np.full(200, 1e-9))
        np.testing.assert_allclose(constant.predict(wide), 1e-9)
        noiseless = getattr(OnlineRegressor(), method)(wide, 3 + X @ [1, 2])
        np.testing.assert_allclose(noiseless.predict(wide), 3 + X @ [1, 2], atol=1e-6)


@pytest.mark.parametrize("rate", [0.01, 100, 1e6])
@pytest.mark.parametrize("variance", [1.0, 100.0])
def test_counts_of_any_size(rate, variance):
    X, _ = base(200)
    y = np.random.default_rng(0).poisson(rate * np.exp(X @ [0.1, 0.2]))
    truth, model = propagated(X, y, variance, Poisson()), OnlineRegressor("poisson", variance)
    assert distance(model.fit(X, y).posterior_, truth.posterior) < 1e-3
    assert distance(model.partial_fit(X, y).posterior_, truth.posterior) < (
        0.3 if rate >= 100 else 1
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_normal_has_the_noise_of_greatest_evidence_and_its_exact_posterior(method):
    X, _ = base(138)  # a count at which a stream retunes
    y, inputs = X @ [1, 2] + np.random.default_rng(1).normal(3, 0.5, 138), np.c_[np.ones(138), X]

    def surprise(noise):
        return -stats.multivariate_normal(cov=4 * inputs @ inputs.T + noise * np.eye(138)).logpdf(y)

    best = optimize.minimize_scalar(surprise, bounds=(0.05, 2), options={"xatol": 1e-7})
    model = getattr(OnlineRegressor(prior_variance=4.0), method)(X, y)
    assert model.noise_variance_ == pytest.approx(best.x, rel=1e-4)
    covariance = np.linalg.inv(np.eye(3) / 4 + inputs.T @ inputs / model.noise_variance_)
    np.testing.assert_allclose(model.posterior_.covariance, covariance, rtol=1e-8)
    np.testing.assert_allclose(model.posterior_.mean, covariance @ inputs.T @ y / best.x, rtol=1e-4)
    assert method != "fit" or model.log_evidence_ == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_dispersion_is_learnt(method):
    (X, _), random = base(800), np.random.default_rng(0)
    y = random.poisson(np.exp(3 + X @ [0.3, 0.5]) * random.gamma(4, 0.25, 800))
    model = getattr(OnlineRegressor("negative_binomial"), method)(X, y)
    assert model.dispersion_ == pytest.approx(0.25, rel=0.15)


def test_the_dispersion_settles_even_if_the_weights_cannot_move():
    y = np.random.default_rng(0).negative_binomial(1 / 50, 1 / 51, 2000)  # a mean of 1

    def cost(log_dispersion):
        size = np.exp(-log_dispersion)
        return log_dispersion**2 / 18 - stats.nbinom.logpmf(y, size, size / (size + 1)).sum()

    best = np.exp(optimize.minimize_scalar(cost, bounds=(0, 8)).x)
    model = OnlineRegressor("negative_binomial", prior_variance=0.0).fit(np.ones((2000, 1)), y)
    assert model.dispersion_ == pytest.approx(best, rel=1e-3)


def test_a_fit_ends_when_only_rounding_moves_it():
    """The classes' common weights keep their prior, whose variance is 1e12 times the others'."""
    random = np.random.default_rng(0)
    z = random.standard_normal((400, 40))
    X, y = 3e3 * z, np.digitize(z[:, 0] + random.logistic(size=400), [-1, 1])
    found = OnlineClassifier(prior_variance=3e3).fit(X, y).predict_proba(X)
    wanted = OnlineClassifier(prior_variance=3e3).fit(z, y).predict_proba(z)
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_tall_table_stops_close_to_its_answer_even_with_a_rare_column(monkeypatch):
    X, y = base(8000)
    X, y[:5] = np.c_[X, np.arange(8000) < 5], 1
    found = OnlineClassifier().fit(X, y)
    monkeypatch.setattr(rereading, "TALL_TOLERANCE", 1e-8)
    settled = OnlineClassifier().fit(X, y)
    assert found.n_iter_ < settled.n_iter_
    assert_same_posterior(found, settled, 5e-4)


@pytest.mark.parametrize("task", TASKS)
def test_fit_is_the_same_in_any_order_and_in_batches_that_are_read_again(task, monkeypatch):
    X, y, options = messy(task)
    wanted = estimator(task).fit(X, y, **options)
    monkeypatch.setattr("cmgf.estimators.base.KEPT_FROM_SOURCE", 0)
    batches = [
        {"X": X.iloc[at], "y": y[at], **{name: value[at] for name, value in options.items()}}
        for at in np.array_split(np.argsort(y), 3)
    ]
    reports = []
    model = estimator(task).fit_batches(lambda: batches, progress=lambda *x: reports.append(x))
    assert_same_posterior(model, wanted, 1e-6)
    assert reports[-1][:2] == (model.n_iter_, len(y))
    np.testing.assert_allclose(expected(model, X, **options), expected(wanted, X, **options))
    once = iter(batches)
    with pytest.raises(InputError, match="the same every time"):
        estimator(task).fit_batches(lambda: once)


def test_a_start_from_a_sample_changes_nothing(monkeypatch):
    X, y = hard("sorted")
    wanted = OnlineClassifier().fit(X, y)
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 100)
    assert_same_posterior(OnlineClassifier().fit(X, y), wanted, 1e-3)


def test_the_summary_is_in_the_users_units():
    X, y, _ = messy("normal", 2000)
    rows = {row["term"]: row for row in OnlineRegressor().fit(X, y).summary(0.999)}
    assert list(rows)[:4] == ["intercept", "income", "age", "age is missing"]
    assert rows["income"]["low"] < 1e-3 < rows["income"]["high"] < 1.1e-3
    assert rows["age"]["low"] < -10 < rows["age"]["high"] < -9
    assert rows["city=b"]["mean"] - rows["city=a"]["mean"] == pytest.approx(20, abs=1)


@pytest.mark.parametrize("model", [OnlineClassifier(), OnlineRegressor()])
def test_intervals_cover(model):
    covered = []
    for seed in range(100):
        random = np.random.default_rng(seed)
        X, weights = random.standard_normal((300, 10)), random.normal(0, 0.4, 10)
        y = X @ weights + random.logistic(size=300)
        model.fit(X, y > 0 if isinstance(model, OnlineClassifier) else y)
        low, high = model.posterior_.interval()
        covered.append((low[1:] < weights) & (weights < high[1:]))
    assert 0.93 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize(
    ("file", "options", "target", "peers"),
    [
        ("bank/bank-additional.csv", {"sep": ";"}, "y", 0.219),
        ("spambase/spambase.data", {}, "result", 0.271),
        ("mushroom/agaricus-lepiota.data", {"header": None}, 0, 0.017),
    ],
)
def test_the_log_loss_on_raw_columns_beats_the_best_peer(data, file, options, target, peers):
    frame = pd.read_csv(data / file, **options).sample(frac=1, random_state=0)
    y = frame.pop(target)
    assert -OnlineClassifier().partial_fit(frame, y).log_evidence_ / len(y) < peers
