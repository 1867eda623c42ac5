"""Diagonal and low-rank beliefs: the back ends agree, and each form keeps what it claims to."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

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
    RandomWalk,
)
from tests.support import ACCEL, REF, ROWS, both, close, glm, nonlinear, random_glm, randoms, same


def compact(random, family, rank, dynamics=None):
    model, y, inputs = random_glm(random, family, dynamics, columns=5)
    parts = model.prior.mean, model.prior.variances
    prior = LowRankGaussian(*parts, rank) if rank else DiagonalGaussian(*parts)
    return replace(model, prior=prior), y, inputs * (random.random(inputs.shape) < 0.6)


def outcome(run):
    return [
        run.posterior.mean,
        run.posterior.covariance,
        run.predictor_variances,
        run.gaussian_loglik,
        run.marginal_loglik,
    ]


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    ("family", "dynamics"), [(Bernoulli(), RandomWalk(0.02)), (Categorical(3), None)]
)
@given(randoms)
def test_the_back_ends_agree(rank, family, dynamics, random):
    model, y, inputs = compact(random, family, rank, dynamics)
    ours, theirs = (back.filter(model, y, inputs, keep="variances") for back in (ACCEL, REF))
    close([outcome(ours), ours.filtered_variances], [outcome(theirs), theirs.filtered_variances])
    dense = REF.predictive(
        family, Gaussian(theirs.posterior.mean, theirs.posterior.covariance), inputs
    )
    for back in (ACCEL, REF):
        close(back.predictive(family, theirs.posterior, inputs), dense)


@both
@pytest.mark.parametrize(
    ("family", "dynamics"), [(Bernoulli(), None), (Categorical(3), RandomWalk(0.02))]
)
@given(randoms)
def test_sparse_rows_equal_dense_ones(back, family, dynamics, random):
    model, y, inputs = compact(random, family, 0, dynamics)
    options = {"keep": "predictions", "times": np.cumsum(random.random(ROWS)), "offsets": 0.3}
    dense = REF.filter(model, y, inputs, **options)
    close(outcome(back.filter(model, y, sparse.coo_array(inputs), **options)), outcome(dense))
    expected = REF.predictive(family, dense.posterior, inputs)
    close(back.predictive(family, dense.posterior, sparse.csr_matrix(inputs)), expected)


def test_sparse_rows_that_span_chunks_and_repeat_a_column():
    random = np.random.default_rng(0)
    lengths = np.r_[random.integers(0, 90, 4500), 200_000]
    entries = random.random(lengths.sum()), random.integers(2**20, size=lengths.sum())
    inputs = sparse.csr_array((*entries, np.r_[0, lengths.cumsum()]), shape=(len(lengths), 2**20))
    data = (
        GLM(Bernoulli(), DiagonalGaussian(np.zeros(2**20), 1.0)),
        random.integers(2, size=len(lengths)),
        inputs,
    )
    ours, theirs = (back.filter(*data, keep="predictions") for back in (ACCEL, REF))
    close([ours.posterior, ours.log_predictives], [theirs.posterior, theirs.log_predictives])
    assert inputs.nnz == lengths.sum()  # the caller's matrix keeps its repeats


@pytest.mark.parametrize(("family", "size"), [(Bernoulli(), 5), (Categorical(3), 15)])
@given(randoms)
def test_full_rank_equals_dense(family, size, random):
    model, y, inputs = compact(random, family, size, RandomWalk(0.1 * random.random(size)))
    dense = replace(model, prior=Gaussian(model.prior.mean, model.prior.diagonal))
    close(outcome(REF.filter(model, y, inputs)), outcome(REF.filter(dense, y, inputs)))


@given(randoms)
def test_one_row_gives_a_diagonal_belief_the_exact_means_and_variances(random):
    model, y, inputs = compact(random, Bernoulli(), 0)
    dense = replace(model, prior=Gaussian(model.prior.mean, model.prior.diagonal))
    ours, exact = (REF.filter(each, y[:1], inputs[:1]).posterior for each in (model, dense))
    close([ours.mean, ours.variances], [exact.mean, exact.variances])


@pytest.mark.parametrize("rank", [0, 3])
@given(randoms)
def test_state_space_models(rank, random):
    model, y, inputs = nonlinear(random)
    changes = {"dynamics_function": same, "dynamics_jacobian": None, "emission_log_density": None}
    dense = replace(model, initial_covariance=0.5, dynamics_covariance=0.01, **changes)
    theirs = REF.filter(replace(dense, rank=rank), y, inputs, EKF())
    close(outcome(ACCEL.filter(replace(dense, rank=rank), y, inputs, EKF())), outcome(theirs))
    if rank:
        close(outcome(theirs), outcome(REF.filter(dense, y, inputs, EKF())), 1e-8)


@both
def test_draws_have_the_beliefs_covariance(back):
    random = np.random.default_rng(0)
    belief = LowRankGaussian(np.zeros(4), random.random(4), 2, random.standard_normal((4, 2)))
    draws, _ = back.sample_predictive(Normal(), belief, np.eye(4), seed=0, count=40_000)
    close(np.cov(draws.T), belief.covariance, 0.01)


@both
def test_what_a_compact_belief_cannot_do_is_refused_with_the_reason(back):
    data = compact(np.random.default_rng(0), Bernoulli(), 2)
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
