"""What saves time in a tall table changes no answer: two threads, and a start from the stream."""

import numpy as np
import pandas as pd
import pytest

import cmgf
from cmgf import OnlineClassifier
from cmgf.learning import lanes, rereading, survey
from tests.cmgf.commands import fit
from tests.cmgf.simulated import assert_same_posterior, estimator, messy


@pytest.mark.parametrize("covariance", ["dense", "grouped"])
def test_two_threads_give_the_posterior_and_the_memory_of_one(covariance, monkeypatch):
    X, y, _ = messy("multiclass", 1500)
    batches = [
        {"X": X[start : start + 200], "y": y[start : start + 200]} for start in range(0, 1500, 200)
    ]
    monkeypatch.setattr("cmgf.estimators.base.KEPT_FROM_SOURCE", 0)
    monkeypatch.setattr(rereading, "GROUPED_TOLERANCE", 0.5)
    models = []
    for fewest in (2000, 1000):
        monkeypatch.setattr(lanes, "_FEWEST_ROWS", fewest)
        model = OnlineClassifier(covariance=covariance, replay=100).fit_batches(lambda: batches)
        models.append(model.partial_fit(X[:700], y[:700]))  # which revises the remembered rows
    assert_same_posterior(*models)
    assert models[0].log_evidence_ == pytest.approx(models[1].log_evidence_, abs=1e-7)


def test_a_source_may_fill_its_arrays_again_while_the_threads_work(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(40_000, 2))
    y = X[:, 0] > random.logistic(size=len(X))

    def source():
        cells = np.empty((4000, 2))
        for start in range(0, len(X), 4000):
            cells[:] = X[start : start + 4000]
            yield {"X": cells, "y": y[start : start + 4000]}
            cells[:] = 0

    wanted = OnlineClassifier().fit(X, y)
    monkeypatch.setattr("cmgf.estimators.base.KEPT_FROM_SOURCE", 0)
    assert_same_posterior(OnlineClassifier().fit_batches(source), wanted, 1e-3)


@pytest.mark.parametrize("task", ["binary", "normal", "poisson", "multiclass"])
def test_the_command_needs_one_pass_after_its_stream(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, rows = np.random.default_rng(0), 30_000
    X = pd.DataFrame({"a": 50 + 9 * random.uniform(-1, 1, rows), "b": random.random(rows) < 0.4})
    X = X.astype(float).round(3)
    a = (X.a - 50) / 9 + X.b / 2
    y = {
        "binary": 1 * (a > random.logistic(size=rows)),
        "normal": (a + random.normal(size=rows)).round(3),
        "poisson": random.poisson(np.exp(a) * random.gamma(2, 0.5, rows)),
        "multiclass": np.array([*"uvw"])[np.digitize(a + random.logistic(size=rows), [0, 1])],
    }[task]
    X.assign(y=y).to_csv("tall.csv", index=False)
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 10_000)
    family = ["--family", task] if task in ("normal", "poisson") else []
    assert fit("tall.csv -t y -o model", *family)["passes"] == 1
    found = cmgf.load("model")
    monkeypatch.setattr(rereading, "TALL_TOLERANCE", 1e-9)
    wanted = estimator(task).fit(X, y)
    assert_same_posterior(found, wanted, 5e-4)
    assert found.log_evidence_ == pytest.approx(wanted.log_evidence_, abs=0.02)
