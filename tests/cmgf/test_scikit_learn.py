"""Row options reach every method in scikit-learn's tools, and its other conventions hold."""

import pickle
import pydoc
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, mean_poisson_deviance, r2_score
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit, cross_val_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

import cmgf
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.estimators.classifier import Classifier
from cmgf.loading import load_plain
from refimpl import InputError
from tests.cmgf.simulated import base

FOLDS = KFold(2)
DEVIANCE = "neg_mean_poisson_deviance"


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def counts(family="poisson"):
    """X, y and the row options of counts whose sizes differ widely."""
    random = np.random.default_rng(0)
    X, sizes = random.normal(size=(120, 2)), random.integers(1, 50, 120)
    if family == "poisson":
        return X, random.poisson(sizes * np.exp(X[:, 0] / 2)), {"exposure": sizes}
    return X, random.binomial(sizes, expit(X[:, 0])), {"trials": sizes}


def by_hand(family, X, y, options, metric):
    """Each fold's score, without scikit-learn's routing."""
    scores = []
    for train, test in FOLDS.split(X):
        learnt, held = ({name: v[rows] for name, v in options.items()} for rows in (train, test))
        model = OnlineRegressor(family).fit(X[train], y[train], **learnt)
        weights = held.pop("sample_weight", None)
        scores.append(metric(y[test], model.predict(X[test], **held), sample_weight=weights))
    return np.array(scores)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_cross_validation_fits_and_scores_at_the_rows_options(family, routing):
    X, y, options = counts(family)
    options["sample_weight"] = np.linspace(0.5, 2, len(y))
    scores = cross_val_score(OnlineRegressor(family), X, y, cv=FOLDS, params=options)
    np.testing.assert_allclose(scores, by_hand(family, X, y, options, r2_score))
    assert scores.min() > 0.8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scoring", [None, DEVIANCE])
def test_a_search_over_a_pipeline_does_too(scoring, routing):
    X, y, options = counts()
    options["sample_weight"] = np.linspace(0.5, 2, len(y))
    pipeline = make_pipeline(FunctionTransformer(), OnlineRegressor("poisson"))
    scorer = scoring and pickle.loads(pickle.dumps(cmgf.get_scorer(scoring)))
    grid = {"onlineregressor__prior_variance": [1e-6, "auto"]}
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=FOLDS).fit(X, y, **options)
    expected = by_hand("poisson", X, y, options, mean_poisson_deviance if scoring else r2_score)
    assert search.best_score_ == pytest.approx(-expected.mean() if scoring else expected.mean())
    best = search.best_estimator_
    np.testing.assert_allclose(best.predict(X, exposure=3), 3 * best.predict(X, exposure=1))


def test_partial_fit_is_routed_under_an_alias(routing):
    X, y, options = counts()
    model = OnlineRegressor("poisson").set_partial_fit_request(exposure="hours")
    several = MultiOutputRegressor(model)
    several.partial_fit(X, y[:, None], hours=options["exposure"])
    np.testing.assert_allclose(
        several.estimators_[0].coef_, model.partial_fit(X, y, **options).coef_
    )


def test_a_classifier_is_routed_its_times(routing):
    (X, y), times = base(90), np.arange(90.0) ** 2
    pipeline = make_pipeline(FunctionTransformer(), OnlineClassifier(drift=1e-3))
    folds, scorer = TimeSeriesSplit(2), cmgf.get_scorer("neg_log_loss")
    scores = cross_val_score(pipeline, X, y, cv=folds, scoring=scorer, params={"times": times})
    model = pipeline.fit(X[:60], y[:60], times=times[:60])[-1]
    later = model.predict_proba(X[60:], times[60:])
    assert scores[-1] == pytest.approx(-log_loss(y[60:], later))
    assert scores[-1] != pytest.approx(-log_loss(y[60:], model.predict_proba(X[60:])))
    np.testing.assert_allclose(
        expit(pipeline.decision_function(X[60:], times=times[60:])), later[:, 1]
    )
    with pytest.raises(InputError, match="times"):
        pipeline.score(X, y, times=times[:5])


