"""Single events of every kind give what a batch gives, and the usual ones skip the batch's path."""

from collections import OrderedDict
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.estimators.base import OnlineEstimator
from cmgf.features import growing
from refimpl import InputError
from tests.cmgf.simulated import assert_same_posterior, base

ROWS = 420


def inputs(form, random):
    if form == "sparse":
        X = sparse.random_array((ROWS, 3000), density=0.003, rng=random).tolil()
        X[:, 5] = random.normal(50, 10, (ROWS, 1)) * (random.random((ROWS, 1)) < 0.9)
        X = sparse.csr_array(X)
        return X, [X[[t]] for t in range(ROWS)]
    if form == "array":
        X = random.normal([0, 40, 0], 3, (ROWS, 3)) * (random.random((ROWS, 3)) < 0.9)
        return X, list(X)
    shops = [f"s{random.integers(1 + min(t, 12))}" if t % 9 != 4 else None for t in range(ROWS)]
    ages = np.where(np.arange(ROWS) % 7 == 3, np.nan, random.normal(40, 9, ROWS))
    X = pd.DataFrame({"shop": shops, "age": ages, "till": shops[::-1]})
    events = X.to_dict("records")
    # A missing cell may be None, NaN, or a key that the event lacks.
    return X, [x if t % 2 or t < 2 else dict(pd.Series(x).dropna()) for t, x in enumerate(events)]


@pytest.mark.parametrize(
    ("family", "form", "parameters", "option"),
    [
        (2, "frame", {}, "sample_weight"),
        (3, "array", {"drift": 1e-3}, "times"),
        ("poisson", "frame", {"drift": 1e-3}, "exposure"),
        ("binomial", "array", {}, "trials"),
        (2, "sparse", {}, None),
        (3, "sparse", {"drift": 1e-3}, "times"),
        (2, "sparse", {"prior_variance": 0.1, "fit_intercept": False}, "sample_weight"),
        (2, "frame", {"covariance": "diagonal"}, None),
        ("normal", "array", {"covariance": "diagonal", "drift": 1e-4}, None),
        ("negative_binomial", "frame", {"covariance": "diagonal"}, "exposure"),
    ],
)
def test_events_equal_a_batch(family, form, parameters, option, monkeypatch):
    monkeypatch.setattr(growing, "MAX_NAMED_LEVELS", 8)
    random, labelled = np.random.default_rng(1), isinstance(family, int)
    (X, events), y = inputs(form, random), random.integers(family if labelled else 4, size=ROWS)
    values = random.integers(3, 9, ROWS)
    given = {option: np.cumsum(values - 3) if option == "times" else values} if option else {}
    whole, single = (
        OnlineClassifier(**parameters) if labelled else OnlineRegressor(family, **parameters)
        for _ in "ab"
    )
    classes = range(family) if labelled else None
    wanted = whole.predict_then_fit(X, y, classes, **given)

    batches, learn = [], OnlineEstimator._learn
    monkeypatch.setattr(OnlineEstimator, "_learn", lambda *a: batches.append(learn(*a)))
    for t, x in enumerate(events):
        row = {name: value[t] for name, value in given.items()}
        if t > 40:
            found = (single.predict_proba_one if labelled else single.predict_one)(x, **row)
            found = list(found.values()) if labelled else found
            np.testing.assert_allclose(found, wanted[t], rtol=1e-8)
        single.learn_one(x, y[t], classes, **row)
    assert len(batches) < 30
    for key in ("mean", "sd"):
        found, expected = ([row[key] for row in each.summary()] for each in (single, whole))
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-10)
    assert single.log_evidence_ == pytest.approx(whole.log_evidence_, rel=1e-9)


@pytest.mark.parametrize("covariance", ["dense", "diagonal"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"exposure": 0}, "exposure"),
        ({"exposure": np.nan}, "exposure"),
        ({"sample_weight": -1}, "negative"),
        ({"trials": 3}, "trials"),
        ({"times": None}, "had times"),
        ({"times": "noon"}, "times"),
        ({"hours": 1}, "no row option"),
        ({"hours": None}, "no row option"),
        ({"y": 0.5}, "whole number"),
        ({"x": [np.inf, 0]}, "finite"),
        ({"x": [None, 0]}, "NaN"),
        ({"x": ["1", "a"]}, "X"),
    ],
)
def test_a_bad_event_is_named_and_changes_nothing(change, cause, covariance):
    (X, y), good = base(40), {"x": [0.5, 1.0], "y": 2, "times": 50}
    model, twin = (
        OnlineRegressor("poisson", drift=1e-3, covariance=covariance).fit(X, y, times=range(40))
        for _ in "ab"
    )
    model.learn_one(**good)
    with pytest.raises(InputError, match=cause):
        model.learn_one(**good | change)
    twin.learn_one(**good)
    np.testing.assert_array_equal(model.coef_, twin.coef_)
    assert model.n_rows_ == 41


class Text(str): ...


@pytest.mark.parametrize("covariance", ["dense", "diagonal"])
@pytest.mark.parametrize(
    ("event", "plain"),
    [
        ({"a": 2**70}, {"a": 2.0**70}),
        ({"a": -(2**62) - 1}, {"a": -(2.0**62)}),
        ({"a": np.float32(0.5), "7": np.int32(-3)}, {"a": 0.5, "7": -3.0}),
        ({"a": np.True_, "7": False}, {"a": 1.0, "7": 0.0}),
        ({"a": np.uint8(3), "7": Decimal("0.25")}, {"a": 3.0, "7": 0.25}),
        ({7: 1.5, "city": np.str_("x"), "a": 1}, {"a": 1.0, "7": 1.5, "city": "x"}),
        ({Text("a"): 1.0, "city": Text("y")}, {"a": 1.0, "city": "y"}),
        ({"a": None, "7": np.nan, "city": np.nan}, {"a": None}),
        (OrderedDict(city="y", a=2.0), {"a": 2.0, "city": "y"}),
        (MappingProxyType({"a": 2.0}), {"a": 2.0}),
    ],
)
def test_any_spelling_of_an_event_is_learnt_as_its_plain_one(event, plain, covariance):
    X, y = base(40)
    frame = pd.DataFrame({"a": X[:, 0], "7": X[:, 1], "city": ["x", "y"] * 20})
    frame.iloc[5] = None
    single, whole = (OnlineClassifier(covariance=covariance).partial_fit(frame, y) for _ in "ab")
    row = pd.DataFrame([dict.fromkeys(frame) | plain])
    assert single.predict_proba_one(event)[1] == pytest.approx(whole.predict_proba(row)[0, 1])
    single.learn_one(event, 1)
    assert_same_posterior(single, whole.partial_fit(row, [1]))
