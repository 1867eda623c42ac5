"""`as_river` gives what river expects of a model, with the estimator's own answers."""

import pickle
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, compose, datasets, evaluate, metrics, preprocessing
from sklearn.metrics import log_loss

from cmgf import Bandit, OnlineClassifier, OnlineRegressor, as_river
from refimpl import InputError
from tests.cmgf.simulated import assert_same_posterior

ROWS = 60  # the fewest with which river's checks of mini-batches all run in full


def river_checks():
    for estimator in OnlineClassifier(), OnlineRegressor():
        model = as_river(estimator)
        for check in checks.yield_checks(model):
            if isinstance(check, partial):
                short = partial(check, dataset=islice(check.keywords["dataset"], ROWS))
                yield pytest.param(model, short, id=f"{model}-{check.__name__}")
            else:
                yield pytest.param(model, check, id=f"{model}-{check.__name__}")


@pytest.mark.parametrize(("model", "check"), list(river_checks()))
def test_rivers_checks(model, check):
    check(model.clone())


def phishing(rows):
    events, y = zip(*datasets.Phishing().take(rows), strict=True)
    return pd.DataFrame(events), np.array(y)


def test_progressive_validation_of_a_pipeline_is_the_estimators_own_stream():
    (X, y), estimator = phishing(200), OnlineClassifier()
    weights = np.linspace(0.5, 2, len(y))
    stream = zip(X.to_dict("records"), y.tolist(), ({"w": w} for w in weights), strict=True)
    pipeline = compose.Discard("https") | as_river(estimator)
    loss = evaluate.progressive_val_score(stream, pipeline, metrics.LogLoss())
    plain = OnlineClassifier()
    chances = plain.predict_then_fit(X[sorted(set(X) - {"https"})], y, sample_weight=weights)
    assert loss.get() == pytest.approx(log_loss(y[1:], chances[1:]), rel=1e-6)
    assert_same_posterior(estimator, plain)


def test_a_pipeline_passes_on_the_row_options_and_no_others():
    estimator = OnlineRegressor("poisson")
    pipeline = preprocessing.StandardScaler() | as_river(estimator)
    for k in range(1, 40):
        pipeline.learn_one({"a": k % 3}, 5 * k, exposure=k, t="for another step")
    assert pipeline.predict_one({"a": 1}, exposure=10) == pytest.approx(50, rel=0.05)


def test_a_pickle_goes_on_learning_and_a_clone_starts_afresh():
    X, y = phishing(60)
    model = as_river(OnlineClassifier(replay=16).partial_fit(X[:30], y[:30]))
    fresh = model.clone()
    assert fresh.estimator.replay == 16
    assert fresh.predict_proba_one({"https": 1}) == {}
    for twin in pickle.loads(pickle.dumps(model)), model.clone(include_attributes=True):
        twin.learn_many(X[30:], pd.Series(y[30:]))
        assert (twin.estimator.n_rows_, model.estimator.n_rows_) == (60, 30)


def test_no_label_is_made_up_for_a_class_that_has_not_come():
    model, frame = as_river(OnlineClassifier()), pd.DataFrame({"a": [1.0]})
    assert model.predict_one({"a": 1.0}) is None
    assert model.predict_many(frame).tolist() == [None]
    assert model.predict_proba_many(frame).shape == (1, 0)
    model.learn_one({"a": 1.0}, "cat")
    assert model.predict_proba_one({"a": 1.0}) == {"cat": 1.0}
    assert model.predict_proba_many(frame).to_dict("records") == [{"cat": 1.0}]


@pytest.mark.parametrize("estimator", [OnlineClassifier, OnlineRegressor])
def test_an_event_with_no_known_key_has_missing_cells(estimator):
    X, y = phishing(30)
    model = as_river(estimator().fit(X, y))
    predict = getattr(model, "predict_proba_one", model.predict_one)
    assert predict({"new": 1}) == predict({}) == pytest.approx(predict(dict.fromkeys(X)))
    model.learn_one({}, True)
    assert model.estimator.n_rows_ == 31
    with pytest.raises(InputError, match="https"):
        predict({"https": np.inf})


def test_a_mini_batch_keeps_its_library_and_its_index_and_may_lack_a_column():
    X, y = phishing(40)
    X["plan"] = np.resize(["basic", "plus"], len(y))
    model = as_river(OnlineRegressor())
    model.learn_many(pl.from_pandas(X), pl.Series(y * 1.0), w=pl.Series(np.arange(40.0)))
    assert_same_posterior(model.estimator, OnlineRegressor().partial_fit(X, y, None, np.arange(40)))
    fewer = X.drop(columns="plan")[35:]
    expected = pd.Series(map(model.predict_one, fewer.to_dict("records")), fewer.index)
    pd.testing.assert_series_equal(model.predict_many(fewer), expected, check_names=False)
    assert model.predict_many(pl.from_pandas(fewer)).to_list() == pytest.approx(list(expected))


def test_only_an_estimator_is_wrapped():
    with pytest.raises(InputError, match="OnlineClassifier"):
        as_river(Bandit(["a", "b"]))
