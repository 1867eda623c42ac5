"""refimpl and accel give the same smoother, forecasts and predictions, and banks equal loops."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import accel
from refimpl import (
    EKF,
    UKF,
    Bernoulli,
    Binomial,
    Categorical,
    Forgetting,
    LinearDynamics,
    NegativeBinomial,
    Normal,
    Poisson,
    RandomWalk,
)
from tests.support import (
    ACCEL,
    REF,
    ROWS,
    agree,
    close,
    covariance,
    glm,
    nonlinear,
    numbers,
    random_glm,
    randoms,
)


@pytest.mark.parametrize(("method", "iterations"), [(EKF(), 3), (UKF(), 1)])
@given(randoms)
def test_state_space_smoother(method, iterations, random):
    agree("smooth", *nonlinear(random), method=method, iterations=iterations, evidence=False)


@pytest.mark.parametrize(
    ("family", "kind", "method", "iterations"),
    [
        (Bernoulli(), "walk", None, 4),
        (Bernoulli(), "full walk", None, 1),
        (Bernoulli(), "forgetting", None, 1),
        (Bernoulli(), "linear", None, 1),
        (Poisson(), "walk", EKF(), 3),
        (Categorical(2), "forgetting", None, 2),
    ],
)
@given(randoms, st.floats(1e-4, 0.1))
def test_glm_smoother(family, kind, method, iterations, random, scale):
    dynamics = {
        "walk": RandomWalk(scale * np.array([1, 0, 2])),
        "full walk": RandomWalk(covariance(random, 3, scale)),
        "forgetting": Forgetting(1 - scale),
        "linear": LinearDynamics(0.9 * np.linalg.qr(covariance(random, 3))[0], scale),
    }[kind]
    data, times = random_glm(random, family, dynamics), np.cumsum(random.integers(0, 4, ROWS))
    agree("smooth", *data, method=method, iterations=iterations, times=times)


@given(randoms, st.floats(-8, -1), st.floats(0, 4))
def test_wider_random_walks_which_accel_smooths_without_inverses(random, drift, prior):
    dynamics = RandomWalk(10**drift * random.random(6))
    data = random_glm(random, Bernoulli(), dynamics, 10**prior, columns=6)
    agree("smooth", *data, offsets=random.random(ROWS), iterations=2)


@pytest.mark.parametrize(
    "family", [Binomial(9), Poisson(), NegativeBinomial(0.4), Normal(0.7), Categorical(3)], ids=repr
)
@given(randoms, st.floats(0.01, 3))
def test_predictive(family, random, scale):
    model, y, inputs = random_glm(random, family, scale=scale)
    results = []
    for back in (ACCEL, REF):
        p = back.predictive(family, model.prior, inputs)
        interval = () if family.predictor_shape else p.interval(0.9)
        results.append(
            [p.mean(), p.variance(), p.mean_interval(0.8), p.log_probability(y), interval]
        )
    close(*results)


@given(randoms)
def test_forecasts(random):
    model, _, inputs = nonlinear(random)
    ours, theirs = (
        back.forecast(model, model.prior, inputs=inputs, method=UKF()) for back in (ACCEL, REF)
    )
    close([ours.state, ours.y], [theirs.state, theirs.y])
    model, _, inputs = random_glm(random, Poisson(), RandomWalk(0.02))
    options = {"inputs": inputs, "times": np.cumsum(random.random(ROWS)), "exposure": 2.0}
    ours, theirs = (back.forecast(model, model.prior, **options) for back in (ACCEL, REF))
    close([ours.state, ours.y.mean()], [theirs.state, theirs.y.mean()])


@given(randoms)
def test_a_bank_of_unequal_series_equals_each_ones_own_run(random):
    model, y, inputs = random_glm(random, Bernoulli(), RandomWalk(0.05))
    cuts, times = [slice(0, 3), slice(3, 10), slice(10, 20)], np.cumsum(random.random(ROWS))
    ys, xs, ts = ([column[cut] for cut in cuts] for column in (y, inputs, times))
    bank = accel.smoother_bank(model, None, ys, xs, times=ts)
    for member, own in enumerate(zip(ys, xs, ts, strict=True)):
        run = REF.smooth(model, *own[:2], times=own[2])
        close(bank.smoothed_covariances[member, : len(own[0])], run.smoothed_covariances)
        close(bank.smoothed_means[member, : len(own[0])], run.smoothed_means)
        close(bank.posterior.covariance[member], run.posterior.covariance)
        close(bank.marginal_loglik[member], run.marginal_loglik)


def test_short_members_stand_still_without_times():
    model = glm(Normal(), 1, dynamics=RandomWalk(1.0))
    bank = accel.filter_bank(model, None, [[1.0], [1.0, 2.0, 3.0]], keep="last")
    close(bank.posterior.covariance[0], np.array([[0.5]]))


def _walk(settings):
    return glm(Bernoulli(), 3, settings["prior"], RandomWalk(settings["drift"]))


@given(randoms)
def test_a_large_bank_of_settings_equals_a_loop(random):
    _, y, inputs = random_glm(random, Bernoulli())
    settings = {"prior": random.random(259), "drift": 0.1 * random.random(259)}
    options = {"keep": "last", "evidence": False}
    bank = accel.filter_bank(_walk, EKF(), y, inputs, settings=settings, **options)
    for member in (0, 100, 258):
        own = _walk({name: values[member] for name, values in settings.items()})
        run = REF.filter(own, y, inputs, EKF(), **options)
        close(jax.tree.map(lambda x, at=member: x[at], numbers(bank)), numbers(run))


@given(randoms)
def test_online_tuning_equals_a_weighted_loop_of_reference_filters(random):
    model, y, inputs = random_glm(random, Bernoulli())
    rates, y = [0, 0.01, 1], np.nan_to_num(y)
    run = accel.adaptive_filter(model, None, y, inputs, rates=rates, retention=0.9)
    members = [
        REF.filter(type(model)(model.family, model.prior, RandomWalk(q)), y, inputs) for q in rates
    ]
    scores = np.zeros(3)
    for t, logs in enumerate(np.column_stack([member.log_predictives for member in members])):
        chance = softmax(scores) @ np.exp(logs)
        close(run.log_predictives[t], np.log(chance))
        close(run.predictions[t], chance if y[t] else 1 - chance, 1e-8)
        scores = 0.9 * scores + logs
    close(run.posterior.mean, softmax(scores) @ [member.posterior.mean for member in members])


def test_a_bank_large_enough_to_share_among_cores():
    random = np.random.default_rng(0)
    y, model = random.standard_normal((2003, 200)), glm(Normal(), 1, dynamics=RandomWalk(0.1))
    bank = accel.filter_bank(model, None, y, keep="predictions")
    assert bank.predictor_means.shape == y.shape
    for member in (0, 1001, 1002, 2002):
        close(bank.predictor_means[member], REF.filter(model, y[member]).predictor_means)
