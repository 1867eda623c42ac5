"""Levels from their average row or a reference, and comparisons of rows, beside exact solves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit

from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.learning import posterior
from cmgf.learning.intake import rows_to_predict
from refimpl import InputError
from tests.cmgf.simulated import estimator, messy

A, B = {"variant": "A"}, {"variant": "B"}
FORMS = [
    ("binary", {}),
    ("multiclass", {}),
    ("normal", {"fit_intercept": False}),
    ("normal", {"prior_variance": 4.0}),
    ("binary", {"drift": "auto"}),
    ("binary", {"covariance": "diagonal", "drift": 1e-3}),
    ("multiclass", {"covariance": "diagonal"}),
    ("multiclass", {"covariance": 3}),
]


def ab_test():
    """200 and 245 conversions of 10,000 each, as X, y and how many such rows there are."""
    return pd.DataFrame({"variant": list("AABB")}), np.array([0, 1, 0, 1]), [9800, 200, 9755, 245]


def table_of(model, **options):
    return pd.DataFrame(model.summary(**options)).set_index("term")


def two_categories(task):
    X, y, _ = messy(task)
    X["shop"] = np.random.default_rng(1).choice(["u", "v"], len(X), p=[0.8, 0.2])
    return X, y


def design(model, X):
    """A column for each term of the summary."""

    def column(row):
        if row["column"] is None:
            return np.ones(len(X))
        cells = X[row["column"]]
        if row["level"] is not None:
            return cells == row["level"]
        return cells.isna() if row["term"].endswith("is missing") else cells.fillna(0)

    terms = {row["term"]: row for row in model.summary()}
    return pd.DataFrame({term: np.array(column(row), float) for term, row in terms.items()})


def predictors(model, X):
    """The kernel's means and covariances of each row's predictors, as of the last row learnt."""
    rows = rows_to_predict(model._fitted, X, "model", {})
    rows = replace(rows, gaps=np.zeros(len(X)))
    found = posterior.predictive(model._state, next(model._fitted.predict(rows, False)))
    blocks = model._state.response.blocks
    centring = np.eye(blocks) - (blocks > 1) / blocks
    variances = centring @ found.predictor_variances.reshape(-1, blocks, blocks) @ centring
    return found.predictor_means.reshape(-1, blocks) @ centring, variances.diagonal(0, 1, 2)


@pytest.fixture(scope="module")
def ab():
    X, y, rows = ab_test()
    return OnlineClassifier(100.0).fit(X, y, rows)


def test_an_ab_test_has_the_textbook_log_odds_ratio(ab):
    mean = np.log(245 / 9755 / (200 / 9800))
    sd = np.sqrt(1 / 245 + 1 / 9755 + 1 / 200 + 1 / 9800)
    found = ab.compare(B, A)
    wanted = mean, sd, *stats.norm.interval(0.95, mean, sd), stats.norm.cdf(mean / sd)
    assert found == pytest.approx(wanted, abs=2e-3)
    assert list(table_of(ab).loc["variant=B", ["mean", "sd"]]) == pytest.approx(
        [found.estimate / 2, found.sd / 2]
    )

    ratios = table_of(ab, reference=A, exponentiate=True)[["mean", "sd", "low", "high"]]
    assert list(ratios.loc["variant=A"]) == [1, 0, 1, 1]
    assert ratios.loc["intercept", "mean"] == pytest.approx(200 / 9800, rel=0.01)
    assert list(ratios.loc["variant=B"]) == pytest.approx(ab.compare(B, A, exponentiate=True)[:4])
    assert ratios.loc["variant=B", "high"] == pytest.approx(np.exp(found.high))

    sd = np.sqrt((0.02 * 0.98 + 0.0245 * 0.9755) / 10_000)
    wanted = 0.0045, sd, *stats.norm.interval(0.95, 0.0045, sd), found.probability
    assert ab.compare(B, A, of="mean") == pytest.approx(wanted, abs=3e-5)


def test_the_defaults_find_the_ab_effect_whichever_label_comes_first():
    X, y, rows = ab_test()
    model = OnlineClassifier().fit(X.loc[X.index.repeat(rows)], y.repeat(rows))
    found = model.compare(B, A)
    assert (found.estimate, found.probability) == pytest.approx((0.2, 0.98), abs=0.01)
    assert found.sd == pytest.approx(0.094, abs=0.003)
    assert table_of(model).loc["variant=B", "low"] > 0

    flipped = OnlineClassifier()
    for x, label in [(B, 1), (A, 0)] * 5:
        flipped.learn_one(x, label)
    assert flipped.compare(B, A).probability > 0.8
    gap = flipped.predict_proba_one(B)[1] - flipped.predict_proba_one(A)[1]
    assert flipped.compare(B, A, of="mean").estimate == pytest.approx(gap, abs=1e-3)


def test_paperless_billing_is_clear(data):
    table = pd.read_csv(data / "telco/Telco-Customer-Churn.csv")
    X = table[["PaperlessBilling", "Contract", "InternetService", "tenure"]]
    assert table_of(OnlineClassifier().fit(X, table.Churn)).loc["PaperlessBilling=Yes", "low"] > 0.1


@pytest.mark.parametrize("prior_variance", [1e6, 1e12])
def test_a_reference_gives_least_squares_on_dummies(prior_variance):
    X, y = two_categories("normal")
    X, y = X[["age", "city", "shop"]], (y - 300) / 20
    model = OnlineRegressor(prior_variance=prior_variance).fit(X, y)
    inputs = design(model, X).drop(columns=["city is missing", "shop=v"])
    covariance = model.noise_variance_ * np.linalg.inv(inputs.T @ inputs)
    found = table_of(model, reference={"city": None, "shop": "v"}).loc[inputs.columns]
    np.testing.assert_allclose(found["mean"], np.linalg.lstsq(inputs, y)[0], atol=1e-4)
    np.testing.assert_allclose(found["sd"], np.sqrt(covariance.diagonal()), rtol=1e-4)


@pytest.mark.parametrize(("task", "parameters"), FORMS)
def test_every_form_is_centred_and_keeps_its_predictor(task, parameters, monkeypatch):
    monkeypatch.setattr("cmgf.learning.weights._MOST_AT_ONCE", 80)  # so that there are two products
    X, y = two_categories(task)
    model = estimator(task, **parameters).partial_fit(X, y)
    inputs, (means, variances) = design(model, X), predictors(model, X)
    table, blocks = pd.DataFrame(model.summary()), means.shape[1]
    weights = table["mean"].to_numpy().reshape(blocks, -1)
    np.testing.assert_allclose(inputs @ weights.T, means, atol=1e-8)
    coefficients = np.atleast_2d(model.coef_)
    np.testing.assert_allclose(coefficients, weights[:, -coefficients.shape[1] :], atol=1e-12)
    np.testing.assert_allclose(model.posterior_.variances, table["sd"] ** 2, atol=1e-12)

    # The same belief by a whole matrix. Without an intercept, the cities take its place.
    has_intercept, shares = model.fit_intercept, inputs.mean().to_numpy()
    is_city, is_shop = (inputs.columns.str.startswith(name) for name in ("city", "shop"))
    taker = inputs.columns == "intercept" if has_intercept else is_city
    matrix = np.eye(len(shares))
    for members in [is_city, is_shop] if has_intercept else [is_shop]:
        matrix += np.outer(1.0 * taker - members, shares * members)
    matrix = np.kron(np.eye(blocks) - (blocks > 1) / blocks, matrix)
    state = model._state
    places = posterior.shown_places(state.encoder)
    units = np.eye(state.encoder.size)[places]
    covariance = posterior.weights_of(state, places).projected(units).reshape(len(matrix), -1)
    raw = posterior.uncentred(state, places)
    np.testing.assert_allclose(table["mean"], matrix @ raw.mean, atol=1e-9)
    np.testing.assert_allclose(table["sd"] ** 2, np.diag(matrix @ covariance @ matrix.T), rtol=1e-7)
    rows = np.stack([np.kron(np.eye(blocks) - (blocks > 1) / blocks, x) for x in inputs.to_numpy()])
    np.testing.assert_allclose(np.vecdot(rows @ covariance, rows), variances, rtol=1e-6)

    squares = (raw.mean**2 + covariance.diagonal()).reshape(blocks, -1)
    wanted = {"city": squares[:, is_city].mean() ** 0.5, "shop": squares[:, is_shop].mean() ** 0.5}
    assert model.group_sd_ == pytest.approx(wanted)


@pytest.mark.parametrize(("task", "parameters"), FORMS)
def test_a_comparison_agrees_with_the_two_predictions(task, parameters):
    X, y = two_categories(task)
    model = estimator(task, **parameters).partial_fit(X, y)
    rows = X.iloc[[0, 50]].assign(city=["new", "b"], shop=[None, "v"], income=[np.nan, 7e4])

    def figures(*pair, **options):
        found = model.compare(*pair, **options)
        return np.array(list(found.values()) if task == "multiclass" else [found]).T

    means, _ = predictors(model, rows)
    np.testing.assert_allclose(figures(rows[:1], rows[1:])[0], means[0] - means[1], atol=1e-9)
    np.testing.assert_array_equal(figures(*rows.to_dict("records")), figures(rows[:1], rows[1:]))
    if "drift" not in parameters:
        first, second = getattr(model, "predict_proba", model.predict)(rows).reshape(2, -1)
        found = figures(rows.iloc[0], rows.iloc[1], of="mean")[0]
        np.testing.assert_allclose(found, (first - second)[-len(found) :], atol=3e-3)

    levels = pd.DataFrame(model.summary(reference={"shop": "u"})).query("term == 'shop=v'")
    wanted = levels[["mean", "sd", "low", "high"]].T
    np.testing.assert_allclose(figures({"shop": "v"}, {"shop": "u"})[:4], wanted, atol=1e-9)


def test_a_softmax_interval_does_not_follow_a_vague_prior():
    X, y, rows = pd.DataFrame({"g": list("aaabbb")}), [0, 1, 2] * 2, [300, 200, 100, 100, 200, 300]
    model = OnlineClassifier(100.0).fit(X, y, rows)
    contrast = np.kron([-1, 1], np.eye(3) - 1 / 3)
    found = np.array(list(model.compare({"g": "b"}, {"g": "a"}).values()))
    np.testing.assert_allclose(found[:, 0], contrast @ np.log(rows), atol=5e-3)
    np.testing.assert_allclose(found[:, 1], np.sqrt(contrast**2 @ (1 / np.array(rows))), rtol=0.01)
    assert max(row["sd"] for row in model.summary()) < 0.06
    found = model.compare({"g": "b"}, {"g": "a"}, of="mean")
    assert (found[2].estimate, found[2].sd) == pytest.approx((1 / 3, 0.0255), abs=2e-3)
    assert [each.probability for each in found.values()] == pytest.approx([0, 0.5, 1], abs=0.02)


def test_columns_that_both_dicts_lack_are_at_their_average():
    X, y = two_categories("binary")
    model = OnlineClassifier().fit(X[["income", "city", "shop"]], y)
    weights = table_of(model)["mean"]
    draws = model.posterior_.sample(np.random.default_rng(0), 100_000)
    draws = pd.DataFrame(draws, columns=weights.index)
    average = draws["intercept"] + draws["income"] * X.income.mean()
    gaps = expit(average + draws["shop=v"]) - expit(average + draws["shop=u"])
    wanted = gaps.mean(), gaps.std(), *np.quantile(gaps, [0.05, 0.95]), np.mean(gaps > 0)
    found = model.compare({"shop": "v"}, {"shop": "u"}, 0.9, of="mean")
    assert found == pytest.approx(wanted, abs=4e-3)


def test_unseen_levels_cancel_only_if_they_are_the_same(ab):
    assert ab.compare({"variant": "C"}, {"variant": "D"})[:2] == pytest.approx((0, 200**0.5))
    for of in ("predictor", "mean"):
        assert ab.compare({"variant": "C"}, {"variant": "C"}, of=of) == (0, 0, 0, 0, 0.5)


@pytest.mark.parametrize("covariance", ["dense", "diagonal"])
def test_arrays_compare_in_any_form(covariance):
    X, y = two_categories("normal")
    X = X[["income", "late"]].to_numpy()
    model = OnlineRegressor(covariance=covariance).fit(X, y)
    slope = model.summary()[1]
    for row in ([3.0, 1], np.array([[3, 1]]), sparse.csr_array([[3, 1]]), {0: 3, 1: 1}):
        assert model.compare(row, [1, 1])[:2] == pytest.approx((2 * slope["mean"], 2 * slope["sd"]))


def test_waiting_events_count_and_old_files_get_equal_shares():
    model = OnlineRegressor(prior_variance=100.0)
    X = pd.DataFrame({"g": list("ab" * 150)})
    model.partial_fit(X, 1.0 * (X.g == "b") + np.sin(np.arange(300)))
    for _ in range(10):
        model.learn_one({"g": "b"}, 1.0)
    assert model._fitted.has_waiting
    assert model.coef_ @ [150, 160] == pytest.approx(0, abs=1e-9)
    model._catch_up().state.counts = np.zeros(0)
    assert model.coef_[1] == pytest.approx(-model.coef_[0])
    assert model.coef_[1] > 0.4


def test_a_column_with_hashed_levels_keeps_its_predictor():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"g": random.choice(["a", "b"], 5000), "id": [f"i{j}" for j in range(5000)]})
    model = OnlineClassifier(covariance="diagonal").partial_fit(X, random.random(5000) < 0.3)
    encoder, coefficients = model._state.encoder, model.coef_[0]
    hashed = encoder.named - 1 + encoder.place(1, "i4999") - encoder.hashed.start
    found = model.intercept_[0] + coefficients[int(X.g[4999] == "b")] + coefficients[hashed]
    assert found == pytest.approx(predictors(model, X[-1:])[0].item())
    assert coefficients[:2] @ X.g.value_counts().sort_index() == pytest.approx(0, abs=1e-9)


def test_a_summary_lists_the_commonest_levels_and_the_reference():
    X = pd.DataFrame({"g": list("abbcccdddd")})
    model = OnlineRegressor().fit(X, np.arange(10.0))
    assert list(table_of(model, max_levels=2).index) == ["intercept", "g=c", "g=d"]
    few = table_of(model, max_levels=2, reference={"g": "a"})
    whole = table_of(model, max_levels=None, reference={"g": "a"})
    pd.testing.assert_frame_equal(few, whole.loc[["intercept", "g=a", "g=d"]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m: m.summary(reference={"varient": "A"}),
            "no column 'varient'. Nearest: 'variant'",
        ),
        (lambda m: m.summary(reference={"variant": "C"}), "no level 'C'. It has 'A', 'B'"),
        (lambda m: m.summary(reference={"variant": None}), "no missing cell"),
        (lambda m: m.summary(reference="A"), "must be a dict"),
        (lambda m: m.summary(max_levels=0), "max_levels"),
        (lambda m: m.compare({"Variant": "B"}, A), "no column 'Variant'"),
        (lambda m: m.compare(pd.DataFrame([A, B]), A), "one row on each side"),
        (lambda m: m.compare(B, A, 95), "level"),
        (lambda m: m.compare(B, A, of="y"), "of must be"),
        (lambda m: m.compare(B, A, of="mean", exponentiate=True), "exponentiate"),
    ],
)
def test_mistakes_are_named(ab, call, message):
    with pytest.raises(InputError, match=message):
        call(ab)
