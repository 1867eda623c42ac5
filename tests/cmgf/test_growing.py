"""Streams that bring new columns and new classes."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest

import cmgf
from cmgf import Bandit, OnlineClassifier, OnlineRegressor
from cmgf.features import growing
from cmgf.learning import intake
from refimpl import InputError, LimitError
from tests.cmgf.simulated import distance, every_form

FIRST = ["x", "city"]


def widening(rows=700):
    """A frame whose word starts in the warm-up, and whose last three columns start after it."""
    random, t = np.random.default_rng(0), np.arange(rows)

    def since(first, share, values, otherwise=np.nan):
        return np.where((t >= first) & (random.random(rows) < share), values, otherwise)

    X = pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "city": random.choice(list("xyz"), rows),
            "word": since(40, 0.3, 1.0),
            "income": since(270, 0.7, random.normal(5e4, 1e4, rows)),
            "shop": since(290, 0.6, random.choice(list("abc"), rows), None),
            "flag": since(310, 1, random.integers(0, 2, rows)),
        }
    )
    effects = X.x, X.city == "x", 1.5 * X.word, X.income / 1e4 - 5, X.shop == "a", X.flag - 0.5
    return X, np.nansum(np.array(effects, float), axis=0) + random.normal(0, 0.1, rows)


def labelled(third, fourth, rows=1500):
    """Rows whose classes "g" and "a" cannot come before these two rows."""
    random = np.random.default_rng(1)
    X = pd.DataFrame({"x": random.normal(size=rows), "city": random.choice(list("xyz"), rows)})
    scores = np.c_[X.x, (X.city == "x") - X.x, X.city == "y", 2 * X.x - 1]
    scores += random.gumbel(size=scores.shape)
    scores[:third, 2] = scores[:fourth, 3] = -np.inf
    return X, np.array(list("mcga"))[scores.argmax(axis=1)]


def events(X):
    return [{k: v for k, v in row.items() if not pd.isna(v)} for row in X.to_dict("records")]


def by_events(model, X, y, path, stops):
    """The model after the rows as sparse dicts, with a checkpoint and a load at each stop."""
    for t, (x, label) in enumerate(zip(events(X), y, strict=True)):
        model.learn_one(x, label)
        if t in stops:
            model.checkpoint(path)
            model = cmgf.load(path)
    return model


def weights(model):
    return {row["term"]: row["mean"] for row in model.summary()}


@every_form
def test_late_columns_are_learnt_alike_from_events_and_batches(form, tmp_path):
    X, y = widening()
    model = OnlineRegressor(**form).partial_fit(X[FIRST][:10], y[:10]).partial_fit(X[10:], y[10:])
    other = by_events(OnlineRegressor(**form), X, y, tmp_path / "m", (45, 280, 300))
    np.testing.assert_allclose(other.predict(X), model.predict(X), atol=1e-9)

    found = weights(model)
    assert not any(term.endswith("is missing") for term in found)
    truth = {"word": 0, "word is present": 1.5, "flag": 1, "shop=a": 1, "shop=b": 0}
    assert {term: found[term] for term in truth} == pytest.approx(truth, abs=0.15)
    assert found["income"] == pytest.approx(1e-4, rel=0.1)

    model.save(tmp_path / "m")
    loaded = cmgf.load(tmp_path / "m").partial_fit(X[FIRST][:5], y[:5])
    absent = X.assign(word=np.nan, income=np.nan, shop=None, flag=np.nan)
    np.testing.assert_array_equal(loaded.predict(X[FIRST]), loaded.predict(absent))


@pytest.mark.parametrize("covariance", ["dense", "grouped", "diagonal", 3])
def test_the_reported_weights_of_late_columns_give_the_prediction(covariance):
    X, y = widening(400)
    model = OnlineRegressor(covariance=covariance).partial_fit(X[FIRST][:10], y[:10])
    found, bare = weights(model.partial_fit(X[10:], y[10:])), {"x": 0.0, "city": "y"}
    full = bare | {"income": 6e4, "shop": "a", "flag": 0}
    terms = ["income is present", "shop=a", "flag is present"]
    gap = 6e4 * found["income"] + sum(found[term] for term in terms)
    assert model.predict_one(bare) == pytest.approx(found["intercept"] + found["city=y"])
    assert model.predict_one(full) - model.predict_one(bare) == pytest.approx(gap)
    assert model.compare(full, bare).estimate == pytest.approx(gap)
    sd = next(row["sd"] for row in model.summary() if row["term"] == "income is present")
    assert model.compare(bare | {"income": 0}, bare).sd == pytest.approx(sd)


def test_replay_revises_the_rows_from_before_a_column():
    X, y = widening()
    labels = y + np.random.default_rng(0).logistic(size=len(y)) > 1
    model = OnlineClassifier(prior_variance=1.0).partial_fit(X[FIRST][:10], labels[:10])
    X = X.assign(income=X.income / 1e4 - 5)
    model.partial_fit(X[10:], labels[10:])
    coded = X[FIRST].copy()
    for column in "word", "income", "flag":
        coded[column], coded[f"has {column}"] = X[column].fillna(0), X[column].notna()
    coded = coded.join(pd.get_dummies(X.shop))
    whole = OnlineClassifier(prior_variance=1.0).fit(coded, labels)
    np.testing.assert_allclose(model.predict_proba(X), whole.predict_proba(coded), atol=0.01)


@pytest.mark.parametrize("users", [3, 100])
def test_many_keys_make_a_model_compact_at_the_same_row_and_move_its_buckets(
    users, monkeypatch, tmp_path
):
    monkeypatch.setattr(intake, "MAX_LATE_COLUMNS", 20)
    monkeypatch.setattr(growing, "MAX_NAMED_LEVELS", 70)
    monkeypatch.setattr("cmgf.learning.compacting.HASHED_WEIGHTS", 2**10)
    random, t = np.random.default_rng(0), np.arange(500)
    has_word = (random.random((500, 60)) < 0.1) & (t[:, None] > 150 + 3 * np.arange(60))
    X = pd.DataFrame(np.where(has_word, 1, np.nan)).add_prefix("w")
    X.insert(0, "user", [f"u{user}" for user in t % users])
    y = has_word[:, 0] * 2.0 + (t % users == 1) + random.normal(0, 0.1, 500)
    model = OnlineRegressor().partial_fit(X[["user"]][:1], y[:1]).partial_fit(X[1:], y[1:])
    other = by_events(OnlineRegressor(), X, y, tmp_path / "m", (240, 400))
    assert model.covariance_ == other.covariance_ == "diagonal"
    np.testing.assert_allclose(other.predict(X), model.predict(X), atol=1e-9)
    assert np.std(model.predict(X) - y) < 0.15


def test_a_bandit_takes_a_late_key_while_earlier_decisions_wait(tmp_path):
    bandit, random = Bandit(["a", "b"], seed=0), np.random.default_rng(0)
    waiting = [bandit.decide_one({"x": x}).id for x in (0.0, 1.0, 2.0)]
    bandit.learn(pd.DataFrame({"x": [1.0], "coupon": [1.0]}), ["a"], [1])
    bandit.save(tmp_path / "b")
    bandit = cmgf.load(tmp_path / "b")
    bandit.reward_one(waiting.pop(), 0)
    waiting.append(bandit.decide_one({"x": 1.0, "shop": "north"}).id)
    bandit.reward(waiting, [0, 1, 0])
    for has_coupon in random.random(200) < 0.5:
        decision = bandit.decide_one({"x": random.normal()} | ({"coupon": 1} if has_coupon else {}))
        bandit.reward_one(decision.id, int((decision.arm == "b") == has_coupon))
    assert bandit.decide_one({"x": 0.0, "coupon": 1}).arm == "b"
    assert bandit.decide_one({"x": 0.0}).arm == "a"


@every_form
def test_a_class_that_comes_in_the_warm_up_counts_as_declared(form):
    X, y = labelled(30, 200, 300)
    declared = OnlineClassifier(**form).partial_fit(X, y, list("acgm")).predict_proba(X)
    for size in 25, 300:
        model = OnlineClassifier(**form)
        for start in range(0, 300, size):
            model.partial_fit(X[start : start + size], y[start : start + size])
        np.testing.assert_allclose(model.predict_proba(X), declared, atol=1e-9)


@every_form
def test_later_classes_end_close_to_declared_ones_however_the_rows_come(form, tmp_path):
    X, y = labelled(300, 400)
    model = OnlineClassifier(**form)
    chances = model.predict_then_fit(X, y)
    assert model.classes_.tolist() == list("acgm")
    assert not chances[:300, [0, 2]].any() and chances[420:].all()
    assert np.mean(chances[:300].argmax(axis=1) == np.searchsorted(model.classes_, y[:300])) > 0.7

    other = by_events(OnlineClassifier(**form), X[:500], y[:500], tmp_path / "m", (310, 420))
    found = model.predict_proba(X)
    np.testing.assert_allclose(
        other.partial_fit(X[500:], y[500:]).predict_proba(X), found, atol=1e-9
    )
    declared = OnlineClassifier(**form).partial_fit(X, y, list("acgm"))
    assert abs(found - declared.predict_proba(X)).mean() < 0.02

    first, second = events(X[:2])
    assert (
        list(model.predict_proba_one(first)) == list(model.compare(first, second)) == list("acgm")
    )
    assert list(model.predict_proba_one(first).values()) == pytest.approx(found[0], abs=0.05)
    slopes = {row["class"]: row["mean"] for row in model.summary() if row["term"] == "x"}
    assert sorted(slopes, key=slopes.__getitem__) == list("cgma")


def test_replay_gives_a_late_class_the_posterior_of_a_whole_fit():
    X, y = labelled(300, 400, 700)
    model, whole = OnlineClassifier(prior_variance=1.0), OnlineClassifier(prior_variance=1.0)
    assert distance(model.partial_fit(X, y).posterior_, whole.fit(X, y).posterior_) < 0.2


def test_a_saved_model_of_one_label_takes_two_more(tmp_path):
    X, y = labelled(0, 0, 300)
    OnlineClassifier().partial_fit(X[:3], ["g"] * 3).save(tmp_path / "m")
    model = cmgf.load(tmp_path / "m").partial_fit(X, y, classes=list("acgm"))
    assert model.score(X, y) > 0.95 * OnlineClassifier().fit(X, y).score(X, y)


def test_declared_classes_and_the_limit_still_hold(monkeypatch):
    X, y = labelled(0, 0, 30)
    model = OnlineClassifier().partial_fit(X[:1], y[:1], classes=list("acgm"))
    with pytest.raises(InputError, match="'z', which is not among the classes"):
        model.learn_one({"x": 1.0}, "z")
    monkeypatch.setattr("cmgf.responses.labels.MAX_CLASSES", 4)
    before = pickle.dumps(model := OnlineClassifier().partial_fit(X, y))
    with pytest.raises(LimitError, match="5 classes"):
        model.learn_one({"x": 1.0}, "z")
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (OnlineClassifier, ["a", "b", np.nan]),
        (OnlineClassifier, ["a", "b", None]),
        (OnlineClassifier, ["a", "b", pd.NA]),
        (OnlineClassifier, pd.Series(["a", "b", None], dtype="string")),
        (OnlineClassifier, pd.Series(["a", "b", None], dtype="category")),
        (OnlineClassifier, ["a", "b", pd.NaT]),
        (OnlineClassifier, pd.to_datetime(["2020-01-01", "2020-01-02", None]).as_unit("ns")),
        (OnlineRegressor, pd.Series(pd.to_datetime(["2020-01-01", "2020-01-02", None]))),
        (OnlineRegressor, np.array([1, 2, "NaT"], "m8[s]")),
        (OnlineRegressor, [1.0, 2.0, date(2020, 1, 1)]),
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_missing_label_or_a_date_in_y_is_refused_by_its_row(model, y, method):
    with pytest.raises(InputError, match=r"y \(row 2\)"):
        getattr(model(), method)([[1.0], [2.0], [3.0]], y)


@pytest.mark.parametrize("covariance", ["auto", "grouped", "diagonal"])
def test_a_fit_takes_the_columns_of_later_batches(covariance):
    X, y = widening()
    X["user"] = np.where(X.index > 400, [f"u{row % 80}" for row in X.index], None)
    parts = [
        {"X": X[t : t + 35].dropna(axis=1, how="all"), "y": y[t : t + 35]} for t in X.index[::35]
    ]
    model = OnlineRegressor(covariance=covariance).fit_batches(lambda: parts)
    assert not any(term.endswith("is missing") for term in weights(model))
    assert np.std(model.predict(X) - y) < 0.11


def test_sorted_batches_bring_new_classes():
    X, y = labelled(300, 400, 700)
    model = OnlineClassifier().fit(X[:300], y[:300])
    order = 300 + np.argsort(y[300:])[::-1]
    model.partial_fit_batches(lambda: [{"X": X.iloc[at], "y": y[at]} for at in np.split(order, 8)])
    assert abs(model.predict_proba(X) - OnlineClassifier().fit(X, y).predict_proba(X)).max() < 0.02
