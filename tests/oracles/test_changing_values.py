"""accel uses the values that a user's code reads now, never those of an earlier call."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import accel
from refimpl import (
    EKF,
    GLM,
    UKF,
    Bernoulli,
    Family,
    Gaussian,
    InputError,
    RandomWalk,
    SigmaPoints,
    StateSpaceModel,
)
from tests.support import ACCEL, REF, close, same

Y = np.array([1.0, 0, 1, 1, 0, 1])
outside = SimpleNamespace(value=0.1)


def decay(z):
    return outside.value * z


def build(noise):
    return StateSpaceModel([1.0], 1.0, decay, 0.1, same, lambda z: noise)


MODEL = build(1.0)


class Scaled(Family):
    def mean(self, xp, a):
        return a

    def variance(self, xp, a):
        return outside.value * xp.ones_like(a)

    def log_density(self, xp, y, a):
        return -((y - a) ** 2 / outside.value + xp.log(2 * np.pi * outside.value)) / 2


class Reaching(SigmaPoints):
    def rule(self, dimension):
        return UKF(1, 2, outside.value).rule(dimension)


def emit(random, mean, covariance):
    return outside.value + 0 * mean


def filtered(back, model=MODEL, method=EKF()):  # noqa: B008
    return back.filter(model, Y, method=method, keep="last").posterior.mean


def glm(family):
    return GLM(family, Gaussian(np.zeros(1), 1.0))


CALLS = {
    "filter": (lambda: filtered(ACCEL), lambda: filtered(REF)),
    "predict": (lambda: accel.predict(MODEL, EKF(), MODEL.prior).mean[0], lambda: outside.value),
    "forecast": (
        lambda: accel.forecast(MODEL, MODEL.prior, 1, method=EKF()).y.mean[0, 0],
        lambda: outside.value,
    ),
    "emit": (lambda: accel.simulate(MODEL, 1, seed=0, emit=emit)[1][0, 0], lambda: outside.value),
    "bank": (
        lambda: accel.filter_bank(build, EKF(), Y, settings=[1.0], keep="last").posterior.mean[0],
        lambda: filtered(REF),
    ),
    "family": (lambda: filtered(ACCEL, glm(Scaled())), lambda: filtered(REF, glm(Scaled()))),
    "rule": (
        lambda: filtered(ACCEL, glm(Bernoulli()), Reaching()),
        lambda: filtered(REF, glm(Bernoulli()), Reaching()),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_changed_value_changes_the_answer(name):
    found, expected = CALLS[name]
    for outside.value in (0.1, 0.99):
        close(found(), expected(), 1e-7)


def test_tuning_follows_a_changed_value():
    def walk(drift):
        return GLM(Bernoulli(), Gaussian(np.zeros(1), outside.value), RandomWalk(drift))

    y = np.repeat(Y, 5)
    for outside.value in (0.1, 5.0):
        tuned = accel.maximise_evidence(walk, {"drift": 0.1}, y, method=EKF())
        close(tuned.marginal_loglik, REF.filter(tuned.model, y, method=EKF()).marginal_loglik)


def test_new_arrays_and_new_function_objects_do_not_compile_again():
    compilations = accel.filtering.compiled_forward._cache_size

    def run(back, rate):
        move = lambda z: jax.nn.relu(np.array([rate]) * z)  # noqa: E731
        return filtered(back, StateSpaceModel([1.0], 1.0, move, 0.1, same, lambda z: 1.0), UKF())

    run(ACCEL, 0.1)
    before = compilations()
    close(run(ACCEL, 0.99), run(REF, 0.99))
    assert compilations() == before


def test_a_function_that_jax_cannot_trace_is_named():
    model = StateSpaceModel([1.0], 1.0, same, 0.1, np.sin, lambda z: jnp.ones(1))
    with pytest.raises(InputError, match=r"emission_mean_function: compute with jax\.numpy"):
        filtered(ACCEL, model)
