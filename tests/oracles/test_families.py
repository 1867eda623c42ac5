"""Shared formulas, which agreement cannot check, against SciPy, autodiff and exact integrals."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, ndtr

import accel.methods
import refimpl
import refimpl.tilted.matching
from accel.model.arrays import JAX
from cmgf.accuracy import divergence, exact_by_sampling
from refimpl import (
    GLM,
    Bernoulli,
    Binomial,
    Categorical,
    Gaussian,
    NegativeBinomial,
    Normal,
    Poisson,
)
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY
from refimpl.model.likelihood import Likelihood
from refimpl.model.rows import Rows
from tests.support import REF, REFERENCE, both, close, covariance

LAWS = [
    (Bernoulli(), lambda a: stats.bernoulli(expit(a)), [0, 1]),
    (Binomial(7.0, "probit"), lambda a: stats.binom(7, ndtr(a)), [0, 3, 7]),
    (Poisson(), lambda a: stats.poisson(np.exp(a)), [0, 1, 9, 300]),
    (NegativeBinomial(0.5), lambda a: stats.nbinom(2, expit(np.log(2) - a)), [0, 1, 40]),
    (Normal(2.0), lambda a: stats.norm(a, 2**0.5), [-3, 0.5]),
]
each_law = pytest.mark.parametrize(
    ("family", "law", "values"), LAWS, ids=[repr(x[0]) for x in LAWS]
)


def log_density(law, y):
    return law.logpmf(y) if hasattr(law.dist, "logpmf") else law.logpdf(y)


@each_law
def test_formulas_match_scipy_and_autodiff(family, law, values):
    a, y = (grid.ravel() for grid in np.meshgrid(np.linspace(-4, 4, 9), np.array(values, float)))
    close([family.mean(NUMPY, a), family.variance(NUMPY, a)], list(law(a).stats("mv")))
    close(family.log_density(NUMPY, y, a), log_density(law(a), y), 1e-12)
    close(family.cdf(NUMPY, y, a), law(a).cdf(y))
    score = jax.grad(lambda a, y: family.log_density(JAX, y, a))
    slope = jax.grad(lambda a: family.mean(JAX, a))
    automatic = jax.jit(jax.vmap(lambda a, y: (score(a, y), -jax.grad(score)(a, y), slope(a))))(
        a, y
    )
    close(
        (family.score(NUMPY, y, a), family.curvature(NUMPY, y, a), family.mean_slope(NUMPY, a)),
        automatic,
    )


def test_softmax_formulas_match_autodiff():
    family, a, y = Categorical(3), np.array([0.3, -1.0, 2.0]), np.float64(1)
    close(
        family.log_density(NUMPY, y, a),
        stats.multinomial(1, family.mean(NUMPY, a)).logpmf([0, 1, 0]),
    )
    close(family.score(NUMPY, y, a), jax.jit(jax.grad(lambda a: family.log_density(JAX, y, a)))(a))
    close(
        family.curvature(NUMPY, y, a),
        -jax.jit(jax.hessian(lambda a: family.log_density(JAX, y, a)))(a),
    )


def by_reference(family, rows, mean, variance):
    return refimpl.tilted.matching.match_moments(Likelihood.of(NUMPY, family, rows), mean, variance)


def by_reference_row_by_row(family, rows, mean, variance):
    results = [by_reference(family, rows[t], mean[t], variance[t]) for t in range(len(rows))]
    return jax.tree.map(lambda *values: np.array(values), *results)


@jax.jit
def by_mirror(family, rows, mean, variance):
    return accel.methods.sites(family, rows, refimpl.Predictor(mean, variance))


@pytest.mark.parametrize("rule", [by_reference, by_reference_row_by_row, by_mirror])
@pytest.mark.parametrize(
    ("name", "family"),
    [("bernoulli", Bernoulli()), ("bernoulli", Binomial()), ("poisson", Poisson())],
)
def test_tilted_moments_match_sixty_digit_quadrature(rule, name, family):
    table = np.genfromtxt(REFERENCE / f"tilted_{name}.csv", delimiter=",", names=True)
    m, v, y = (table[column].copy() for column in "mvy")
    (precision, shift), log_z = rule(family, Rows(y), m, v)
    spread = 1 + precision * v
    np.testing.assert_allclose(log_z, table["logZ"], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(v / spread, table["var"], rtol=1e-6)
    assert np.all(abs((m + v * shift) / spread - table["mean"]) <= 1e-6 * np.sqrt(table["var"]))


@each_law
@pytest.mark.parametrize(
    ("mean", "variance", "weight"), [(-3, 0.03, 1), (2, 9, 0.2), (-20, 900, 30)]
)
def test_other_families_and_weights_match_a_dense_grid(family, law, values, mean, variance, weight):
    for y in values:
        run = REF.filter(GLM(family, Gaussian([mean], variance)), [y], weights=weight)
        centre, sd = run.posterior.mean[0], run.posterior.variances[0] ** 0.5
        a = centre + sd * np.linspace(-25, 25, 50_001)
        logs = weight * family.log_density(NUMPY, y + 0.0, a) + stats.norm.logpdf(
            a, mean, variance**0.5
        )
        density = np.exp(logs - run.marginal_loglik)
        moments = [integrate.simpson(density * ((a - centre) / sd) ** k, x=a) for k in range(3)]
        close(moments, [1, 0, 1], 1e-6, scale=1)


@pytest.mark.parametrize(("variance", "limit"), [(0.1, 1e-4), (1, 2e-3), (10, 0.05)])
def test_the_softmax_rule_is_close_to_sampling(variance, limit):
    random = np.random.default_rng(0)
    model = GLM(
        Categorical(10), Gaussian(random.standard_normal(10), covariance(random, 10, variance))
    )
    run = REF.filter(model, [3])
    exact, log_z, _ = exact_by_sampling(model, [3], np.ones((1, 1)), model.prior, 2**15)
    assert divergence(exact, run.posterior) < limit
    assert run.marginal_loglik == pytest.approx(log_z, abs=0.02 * variance**0.5)


@both
@each_law
def test_predictive_distributions_match_their_own_samples(back, family, law, values):
    belief, inputs = Gaussian(np.array([0.5, 1.0]), 0.2), np.array([[1.0, -1], [1, 1]])
    predictive = REF.predictive(family, belief, inputs)
    means, joint = back.sample_predictive(family, belief, inputs, seed=0, count=40_000)
    close(means.mean(axis=0), predictive.mean(), 0.02)
    close(np.quantile(means, [0.05, 0.95], axis=0), np.array(predictive.mean_interval(0.9)), 0.03)
    low, high = predictive.interval(0.9)
    assert np.all(np.mean(joint < low, axis=0) < 0.055) and np.all(
        np.mean(joint <= low, axis=0) > 0.045
    )
    assert np.all(np.mean(joint > high, axis=0) < 0.055) and np.all(
        np.mean(joint >= high, axis=0) > 0.045
    )
    close(joint.var(axis=0), predictive.variance(), 0.1)


@both
def test_class_probabilities_match_samples(back):
    belief = Gaussian(np.array([0.0, 1, -1]), covariance(np.random.default_rng(0), 3))
    predictive = back.predictive(Categorical(3), belief, np.ones((1, 1)))
    counts = np.bincount(np.ravel(predictive.sample(0, 40_000)).astype(int))
    close(counts / 40_000, predictive.mean()[0], 0.01)


@both
def test_probabilities_of_many_classes_match_samples(back):
    random = np.random.default_rng(0)
    belief, inputs = Gaussian(random.standard_normal(20), covariance(random, 20)), np.ones((1, 1))
    sampled, _ = REF.sample_predictive(Categorical(20), belief, inputs, seed=0, count=50_000)
    close(back.predictive(Categorical(20), belief, inputs).mean(), sampled.mean(0), 0.003, scale=1)


@both
def test_quantiles_of_large_counts(back):
    known = Gaussian(np.ones(1), 0.0)
    low, high = back.predictive(Poisson(), known, np.log([[30.0], [1e6]])).interval()
    assert np.array_equal([low, high], stats.poisson([30, 1e6]).interval(0.95))


@pytest.mark.parametrize("variance", [0.004, 0.03, 0.08, 0.5])
def test_each_rule_for_a_counts_distribution_matches_a_dense_grid(variance):
    predictive = refimpl.Predictive(Poisson(), np.full(30, 2.0), np.full(30, variance))
    order = quadrature.CDF_ORDERS[predictive._tiers(NUMPY, predictive.mean())[0]]
    y, z = np.arange(30.0), np.linspace(-9, 9, 2001)
    below = stats.poisson.cdf(y[:, None], np.exp(2 + variance**0.5 * z))
    close(predictive._cdf(NUMPY, y, order), integrate.simpson(below * stats.norm.pdf(z), x=z), 1e-6)
