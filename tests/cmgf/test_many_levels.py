"""The grouped form and the rereading of a diagonal one, beside dense models and exact solves."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from benchmark_defaults import insteval_errors
from scipy import sparse
from scipy.special import expit, log_softmax

import cmgf
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.learning import rereading
from refimpl import InputError, Normal
from tests.cmgf.simulated import (
    TASKS,
    assert_same_posterior,
    distance,
    estimator,
    expected,
    messy,
    streamed,
)

CLASSES = {"binary": [0, 1], "multiclass": [0, 1, 2]}


def with_users(task, rows=400):
    """`messy`, with a column that passes 64 levels early on and another that does so later."""
    (X, y, options), random = messy(task, rows), np.random.default_rng(1)
    users = np.where(random.random(rows) < 0.05, None, random.integers(0, 300, rows).astype(str))
    X.insert(1, "user", users)
    return X.assign(item=(np.arange(rows) // 4).astype(str)), y, options


@pytest.mark.parametrize("task", [task for task in TASKS if task != "multiclass"])
def test_one_column_of_levels_gives_the_dense_fit(task, monkeypatch):
    monkeypatch.setattr(rereading, "GROUPED_TOLERANCE", 1e-5)
    X, y, options = messy(task, 200)
    options["sample_weight"] = np.resize([1, 0, 2, 0.5], len(y))
    grouped, dense = (
        estimator(task, covariance=form).fit(X, y, **options) for form in ("grouped", "dense")
    )
    assert_same_posterior(grouped, dense, 1e-3)
    assert grouped.log_evidence_ == pytest.approx(dense.log_evidence_, abs=1e-2)


@pytest.mark.parametrize("nested", [False, True])
def test_two_columns_of_levels_come_close_to_the_dense_fit(nested):
    random = np.random.default_rng(0)
    pupils = random.integers(0, 280, 3000)
    schools = pupils // 4 if nested else random.integers(0, 70, 3000)
    x = random.normal(size=280)[pupils] + random.normal(0, 0.3, 3000)
    y = (
        x
        + random.normal(size=280)[pupils]
        + random.normal(size=70)[schools]
        + random.normal(size=3000)
    )
    X = pd.DataFrame({"x": x, "pupil": pupils.astype(str), "school": schools.astype(str)})
    grouped, dense = OnlineRegressor().fit(X, y), OnlineRegressor(covariance="dense").fit(X, y)
    assert grouped.covariance_ == "grouped"
    assert distance(grouped.posterior_, dense.posterior_) < 0.05
    ratios = np.sqrt(grouped.posterior_.variances / dense.posterior_.variances)
    np.testing.assert_allclose(ratios[1:], 1, atol=0.05)
    assert grouped.group_sd_ == pytest.approx(dense.group_sd_, rel=0.02)
    widths = [
        np.ptp(model.predict_interval(X, of="mean"), axis=0).mean() for model in (grouped, dense)
    ]
    assert widths[0] == pytest.approx(widths[1], rel=0.2)
    order = np.argsort(y)
    assert_same_posterior(OnlineRegressor().fit(X.iloc[order], y[order]), grouped, 1e-6)


@pytest.mark.parametrize("replay", [0, 8192])
def test_a_stream_of_crossed_levels_with_little_noise_comes_close_to_that_noise(replay):
    for seed in range(3):
        random = np.random.default_rng(seed)
        users, items = random.integers(0, [[200], [100]], (2, 6000))
        y = (
            random.normal(size=200)[users]
            + random.normal(size=100)[items]
            + random.normal(0, 0.1, 6000)
        )
        X = pd.DataFrame({"user": users, "item": items}).astype(str)
        model = OnlineRegressor(replay=replay).partial_fit(X[:5000], y[:5000])
        assert np.std(model.predict(X[5000:]) - y[5000:]) < 0.12


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_levels_need_no_ordinary_weight_beside_them(method):
    X = pd.DataFrame({"user": (np.arange(3000) % 100).astype(str)})
    y = np.arange(3000) % 100 / 10 + np.random.default_rng(0).normal(0, 0.1, 3000)
    model = getattr(OnlineRegressor(fit_intercept=False), method)(X, y)
    np.testing.assert_allclose(model.predict(X[:100]), np.arange(100) / 10, atol=0.1)


@pytest.mark.parametrize("task", ["poisson", "binomial"])
def test_a_diagonal_fit_of_as_many_columns_as_rows_improves_on_one_pass(task):
    random = np.random.default_rng(0)
    X = 1.0 * (sparse.random_array((1100, 1100), density=0.01, rng=random, format="csr") > 0)
    weights, options = random.normal(0, 0.5, 1100), {"trials": 500} if task == "binomial" else {}
    y = random.binomial(500, expit(X @ weights)) if options else random.poisson(np.exp(X @ weights))
    refitted, once = (
        getattr(OnlineRegressor(task), method)(X, y, **options) for method in ("fit", "partial_fit")
    )
    assert np.std(refitted.coef_ - weights) < np.std(once.coef_ - weights) < 0.5


def test_the_lecturers_ratings_are_those_of_an_exact_sparse_solve(data):
    for method in ("fit", "partial_fit"):
        means, sds = insteval_errors(method)
        assert means < 0.5
        assert sds < 0.05


@pytest.mark.parametrize(
    ("task", "parameters"),
    [
        ("binary", {}),
        ("normal", {}),
        ("multiclass", {}),
        ("poisson", {"drift": 1e-3}),
        ("binary", {"drift": "auto"}),
    ],
)
def test_a_stream_that_becomes_grouped_is_the_same_however_it_is_cut(
    task, parameters, monkeypatch, tmp_path
):
    monkeypatch.setattr("cmgf.learning.grouped.regrouping.MANY_LEVELS", 64)
    (X, y, options), classes = with_users(task), CLASSES.get(task)
    whole, cut = estimator(task, **parameters), estimator(task, **parameters)
    wanted = streamed(whole, X, y, 1000, classes, **options)
    found = streamed(cut, X[:250], y[:250], 50, classes, **{k: v[:250] for k, v in options.items()})
    np.testing.assert_allclose(found, wanted[:250], rtol=1e-7)
    cut.checkpoint(tmp_path / "model")
    cut = cmgf.load(tmp_path / "model")
    for t, x in enumerate(X[250:].to_dict("records"), 250):
        row = {name: values[t] for name, values in options.items()}
        if parameters.get("drift") != "auto" and t % 10 == 0:
            np.testing.assert_allclose(expected(cut, X[t : t + 1], **row)[0], wanted[t], rtol=1e-7)
        cut.learn_one(x, y[t], **row)
    assert whole._state.encoder.grouped_columns == [1, 6]
    assert_same_posterior(cut, whole, 1e-7)


def test_a_normal_stream_loses_nothing_when_its_column_becomes_grouped(monkeypatch):
    monkeypatch.setattr("cmgf.learning.grouped.regrouping.MANY_LEVELS", 64)
    X, y, _ = with_users("normal")
    models = [OnlineRegressor(Normal(25.0), 1e4, covariance=form) for form in ("auto", "dense")]
    grouped, dense = (model.partial_fit(X.drop(columns="item"), y) for model in models)
    assert grouped.covariance_ == "grouped"
    assert distance(grouped.posterior_, dense.posterior_) < 1e-4
    np.testing.assert_allclose(grouped.posterior_.variances, dense.posterior_.variances, rtol=1e-4)


def test_batches_that_outgrow_a_dense_model_give_the_fit_of_the_whole():
    X, y, _ = with_users("binary")
    batches = [{"X": X[at : at + 40], "y": y[at : at + 40]} for at in range(0, 400, 40)]
    found = OnlineClassifier().fit_batches(lambda: batches)
    assert_same_posterior(found, OnlineClassifier().fit(X, y), 1e-6)


def test_copies_and_failed_batches_leave_no_level_behind(monkeypatch):
    X, y, _ = with_users("binary", 2000)
    model = OnlineClassifier().partial_fit(X, y).partial_fit(X[:1].assign(user="first"), y[:1])
    twin, before = pickle.loads(pickle.dumps(model)), model.predict_proba(X)
    rows = X[:3].assign(user=["new", "newer", X.user[0]])
    copy.copy(model).partial_fit(rows, y[:3])
    with monkeypatch.context() as patch:
        patch.setattr(model, "_warn_of_order", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.partial_fit(rows, y[:3])
    np.testing.assert_array_equal(model.predict_proba(X), before)
    assert model.predict_proba_one({"user": "new"}) == twin.predict_proba_one({"user": "new"})
    for each in (model, twin):
        each.partial_fit(rows[::-1], y[:3])
    assert_same_posterior(model, twin, 0)
    with pytest.raises(InputError, match="no level 'none'"):
        model.summary(reference={"user": "none"})


@pytest.mark.parametrize("form", ["frame", "stream", "sparse"])
def test_thousands_of_useless_levels_leave_correlated_columns_alone(form):
    random = np.random.default_rng(0)
    X = random.multivariate_normal([0, 0], [[1, 0.96], [0.96, 1]], 12_000)
    y, levels = X @ [3, -3] + random.normal(size=len(X)), random.integers(0, 6000, len(X))
    wanted, model = OnlineRegressor().fit(X, y).summary()[1:3], OnlineRegressor()
    if form == "sparse":
        model.fit(sparse.hstack([X, sparse.eye_array(6000, format="csr")[levels]]), y)
    else:
        frame = pd.DataFrame(X).assign(level=levels.astype(str))
        (model.fit if form == "frame" else model.partial_fit)(frame, y)
    assert model.covariance_ == ("diagonal" if form == "sparse" else "grouped")
    for found, row in zip(model.summary()[1:3], wanted, strict=True):
        assert abs(found["mean"] - row["mean"]) < 0.1 * row["sd"]
        assert found["sd"] == pytest.approx(row["sd"], rel=0.05 if form == "sparse" else 0.02)


@pytest.mark.parametrize("task", ["binary", "multiclass", "poisson"])
def test_a_diagonal_fit_has_the_dense_means_and_intervals(task, tmp_path):
    X, y, options = messy(task, 1500)
    X = np.c_[X.income / 2e4 - 2.5, X.income / 2e4 - 2.5 + X.late / 2 - 1.5, X.flag]
    estimator(task, prior_variance=1.0, covariance="diagonal").fit(X, y, **options).save(
        tmp_path / "m"
    )
    found, dense = (
        cmgf.load(tmp_path / "m"),
        estimator(task, prior_variance=1.0).fit(X, y, **options),
    )
    assert distance(found.posterior_, dense.posterior_) < 0.15
    ratios = np.sqrt(found.posterior_.variances / dense.posterior_.variances)
    # Independent classes leave a softmax's intervals somewhat narrow.
    np.testing.assert_allclose(ratios, 1, atol=0.3 if task == "multiclass" else 0.02)


def test_a_hundred_classes_each_have_a_covariance_of_their_own():
    random = np.random.default_rng(0)
    X, weights = random.standard_normal((3000, 10)), random.standard_normal((10, 100))
    y = np.argmax(X @ weights + random.gumbel(size=(3000, 100)), axis=1)
    least = -log_softmax(X @ weights, axis=1)[np.arange(3000), y][2000:].mean()
    for model in (
        OnlineClassifier().fit(X[:2000], y[:2000], classes=range(100)),
        OnlineClassifier().partial_fit(X[:2000], y[:2000], range(100)),
    ):
        assert model.covariance_ == "grouped"
        # Each of 1,100 weights that 2,000 rows determine costs about 1 / 4,000.
        assert (
            -np.log(model.predict_proba(X[2000:])[np.arange(1000), y[2000:]]).mean() < least + 0.3
        )
        low, high = (end.reshape(100, 11)[:, 1:] for end in model.posterior_.interval())
        centred = weights.T - weights.mean(axis=1)
        assert np.mean((low < centred) & (centred < high)) > 0.85
