"""The grouped belief: the back ends agree, and it keeps the moments that it claims to."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from accel.testing.comparisons import assert_same_gaussian, assert_same_result
from accel.testing.strategies import filler
from refimpl import (
    EKF,
    GLM,
    Bernoulli,
    Categorical,
    ConditionalMomentsFilter,
    DiagonalGaussian,
    Forgetting,
    Gaussian,
    GroupedGaussian,
    InputError,
    Normal,
    RandomWalk,
    Site,
    Status,
)
from refimpl.dynamics import random_walk
from tests.support import (
    ACCEL,
    REF,
    agree,
    agree_on,
    assert_same_predictions,
    both,
    close,
    example_glm,
    glms,
    solve,
    thinned,
    tolerance_for,
)

ORDINARY, LEVELS = 3, 4
SIZE = ORDINARY + LEVELS


def cut_back(belief):
    """The grouped belief with a dense one's moments, found by regressing each level on the rest."""
    covariance = belief.covariance
    ordinary, cross = covariance[:ORDINARY, :ORDINARY], covariance[ORDINARY:, :ORDINARY]
    couplings = np.linalg.solve(ordinary, cross.T).T
    diagonal = belief.variances[ORDINARY:] - np.sum(couplings * cross, axis=1)
    return GroupedGaussian(belief.mean, ordinary, diagonal, couplings)


def dense(belief):
    return Gaussian(belief.mean, belief.covariance)


def with_prior(problem, prior):
    return replace(problem, model=replace(problem.model, prior=prior))


@st.composite
def grouped(draw, family, rows=20, **drawn):
    """A problem with a coupled prior, whose rows put any numbers on any of the levels."""
    problem = draw(glms(family, st.just(rows), st.just(SIZE), scale=(-2, 1), **drawn))
    return thinned(with_prior(problem, cut_back(problem.model.prior)))


def example():
    model, y, inputs = example_glm(Bernoulli(), rows=20, columns=SIZE)
    return replace(model, prior=cut_back(model.prior)), y, inputs


@given(grouped(Bernoulli(), options=["offsets"]))
def test_one_column_of_levels_is_exact(problem):
    inputs = problem.inputs.copy()
    inputs[:, ORDINARY:] *= np.eye(LEVELS)[filler(len(inputs), LEVELS).argmax(axis=1)]
    problem = replace(problem, inputs=inputs)
    exact = solve(REF, "filter", with_prior(problem, dense(problem.model.prior)))
    assert_same_result(solve(REF, "filter", problem), exact, tolerance_for(problem))


@given(grouped(Bernoulli(), rows=1, drift="walk"), st.floats(0, 10), st.floats(-3, 3))
def test_each_step_is_the_exact_one_cut_back(problem, precision, shift):
    model = ConditionalMomentsFilter(problem.model).model
    belief, x, site = model.prior, problem.inputs[0], Site(precision, shift)
    close(belief.project(x, 0.5), dense(belief).project(x, 0.5))
    exact = dense(belief).absorb(x, site, 0.5)
    assert_same_gaussian(belief.absorb(x, site, 0.5), cut_back(exact), tolerance_for(problem))
    move = random_walk(30 * model.noise)
    assert_same_gaussian(belief.drift(move), cut_back(dense(belief).drift(move)), 1e-9)


@given(grouped(Bernoulli(), drift="walk", options=["times", "offsets"]))
def test_the_back_ends_agree(problem):
    agree_on("filter", problem, keep="variances")


@given(grouped(Bernoulli(), options=["offsets"]))
def test_sparse_rows_equal_dense_ones(problem):
    expected = solve(REF, "filter", problem, keep="predictions")
    belief, scattered = expected.posterior, sparse.coo_array(problem.inputs)
    predicted = REF.predictive(Bernoulli(), dense(belief), problem.inputs)
    for back in (ACCEL, REF):
        found = solve(back, "filter", replace(problem, inputs=scattered), keep="predictions")
        assert_same_result(found, expected, tolerance_for(problem))
        for inputs in (problem.inputs, scattered):
            assert_same_predictions(back.predictive(Bernoulli(), belief, inputs), predicted, 1e-9)


