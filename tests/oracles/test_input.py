"""Bad input gets an error that names its cause, and easy input is accepted."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import accel
from refimpl import (
    EKF,
    GLM,
    Bernoulli,
    Binomial,
    Categorical,
    ConvergenceError,
    Gaussian,
    InputError,
    LinearDynamics,
    MomentMatching,
    Normal,
    NumericalError,
    Poisson,
    RandomWalk,
)
from tests.support import REF, base, both, close, glm, logistic

Y, X = base(5)
MODEL = glm(Bernoulli(), 3)


def spoilt(array, index, value):
    array = array.copy()
    array[index] = value
    return array


FAULTS = [
    ((MODEL, Y[:4], X), {}, "y has 4 rows but inputs"),
    ((MODEL, Y, X[:, :2]), {}, r"inputs has shape \(5, 2\)"),
    ((MODEL, Y, None), {}, "needs inputs"),
    ((MODEL, np.c_[Y, Y], X), {}, "one value a row"),
    ((MODEL, Y, spoilt(X, (3, 1), np.nan)), {}, r"inputs\[3, 1\] \(row 3\) is nan"),
    ((MODEL, Y, spoilt(X, (4, 0), np.inf)), {}, r"inputs\[4, 0\] \(row 4\) is inf"),
    ((MODEL, spoilt(Y, 2, -1), X), {}, r"y\[2\] \(row 2\) is -1: .* 0 or 1"),
    ((MODEL, spoilt(Y, 2, 0.5), X), {}, "0 or 1"),
    ((MODEL, ["yes"] * 5, X), {}, "y must be an array of real numbers"),
    ((glm(Poisson(), 3), spoilt(Y, 1, 2.5), X), {}, "row 1.*whole number"),
    ((glm(Normal(), 3), spoilt(Y, 1, np.inf), X), {}, "row 1.*finite"),
    ((glm(Binomial(), 3), Y + 3, X), {"trials": 2}, "from 0 to its trials"),
    ((glm(Categorical(3), 9), Y + 3, X), {}, "classes - 1"),
    ((glm(Categorical(2), 6), np.c_[Y, Y], X), {}, "one-hot"),
    ((glm(Categorical(2), 3), Y, X), {}, "not a multiple"),
    ((glm(Bernoulli(), 3, -1.0), Y, X), {}, "prior covariance.*negative"),
    ((glm(Bernoulli(), 3, 2 - np.eye(3)), Y, X), {}, "positive semi-definite"),
    ((glm(Bernoulli(), 3, np.tri(3)), Y, X), {}, "symmetric"),
    ((glm(Bernoulli(), 3, np.eye(2)), Y, X), {}, "prior covariance has shape"),
    ((glm(Normal(0), 3), Y, X), {}, "variance is 0"),
    ((GLM(Bernoulli, MODEL.prior), Y, X), {}, r"like Bernoulli\(\)"),
    ((MODEL, Y, X), {"weights": -Y}, "weight cannot be negative"),
    ((MODEL, Y, X), {"weights": [1, 2]}, "weights has shape"),
    ((MODEL, Y, X), {"exposure": 2}, "exposure applies to counts"),
    ((MODEL, Y, X), {"trials": 2}, "trials applies to Binomial"),
    ((glm(Poisson(), 3), Y, X), {"exposure": 0}, "above zero"),
    ((MODEL, Y, X), {"offset": 1}, "row options are offsets"),
]


@both
@pytest.mark.parametrize(("data", "options", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_every_fit_names_the_fault(back, data, options, message):
    for job in (back.filter, back.smooth, back.laplace, back.ep):
        with pytest.raises(InputError, match=message):
            job(*data, **options)


MOVING = glm(Bernoulli(), 3, dynamics=RandomWalk(1.0))


@both
@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MODEL, {"keep": "some"}, "keep must be"),
        (MODEL, {"iterations": 0}, "iterations must be"),
        (MOVING, {"replay": 10}, "replay needs"),
        (MOVING, {"times": np.arange(5).astype("datetime64[D]")}, "times must be numbers"),
        (
            glm(Bernoulli(), 3, dynamics=LinearDynamics(np.eye(3), 1)),
            {"times": np.arange(5) / 2},
            "whole",
        ),
        (logistic(), {}, "pass EKF"),
        (logistic(), {"method": MomentMatching()}, "pass EKF"),
        (logistic(drift=np.zeros((4, 3, 3))), {"method": EKF()}, "4 steps but y has 5"),
        (
            replace(logistic(), emission_mean_function=lambda w, x: w),
            {"method": EKF()},
            "returned shape",
        ),
    ],
)
def test_the_filter_names_a_bad_setting(back, model, options, message):
    with pytest.raises(InputError, match=message):
        back.filter(model, Y, X, **options)


@both
def test_a_negative_emission_variance_is_an_error(back):
    with pytest.raises(NumericalError, match="variance"):
        back.filter(
            replace(logistic(), emission_cov_function=lambda w, x: -1e-3),
            Y,
            X,
            EKF(),
            evidence=False,
        )


@both
def test_a_fit_that_does_not_converge_is_an_error(back):
    for job in (back.laplace, back.ep):
        with pytest.raises(ConvergenceError):
            job(MODEL, Y, X, max_iterations=1)
        with pytest.raises(InputError, match="smoother"):
            job(MOVING, Y, X)


def test_the_reference_refuses_a_single_precision_function():
    coarse = replace(logistic(), emission_mean_function=lambda w, x: jnp.float32(w @ x))
    with pytest.raises(InputError, match="jax_enable_x64"):
        REF.filter(coarse, Y, X, EKF())


def test_a_bank_names_the_member_and_the_row():
    with pytest.raises(InputError, match=r"member 1: y\[2\]"):
        accel.filter_bank(MODEL, None, [Y[:2], spoilt(Y, 2, 7)], [X[:2], X], keep="last")


@both
@pytest.mark.parametrize(
    "form", [lambda y: y.astype(int), lambda y: y > 0, list, lambda y: y[:, None], jnp.asarray]
)
def test_labels_may_be_integers_booleans_lists_or_a_column(back, form):
    close(
        back.filter(MODEL, form(Y), X.tolist()).filtered_means,
        REF.filter(MODEL, Y, X).filtered_means,
    )


@both
def test_no_rows_give_the_prior(back):
    prior = Gaussian(np.array([1.0, 2, 3]), 2 * np.eye(3))
    model = GLM(Bernoulli(), prior)
    runs = [job(model, [], []) for job in (back.filter, back.smooth, back.laplace, back.ep)]
    for run in [*runs, back.filter(model, [], np.empty((0, 3)), replay=8, keep="last")]:
        close(
            [run.posterior.mean, run.posterior.covariance, run.marginal_loglik],
            [prior.mean, prior.covariance, 0],
        )
