"""A stream's results depend on its rows alone: not on batches, units, or labels yet to come."""

import pickle

import numpy as np
import pytest

from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.kernel import compiling
from refimpl import InputError
from tests.cmgf.simulated import (
    TASKS,
    assert_same_posterior,
    base,
    estimator,
    expected,
    messy,
    streamed,
)

SETTINGS = [(task, {"replay": 32}) for task in TASKS] + [
    ("binary", {"drift": 1e-3}),
    ("binary", {"drift": 1e-3, "prior_variance": 1.0}),
    ("binary", {"fit_intercept": False}),
    ("normal", {"prior_variance": 1e4}),
    ("normal", {"drift": "auto"}),
    ("binary", {"drift": "auto"}),
    ("multiclass", {"drift": 1e-3}),
]


def classes_of(task):
    return {"binary": [0, 1], "multiclass": [0, 1, 2]}.get(task)


@pytest.mark.parametrize(("task", "parameters"), SETTINGS)
def test_batches_of_any_size_and_single_events_agree(task, parameters):
    X, y, options = messy(task, 70)
    whole, cut, single = (estimator(task, **parameters) for _ in range(3))
    wanted = streamed(whole, X, y, 1000, classes_of(task), **options)
    found = streamed(cut, X, y, 7, classes_of(task), **options)
    np.testing.assert_allclose(found, wanted, rtol=1e-8)
    assert_same_posterior(cut, whole)
    for t, x in enumerate(X.to_dict("records")):
        row = {name: value[t] for name, value in options.items()}
        if t and classes_of(task):
            assert list(single.predict_proba_one(x).values()) == pytest.approx(wanted[t], rel=1e-8)
        elif t:
            assert single.predict_one(x, **row) == pytest.approx(wanted[t], rel=1e-8)
        single.learn_one(x, y[t], classes_of(task), **row)
    assert_same_posterior(single, whole)
    assert single.log_evidence_ == pytest.approx(whole.log_evidence_, rel=1e-8)


@pytest.mark.parametrize("parameters", [{"replay": 100}, {"drift": 1e-4}])
def test_array_events_agree_with_a_batch_past_the_warm_up(parameters):
    (X, y), single, buffer = base(), OnlineClassifier(**parameters), np.empty(2)
    for x, label in zip(X, y, strict=True):
        buffer[:] = x  # the caller may fill the same array again
        single.predict_proba_one(buffer)
        single.learn_one(buffer, label)
    with pytest.raises(InputError, match="NaN"):
        single.learn_one(np.array([np.nan, 0]), 1)
    assert_same_posterior(single, OnlineClassifier(**parameters).partial_fit(X, y))


def test_a_long_stream_neither_grows_nor_compiles_again():
    (X, y), model = base(120_000), OnlineClassifier(replay=256)
    first = model.predict_then_fit(X[:6000], y[:6000])
    size, whole, loops = (
        len(pickle.dumps(model)),
        OnlineClassifier(replay=256),
        set(compiling._loops),
    )
    rest = streamed(model, X[6000:], y[6000:], 4999)
    np.testing.assert_allclose(whole.predict_then_fit(X, y), np.r_[first, rest], atol=1e-9)
    assert len(pickle.dumps(model)) < 1.05 * size
    assert set(compiling._loops) == loops
    assert_same_posterior(model, whole)


@pytest.mark.parametrize("parameters", [{}, {"drift": "auto"}])
@pytest.mark.parametrize("task", ["binary", "normal", "multiclass", "poisson"])
def test_a_label_changes_no_prediction_up_to_its_own(task, parameters):
    X, y, _ = messy(task, 200)
    wanted = estimator(task, **parameters).predict_then_fit(X, y, classes_of(task))
    for t in (0, 1, 19, 170):
        changed = np.where(np.arange(200) == t, y == 0, y)
        found = estimator(task, **parameters).predict_then_fit(X, changed, classes_of(task))
        np.testing.assert_array_equal(found[: t + 1], wanted[: t + 1])
        assert np.any(found[t + 1] != wanted[t + 1])


