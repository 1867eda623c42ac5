"""refimpl and accel give the same filter."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import accel
from accel.testing.comparisons import assert_same_gaussian, assert_same_result
from accel.testing.problems import Problem
from refimpl import (
    EKF,
    UKF,
    Bernoulli,
    Binomial,
    Categorical,
    ConditionalMomentsFilter,
    GaussHermite,
    NegativeBinomial,
    Normal,
    Poisson,
    RandomWalk,
    SquareRootGaussian,
)
from tests.support import (
    ANY_ROWS,
    REF,
    Exponential,
    agree_on,
    example_glm,
    glm,
    glms,
    solve,
    state_spaces,
    tolerance_for,
)


def rooted(problem):
    """The same problem, with its prior held as a square root."""
    prior = SquareRootGaussian.of(problem.model.prior)
    return replace(problem, model=replace(problem.model, prior=prior))


@pytest.mark.parametrize(
    ("method", "iterations"),
    [(EKF(), 1), (EKF(), 3), (UKF(), 1), (UKF(0.5, 2, 0), 2), (GaussHermite(3), 1)],
)
@given(state_spaces(scale=(-10, 0)))
def test_state_space_models(method, iterations, problem):
    agree_on("filter", problem, method=method, iterations=iterations)


@pytest.mark.parametrize(
    "family",
    [
        Bernoulli(),
        Bernoulli("probit"),
        Binomial(5),
        Poisson(),
        NegativeBinomial(0.4),
        Normal(0.7),
        Categorical(3),
    ],
    ids=repr,
)
@given(st.data())
def test_moment_matching_at_any_prior_scale(family, data):
    agree_on("filter", data.draw(glms(family, scale=(-4, 4), condition=4)))


@pytest.mark.parametrize(
    ("family", "method", "iterations"),
    [
        (Bernoulli(), EKF(), 1),
        (Bernoulli(), GaussHermite(20), 1),
        (Bernoulli("probit"), EKF(), 1),
        (Poisson(), UKF(), 4),
        (NegativeBinomial(0.4), EKF(), 3),
        (Categorical(3), EKF(), 1),
        (Categorical(3), UKF(), 1),
    ],
    ids=repr,
)
@given(st.data())
def test_linearisation(family, method, iterations, data):
    problem = data.draw(glms(family, scale=(-2, 0)))
    agree_on("filter", problem, method=method, iterations=iterations, evidence=iterations == 1)


@pytest.mark.parametrize(
    ("family", "own"),
    [(Binomial(), ["trials"]), (Poisson(), ["exposure"]), (Categorical(3), [])],
    ids=repr,
)
@given(st.data())
def test_row_options(family, own, data):
    problems = glms(family, ANY_ROWS, scale=(-3, 1), options=["offsets", "weights", *own])
    agree_on("filter", data.draw(problems), keep="variances")


@given(glms(Exponential(), scale=(-3, 1)))
def test_a_family_of_the_users_own(problem):
    # The reference differentiates a user's formulas numerically.
    agree_on("filter", problem, tolerance=1e-7)


@pytest.mark.parametrize("drift", ["walk", "full walk", "walk by row", "forgetting", "linear"])
@given(st.data())
def test_dynamics_over_irregular_times(drift, data):
    agree_on("filter", data.draw(glms(Bernoulli(), drift=drift, rate=(-3, 1), options=["times"])))


@pytest.mark.parametrize(
    ("family", "drift"),
    [(Bernoulli(), "static"), (Normal(), "walk"), (Categorical(3), "static")],
    ids=repr,
)
@given(st.data())
def test_square_roots(family, drift, data):
    problem = data.draw(glms(family, scale=(-2, 2), condition=4, drift=drift))
    agree_on("filter", rooted(problem))
    runs = [solve(REF, "filter", each) for each in (problem, rooted(problem))]
    assert_same_result(*runs, tolerance_for(problem))


@pytest.mark.parametrize("kind", ["static", "root", "walk", "full walk"])
@given(st.data())
def test_blocks_equal_the_row_by_row_reference(kind, data):
    shape = st.sampled_from([1, 33, 64, 70]), st.just(50)
    drift = "static" if kind == "root" else kind
    problem = data.draw(glms(Bernoulli(), *shape, drift=drift, options=["times", "offsets"]))
    agree_on("filter", rooted(problem) if kind == "root" else problem, keep="variances")


def test_rows_that_span_several_chunks():
    problem = Problem(*example_glm(Normal(), RandomWalk(1e-3), rows=2500, columns=130))
    agree_on("filter", problem, keep="predictions")


@pytest.mark.parametrize("family", [Bernoulli(), Categorical(3)], ids=repr)
@given(st.data())
def test_replay(family, data):
    agree_on("filter", data.draw(glms(family, scale=(-2, 2))), replay=24)


@given(state_spaces(st.just(4)))
def test_single_steps_equal_the_whole_sequence(problem):
    model, y, inputs = problem.data
    reference = ConditionalMomentsFilter(model, UKF())
    ours = theirs = model.prior
    for t in range(len(y)):
        if t:
            ours = accel.predict(model, UKF(), ours, inputs[t], step=t)
            theirs = reference.predict(theirs, inputs[t], step=t)
        ours = accel.update(model, UKF(), ours, y[t], inputs[t])
        theirs = reference.update(theirs, y[t], inputs[t])
    whole = reference.filter(y, inputs, evidence=False).posterior
    for belief in (ours, theirs):
        assert_same_gaussian(belief, whole, tolerance_for(problem))


def test_single_steps_of_a_glm_take_elapsed_time_and_row_options():
    model, x = glm(Poisson(), 2, dynamics=RandomWalk(0.1)), np.array([1.0, 0.5])
    reference = ConditionalMomentsFilter(model)
    whole = reference.filter([np.nan, 7], [x, x], times=[0, 3], exposure=[1, 2]).posterior
    ours = accel.update(
        model, None, accel.predict(model, None, model.prior, elapsed=3), 7, x, exposure=2
    )
    theirs = reference.update(reference.predict(model.prior, elapsed=3), 7, x, exposure=2)
    for belief in (ours, theirs):
        assert_same_gaussian(belief, whole, 1e-9)
