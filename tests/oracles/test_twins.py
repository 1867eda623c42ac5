"""A user's own rule runs in accel as it is, and their own integrator once it has a twin."""

from dataclasses import dataclass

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
    Gaussian,
    InputError,
    Integrator,
    Linearisation,
    Method,
    RandomWalk,
    Rule,
    SigmaPoints,
    Site,
)
from tests.support import ACCEL, REF, agree, base, both, close

Y, INPUTS = base(rows=30)
MODEL = GLM(Bernoulli(), Gaussian(np.zeros(3), 1.0))


@dataclass
class Spread(SigmaPoints):
    """Not frozen, so it has no hash, and its setting is an array that can change in place."""

    reach: np.ndarray

    def rule(self, dimension):
        return UKF(1.0, 0.0, self.reach[0] ** 2 - dimension).rule(dimension)


class Inflated(Integrator):
    """The EKF, with more noise."""

    def __init__(self, factor):
        self.factor = factor

    def linearise(self, moments, belief):
        slope, offset, noise = EKF().linearise(moments, belief)
        return Linearisation(slope, offset, self.factor * noise)


def inflated_twin(integrator, moments, belief):
    slope = jax.jacfwd(moments.mean)(belief.mean)
    offset = moments.mean(belief.mean) - slope @ belief.mean
    return Linearisation(slope, offset, integrator.factor * moments.covariance(belief.mean))


accel.register_twin(Inflated, inflated_twin)


def test_a_rule_is_compiled_once_and_follows_its_settings():
    rule, traces = Spread(np.array([1.5])), accel.filtering.compiled_forward._cache_size
    agree("filter", MODEL, Y, INPUTS, method=rule)
    compiled = traces()
    ACCEL.filter(MODEL, Y, INPUTS, method=Spread(np.array([1.5])))
    assert traces() == compiled
    rule.reach[0] = 3.0
    agree("filter", MODEL, Y, INPUTS, method=rule)


def test_a_twin_reads_its_integrators_present_attributes():
    integrator = Inflated(2.0)
    agree("filter", MODEL, Y, INPUTS, method=integrator)
    integrator.factor = 5.0
    agree("filter", MODEL, Y, INPUTS, method=integrator)


def test_banks_and_tuning_take_a_rule_that_has_no_hash():
    rule = Spread(np.array([1.5]))

    def build(drift):
        return GLM(Bernoulli(), Gaussian(np.zeros(1), 1.0), RandomWalk(drift))

    y = np.repeat([0.0, 1.0, 0.0], 10)
    tuned = accel.maximise_evidence(build, {"drift": 0.1}, y, method=rule)
    bank = accel.filter_bank(tuned.model, rule, y[None], keep="last")
    expected = REF.filter(tuned.model, y, method=rule).marginal_loglik
    close([tuned.marginal_loglik, bank.marginal_loglik[0]], [expected, expected])


class Untwinned(Inflated):
    def linearise(self, moments, belief):
        return EKF().linearise(moments, belief)


class OwnSite(UKF):
    def site(self, likelihood, predictor, iterations=1):
        return Site(np.array(1.0), likelihood.y)


class OwnMethod(Method):
    site = OwnSite.site


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Untwinned(1.0), r"register_twin\(Untwinned"),
        (OwnSite(), "no mirror of OwnSite.site"),
        (OwnMethod(), "no mirror of OwnMethod.site"),
    ],
)
def test_what_accel_cannot_mirror_is_refused_by_name(method, message):
    assert np.isfinite(REF.filter(MODEL, Y, INPUTS, method=method).posterior.mean).all()
    with pytest.raises(InputError, match=message):
        ACCEL.filter(MODEL, Y, INPUTS, method=method)


def test_a_twin_of_the_wrong_shape_is_refused():
    class Flat(Inflated):
        pass

    accel.register_twin(Flat, lambda *_: Linearisation(jnp.ones(1), jnp.ones(1), jnp.ones((1, 1))))
    with pytest.raises(InputError, match=r"Flat must linearise .* \(m, 1\)"):
        ACCEL.filter(MODEL, Y, INPUTS, method=Flat(1.0))
    with pytest.raises(InputError, match="a subclass of Integrator"):
        accel.register_twin(Flat(1.0), inflated_twin)


@both
@pytest.mark.parametrize(
    ("points", "weights", "message"),
    [
        ([[-1.0], [1.0]], [0.5, 0.6], "weights must sum to 1"),
        ([[0.0], [2.0]], [0.5, 0.5], "a mean of 0"),
        ([[-2.0], [2.0]], [0.5, 0.5], "a covariance of I"),
        ([-1.0, 1.0], [0.5, 0.5], "has shapes"),
    ],
)
def test_a_rule_that_is_no_standard_normal_is_refused(back, points, weights, message):
    class Wrong(SigmaPoints):
        def rule(self, dimension):
            return Rule(np.array(points), np.array(weights), np.array(weights))

    with pytest.raises(InputError, match=message):
        back.filter(MODEL, Y, INPUTS, method=Wrong())