def test_a_score_that_lacks_the_exposure_is_never_silent():
    X, y, options = counts()
    model = OnlineRegressor("poisson")
    with pytest.warns(UserWarning, match="enable_metadata_routing"):
        assert np.isnan(cross_val_score(model, X, y, cv=FOLDS, params=options)).all()
    for is_routed in (False, True):
        with (
            config_context(enable_metadata_routing=is_routed),
            pytest.warns(UserWarning, match="cmgf.get_scorer"),
        ):
            cross_val_score(model, X, y, cv=FOLDS, params=options, scoring=DEVIANCE)
    with pytest.raises(InputError, match="needs it too"):
        model.partial_fit(X, y, **options).score(X, y)
    assert model.fit(X, y, exposure=1).score(X, y) > 0


@pytest.mark.parametrize("classes", [2, 3])
def test_the_decision_function_is_predict_proba_on_the_predictors_scale(classes):
    X = base(40)[0]
    model = OnlineClassifier().fit(X, np.digitize(X[:, 0], [0, 0.7][: classes - 1]))
    rows = np.concatenate([X, 30 * X])
    scores, chances = model.decision_function(rows), model.predict_proba(rows)
    if classes == 2:
        scores = np.stack([0 * scores, scores], axis=1)
    np.testing.assert_allclose(softmax(scores, axis=1), chances, atol=1e-9)
    np.testing.assert_array_equal(scores.argmax(axis=1), model.predict(rows))


def test_a_certain_row_has_a_finite_decision():
    X, y = base(2000)
    model = OnlineClassifier(prior_variance=1.0).fit(X, y)
    far = 1e6 * np.concatenate([model.coef_, -model.coef_])
    np.testing.assert_allclose(model.decision_function(far), [37.43, -37.43], atol=0.01)


def customers():
    X, y = base(60)
    plans = np.resize(["plus", "<b>&</b>", None, "$5 to $9"], 60)
    return pd.DataFrame({"plan": plans, "age": np.where(X[:, 0] > 1, np.nan, X[:, 0])}), y


@pytest.mark.parametrize(
    "parameters",
    [{}, {"fit_intercept": False}, {"covariance": "grouped"}, {"covariance": "diagonal"}],
    ids=str,
)
def test_the_names_are_those_of_the_coefficients(parameters):
    model = OnlineClassifier(**parameters).fit(*customers())
    names, means = model.get_feature_names_out(), model.coef_[0]
    assert names.shape == means.shape
    named = dict(zip(names[:20], means[:20], strict=True))
    listed = {row["term"]: row["mean"] for row in model.summary() if row["column"]}
    assert {"age is missing", "plan=plus"} < listed.keys()
    assert {name: named[name] for name in listed} == pytest.approx(listed)


def test_a_pipeline_names_the_terms_after_its_own_columns():
    X, y = base(60)
    pipeline = make_pipeline(PolynomialFeatures(include_bias=False), OnlineClassifier())
    with pytest.raises(NotFittedError):
        pipeline[-1].get_feature_names_out()
    pipeline.fit(pd.DataFrame(X, columns=["b", "a"]), y)
    assert list(pipeline.get_feature_names_out()) == ["b", "a", "b^2", "b a", "a^2"]
    with pytest.raises(InputError, match="length"):
        pipeline[-1].get_feature_names_out(["b", "a"])
    with pytest.raises(InputError, match="feature_names_in_"):
        OnlineClassifier().fit(*customers()).get_feature_names_out(["age", "plan"])


def test_a_notebook_shows_users_text_as_text_and_cuts_a_long_summary():
    summary = OnlineClassifier().fit(*customers()).summary()
    cells = [[cell.text for cell in row] for row in ElementTree.XML(summary._repr_html_())[1]]
    assert [row[0] for row in cells] == [row["term"] for row in summary]
    assert float(cells[1][3]) == pytest.approx(summary[1]["low"], rel=1e-3)
    long = type(summary)({**summary[0], "term": f"t{k}"} for k in range(1000))._repr_html_()
    assert long.count("<tr>") == 62
    assert all(part in long for part in (">t0<", ">t999<", "60 of 1,000"))


def test_the_plain_classes_share_files_and_help_with_the_public_ones(tmp_path):
    X, y = base(60)
    assert not hasattr(Classifier(), "coef_")
    Classifier().fit(X, y).save(tmp_path / "model")
    plain, public = load_plain(tmp_path / "model"), cmgf.load(tmp_path / "model")
    assert (type(plain), type(public)) == (Classifier, OnlineClassifier)
    np.testing.assert_array_equal(plain.predict_proba(X), public.predict_proba(X))
    page = pydoc.render_doc(OnlineRegressor)
    assert all(part in page for part in ("family : str", "Forget what has been learnt"))
