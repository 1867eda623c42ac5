"""Where there is an exact answer, the methods give it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import factorial2

from accel.testing.comparisons import assert_same_gaussian, assert_same_log_probability
from accel.testing.problems import Problem
from accel.testing.state_space import Parts, conditioned, exact_answer
from refimpl import EKF, UKF, ConditionalMoments, GaussHermite, Gaussian, Normal
from tests.support import ANY_ROWS, REF, both, glms, nonlinear, sizes, state_spaces, tolerance_for


@both
@pytest.mark.parametrize(("method", "iterations"), [(EKF(), 1), (UKF(), 2), (GaussHermite(2), 1)])
@given(state_spaces(sizes(4, 1), linear=True, scale=(-10, 10), condition=3, noise_by_row=False))
def test_every_integrator_is_the_kalman_smoother_on_linear_models(
    back, method, iterations, problem
):
    exact, tolerance = exact_answer(problem), tolerance_for(problem)
    run = back.smooth(*problem.data, method=method, iterations=iterations)
    for row, smoothed in enumerate(map(Gaussian, run.smoothed_means, run.smoothed_covariances)):
        assert_same_gaussian(smoothed, exact.at(row), tolerance)
    last = Gaussian(run.filtered_means[-1], run.filtered_covariances[-1])
    assert_same_gaussian(last, exact.at(len(problem.y) - 1), tolerance)
    for evidence in (run.marginal_loglik, run.gaussian_loglik):
        assert_same_log_probability(evidence, exact.log_evidence, tolerance)


@both
def test_sampled_paths_have_the_joint_posterior(back):
    model, y, inputs = nonlinear(np.random.default_rng(0), rows=4)
    straight = np.array([Parts.of(u, 3)._replace(bend=0.0).packed() for u in inputs])
    problem = Problem(model, y, straight)
    paths = np.reshape(back.paths(*problem.data, method=EKF(), seed=0, count=40_000), (40_000, 12))
    # Whitened, the covariance of n draws in d dimensions is off by about 2 sqrt(d / n), or 0.035.
    drawn = Gaussian(paths.mean(axis=0), np.cov(paths.T))
    assert_same_gaussian(drawn, exact_answer(problem).path, 0.045)


@given(st.integers(2, 8), st.data())
def test_gauss_hermite_is_exact_to_its_degree_and_no_further(order, data):
    def expectation(powers):
        moments = ConditionalMoments(
            lambda z: np.prod(z**powers, keepdims=True), lambda z: np.eye(1)
        )
        return GaussHermite(order).linearise(moments, Gaussian(np.zeros(2), np.eye(2))).offset[0]

    def truth(powers):
        return np.prod([0 if k % 2 else factorial2(max(k - 1, 1)) for k in powers])

    powers = np.array([data.draw(st.integers(0, 2 * order - 1)) for _ in range(2)])
    size = truth(powers + powers % 2)
    assert expectation(powers) == pytest.approx(truth(powers), abs=1e-12 * size)
    assert expectation(np.array([2 * order, 0])) < 0.999 * truth([2 * order])


@given(glms(Normal(0.7), ANY_ROWS, scale=(-4, 2), condition=3))
def test_every_method_is_exact_for_the_normal_family(problem):
    (model, y, inputs), tolerance = problem.data, tolerance_for(problem)
    exact, log_evidence = conditioned(model.prior, inputs, 0.7 * np.eye(len(y)), y)
    for fit in (
        REF.laplace(*problem.data),
        REF.ep(*problem.data),
        REF.filter(*problem.data),
        REF.filter(*problem.data, UKF(), 3),
        REF.filter(*problem.data, replay=8),
    ):
        assert_same_gaussian(fit.posterior, exact, tolerance)
        assert_same_log_probability(fit.marginal_loglik, log_evidence, tolerance)
