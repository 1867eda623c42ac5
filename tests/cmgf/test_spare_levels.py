"""An event that brings a level to a grouped column stays in the kernel, with a batch's result."""

import pickle

import numpy as np
import pandas as pd
import pytest

from cmgf import OnlineClassifier
from cmgf.learning.grouped import spare
from cmgf.learning.intake import Intake
from cmgf.learning.learner import Learner


def visits(rows=700):
    random = np.random.default_rng(0)
    user, x = random.integers(400, size=rows), random.normal(size=rows)
    table = pd.DataFrame({"x": x, "user_id": user, "order": [f"o{i}" for i in range(rows)]})
    return table, random.logistic(size=rows) < x + np.sin(user)


@pytest.mark.parametrize("drift", [0.0, 1e-4])
def test_events_with_new_levels_give_the_batchs_predictions(monkeypatch, drift):
    monkeypatch.setattr(spare, "_SPARE_ROWS", 100)
    (table, y), whole = visits(), OnlineClassifier(drift=drift, covariance="grouped")
    expected = whole.predict_then_fit(table, y)[300:, 1]
    model, tables = (
        OnlineClassifier(drift=drift, covariance="grouped").partial_fit(table[:300], y[:300]),
        [],
    )
    pieces = Intake.pieces
    monkeypatch.setattr(Intake, "pieces", lambda *a, **k: tables.append(1) or pieces(*a, **k))
    found = []
    for row, label in zip(table[300:].to_dict("records"), y[300:], strict=True):
        found.append(model.predict_proba_one(row)[True])
        model.learn_one(row, label)
    assert found == pytest.approx(expected, abs=1e-8)
    assert len(tables) < 20
    assert model.n_weights_ == whole.n_weights_
    assert model.predict_proba(table) == pytest.approx(whole.predict_proba(table), abs=1e-8)


def test_a_prediction_or_a_failed_batch_leaves_no_level(monkeypatch):
    table, y = visits(300)
    model, twin = (OnlineClassifier().partial_fit(table, y) for _ in range(2))
    before, event = pickle.dumps(model), {"x": 1.0, "user_id": 1000, "order": "new"}
    model.predict_one(event | {"order": "unlearnt"})
    assert pickle.dumps(model) == before
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "learn", lambda *_: 1 / 0)
        model.partial_fit([event | {"order": "failed"}, event], [True, True])
    for each in (model, twin):
        each.learn_one(event, True)
        each.learn_one(event | {"order": "other"}, False)
    assert model.summary() == twin.summary()
