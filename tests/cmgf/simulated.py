"""Small simulated tables, and the estimators that suit them."""

import numpy as np
import pandas as pd
import pytest

from cmgf import OnlineClassifier, OnlineRegressor

TASKS = ("binary", "multiclass", "normal", "poisson", "binomial", "negative_binomial")
# Each kind of belief with each kind of upkeep that it can have.
every_form = pytest.mark.parametrize(
    "form",
    [
        {"covariance": "dense", "drift": 0.0},
        {"covariance": "auto", "drift": "auto"},
        {"covariance": "grouped", "drift": 0.0},
        {"covariance": "grouped", "drift": 1e-5},
        {"covariance": "diagonal", "drift": 0.0},
        {"covariance": 3, "drift": 1e-5},
    ],
    ids=lambda form: "{covariance}-{drift}".format(**form),
)


def base(rows=1000, seed=0):
    """Two standard normal columns, and labels with the weights (-0.5, 1, 2)."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 2))
    return X, 1 * (X @ [1, 2] - 0.5 + random.logistic(size=rows) > 0)


def messy(task, rows=120, seed=0):
    """A frame with missing cells, a late level and a column that is late to vary; y; options."""
    random = np.random.default_rng(seed)
    z, late = random.standard_normal((2, rows)), np.arange(rows) > rows // 3
    city = np.where(late, random.choice(list("abc"), rows), random.choice(list("ab"), rows))
    frame = pd.DataFrame(
        {
            "income": 5e4 + 2e4 * z[0],
            "age": np.where((random.random(rows) < 0.1) | (np.arange(rows) < 2), np.nan, z[1]),
            "late": 3 + late * random.standard_normal(rows),
            "flag": 1.0 * (random.random(rows) < 0.2),
            "city": np.where(random.random(rows) < 0.05, None, city),
        }
    )
    a, sizes = z[0] - z[1] / 2 + (city == "b"), random.integers(1, 6, rows)
    y = {
        "binary": 1 * (a + random.logistic(size=rows) > 0),
        "multiclass": np.digitize(a + random.logistic(size=rows), [-0.5, 1]),
        "normal": 300 + 20 * a + random.normal(0, 5, rows),
        "poisson": random.poisson(sizes * np.exp(a / 2)),
        "binomial": random.binomial(sizes, 1 / (1 + np.exp(-a))),
        "negative_binomial": random.poisson(np.exp(2 + a / 2) * random.gamma(4, 0.25, rows)),
    }[task]
    return frame, y, {"poisson": {"exposure": sizes}, "binomial": {"trials": sizes}}.get(task, {})


def estimator(task, **parameters):
    if task in ("binary", "multiclass"):
        return OnlineClassifier(**parameters)
    return OnlineRegressor(task, **parameters)


def streamed(model, X, y, size, classes=None, **options):
    """`predict_then_fit` in batches of `size`."""
    predictions = []
    for start in range(0, len(y), size):
        at = slice(start, start + size)
        cut = {name: value[at] for name, value in options.items()}
        predictions.append(model.predict_then_fit(X[at], y[at], classes, **cut))
    return np.concatenate(predictions)


def expected(model, X, **options):
    return getattr(model, "predict_proba", model.predict)(X, **options)


def distance(posterior, reference):
    """The worst weight's distance from the reference, in its standard deviations."""
    return np.max(abs(posterior.mean - reference.mean) / np.sqrt(reference.variances))


def assert_same_posterior(first, second, tolerance=1e-8):
    sds = np.sqrt(second.posterior_.variances)
    sds = np.where(sds > 0, sds, 1)
    assert np.max(abs(first.posterior_.mean - second.posterior_.mean) / sds) <= tolerance
    gaps = first.posterior_.covariance - second.posterior_.covariance
    assert np.max(abs(gaps) / np.outer(sds, sds)) <= tolerance
