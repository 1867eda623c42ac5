"""Models, data and comparisons that the tests share. Shapes are few, so JAX compiles little."""

from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.special import expit

import accel
import refimpl
from refimpl import GLM, Family, Gaussian, StateSpaceModel

REFERENCE = Path(__file__).parent / "reference"
ROWS, COLUMNS = 40, 3

randoms = st.integers(0, 2**32).map(np.random.default_rng)


class Reference:
    """refimpl under the same calls as `Mirror`."""

    xp = np
    forecast = staticmethod(refimpl.forecast)
    simulate = staticmethod(refimpl.simulate)
    predictive = staticmethod(refimpl.posterior_predictive)
    sample_predictive = staticmethod(refimpl.sample_predictive)

    def filter(self, model, y, inputs=None, method=None, iterations=1, replay=0, **options):
        run = refimpl.ConditionalMomentsFilter(model, method, iterations, replay)
        return run.filter(y, inputs, **options)

    def smooth(self, model, y, inputs=None, method=None, iterations=1, **options):
        run = refimpl.ConditionalMomentsFilter(model, method, iterations)
        return run.smooth(y, inputs, **options)

    def paths(self, model, y, inputs=None, method=None, **options):
        return refimpl.ConditionalMomentsFilter(model, method).sample_paths(y, inputs, **options)

    def laplace(self, model, y, inputs=None, max_iterations=200, **options):
        fit = refimpl.LaplaceApproximation(model, max_iterations=max_iterations)
        return fit.fit(y, inputs, **options)

    def ep(self, model, y, inputs=None, max_iterations=300, **options):
        fit = refimpl.ExpectationPropagation(model, max_iterations=max_iterations)
        return fit.fit(y, inputs, **options)


class Mirror:
    xp = jax.numpy
    forecast = staticmethod(accel.forecast)
    simulate = staticmethod(accel.simulate)
    predictive = staticmethod(accel.posterior_predictive)
    sample_predictive = staticmethod(accel.sample_predictive)
    laplace = staticmethod(accel.laplace_approximation)
    ep = staticmethod(accel.expectation_propagation)

    def filter(self, model, y, inputs=None, method=None, **options):
        return accel.conditional_moments_filter(model, method, y, inputs, **options)

    def smooth(self, model, y, inputs=None, method=None, **options):
        return accel.conditional_moments_smoother(model, method, y, inputs, **options)

    def paths(self, model, y, inputs=None, method=None, **options):
        return accel.sample_paths(model, method, y, inputs, **options)


REF, ACCEL = Reference(), Mirror()
both = pytest.mark.parametrize("back", [REF, ACCEL], ids=["refimpl", "accel"])


@dataclass(frozen=True)
class Exponential(Family):
    """A user's family, with nothing but the three required formulas."""

    def mean(self, xp, a):
        return xp.exp(a)

    def variance(self, xp, a):
        return xp.exp(2 * a)

    def log_density(self, xp, y, a):
        return -a - y * xp.exp(xp.minimum(-a, 200))


def close(actual, expected, tolerance=1e-9):
    """Every array in two trees matches, relative to 1 or to the array's largest entry."""
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        scale = max(1, np.max(np.abs(theirs), initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=False)


def numbers(result):
    """A result's numbers, whichever form its belief is in."""
    skipped = ("posterior", "status", "iterations")
    fields = {name: value for name, value in vars(result).items() if name not in skipped}
    return fields | {"mean": result.posterior.mean, "covariance": result.posterior.covariance}


def agree(job, model, *data, tolerance=1e-9, **options):
    ours, theirs = (getattr(back, job)(model, *data, **options) for back in (ACCEL, REF))
    close(numbers(ours), numbers(theirs), tolerance)


def covariance(random, size, scale=1.0):
    mix = random.standard_normal((size, size + 2))
    return scale * mix @ mix.T / (size + 2)


def glm(family, size, variance=1.0, dynamics=None):
    return GLM(family, Gaussian(np.zeros(size), variance), dynamics or refimpl.Static())


def random_glm(random, family, dynamics=None, scale=1.0, rows=ROWS, columns=COLUMNS, **options):
    """A model, and y drawn from it with some rows missing."""
    size = columns * int(np.prod(family.predictor_shape))
    prior = Gaussian(0.3 * random.standard_normal(size), covariance(random, size, scale))
    inputs = random.standard_normal((rows, columns)) / columns**0.5
    weights = Gaussian(0.7 * random.standard_normal(size), 0.0)
    y = refimpl.sample_predictive(family, weights, inputs, seed=random, **options)[1][0]
    y = np.where(random.random(rows) < 0.1, np.nan, y)
    return GLM(family, prior, dynamics or refimpl.Static()), y, inputs


def base(rows=1000, seed=0, weights=(-0.5, 1, 2)):
    """y and the inputs of an ordinary logistic regression."""
    random = np.random.default_rng(seed)
    inputs = np.column_stack([np.ones(rows), random.standard_normal((rows, 2))])
    return 1.0 * (random.random(rows) < expit(inputs @ weights)), inputs


def two_clusters():
    table = np.loadtxt(REFERENCE / "two_clusters.csv", delimiter=",", skiprows=1)
    return table[:, 2], np.column_stack([np.ones(len(table)), table[:, :2]])


def worst(belief, answer):
    """The furthest weight from the answer, in the answer's standard deviations."""
    return np.max(abs(belief.mean - answer.mean) / np.sqrt(answer.variances))


def namespace(array):
    return np if isinstance(array, np.ndarray | np.generic) else jax.numpy


def same(state, *inputs):
    return state


def chance(weights, x):
    return 1 / (1 + namespace(weights).exp(-weights @ x))


def chance_variance(weights, x):
    return chance(weights, x) * chance(-weights, x)


def chance_density(y, weights, x):
    return -namespace(weights).logaddexp(0, (1 - 2 * y) * (weights @ x))


def logistic(size=3, drift=1e-8, variance=1.0):
    """Logistic regression by its conditional moments."""
    functions = chance, chance_variance, chance_density
    return StateSpaceModel(np.zeros(size), variance, same, drift, *functions)


def _bent(z, u):
    return u[:3] @ z + 0.2 * namespace(z).sin(z)


def _bent_jacobian(z, u):
    return u[:3] + 0.2 * namespace(z).diag(namespace(z).cos(z))


def _seen(z, u):
    return namespace(z).tanh(u[3:] @ z)


def _seen_jacobian(z, u):
    return (1 - _seen(z, u) ** 2)[:, None] * u[3:]


def _seen_noise(z, u):
    return (0.2 + 0.1 * _seen(z, u)[0] ** 2) * np.array([[1, 0.3], [0.3, 1]])


def _seen_density(y, z, u):
    return -namespace(z).nansum((y - _seen(z, u)) ** 2) / 0.4


def nonlinear(random, rows=12):
    """A nonlinear model with 3 states and 2 outputs, whose matrices arrive in its inputs."""
    noise = np.array([covariance(random, 3, 0.05) for _ in range(rows)])
    prior = random.standard_normal(3) / 2, covariance(random, 3, 0.5)
    functions = _seen, _seen_noise, _seen_density, _bent_jacobian, _seen_jacobian
    inputs = 0.4 * random.standard_normal((rows, 5, 3))
    y = np.where(random.random((rows, 2)) < 0.2, np.nan, 0.5 * random.standard_normal((rows, 2)))
    return StateSpaceModel(*prior, _bent, noise, *functions), y, inputs
