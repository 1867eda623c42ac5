"""Models, data and comparisons that the tests share. Shapes are few, so JAX compiles little."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.special import expit

import accel
import refimpl
from accel.testing.comparisons import assert_close, assert_same_gaussian, assert_same_result
from accel.testing.problems import regressions
from accel.testing.state_space import Parts, bending_model, state_space_problems
from accel.testing.strategies import filler
from refimpl import GLM, Family, Gaussian, StateSpaceModel

REFERENCE = Path(__file__).parent / "reference"


def sizes(usual, *others):
    """Sizes that each cost a compilation, so that only the thorough profile draws the others."""
    if os.environ.get("HYPOTHESIS_PROFILE") == "thorough":
        return st.sampled_from(sorted([usual, *others]))
    return st.just(usual)


ROWS, COLUMNS = sizes(40, 2), sizes(3, 1)
ANY_ROWS = st.integers(1, 40)  # for refimpl, and for accel's filter when it keeps no covariances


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


def close(actual, expected, tolerance=1e-9, scale=None):
    """Every array in two trees matches, relative to its largest entry unless there is a `scale`."""
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    assert len(actual) == len(expected) > 0
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert_close(ours, theirs, tolerance, f"array {index}", scale)


def glms(family, rows=ROWS, columns=COLUMNS, units=4, **drawn):
    """`regressions`, by default in the usual shapes and with columns in very different units."""
    return regressions(family, rows, columns, units=units, **drawn)


def state_spaces(rows=None, states=None, noise_by_row=True, **drawn):
    """`state_space_problems`, by default in the usual shapes."""
    shape = sizes(5, 1, 12) if rows is None else rows, COLUMNS if states is None else states
    return state_space_problems(*shape, noise_by_row=noise_by_row, **drawn)


def thinned(problem):
    """The problem with zeros in about 4 of every 10 inputs."""
    is_kept = filler(*problem.inputs.shape, stream=6) < 0.25
    return replace(problem, inputs=problem.inputs * is_kept)


def tolerance_for(problem, rounding=1e-15):
    """How far rounding may take two right answers apart, in posterior standard deviations.

    A covariance is rounded at the scale of the prior's, and then compared at the posterior's. That
    magnifies the error by the prior's condition number, times the most that the rows can shrink it.
    """
    model, y, inputs = problem.data
    prior = model.prior.covariance
    sds = np.sqrt(prior.diagonal())
    if isinstance(model, GLM):
        designs = [model.design(x) for x in inputs]
        variances = np.array([np.sum(x @ prior * x) for x in designs])
        # No family's curvature is much above 1, or the count where there is one.
        curvatures = problem.options.get("weights", 1) * (1 + abs(np.nan_to_num(y)))
        shrinkage = 1 + variances @ curvatures
    else:
        noises = [Parts.of(u, len(prior)).noise for u in inputs]
        shrinkage = 1 + np.sum(prior.trace() / np.linalg.eigvalsh(noises)[:, 0])
    return 1e-9 + rounding * np.linalg.cond(prior / np.outer(sds, sds)) * shrinkage


def solve(back, job, problem, **settings):
    return getattr(back, job)(*problem.data, **problem.options, **settings)


def agree(job, model, *data, tolerance=1e-9, **options):
    """The back ends give the same result, in every number that it holds."""
    ours, theirs = (getattr(back, job)(model, *data, **options) for back in (ACCEL, REF))
    assert_same_result(ours, theirs, tolerance)


def agree_on(job, problem, tolerance=None, **settings):
    """`agree` on a drawn problem, by default as closely as its conditioning allows."""
    tolerance = tolerance or tolerance_for(problem)
    agree(job, *problem.data, tolerance=tolerance, **problem.options, **settings)


def assert_same_predictions(ours, theirs, tolerance):
    """Two `Predictive`s have the same law for each row's predictor."""
    laws = (Gaussian(each.predictor_means, each.predictor_variances) for each in (ours, theirs))
    assert_same_gaussian(*laws, tolerance, "the predictor")


def member_of(stacked, index):
    """One member of a bank, or of anything else whose arrays are stacked along a first axis."""
    return jax.tree.map(lambda array: np.asarray(array)[index], stacked)


def covariance(random, size, scale=1.0):
    mix = random.standard_normal((size, size + 2))
    return scale * mix @ mix.T / (size + 2)


def glm(family, size, variance=1.0, dynamics=None):
    return GLM(family, Gaussian(np.zeros(size), variance), dynamics or refimpl.Static())


def example_glm(family, dynamics=None, rows=40, columns=3):
    """One fixed model, y drawn from it with some rows missing, and the inputs."""
    random = np.random.default_rng(0)
    size = columns * int(np.prod(family.predictor_shape))
    prior = Gaussian(0.3 * random.standard_normal(size), covariance(random, size))
    inputs = random.standard_normal((rows, columns)) / columns**0.5
    weights = Gaussian(0.7 * random.standard_normal(size), 0.0)
    y = refimpl.sample_predictive(family, weights, inputs, seed=random)[1][0]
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


def nonlinear(random, rows=12):
    """One nonlinear model with 3 states and 2 outputs, its y and its inputs.

    reference/nonlinear_smoother.json has the answers for seed 0, so the draws keep their order.
    """
    drifts = np.array([covariance(random, 3, 0.05) for _ in range(rows)])
    prior = Gaussian(random.standard_normal(3) / 2, covariance(random, 3, 0.5))
    matrices = 0.4 * random.standard_normal((rows, 5, 3))
    y = np.where(random.random((rows, 2)) < 0.2, np.nan, 0.5 * random.standard_normal((rows, 2)))
    noise = 0.2 * np.array([[1, 0.3], [0.3, 1]])
    inputs = np.array([Parts(each[:3], each[3:], noise, 1.0).packed() for each in matrices])
    return bending_model(prior, drifts), y, inputs
