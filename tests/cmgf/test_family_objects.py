"""A regressor takes any `Family` object that has one predictor a row."""

import numpy as np
import pytest
from sklearn.base import clone

import cmgf
from cmgf import OnlineRegressor
from refimpl import (
    Bernoulli,
    Binomial,
    Categorical,
    InputError,
    NegativeBinomial,
    Normal,
    Poisson,
)
from tests.cmgf.simulated import assert_same_posterior, base, distance, messy
from tests.support import REF, Exponential, glm


def waits(rows=300):
    X = base(rows)[0]
    return X, np.random.default_rng(1).exponential(np.exp(1 + X @ [0.5, -0.3]))


@pytest.mark.parametrize(("name", "family"), [("poisson", Poisson()), ("binomial", Binomial())])
def test_an_object_gives_what_its_name_gives(name, family):
    X, y, options = messy(name)
    named, given = (OnlineRegressor(each).fit(X, y, **options) for each in (name, family))
    assert_same_posterior(given, named, 0)


@pytest.mark.parametrize(
    "family", [Exponential(), Normal(2.5), NegativeBinomial(0.3), Bernoulli("probit")], ids=repr
)
def test_fit_is_the_references_expectation_propagation(family):
    X, y = base(300) if isinstance(family, Bernoulli) else waits()
    y = np.round(y) if isinstance(family, NegativeBinomial) else y
    model = clone(OnlineRegressor(family, prior_variance=4.0)).fit(X, y)
    wanted = REF.ep(glm(family, 3, 4.0), y, np.c_[np.ones(len(X)), X]).posterior
    assert distance(model.posterior_, wanted) < 0.01
    np.testing.assert_allclose(model.posterior_.variances, wanted.variances, rtol=0.01)


def test_events_of_a_users_family_equal_a_batch():
    (X, y), model, found = waits(60), OnlineRegressor(Exponential()), []
    for x, wait in zip(X, y, strict=True):
        found.append(model.predict_one(x))
        model.learn_one(x, wait)
    whole = OnlineRegressor(Exponential())
    np.testing.assert_allclose(found[1:], whole.predict_then_fit(X, y)[1:], rtol=1e-8)
    assert_same_posterior(model, whole)


@pytest.mark.parametrize(
    "family", [Exponential(), Normal(2.5), NegativeBinomial(0.3), Binomial(99, "probit")], ids=repr
)
def test_a_file_keeps_a_built_in_family_and_asks_for_a_users_own(family, tmp_path):
    (X, y), path = waits(100), tmp_path / "model"
    model = OnlineRegressor(family).partial_fit(X[:50], np.ceil(y[:50]))
    model.checkpoint(path)
    if is_own := isinstance(family, Exponential):
        with pytest.raises(InputError, match=r"your own 'Exponential'.*family="):
            cmgf.load(path)
    loaded = cmgf.load(path, family=family if is_own else None)
    for each in (model, loaded):
        each.partial_fit(X[50:], np.ceil(y[50:]))
    assert_same_posterior(loaded, model, 0)


@pytest.mark.parametrize(
    ("family", "cause"),
    [(Categorical(3), "OnlineClassifier"), (Poisson, "Family object"), (Normal(-1.0), "variance")],
)
def test_an_unusable_family_is_named(family, cause):
    with pytest.raises(InputError, match=cause):
        OnlineRegressor(family).fit(*base(10))
