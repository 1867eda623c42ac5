"""Diagonal and low-rank estimators, sparse input, and hashing."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.utils import murmurhash3_32

import cmgf
import refimpl
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.features import encoder, growing
from cmgf.features.frames import read_table
from cmgf.learning import intake, posterior
from cmgf.learning.binding import Batch
from refimpl import InputError, LimitError
from refimpl.model import memory
from tests.cmgf.simulated import base, estimator, expected, messy

SETTINGS = [
    ("binary", {"covariance": "diagonal"}),
    ("multiclass", {"covariance": "diagonal", "drift": 1e-3}),
    ("normal", {"covariance": 2, "drift": 1e-4}),
    ("normal", {"covariance": "diagonal", "drift": "auto"}),
    ("negative_binomial", {"covariance": "diagonal"}),
]


def clicks(rows, width=2**20, entries=8):
    random = np.random.default_rng(0)
    columns = random.choice(width, 200)[random.integers(200, size=rows * entries)]
    at = np.repeat(np.arange(rows), entries), columns
    X = sparse.csr_array((random.lognormal(size=len(columns)), at), shape=(rows, width))
    return X, 1 * (random.logistic(size=rows) < X @ random.normal(size=width))


def shops(rows, count):
    """The shops come in one by one, and the odd ones sell."""
    random = np.random.default_rng(0)
    shop = random.integers(1 + np.minimum(np.arange(rows) // 8, count - 1))
    X = pd.DataFrame({"income": random.normal(5e4, 2e4, rows), "shop": [f"s{i}" for i in shop]})
    return X, random.logistic(size=rows) < 4 * (shop % 2) - 2 + (X.income - 5e4) / 2e4


def assert_same(model, other, tolerance=1e-8):
    for part in ("mean", "variances"):
        found, wanted = (getattr(each.posterior_, part) for each in (model, other))
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance * 1e-3)


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(intake, "MAX_WEIGHTS", 20)
    monkeypatch.setattr(growing, "MAX_NAMED_LEVELS", 24)


@pytest.mark.parametrize("drift", [0.0, 0.01])
def test_a_fixed_prior_gives_the_reference_filter(drift):
    X, y = clicks(300, 5000)
    model = OnlineClassifier(0.5, drift, fit_intercept=False)
    for start in range(0, 300, 70):
        model.partial_fit(X[start : start + 70], y[start : start + 70], classes=[0, 1])
    prior = refimpl.DiagonalGaussian(np.zeros(5000), 0.5)
    glm = refimpl.GLM(refimpl.Bernoulli(), prior, refimpl.RandomWalk(drift))
    wanted = refimpl.ConditionalMomentsFilter(glm).filter(y, X, keep="last").posterior
    np.testing.assert_allclose(model.coef_[0], wanted.mean, atol=1e-10)
    np.testing.assert_allclose(model.posterior_.variances, wanted.variances, rtol=1e-9)


def test_full_rank_is_dense():
    X, y = base(100)
    dense = OnlineClassifier(1.0, replay=0).partial_fit(X, y)
    full = OnlineClassifier(1.0, covariance=X.shape[1] + 1).partial_fit(X, y)
    assert (dense.covariance_, full.covariance_) == ("dense", X.shape[1] + 1)
    np.testing.assert_allclose(full.posterior_.covariance, dense.posterior_.covariance, atol=1e-9)
    np.testing.assert_allclose(full.predict_interval(X), dense.predict_interval(X), atol=1e-9)


@pytest.mark.parametrize(("task", "parameters"), SETTINGS)
def test_cuts_checkpoints_and_single_predictions_change_nothing(task, parameters, tmp_path):
    (X, y, _), path = messy(task, 280), tmp_path / "model"
    whole, model = estimator(task, **parameters), estimator(task, **parameters)
    wanted = whole.predict_then_fit(X, y)
    model.partial_fit(X[:30], y[:30]).checkpoint(path)
    model = cmgf.load(path).partial_fit(X[30:262], y[30:262])
    for i in range(262, 270):  # from which a bank learns that each y follows its prediction
        expected(model, X[i : i + 1])
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    model.checkpoint(path)
    model = cmgf.load(path)
    assert model.get_params() == whole.get_params()
    for i in range(270, 280):
        np.testing.assert_allclose(expected(model, X[i : i + 1])[0], wanted[i], rtol=1e-7)
        model.learn_one(X.iloc[i].to_dict(), y[i])
    assert_same(model, whole, 1e-7)


@pytest.mark.parametrize("covariance", ["diagonal", 3])
def test_raw_units_move_no_prediction_and_come_close_to_dense(covariance):
    random = np.random.default_rng(0)
    X = random.normal([5e4, 40, 0], [2e4, 12, 1e-3], (1500, 3))
    y = 2e5 + X @ [3, -2e3, 2e7] + random.normal(0, 1e4, 1500)
    model = OnlineRegressor(covariance=covariance).partial_fit(X[:1000], y[:1000])
    other = OnlineRegressor(covariance=covariance).partial_fit(X[:1000] * [1e-6, 7, 1e9], y[:1000])
    found, (low, high) = model.predict(X[1000:]), model.predict_interval(X[1000:])
    np.testing.assert_allclose(other.predict(X[1000:] * [1e-6, 7, 1e9]), found, rtol=1e-7)
    np.testing.assert_allclose(found, model.intercept_ + X[1000:] @ model.coef_)
    assert np.std(found - y[1000:]) < 1.1e4
    assert 0.92 < np.mean((low < y[1000:]) & (y[1000:] < high)) < 0.99


@pytest.mark.parametrize("covariance", ["dense", "diagonal"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sparse_and_dense_x_agree(covariance, method):
    X, y = clicks(200, 12, 3)
    repeated = sparse.csr_matrix(
        (np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape
    )
    models = [
        getattr(OnlineClassifier(covariance=covariance), method)(x, y)
        for x in (X.toarray(), repeated)
    ]
    assert_same(*models)
    assert repeated.nnz == 2 * X.nnz
    np.testing.assert_allclose(models[0].predict_proba(X), models[1].predict_proba(X.toarray()))


def test_rows_and_summaries_allocate_nothing_of_a_million_weights():
    X, y = clicks(310)
    model = OnlineClassifier().partial_fit(X[:300], y[:300])
    assert (model.covariance_, model.n_weights_) == ("diagonal", 2**20 + 1)
    tracemalloc.start()
    for i in range(300, 310):
        model.predict_proba_one(X[[i]])
        model.learn_one(X[[i]], y[i])
    summary, peak = model.summary(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**19
    used = np.unique(X.indices)
    assert [row["term"] for row in summary] == ["intercept", *(f"x{j}" for j in used)]
    np.testing.assert_array_equal([row["mean"] for row in summary[1:]], model.coef_[0, used])


@pytest.mark.parametrize("size", [9, 400])
def test_the_summary_lists_the_commonest_columns_however_the_rows_are_cut(size, monkeypatch):
    monkeypatch.setattr(posterior, "MAX_LISTED", 20)
    (X, y), model = clicks(400, 5000), OnlineClassifier()
    for start in range(0, 400, size):
        model.partial_fit(X[start : start + size] > 0, y[start : start + size], classes=[0, 1])
    commonest = np.argsort(-np.bincount(X.indices), kind="stable")[:19]
    assert [row["column"] for row in model.summary()[1:]] == [f"x{j}" for j in sorted(commonest)]


def test_a_failure_part_way_leaves_the_model_as_it_was(monkeypatch):
    X, y = clicks(400, 5000)
    model, twin = (OnlineClassifier().partial_fit(X[:260], y[:260]) for _ in "ab")

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Batch, "expect", interrupted)
        model.predict_then_fit(5 * X[260:], y[260:])
    assert_same(model.partial_fit(X[260:], y[260:]), twin.partial_fit(X[260:], y[260:]), 0)


def test_a_stream_that_outgrows_dense_keeps_what_it_learnt(little_room, tmp_path):
    X, y = shops(1500, 40)
    model = OnlineClassifier().partial_fit(X[:130], y[:130])
    before = model.predict_proba(X[:130])
    assert model.covariance_ == "dense"
    newcomers = pd.DataFrame({"income": 5e4, "shop": list("abcdef")})
    model.partial_fit(newcomers, [False, True] * 3, sample_weight=np.zeros(6))
    assert model.covariance_ == "diagonal"
    np.testing.assert_allclose(model.predict_proba(X[:130]), before, atol=0.03)
    model.partial_fit(X[130:], y[130:]).save(tmp_path / "model")
    model = cmgf.load(tmp_path / "model")
    assert "shop=s35" not in [row["term"] for row in model.summary()]
    hashed = pd.DataFrame({"income": 5e4, "shop": ["s34", "never seen", "s35"]})
    even, unseen, odd = model.predict_proba(hashed)[:, 1]
    assert even + 0.15 < unseen < odd - 0.15


def test_a_level_keeps_its_bucket_in_every_release():
    """Saved models depend on it. The bucket is MurmurHash3 of the column's number and the level."""
    levels = read_table(pd.DataFrame({"shop": [f"t{i}" for i in range(5000)]}))
    hashing = growing.grown(encoder.Encoder(1, ("shop",), True, buckets=2**20), levels)
    assert hashing.place(0, "s35") == 4099 + abs(murmurhash3_32("0=s35")) % 2**20


