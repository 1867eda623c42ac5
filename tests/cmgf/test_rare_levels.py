"""Of a column with many levels, a saved model names none that it saw only once."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import cmgf
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.features import growing
from tests.cmgf.commands import fit
from tests.cmgf.simulated import every_form, streamed


def visits(rows=400):
    """Regular users, strangers who come once, and a shop that has one rare level among few."""
    random, t = np.random.default_rng(0), np.arange(rows)
    is_stranger, x = t % 4 == 0, random.normal(size=rows)
    user = np.where(is_stranger, [f"stranger{row}" for row in t], [f"user{row % 40}" for row in t])
    X = pd.DataFrame({"user": user, "x": x, "shop": np.where(t == 7, "kiosk", "mall")})
    return X, x + (t % 40 < 10) + random.normal(size=rows), is_stranger


@every_form
def test_a_saved_model_takes_a_level_of_one_row_as_unseen(form, tmp_path):
    X, y, is_stranger = visits(200)
    labels, path = np.digitize(y, [0, 1]), tmp_path / "m"
    # A stranger's one row outweighs all those of a regular user.
    weights = np.where(is_stranger, 2, 0.1)
    model = OnlineClassifier(**form).partial_fit(X, labels, sample_weight=weights)
    before = pickle.dumps(model)
    model.save(path)
    assert pickle.dumps(model) == before
    assert b"stranger" not in path.read_bytes() and b"kiosk" in path.read_bytes()

    loaded, unseen = cmgf.load(path), X.assign(user=X.user.mask(is_stranger, "nobody"))
    assert loaded.n_weights_ == model.n_weights_ - 3 * is_stranger.sum()
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(unseen), atol=1e-9)

    loaded.partial_fit(X[:1], labels[:1]).save(path)
    assert b"stranger" not in path.read_bytes()
    model.checkpoint(path)
    assert b"stranger" in path.read_bytes()


@every_form
def test_a_loaded_model_reports_its_average_row_and_goes_on_learning(form, tmp_path):
    X, y, is_stranger = visits()
    model = OnlineClassifier(**form).partial_fit(X, y > 0)
    model.save(tmp_path / "m")
    loaded, more = cmgf.load(tmp_path / "m"), (X[~is_stranger], y[~is_stranger] > 0)
    found, wanted = (each.partial_fit(*more).predict_proba(more[0]) for each in (loaded, model))
    assert abs(found - wanted).mean() < 0.01

    OnlineRegressor(**form).partial_fit(X, y).save(tmp_path / "m")
    loaded = cmgf.load(tmp_path / "m")
    assert loaded.intercept_ == pytest.approx(loaded.predict(X.assign(x=0.0)).mean())


@pytest.mark.parametrize("covariance", ["dense", 3])
def test_the_other_weights_keep_their_joint_belief(covariance, tmp_path):
    X, y, _ = visits()
    model = OnlineRegressor(covariance=covariance).fit(X, y)
    model.save(tmp_path / "m")
    pair = {"user": "user1", "x": 1.0, "shop": "mall"}, {"user": "user2", "x": 0.0, "shop": "kiosk"}
    assert cmgf.load(tmp_path / "m").compare(*pair) == pytest.approx(model.compare(*pair))


def test_the_named_levels_of_a_hashed_column_are_dropped_too(monkeypatch, tmp_path):
    monkeypatch.setattr(growing, "MAX_NAMED_LEVELS", 30)
    X, y, is_stranger = visits()
    model = OnlineRegressor(covariance="diagonal").partial_fit(X, y)
    model.save(tmp_path / "m")
    assert b"stranger" not in (tmp_path / "m").read_bytes()
    loaded, regulars = cmgf.load(tmp_path / "m"), X[~is_stranger]
    np.testing.assert_allclose(loaded.predict(regulars), model.predict(regulars), atol=1e-12)


def test_an_id_column_costs_a_stream_little_and_is_not_in_its_file(data, tmp_path):
    table = pd.read_csv(data / "telco/Telco-Customer-Churn.csv", na_values=" ")[:3000]
    y, model, path = table.pop("Churn"), OnlineClassifier(), tmp_path / "m"
    # A categorical column is never left out for looking like ids.
    X = table.astype({"customerID": "category"})
    with_ids = log_loss(y, streamed(model, X, y, 500))
    without = log_loss(y, streamed(OnlineClassifier(), X.drop(columns="customerID"), y, 500))
    assert with_ids < without + 0.003
    assert model.covariance_ == "grouped"
    model.save(path)
    contents, loaded = path.read_bytes(), cmgf.load(path)
    assert not any(id.encode() in contents for id in table.customerID)
    assert len(contents) < 2**17
    assert np.isfinite(loaded.group_sd_["customerID"]) and np.isfinite(loaded.coef_).all()
    assert log_loss(y, loaded.partial_fit(X[:100], y[:100]).predict_proba(X)) < without


def test_the_spellings_that_a_command_learnt_name_no_dropped_level(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, _ = visits()
    X.assign(user=X.user.str.title(), y=y).to_csv("t.csv", index=False)
    fit("t.csv -t y --checkpoint c.cmgf")
    cmgf.load("c.cmgf").save("m.cmgf", notes={})
    contents = (tmp_path / "m.cmgf").read_bytes()
    assert b"stranger" not in contents.lower() and b'["user1", "User1"]' in contents


@pytest.mark.parametrize(("drift", "rows"), [(0.0, 400), (1e-5, 160)])
def test_a_saved_bandit_names_no_level_of_one_context(drift, rows, tmp_path):
    (X, y, is_stranger), path = visits(rows), tmp_path / "b"
    bandit = cmgf.Bandit(["a", "b"], OnlineClassifier(drift=drift), seed=0)
    # Each regular user is seen by both arms, and the first stranger comes again.
    bandit.learn(X, np.where(X.index // 40 % 2, "a", "b"), 1 * (y > 0))
    contexts = [{"user": user, "x": 1.0} for user in ("stranger0", "stranger-1", "user1")]
    waiting = [bandit.decide_one(x).id for x in contexts]
    bandit.save(path)
    assert path.read_bytes().count(b"stranger") == 2  # in each arm's vocabulary
    loaded, regulars = cmgf.load(path), X[~is_stranger]
    for arm in "ab":
        found, wanted = (each.estimator(arm).predict_proba(regulars) for each in (loaded, bandit))
        np.testing.assert_allclose(found, wanted, atol=1e-9)

    for each in loaded, bandit:
        each.reward_one(waiting[1], 1)
        each.reward(waiting[::2], [0, 1])
        each.learn(regulars, ["a"] * len(regulars), 1 * (y[~is_stranger] > 0))
    found, wanted = (each.estimator("a").predict_proba(regulars) for each in (loaded, bandit))
    assert abs(found - wanted).mean() < 0.02
    loaded.save(path)
    assert cmgf.load(path).pending == []
