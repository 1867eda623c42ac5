"""refimpl and accel give the same smoother, forecasts and predictions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel.testing.comparisons import assert_same_gaussian, assert_same_log_probability
from refimpl import EKF, UKF, Bernoulli, Binomial, Categorical, NegativeBinomial, Normal, Poisson
from tests.support import (
    ACCEL,
    REF,
    agree_on,
    assert_same_predictions,
    close,
    glms,
    state_spaces,
    tolerance_for,
)


@pytest.mark.parametrize(("method", "iterations"), [(EKF(), 3), (UKF(), 1)])
@given(state_spaces(scale=(-10, 0)))
def test_state_space_smoother(method, iterations, problem):
    agree_on("smooth", problem, method=method, iterations=iterations, evidence=False)


@pytest.mark.parametrize(
    ("family", "drift", "method", "iterations"),
    [
        (Bernoulli(), "walk", None, 4),
        (Bernoulli(), "full walk", None, 1),
        (Bernoulli(), "forgetting", None, 1),
        (Bernoulli(), "linear", None, 1),
        (Poisson(), "walk", EKF(), 3),
        (Categorical(2), "forgetting", None, 2),
    ],
    ids=repr,
)
@given(st.data())
def test_glm_smoother(family, drift, method, iterations, data):
    problem = data.draw(glms(family, drift=drift, rate=(-4, -1), options=["times"]))
    agree_on("smooth", problem, method=method, iterations=iterations)


@given(
    glms(
        Bernoulli(),
        columns=st.just(6),
        scale=(0, 4),
        drift="walk",
        rate=(-8, -1),
        options=["offsets"],
    )
)
def test_wider_random_walks_which_accel_smooths_without_inverses(problem):
    # That smoother is used for as long as it keeps three quarters of each variance's digits.
    rounding = np.finfo(float).eps ** 0.75
    agree_on("smooth", problem, tolerance_for(problem, rounding), iterations=2)


@pytest.mark.parametrize(
    "family", [Binomial(9), Poisson(), NegativeBinomial(0.4), Normal(0.7), Categorical(3)], ids=repr
)
@given(st.data())
def test_predictive(family, data):
    model, y, inputs = data.draw(glms(family, scale=(-2, 1))).data
    ours, theirs = (back.predictive(family, model.prior, inputs) for back in (ACCEL, REF))
    assert_same_predictions(ours, theirs, 1e-9)
    for name, arguments in (("mean", ()), ("variance", ()), ("mean_interval", (0.8,))):
        found, wanted = (np.array(getattr(each, name)(*arguments)) for each in (ours, theirs))
        # Each row in its own terms, however large another is. A Normal's mean may be 0.
        close(found, wanted, scale=abs(wanted) + isinstance(family, Normal))
    assert_same_log_probability(ours.log_probability(y), theirs.log_probability(y), 1e-9)
    if not family.predictor_shape:
        close(ours.interval(0.9), theirs.interval(0.9), scale=np.sqrt(theirs.variance()))


@given(state_spaces(scale=(-10, 0)))
def test_forecasts_of_a_state_space_model(problem):
    model, _, inputs = problem.data
    ours, theirs = (
        back.forecast(model, model.prior, inputs=inputs, method=UKF()) for back in (ACCEL, REF)
    )
    assert_same_gaussian(ours.state, theirs.state, tolerance_for(problem))
    assert_same_gaussian(ours.y, theirs.y, tolerance_for(problem))


@given(glms(Poisson(), drift="walk", rate=(-4, -2), options=["times", "exposure"]))
def test_forecasts_of_a_glm(problem):
    model, _, inputs = problem.data
    ours, theirs = (
        back.forecast(model, model.prior, inputs=inputs, **problem.options) for back in (ACCEL, REF)
    )
    assert_same_gaussian(ours.state, theirs.state, tolerance_for(problem))
    close(ours.y.mean(), theirs.y.mean(), scale=theirs.y.mean())