@pytest.mark.parametrize(
    ("task", "parameters"),
    [
        ("binary", {}),
        ("multiclass", {}),
        ("normal", {}),
        ("poisson", {}),
        ("binary", {"drift": 0.01}),
    ],
)
def test_units_and_origins_move_no_prediction(task, parameters):
    X, y, options = messy(task, 70)
    moved = X.assign(
        income=X.income * -1e9, age=X.age * 3600 + 1.7e9, late=X.late * 1e-9, flag=5 - 3 * X.flag
    )
    results = []
    for frame in (X, moved):
        stream = estimator(task, **parameters).predict_then_fit(frame, y, **options)
        fitted = estimator(task, **parameters).fit(frame, y, **options)
        results.append([stream, expected(fitted, frame, **options)])
    np.testing.assert_allclose(*results, rtol=0, atol=1e-6)


@pytest.mark.parametrize("drift", [0.0, 1e-3])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_normal_y_may_be_in_any_units(unit, drift):
    X, y, _ = messy("normal", 70)
    wanted = OnlineRegressor(drift=drift).predict_then_fit(X, y)
    found = OnlineRegressor(drift=drift).predict_then_fit(X, (y + 1e5) * unit)
    np.testing.assert_allclose(found[1:] / unit - 1e5, wanted[1:], rtol=1e-7)


def test_a_column_contributes_nothing_until_it_has_varied():
    X, y = base(50)
    model = OnlineClassifier().partial_fit(np.c_[X, np.full(50, 7.0)], y)
    wanted = OnlineClassifier().partial_fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(np.c_[X, 1e6 * X[:, 0]]), wanted, rtol=1e-9)


def test_drift_follows_a_weight_that_turns_and_auto_finds_that_out():
    X, y = base(1200)
    y[600:] = 1 - y[600:]
    models = [OnlineClassifier(drift=drift).partial_fit(X, y) for drift in (0.0, 0.02, "auto")]
    static, chosen, automatic = (-model.log_evidence_ / 1200 for model in models)
    assert automatic < 1.03 * chosen < 0.8 * static
    assert models[2].drift_ > 0 > models[2].coef_.max()


def test_drift_is_per_unit_of_time_and_time_cannot_go_back():
    (X, y), hours = base(300), np.cumsum(np.random.default_rng(0).integers(0, 9, 300))
    dates = np.datetime64("2020-01-01T00") + hours
    by_hour, by_day = OnlineClassifier(drift=1e-3), OnlineClassifier(drift=24e-3)
    streamed(by_hour, X, y, 70, times=hours)
    assert_same_posterior(by_day.fit(X, y, times=dates), by_hour)
    now, later = (by_hour.predict_interval(X, times=0 * hours + t) for t in (0, hours[-1] + 1000))
    assert np.all(later[0] < now[0])
    with pytest.raises(InputError, match="backwards"):
        by_hour.partial_fit(X, y, times=hours)
    with pytest.raises(InputError, match="had times"):
        by_hour.partial_fit(X, y)


@pytest.mark.parametrize("task", ["binary", "normal", "poisson"])
@pytest.mark.parametrize("leap", [1e6, 1e20, 1e40])
def test_a_leap_in_a_columns_scale_leaves_the_other_weights_right(task, leap):
    X, y = base(250)
    small, large = X.copy(), X.copy()
    small[:2, 0], large[150, 0] = [0, 1 / leap], leap
    for Z in (small, large):
        stream, wanted = estimator(task).partial_fit(Z, y), estimator(task).fit(Z, y)
        assert np.ravel(stream.coef_)[1] == pytest.approx(np.ravel(wanted.coef_)[1], rel=0.05)


def test_the_first_counts_predicted_are_of_a_sane_size():
    random = np.random.default_rng(0)
    for X in random.standard_normal((20, 12, 5)):
        y = random.poisson(np.exp(1 + X[:, 0] / 2))
        assert OnlineRegressor("poisson").predict_then_fit(X, y).max() < 1000


def test_a_dict_is_never_matched_to_an_arrays_columns_by_its_order():
    model = OnlineClassifier().fit(*base(40))
    wanted = model.predict_proba_one([3.0, 0.0])
    assert model.predict_proba_one({1: 0.0, 0: 3.0}) == pytest.approx(wanted)
    with pytest.raises(InputError, match="no names"):
        model.learn_one({"b": 0.0, "a": 3.0}, 1)
