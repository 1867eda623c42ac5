"""Every matrix product asks for full precision, which is not a GPU's default for float32."""

import re
from dataclasses import dataclass

import jax
import numpy as np
import pytest

import accel
import refimpl
from refimpl import EKF, GLM, UKF, Categorical, Gaussian, Normal, components

ONES, IDENTITY = np.ones(2), np.eye(2)


@dataclass(frozen=True)
class Multiplying(refimpl.Family):
    """A user's normal family, with a matrix product in every formula."""

    def mean(self, xp, a):
        return xp.stack([a, a], axis=-1) @ (ONES / 2)

    def variance(self, xp, a):
        return 1 + 0 * self.mean(xp, a)

    def log_density(self, xp, y, a):
        return -((y - self.mean(xp, a)) ** 2 + np.log(2 * np.pi)) / 2

    def cdf(self, xp, y, a):
        return xp.ndtr(y - self.mean(xp, a))

    def sample(self, xp, random, a):
        return self.mean(xp, a) + random.standard_normal(a.shape)


def belief(x):
    return Gaussian(x[0], x)


def regression(x):
    return GLM(Multiplying(), Gaussian(x[0], 1.0))


def general(x):
    def move(z, u):
        return IDENTITY @ z

    return refimpl.StateSpaceModel(x[0], 1.0, move, 0.1, lambda z, u: z @ u, lambda z, u: 1.0)


def predictive(x):
    return accel.Predictive(Multiplying(), x[0], x[1])


# Each takes a traced matrix (2, 2).
CALLS = {
    "conditional_moments_filter": lambda f, x: f(general(x), EKF(), ONES, x),
    "conditional_moments_smoother": lambda f, x: f(general(x), UKF(), ONES, x),
    "sample_paths": lambda f, x: f(general(x), EKF(), ONES, x, seed=0),
    "predict": lambda f, x: f(general(x), EKF(), belief(x), ONES),
    "update": lambda f, x: f(GLM(Categorical(2), belief(x)), EKF(), belief(x), x[0]),
    "forecast": lambda f, x: f(general(x), belief(x), 2, x, method=EKF()),
    "simulate": lambda f, x: f(general(x), 2, x, seed=0),
    "laplace_approximation": lambda f, x: f(regression(x), ONES, x).posterior.covariance,
    "expectation_propagation": lambda f, x: f(GLM(Normal(), Gaussian(x[0], 1.0)), ONES, x),
    "posterior_predictive": lambda f, x: f(Multiplying(), belief(x), x),
    "sample_predictive": lambda f, x: f(Multiplying(), belief(x), x, seed=0),
    "filter_bank": lambda f, x: f(general(x), EKF(), ONES[None], x[None]),
    "smoother_bank": lambda f, x: f(general(x), EKF(), ONES[None], x[None]),
}
OTHERS = {
    "mean": lambda x: predictive(x).mean(),
    "variance": lambda x: predictive(x).variance(),
    "log_probability": lambda x: predictive(x).log_probability(ONES),
    "mean_interval": lambda x: predictive(x).mean_interval(),
    "interval": lambda x: predictive(x).interval(),
    "sample": lambda x: predictive(x).sample(0),
    "root": lambda x: refimpl.SquareRootGaussian(ONES, x).covariance,
    "low rank": lambda x: refimpl.LowRankGaussian(ONES, ONES, 2, x).covariance,
    "components": lambda x: components.combine(components.trend(*x[0])).covariance,
    "gradient": jax.grad(lambda x: accel.predict(general(x), UKF(), belief(x), ONES).mean[0]),
}


def assert_full_precision(function):
    program = str(jax.make_jaxpr(function)(IDENTITY))  # it shows the programs inside it too
    products = re.findall(r"dot_general\[(.*?)\]\s", program, re.DOTALL)
    assert products
    highest = "precision=(Precision.HIGHEST, Precision.HIGHEST)"
    assert [product for product in products if highest not in product] == []


@pytest.mark.parametrize("name", CALLS)
def test_in_every_public_call(name):
    assert_full_precision(lambda x: CALLS[name](getattr(accel, name), x))


@pytest.mark.parametrize("name", OTHERS)
def test_in_what_users_compute_from_results(name):
    assert_full_precision(OTHERS[name])


def test_no_public_call_is_left_out():
    functions = {name for name in accel.__all__ if name.islower()}
    assert functions - set(CALLS) == {"adaptive_filter", "maximise_evidence", "register_twin"}


@pytest.mark.parametrize("job", ["adaptive_filter", "maximise_evidence"])
def test_in_the_calls_that_cannot_be_traced(job):
    class Probe(Normal):
        def checked(self, inspector):
            assert_full_precision(lambda x: x @ x)
            raise StopIteration

    model = GLM(Probe(), Gaussian(np.zeros(1), 1.0))
    arguments = (model, None) if job == "adaptive_filter" else (lambda: model, {})
    with pytest.raises(StopIteration):
        getattr(accel, job)(*arguments, ONES)
