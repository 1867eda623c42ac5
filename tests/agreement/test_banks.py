"""accel's banks of filters equal loops over the reference."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import accel
from accel.testing import strategies
from accel.testing.comparisons import (
    assert_same_gaussian,
    assert_same_log_probability,
    assert_same_result,
)
from refimpl import EKF, Bernoulli, Gaussian, Normal, RandomWalk
from tests.support import REF, close, glm, glms, member_of, tolerance_for


@given(glms(Bernoulli(), st.just(20), drift="walk", options=["times"]))
def test_a_bank_of_unequal_series_equals_each_ones_own_run(problem):
    (model, y, inputs), tolerance = problem.data, tolerance_for(problem)
    ys, xs, ts = (np.split(column, [3, 10]) for column in (y, inputs, problem.options["times"]))
    bank = accel.smoother_bank(model, None, ys, xs, times=ts)
    for index, (y, inputs, times) in enumerate(zip(ys, xs, ts, strict=True)):
        ours, theirs = member_of(bank, index), REF.smooth(model, y, inputs, times=times)
        assert_same_gaussian(
            Gaussian(ours.smoothed_means[: len(y)], ours.smoothed_covariances[: len(y)]),
            Gaussian(theirs.smoothed_means, theirs.smoothed_covariances),
            tolerance,
        )
        assert_same_gaussian(ours.posterior, theirs.posterior, tolerance)
        assert_same_log_probability(ours.marginal_loglik, theirs.marginal_loglik, tolerance)


def test_short_members_stand_still_without_times():
    model = glm(Normal(), 1, dynamics=RandomWalk(1.0))
    bank = accel.filter_bank(model, None, [[1.0], [1.0, 2.0, 3.0]], keep="last")
    close(bank.posterior.covariance[0], np.array([[0.5]]))


def _walk(settings):
    return glm(Bernoulli(), 3, settings["prior"], RandomWalk(settings["drift"]))


@given(glms(Bernoulli(), columns=st.just(3), units=0), strategies.scales(-10, 0))
def test_a_large_bank_of_settings_equals_a_loop(problem, scale):
    _, y, inputs = problem.data
    # Every member differs from every other, so that one out of its place would show.
    settings = {
        "prior": scale * np.linspace(1, 0.1, 259),
        "drift": scale * np.linspace(0, 0.1, 259),
    }
    options = {"keep": "last", "evidence": False}
    bank = accel.filter_bank(_walk, EKF(), y, inputs, settings=settings, **options)
    for index in (0, 100, 258):
        run = REF.filter(_walk(member_of(settings, index)), y, inputs, EKF(), **options)
        assert_same_result(member_of(bank, index), run, 1e-9)


@given(glms(Bernoulli(), units=0))
def test_online_tuning_equals_a_weighted_loop_of_reference_filters(problem):
    model, y, inputs = problem.data
    rates, y = [0, 0.01, 1], np.nan_to_num(y)
    run = accel.adaptive_filter(model, None, y, inputs, rates=rates, retention=0.9)
    members = [REF.filter(replace(model, dynamics=RandomWalk(q)), y, inputs) for q in rates]
    scores, chances = np.zeros(3), []
    for logs in np.column_stack([member.log_predictives for member in members]):
        chances.append(softmax(scores) @ np.exp(logs))
        scores = 0.9 * scores + logs
    assert_same_log_probability(run.log_predictives, np.log(chances), 1e-9)
    close(run.predictions, np.where(y, chances, 1 - np.array(chances)), 1e-8)
    mean = softmax(scores) @ [member.posterior.mean for member in members]
    close(run.posterior.mean, mean, scale=np.sqrt(members[0].posterior.variances))


def test_a_bank_large_enough_to_share_among_cores():
    y, model = strategies.filler(2003, 200), glm(Normal(), 1, dynamics=RandomWalk(0.1))
    bank = accel.filter_bank(model, None, y, keep="predictions")
    assert bank.predictor_means.shape == y.shape
    for index in (0, 1001, 1002, 2002):
        run = REF.filter(model, y[index], keep="predictions")
        assert_same_result(member_of(bank, index), run, 1e-9)
