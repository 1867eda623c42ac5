"""Families at their limits: formulas that overflow, huge counts, and densities with two bends."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

import accel
import refimpl
from accel.model.arrays import JAX
from refimpl import Binomial, Family, InputError, NegativeBinomial, Poisson
from refimpl.model.arrays import NUMPY
from refimpl.model.errors import Status
from tests.extensions import Share
from tests.support import ACCEL, REF, Exponential, both, glm


@dataclass(frozen=True)
class Gamma(Exponential):
    """The family in docs/extending.md, whose exponential overflows below a = -700."""

    shape: float

    def variance(self, xp, a):
        return xp.exp(2 * a) / self.shape

    def log_density(self, xp, y, a):
        scaled = xp.log(self.shape * y) - a
        return self.shape * scaled - xp.exp(scaled) - xp.log(y) - xp.gammaln(self.shape)


@dataclass(frozen=True)
class Counting(Exponential):
    """A user's Poisson family, which holds its predictor within a limit."""

    limit: float = np.inf
    discrete = True

    def log_density(self, xp, y, a):
        a = xp.clip(a, -self.limit, self.limit)
        return y * a - xp.exp(a) - xp.gammaln(y + 1)


class ZeroInflated(Counting):
    def log_density(self, xp, y, a):
        counted = super().log_density(xp, y, a) + np.log(0.8)
        return xp.where(y == 0, xp.logaddexp(counted, np.log(0.2)), counted)


@dataclass(frozen=True)
class Located(Family):
    """y = location + a + scale z, where `shape(xp, z)` is z's log density, less a constant."""

    shape: object
    location: float = 0.0
    scale: float = 1.0

    def mean(self, xp, a):
        return self.location + a

    def variance(self, xp, a):
        return self.scale**2 * xp.ones_like(a)

    def log_density(self, xp, y, a):
        return self.shape(xp, (y - self.location - a) / self.scale)


HEAVY = {
    "Cauchy": lambda xp, z: -xp.log1p(z**2),
    "t, 4 degrees": lambda xp, z: -2.5 * xp.log1p(z**2 / 4),
    "t, 200 degrees": lambda xp, z: -100.5 * xp.log1p(z**2 / 200),
    "two peaks": lambda xp, z: xp.logaddexp(-((z - 1.3) ** 2) / 2, -((z + 1.3) ** 2) / 2),
    "outliers": lambda xp, z: xp.logaddexp(-(z**2) / 2, -(z**2) / 18 - 5),
}
LIGHT = {
    "normal": lambda xp, z: -(z**2) / 2,
    "Laplace": lambda xp, z: -abs(z),
    "logistic": lambda xp, z: -xp.softplus(z) - xp.softplus(-z),
    "clamped Gumbel": lambda xp, z: -z - xp.exp(xp.minimum(-z, 30)),
}
UNITS = [(0.0, 1.0), (1e6, 1e-3), (-40.0, 1e7), (0.0, 1e-8)]
REFUSAL = "log density must be concave in a"


def predict(family):
    """The cheapest call that validates an observed y."""
    with np.errstate(all="ignore"):
        return refimpl.Predictive(family, np.zeros(1), np.ones(1)).log_probability([1.0])


@both
def test_the_docs_gamma_family_under_a_vague_prior(back):
    run = back.filter(glm(Gamma(2.0), 1, 1e4), [0.001])
    assert run.posterior.mean[0] == pytest.approx(-6.637, abs=5e-4)


@both
@pytest.mark.parametrize(
    ("family", "y", "variance"),
    [(Gamma(50.0), 1e-9, 1e8), (Exponential(), 1e-3, 1e4), (Counting(), 1e5, 1.0)],
    ids=["overflow", "clamp", "count"],
)
def test_a_first_step_far_past_the_mode_is_taken_back(back, family, y, variance):
    a = np.log(y) + np.linspace(-5, 30, 200_001)
    weights = softmax(family.log_density(NUMPY, y, a) - a**2 / (2 * variance))
    mean = weights @ a
    sd = np.sqrt(weights @ (a - mean) ** 2)
    for job in ("filter", "ep") if back is REF else ("filter",):
        posterior = getattr(back, job)(glm(family, 1, variance), [y]).posterior
        assert posterior.mean[0] == pytest.approx(mean, abs=1e-4 * sd)
        assert posterior.variances[0] == pytest.approx(sd**2, rel=1e-4)


@pytest.mark.parametrize("name", HEAVY)
def test_a_density_that_is_not_log_concave_is_refused_in_any_units(name):
    for units in UNITS:
        with pytest.raises(InputError, match=REFUSAL):
            predict(Located(HEAVY[name], *units))


@both
@pytest.mark.parametrize("job", ["filter", "smooth", "laplace", "ep"])
def test_every_filter_and_fit_refuses_it(back, job):
    for family in (Located(HEAVY["Cauchy"]), ZeroInflated()):
        with pytest.raises(InputError, match=f"{type(family).__name__}: its {REFUSAL}"):
            getattr(back, job)(glm(family, 1), [1.0, 0.0])


def test_under_jit_it_is_a_fault_of_the_model():
    @jax.jit
    def status(degrees):
        family = Located(lambda xp, z: -degrees * xp.log1p(z**2 / degrees))
        return ACCEL.filter(glm(family, 1), degrees[None], method=refimpl.EKF()).status

    assert status(4.0) == Status.BAD_MODEL
    assert status(1e12) == Status.OK


def test_it_can_still_predict():
    model = glm(Located(HEAVY["Cauchy"], 3.0), 1)
    assert REF.predictive(model.family, model.prior, [[1.0]]).mean() == pytest.approx(3)


def test_log_concave_families_pass_though_they_clamp_or_overflow():
    located = [Located(shape, *units) for shape in LIGHT.values() for units in UNITS]
    for family in (*located, Exponential(), Gamma(0.1), Counting(), Counting(15.0)):
        predict(family)
    REF.filter(glm(Share(), 1), [0.3])


def test_intervals_of_many_trials_in_either_precision():
    a, trials = (x.ravel() for x in np.meshgrid([-14.0, -5, 0, 2, 9], [900, 3e3, 2e5, 2e7]))
    ends = stats.binom(trials.astype(int), expit(a)).ppf([[0.025], [0.975]])
    with jax.enable_x64(False):
        single = accel.Predictive(Binomial(), *np.float32([a, 0 * a, trials])).interval()
    double = refimpl.Predictive(Binomial(), a, 0 * a, trials).interval()
    slack = np.maximum(0.002 * (ends[1] - ends[0]), 1)
    assert np.all(abs(np.array([single, double]) - ends) <= slack)


@pytest.mark.parametrize("dispersion", [0, 1e-7, 1e-4, 2.0])
def test_the_tails_of_large_counts_in_either_precision(dispersion):
    a = np.array([0.0, 4, 8.5, 12, 16.75])
    family, law = Poisson(), stats.poisson(np.exp(a))
    if dispersion:
        family = NegativeBinomial(dispersion)
        law = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(a)))
    y = np.float32(law.ppf([[0.025], [0.975]]))
    with jax.enable_x64(False):
        single = _cdf(family, y, np.float32(a))
    exact = law.cdf(np.float64(y))
    # An error of 5e-4 moves an end by a quarter of 1% of the width.
    np.testing.assert_allclose(single, exact, rtol=0, atol=5e-4)
    np.testing.assert_allclose(family.cdf(NUMPY, np.float64(y), a), exact, rtol=0, atol=2e-6)


@jax.jit
def _cdf(family, y, a):
    return family.cdf(JAX, y, a)
