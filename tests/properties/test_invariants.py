"""Claims that hold for every model of a kind, with no exact answer to hand."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel.testing import strategies
from accel.testing.comparisons import (
    assert_covariance,
    assert_same_gaussian,
    assert_same_log_probability,
    assert_same_result,
)
from accel.testing.problems import in_units
from refimpl import EKF, GLM, UKF, Bernoulli, Categorical, Gaussian, InputError, Poisson, RandomWalk
from tests.extensions import Cubature, Secant, Share
from tests.support import (
    ACCEL,
    ANY_ROWS,
    REF,
    base,
    both,
    close,
    glm,
    glms,
    logistic,
    solve,
    state_spaces,
    tolerance_for,
)

labels = glms(Bernoulli(), columns=st.just(3), units=0)


def assert_valid(covariances):
    close(covariances, covariances.mT, 1e-14)
    assert_covariance(covariances, 1e-12)


@both
@given(state_spaces(), strategies.scales(-3, 4))
def test_the_smoothers_covariances_stay_symmetric_and_positive_semi_definite(back, problem, scale):
    model, y, inputs = problem.data
    model = replace(model, initial_covariance=scale * model.initial_covariance)
    run = back.smooth(model, y, inputs, method=UKF(), evidence=False)
    assert_valid(run.filtered_covariances)
    assert_valid(run.smoothed_covariances)


@both
@pytest.mark.parametrize("family", [Poisson(), Categorical(3)], ids=repr)
@given(st.data())
def test_a_glms_covariances_stay_symmetric_and_positive_semi_definite(back, family, data):
    problem = data.draw(glms(family, scale=(-3, 4), condition=6))
    assert_valid(solve(back, "filter", problem).filtered_covariances)


@both
@pytest.mark.parametrize("job", ["filter", "ep", "general"])
@given(labels, strategies.cycles(strategies.scales(-6, 6), 3))
def test_a_change_of_units_changes_nothing(back, job, problem, units):
    model, y, inputs = problem.data

    def fit(prior, inputs):
        if job != "general":
            return getattr(back, job)(GLM(Bernoulli(), prior), y, inputs).posterior
        general = replace(
            logistic(drift=0), initial_mean=prior.mean, initial_covariance=prior.covariance
        )
        return back.filter(general, y, inputs, UKF(), evidence=False).posterior

    scaled = fit(in_units(model.prior, 1 / units), inputs * units)
    assert_same_gaussian(in_units(scaled, units), fit(model.prior, inputs), tolerance_for(problem))


@given(labels)
def test_the_projected_ekf_is_the_full_state_ekf(problem):
    _, y, inputs = problem.data
    full, projected = (
        REF.filter(model, y, inputs, EKF(), evidence=False)
        for model in (logistic(drift=0.01), glm(Bernoulli(), 3, dynamics=RandomWalk(0.01)))
    )
    paths = (Gaussian(run.filtered_means, run.filtered_covariances) for run in (full, projected))
    # The full state's Jacobians are numerical.
    assert_same_gaussian(*paths, 1e-8)


@both
@given(labels, st.data())
def test_a_label_changes_no_prediction_up_to_its_own(back, problem, data):
    model, y, inputs = problem.data
    y, row = np.nan_to_num(y), data.draw(st.integers(0, len(y) - 2))
    flipped = np.where(np.arange(len(y)) == row, 1 - y, y)
    first, second = (
        back.filter(model, each, inputs, replay=24).predictor_means for each in (y, flipped)
    )
    assert np.array_equal(first[: row + 1], second[: row + 1])
    # It does change the next one, unless either row is all zeros.
    assert first[row + 1] != second[row + 1] or not inputs[row : row + 2].any(axis=1).all()


@both
@given(glms(Poisson()), st.data())
def test_whole_weights_are_repeated_rows_under_laplace(back, problem, data):
    model, y, inputs = problem.data
    weights = data.draw(strategies.cycles(st.integers(0, 3), len(y))).astype(int)
    weighted = back.laplace(model, y, inputs, weights=weights, offsets=0.0)
    repeated = REF.laplace(model, y.repeat(weights), inputs.repeat(weights, axis=0))
    # Newton's method stops at a step of 1e-8 deviations.
    assert_same_gaussian(weighted.posterior, repeated.posterior, 1e-8)
    assert_same_log_probability(weighted.marginal_loglik, repeated.marginal_loglik, 1e-8)


@given(glms(Bernoulli(), ANY_ROWS, st.just(3), units=0), strategies.scales(-2, 2))
def test_softmax_over_two_classes_is_logistic_regression(problem, variance):
    _, y, inputs = problem.data
    pair = REF.filter(glm(Categorical(2), 6, variance), y, inputs)
    single = REF.filter(glm(Bernoulli(), 3, 2 * variance), y, inputs)
    contrast = np.hstack([-np.eye(3), np.eye(3)])
    assert_same_gaussian(Gaussian(*pair.posterior.project(contrast)), single.posterior, 1e-9)
    assert_same_log_probability(pair.marginal_loglik, single.marginal_loglik, 1e-9)


@pytest.mark.parametrize("job", ["filter", "laplace", "ep"])
def test_a_missing_row_changes_nothing_in_a_family_whose_y_is_never_1(job):
    """A stand-in for y outside the support would warn here, and make accel's gradients NaN."""
    gapped, whole = (
        getattr(REF, job)(glm(Share(), 1), y) for y in ([0.3, np.nan, 0.6], [0.3, 0.6])
    )
    assert_same_gaussian(gapped.posterior, whole.posterior, 1e-9)


@pytest.mark.parametrize("model", [logistic(), glm(Bernoulli(), 3)], ids=["general", "glm"])
class TestAUsersMethod:
    def run(self, back, model, method):
        return back.filter(model, *base(40), method, evidence=False)

    def test_a_rule_equals_the_built_in_one_with_the_same_points(self, model):
        built_in = self.run(REF, model, UKF(1, 0, 0))
        assert_same_result(self.run(REF, model, Cubature()), built_in, 1e-9)

    def test_an_integrator_runs_in_the_reference(self, model):
        assert_same_result(self.run(REF, model, Secant()), self.run(REF, model, EKF()), 1e-8)

    def test_an_integrator_with_no_twin_is_refused_by_name_in_accel(self, model):
        with pytest.raises(InputError, match="Secant"):
            self.run(ACCEL, model, Secant())
