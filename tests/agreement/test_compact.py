"""Diagonal and low-rank beliefs: the back ends agree_on, and each form keeps what it claims to."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from accel.testing.comparisons import assert_same_gaussian, assert_same_result
from accel.testing.problems import Problem
from accel.testing.state_space import without_density
from refimpl import (
    EKF,
    GLM,
    UKF,
    Bernoulli,
    Categorical,
    DiagonalGaussian,
    Forgetting,
    Gaussian,
    InputError,
    LimitError,
    LowRankGaussian,
    Normal,
)
from refimpl.beliefs.compact import compact_prior
from tests.support import (
    ACCEL,
    ANY_ROWS,
    REF,
    agree_on,
    assert_same_predictions,
    both,
    close,
    example_glm,
    glm,
    glms,
    nonlinear,
    same,
    solve,
    state_spaces,
    thinned,
    tolerance_for,
)

COLUMNS = 5


def with_prior(problem, prior):
    return replace(problem, model=replace(problem.model, prior=prior))


def made_dense(problem):
    prior = problem.model.prior
    return with_prior(problem, Gaussian(prior.mean, np.diag(prior.diagonal)))


@st.composite
def compact(draw, family, rank, rows=ANY_ROWS, **drawn):
    """A problem with a compact prior, and with many zeros in its inputs."""
    problem = draw(glms(family, rows, st.just(COLUMNS), scale=(-2, 1), **drawn))
    parts = problem.model.prior.mean, problem.model.prior.variances
    return thinned(with_prior(problem, compact_prior(*parts, rank)))


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    ("family", "drift"), [(Bernoulli(), "walk"), (Categorical(3), "static")], ids=repr
)
@given(st.data())
def test_the_back_ends_agree(rank, family, drift, data):
    problem = data.draw(compact(family, rank, st.just(40), drift=drift))
    ours, theirs = (solve(back, "filter", problem, keep="variances") for back in (ACCEL, REF))
    assert_same_result(ours, theirs, tolerance_for(problem))
    belief = theirs.posterior
    dense = REF.predictive(family, Gaussian(belief.mean, belief.covariance), problem.inputs)
    for back in (ACCEL, REF):
        assert_same_predictions(back.predictive(family, belief, problem.inputs), dense, 1e-9)


@both
@pytest.mark.parametrize(
    ("family", "drift"), [(Bernoulli(), "static"), (Categorical(3), "walk")], ids=repr
)
@given(st.data())
def test_sparse_rows_equal_dense_ones(back, family, drift, data):
    problem = data.draw(compact(family, 0, st.just(40), drift=drift, options=["times", "offsets"]))
    dense = solve(REF, "filter", problem, keep="predictions")
    scattered = replace(problem, inputs=sparse.coo_array(problem.inputs))
    found = solve(back, "filter", scattered, keep="predictions")
    assert_same_result(found, dense, tolerance_for(problem))
    assert_same_predictions(
        back.predictive(family, dense.posterior, sparse.csr_matrix(problem.inputs)),
        REF.predictive(family, dense.posterior, problem.inputs),
        1e-9,
    )


def test_sparse_rows_that_span_chunks_and_repeat_a_column():
    """refimpl takes O(d) a row, so its problem has only the columns that the short rows use.

    The last row is longer than a chunk. The reference takes that one row at the full width.
    """
    random, width = np.random.default_rng(0), 2**20
    used = np.sort(random.choice(width, 2000, replace=False))
    lengths = np.r_[random.integers(0, 90, 4500), 200_000]
    columns = np.r_[random.choice(used, lengths[:-1].sum()), random.integers(width, size=200_000)]
    entries = random.random(lengths.sum()), columns, np.r_[0, lengths.cumsum()]
    inputs = sparse.csr_array(entries, shape=(len(lengths), width))
    y = random.integers(2, size=len(lengths))

    def run(back, means, variances, y, inputs):
        model = GLM(Bernoulli(), DiagonalGaussian(means, variances))
        return back.filter(model, y, inputs, keep="predictions")

    means, variances = np.zeros(width), np.ones(width)
    ours = run(ACCEL, means, variances, y, inputs)
    assert inputs.nnz == lengths.sum()  # the caller's matrix keeps its repeats

    short = run(REF, means[used], variances[used], y[:-1], inputs[:-1][:, used])
    means, variances = means.copy(), variances.copy()
    means[used], variances[used] = short.posterior.mean, short.posterior.variances
    last = run(REF, means, variances, y[-1:], inputs[-1:])
    assert_same_gaussian(ours.posterior, last.posterior, 1e-9)
    close(ours.log_predictives, np.r_[short.log_predictives, last.log_predictives], scale=1)


@pytest.mark.parametrize("family", [Bernoulli(), Categorical(3)], ids=repr)
@given(st.data())
def test_full_rank_equals_dense(family, data):
    size = COLUMNS * int(np.prod(family.predictor_shape))
    problem = data.draw(compact(family, size, drift="walk"))
    runs = (solve(REF, "filter", each, keep="variances") for each in (problem, made_dense(problem)))
    assert_same_result(*runs, tolerance_for(problem))


@given(compact(Bernoulli(), 0, st.just(1)))
def test_one_row_gives_a_diagonal_belief_the_exact_means_and_variances(problem):
    ours, exact = (solve(REF, "filter", each).posterior for each in (problem, made_dense(problem)))
    assert_same_gaussian(ours, DiagonalGaussian(exact.mean, exact.variances), 1e-12)


@pytest.mark.parametrize("rank", [0, 3])
@given(state_spaces(states=st.just(3), noise_by_row=False))
def test_state_space_models(rank, problem):
    model, y, inputs = without_density(problem).data
    still = replace(
        model,
        initial_covariance=model.initial_covariance.diagonal(),
        dynamics_covariance=model.dynamics_covariance.diagonal(),
        dynamics_function=same,
        dynamics_jacobian=None,
    )
    ranked = Problem(replace(still, rank=rank), y, inputs)
    agree_on("filter", ranked, tolerance_for(problem), method=EKF(), keep="variances")
    if rank:
        dense = REF.filter(still, y, inputs, EKF(), keep="variances")
        found = solve(REF, "filter", ranked, method=EKF(), keep="variances")
        # The dense filter differentiates `same` numerically.
        assert_same_result(found, dense, 1e-8)


@both
def test_draws_have_the_beliefs_covariance(back):
    random = np.random.default_rng(0)
    belief = LowRankGaussian(np.zeros(4), random.random(4), 2, random.standard_normal((4, 2)))
    draws, _ = back.sample_predictive(Normal(), belief, np.eye(4), seed=0, count=40_000)
    close(np.cov(draws.T), belief.covariance, 0.01, scale=1)


@both
def test_what_a_compact_belief_cannot_do_is_refused_with_the_reason(back):
    _, y, inputs = example_glm(Bernoulli())
    data = GLM(Bernoulli(), LowRankGaussian(np.zeros(3), 1.0, 2)), y, inputs
    for job in (back.smooth, back.ep, back.laplace, lambda *data: back.filter(*data, replay=8)):
        with pytest.raises(InputError, match="one pass"):
            job(*data)
    with pytest.raises(InputError, match="random walk"):
        back.filter(replace(data[0], dynamics=Forgetting(0.9)), *data[1:])
    model, y, inputs = nonlinear(np.random.default_rng(0))
    model = replace(model, initial_covariance=1.0, dynamics_covariance=0.0, rank=2)
    for method, message in ((EKF(), "return its argument"), (UKF(), "by EKF")):
        with pytest.raises(InputError, match=message):
            back.filter(model, y, inputs, method)


@both
def test_nothing_too_large_is_allocated(back):
    with pytest.raises(LimitError, match="variances"):
        _ = DiagonalGaussian(np.zeros(2**20), np.ones(2**20)).covariance
    with pytest.raises(LimitError, match="DiagonalGaussian"):
        back.filter(glm(Bernoulli(), 2**20), [], np.empty((0, 2**20)))
    wide = GLM(Bernoulli(), LowRankGaussian(np.zeros(2**20), 1.0, 2))
    with pytest.raises(LimitError, match="made dense"):
        back.filter(wide, np.ones(10**6), sparse.eye_array(10**6, 2**20), keep="last")
    with pytest.raises(InputError, match=r"inputs\[1, 2\] \(row 1\) is inf"):
        bad = sparse.csr_array([[1, 0, 0], [0, 0, np.inf]])
        back.filter(GLM(Bernoulli(), DiagonalGaussian(np.zeros(3), 1.0)), [0, 1], bad, keep="last")
