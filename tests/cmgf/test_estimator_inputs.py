"""What the estimators accept, and how they refuse the rest."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cmgf import OnlineClassifier, OnlineRegressor
from refimpl import InputError, LimitError
from tests.cmgf.simulated import assert_same_posterior, base, messy, streamed


def ending(array, value):
    array = np.array(array, float)
    array[-1] = value
    return array


X, Y = base(40)
ONES = np.ones(40)


@pytest.mark.parametrize(
    ("family", "batch", "message"),
    [
        ("classes", {"y": Y[:-1]}, "40 rows but y has 39"),
        ("classes", {"X": ending(X, np.nan)}, "row 39, column 0 is NaN"),
        ("classes", {"X": ending(X, np.inf)}, "row 39, column 0 is inf"),
        ("classes", {"X": ending(X, 1e200)}, "row 39"),
        ("classes", {"X": np.ma.masked_invalid(ending(X, np.nan))}, "row 39"),
        ("classes", {"X": X[:, :1]}, "1 features"),
        ("classes", {"y": ending(Y, 2), "classes": [0, 1]}, r"row 39\) is 2.0, which is not among"),
        ("classes", {"y": ending(Y, np.nan)}, r"row 39\) is nan"),
        ("classes", {"y": ending(Y, 0.5)}, "OnlineRegressor"),
        ("classes", {"classes": [1, 2]}, "the model has"),
        ("classes", {"sample_weight": ending(ONES, -1)}, r"sample_weight.*row 39.*negative"),
        ("classes", {"exposure": ONES}, "exposure applies to counts"),
        ("classes", {"weights": ONES}, "no row option"),
        ("normal", {"y": ending(Y, np.inf)}, "row 39"),
        ("normal", {"y": ending(Y, np.nan)}, "row 39"),
        ("poisson", {"y": ending(Y, -1)}, "row 39.*whole number"),
        ("poisson", {"exposure": ending(ONES, 0)}, "exposure.*row 39"),
        ("binomial", {"y": ending(Y, 4), "trials": 3}, "row 39.*trials"),
    ],
)
def test_a_bad_batch_is_named_and_leaves_the_model_bit_identical(family, batch, message):
    model = OnlineClassifier() if family == "classes" else OnlineRegressor(family)
    before = pickle.dumps(model.partial_fit(X[:8], Y[:8]))
    with pytest.raises(InputError, match=message):
        model.partial_fit(**{"X": X, "y": Y} | batch)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "parameters",
    [{"prior_variance": -1}, {"drift": "fast"}, {"drift": np.nan}, {"replay": -1}, {"family": "t"}],
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        OnlineRegressor(**parameters).fit(X, Y)


def test_a_parameter_changed_in_mid_stream_is_not_ignored():
    model = OnlineClassifier().partial_fit(X, Y).set_params(drift=0.1)
    with pytest.raises(InputError, match="parameters have changed"):
        model.partial_fit(X, Y)
    with pytest.raises(InputError, match="parameters have changed"):
        model.learn_one(X[0], Y[0])


def test_a_failed_fit_leaves_the_model_before_it():
    model = OnlineClassifier().fit(X, Y)
    before = model.predict_proba(X)
    with pytest.raises(InputError, match="zero weight"):
        model.fit(X, Y, sample_weight=0 * ONES)
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_no_rows_give_the_prior():
    model = OnlineClassifier(prior_variance=3.0).partial_fit(np.empty((0, 2)), [])
    np.testing.assert_array_equal(model.posterior_.covariance, 3 * np.eye(3))
    np.testing.assert_allclose(model.predict_proba(X), 0.5)
    assert model.predict_then_fit(X[:0], Y[:0]).shape == model.predict_proba(X[:0]).shape == (0, 2)
    model.partial_fit(X.tolist(), Y.astype(bool).tolist()).partial_fit([], [])
    assert_same_posterior(model, OnlineClassifier(prior_variance=3.0).partial_fit(X, Y))


@pytest.mark.parametrize("labels", [(-1, 1), (1, 2), ("no", "yes"), ("cat", "dog"), (False, True)])
@pytest.mark.parametrize("first", [0, 1])
def test_any_two_labels_work_as_0_and_1_do_even_if_one_comes_alone(labels, first):
    y = np.r_[[first] * 5, Y[5:]]
    plain, model = OnlineClassifier(), OnlineClassifier()
    wanted = plain.predict_then_fit(X, y)
    named = np.array(labels)[y]
    assert model.partial_fit(X[:5], named[:5]).predict(X[:1]) == labels[first]
    np.testing.assert_allclose(model.predict_then_fit(X[5:], named[5:]), wanted[5:], atol=1e-9)
    assert model.classes_.tolist() == list(labels)
    assert_same_posterior(model, plain)
    assert list(model.predict_proba_one(X[0]).items()) == [
        (label, pytest.approx(p))
        for label, p in zip(labels, plain.predict_proba(X)[0], strict=True)
    ]


def test_every_kind_of_frame_gives_the_same_model():
    frame, y, _ = messy("binary", 60)
    wanted, coded = OnlineClassifier().partial_fit(frame, y), frame.astype({"city": "category"})
    coded["city"] = coded["city"].cat.add_categories("unused")
    nullable = frame.convert_dtypes()
    for X in (
        *(coded, nullable, frame.astype(object)),
        *(pl.from_pandas(frame), pl.from_pandas(coded)),
        *(pa.Table.from_pandas(frame), pa.Table.from_pandas(coded)),
    ):
        model = OnlineClassifier()
        streamed(model, X, y, 25)
        assert_same_posterior(model, wanted)


def test_columns_are_matched_by_name():
    frame, y, _ = messy("binary", 60)
    model, turned = OnlineClassifier().partial_fit(frame[:30], y[:30]), frame.iloc[:, ::-1]
    model.partial_fit(turned[30:], y[30:])
    assert_same_posterior(model, OnlineClassifier().partial_fit(frame, y))
    found = model.predict_proba(turned.assign(note=[[]] * 60))
    np.testing.assert_array_equal(found, model.predict_proba(frame))
    for X, message in [
        (frame.drop(columns="age"), r"lacks the columns \['age'\]"),
        (frame.assign(income="rich"), "'income': 'rich' is not a number"),
    ]:
        with pytest.raises(InputError, match=message):
            model.partial_fit(X, y)


def test_a_new_level_starts_at_its_prior():
    frame = pd.DataFrame({"city": np.where(Y, "a", "b")})
    model, new = OnlineClassifier(prior_variance=2.0).fit(frame, Y), pd.DataFrame({"city": ["z"]})
    foreseen = model.predict_proba(new)
    np.testing.assert_allclose(model.predict_then_fit(new, [1], sample_weight=[0]), foreseen)
    assert model.summary()[-1]["term"] == "city=z"
    found = model.compare({"city": "z"}, {"city": "never seen"})
    assert (found.estimate, found.sd**2) == (0, pytest.approx(2 + 2))


def test_integer_levels_survive_being_read_as_floats():
    frame = pd.DataFrame({"rank": pd.Categorical(Y + 1)})
    model = OnlineClassifier().fit(frame, Y)
    found = model.predict_proba(pd.DataFrame({"rank": [*(Y + 1.0), np.nan]}))
    np.testing.assert_allclose(found[:-1], model.predict_proba(frame))


def test_a_date_is_a_number_of_days():
    days = [datetime.datetime(2020, 1, 1) + datetime.timedelta(day) for day in range(40)]
    model = OnlineRegressor().fit(pd.DataFrame({"day": days}), 3 * np.arange(40) + X[:, 0] / 10)
    assert model.coef_ == pytest.approx([3], abs=0.01)


def test_too_many_levels_or_classes_are_refused_by_name():
    frame = pd.DataFrame({"x": 1.0, "customer": [f"c{i // 2}" for i in range(50_000)]})
    with pytest.raises(LimitError, match="'customer' has 25,000 levels"):
        OnlineClassifier(covariance="dense").fit(frame, np.arange(50_000) % 2)
    with pytest.raises(LimitError, match="50,000 classes"):
        OnlineClassifier().fit(frame[["x"]], np.arange(50_000))


@pytest.mark.parametrize("method", ["fit_batches", "partial_fit_batches"])
def test_a_list_in_place_of_a_source_is_refused_with_the_cure(method):
    with pytest.raises(InputError, match=r"not a list.*lambda: batches"):
        getattr(OnlineClassifier(), method)([{"X": X, "y": Y}])