def test_the_same_levels_are_hashed_however_the_rows_are_cut(little_room):
    X, y = shops(400, 40)
    X["till"] = X.shop[::-1].to_numpy()
    whole, model = (OnlineClassifier(covariance="diagonal") for _ in "ab")
    for start in range(0, 400, 7):
        model.partial_fit(X[start : start + 7], y[start : start + 7], classes=[False, True])
    assert_same(model, whole.partial_fit(X, y))


def test_fit_starts_again_when_a_later_batch_is_too_wide_and_bears_sorted_rows(little_room):
    X, y = shops(900, 40)
    parts = [{"X": X[:100], "y": y[:100]}, {"X": X[100:], "y": y[100:]}]
    model = OnlineClassifier().fit_batches(lambda: parts)
    assert_same(model, OnlineClassifier(covariance="diagonal").fit_batches(lambda: parts), 0)
    order = np.argsort(y.to_numpy())
    assert OnlineClassifier().fit(X.iloc[order], y.iloc[order]).score(X, y) > 0.8


def test_what_will_not_fit_is_never_allocated(monkeypatch):
    monkeypatch.setattr(memory, "_available", lambda: 2**28)
    assert OnlineClassifier().fit(np.eye(2, 3000), [0, 1]).covariance_ == "diagonal"
    for covariance, width in (("dense", 3000), ("dense", 2**20), (500, 2**20), ("auto", 2**40)):
        with pytest.raises(LimitError, match="past the limit"):
            OnlineClassifier(covariance=covariance).fit(sparse.csr_array((2, width)), [0, 1])
    narrow = sparse.csr_array((2, intake.MAX_SPARSE_WEIGHTS // 8))
    assert OnlineClassifier().fit(narrow, [0, 1]).covariance_ == "dense"


def test_bad_input_is_named():
    for covariance in ("diag", 0, True, 2.5):
        with pytest.raises(InputError, match="covariance must be"):
            OnlineClassifier(covariance=covariance).fit([[0], [1]], [0, 1])
    with pytest.raises(InputError, match="row 2, column 7 is NaN"):
        OnlineClassifier().fit(sparse.csr_array(([1, np.nan], ([0, 2], [1, 7]))), [0, 1, 1])


def test_a9a_beats_vowpal_wabbit(data):
    X, y = load_svmlight_file(str(data / "a9a/a9a.gz"))
    assert -OnlineClassifier(covariance="diagonal").score_then_fit(X, y)[1].mean() < 0.332
