"""The automatic prior leaves room for two columns that matter only by their difference."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from cmgf import OnlineClassifier, OnlineRegressor


def visits(spread, rows=1000):
    random = np.random.default_rng(0)
    start, length = spread * random.normal(size=rows), random.normal(size=rows)
    table = pd.DataFrame({"start": start, "end": start + length, "other": random.normal(size=rows)})
    return table, length, random


@pytest.mark.parametrize("spread", [100, 1e5])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_weights_are_those_of_the_difference(spread, method):
    table, length, random = visits(spread)
    y = length + 0.3 * random.normal(size=len(table))
    slope = np.polyfit(length, y, 1)[0]
    assert getattr(OnlineRegressor(), method)(table, y).coef_[:2] == pytest.approx(
        [-slope, slope], rel=0.01
    )
    labels = random.logistic(size=len(table)) < 2 * length
    slope = LogisticRegression(C=1e9).fit(length[:, None], labels).coef_[0, 0]
    assert getattr(OnlineClassifier(), method)(table, labels).coef_[0, :2] == pytest.approx(
        [-slope, slope], rel=0.05
    )


@pytest.mark.parametrize("options", [{"covariance": "grouped"}, {"drift": 1e-6}])
def test_groups_and_drift_leave_the_same_room(options):
    table, length, random = visits(1e3)
    table["shop"] = random.choice(list("abcdef"), len(table))
    model = OnlineRegressor(**options).fit(table, length + 0.3 * random.normal(size=len(table)))
    assert model.coef_[:2] == pytest.approx([-1, 1], rel=0.05)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_softmax_leaves_the_same_room(method):
    table, length, random = visits(1e3)
    y = (np.outer(length, [-2, 0, 2]) + random.gumbel(size=(len(table), 3))).argmax(axis=1)
    slopes = LogisticRegression(C=1e9).fit(length[:, None], y).coef_[:, 0]
    assert getattr(OnlineClassifier(), method)(table, y).coef_[:, 1] == pytest.approx(
        slopes, abs=0.1
    )


def test_a_difference_that_does_not_matter_stays_shrunk():
    table, _, random = visits(1e3)
    model = OnlineRegressor().fit(table.assign(again=table.start), random.normal(size=len(table)))
    assert abs(model.coef_[[0, 1, 3]]).max() < 1e-4