def test_sparse_rows_are_not_made_dense():
    """These would take 800 GB. Each level is seen once, so the answer has a closed form."""
    count, levels = 10**5, 10**6
    inputs = sparse.hstack([np.ones((count, 1)), sparse.eye_array(count, levels)])
    model = GLM(Normal(1.0), GroupedGaussian(np.zeros(1 + levels), [1.0], 3.0))
    y = np.random.default_rng(0).normal(5, 2, count)
    found = ACCEL.filter(model, y, inputs, EKF(), keep="last", evidence=False).posterior
    intercept = y.sum() / (count + 4)
    close(found.mean, np.r_[intercept, 0.75 * (y - intercept), np.zeros(levels - count)])
    close(found.ordinary, np.array([[4 / (count + 4)]]))


def test_weights_that_are_known_stay_so():
    _, y, inputs = example()
    variances = np.array([1.0, 0, 1, 1, 0, 1, 1])
    prior = GroupedGaussian(np.ones(SIZE), variances[:ORDINARY], variances[ORDINARY:])
    model = GLM(Bernoulli(), prior, RandomWalk(0.1 * variances))
    options = {"keep": "variances", "times": np.arange(20.0), "offsets": np.zeros(20)}
    agree("filter", model, y, inputs, **options)
    found = REF.filter(model, y, inputs, **options).posterior
    assert found.mean[variances == 0].tolist() == [1, 1]
    assert found.variances[variances == 0].tolist() == [0, 0]


def test_it_runs_under_jit_and_reports_a_bad_prior_there():
    model, y, inputs = example()
    options = {"method": EKF(), "keep": "last", "evidence": False}  # which compile soonest
    run = jax.jit(lambda model: ACCEL.filter(model, y, inputs, **options))
    assert_same_result(run(model), REF.filter(model, y, inputs, **options), 1e-9)
    negative = replace(model.prior, diagonal=-model.prior.diagonal)
    assert run(replace(model, prior=negative)).status == Status.BAD_MODEL


def test_uncoupled_keeps_the_marginals():
    belief = example()[0].prior
    expected = np.diag(belief.covariance.diagonal())
    expected[:ORDINARY, :ORDINARY] = belief.ordinary
    assert_same_gaussian(belief.uncoupled(), Gaussian(belief.mean, expected), 1e-12)


@both
def test_draws_have_the_beliefs_moments(back):
    belief = example()[0].prior
    draws, _ = back.sample_predictive(Normal(), belief, np.eye(SIZE), seed=0, count=20_000)
    assert_same_gaussian(Gaussian(np.mean(draws, axis=0), np.cov(draws.T)), belief, 0.05)


@both
def test_what_it_cannot_do_is_refused_with_the_reason(back):
    model, y, inputs = example()
    for job in (back.smooth, back.ep, back.laplace, lambda *data: back.filter(*data, replay=8)):
        with pytest.raises(InputError, match="one pass"):
            job(model, y, inputs)
    mean = np.zeros(SIZE)
    refusals = [
        ("random walk", {"dynamics": Forgetting(0.9)}),
        ("random walk", {"dynamics": RandomWalk(np.ones((SIZE, SIZE)))}),
        ("softmax", {"family": Categorical(SIZE)}),
        ("ordinary has shape", {"prior": GroupedGaussian(mean, 1.0, 1.0)}),
        ("to be a level", {"prior": GroupedGaussian(mean, np.eye(SIZE), 1.0)}),
        ("prior ordinary", {"prior": GroupedGaussian(mean, [[1, 2], [2, 1]], 1.0)}),
        ("prior diagonal", {"prior": GroupedGaussian(mean, np.eye(2), np.ones(SIZE))}),
        (r"must be \(5, 2\)", {"prior": GroupedGaussian(mean, np.eye(2), 1.0, np.ones((2, 5)))}),
    ]
    for message, change in refusals:
        with pytest.raises(InputError, match=message):
            back.filter(replace(model, **change), y, inputs)


def test_a_single_step_refuses_it_under_another_form_of_prior():
    model, _, inputs = example()
    online = ConditionalMomentsFilter(replace(model, prior=DiagonalGaussian(np.zeros(SIZE), 1.0)))
    with pytest.raises(InputError, match="belief is a GroupedGaussian"):
        online.update(model.prior, 1, inputs[0])
