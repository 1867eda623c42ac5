"""The estimators' kernel gives what the reference gives: its sites, its filters and its means."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

import refimpl
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.kernel import elementary, vectors
from cmgf.kernel.buffers import records_of
from cmgf.kernel.layout import ABSORB, SCORE
from cmgf.kernel.rules import noise_of, rule_for, site_matcher
from cmgf.learning.binding import Batch, encoding_of
from cmgf.learning.state import Drift
from refimpl import (
    GLM,
    Bernoulli,
    Binomial,
    Categorical,
    DiagonalGaussian,
    Gaussian,
    LowRankGaussian,
    NegativeBinomial,
    Normal,
    Poisson,
    Predictive,
    RandomWalk,
    Static,
)
from refimpl.model.arrays import NUMPY
from refimpl.model.rows import Likelihood, Rows
from refimpl.tilted.matching import match_moments
from tests.support import REF, Exponential, close, covariance, randoms

SCALAR = [Bernoulli(), Binomial(5), Poisson(), NegativeBinomial(0.4), Normal(0.7)]
FAMILIES = [*SCALAR, Categorical(3)]
ROWS = 24
powers = st.floats(-6, 4)


def drawn(random, family, inputs):
    """Observations of the family under random weights."""
    if isinstance(family, Exponential):
        return random.exponential(size=len(inputs))
    size = inputs.shape[1] * math.prod(family.predictor_shape)
    weights = Gaussian(random.standard_normal(size) / math.sqrt(inputs.shape[1]), 0.0)
    return refimpl.sample_predictive(family, weights, inputs, seed=random)[1][0]


def predictors(random, family, scale, rows=8):
    """Means and variances of some rows' predictors, the variances of about this scale."""
    means = 3 * random.standard_normal((rows, *family.predictor_shape))
    if not family.predictor_shape:
        return means, scale * random.lognormal(size=rows)
    return means, np.array([covariance(random, means.shape[1], scale) for _ in range(rows)])


def trials_of(family, rows):
    return np.full(rows, float(family.trials)) if isinstance(family, Binomial) else None


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("family", [*FAMILIES, Categorical(7)], ids=repr)
@given(randoms, powers)
def test_sites(family, weighted, random, power):
    means, variances = predictors(random, family, 10.0**power)
    y = drawn(random, family, np.ones((len(means), 1)))
    weights = random.choice([0.1, 1, 4], len(y)) if weighted else None
    rows = Rows(y, weights=weights, trials=trials_of(family, len(y)))
    wanted = match_moments(Likelihood.of(NUMPY, family, rows), means, variances)
    close(site_matcher(family, rows)(means, variances), wanted, 1e-8)


@pytest.mark.parametrize("family", [*FAMILIES, Categorical(20)], ids=repr)
@given(randoms, st.floats(-6, 1))
def test_means_of_y(family, random, power):
    means, variances = predictors(random, family, 10.0**power)
    rows = Rows(np.zeros(len(means)), trials=trials_of(family, len(means)))
    records = records_of(rows, family, np.array([noise_of(family)]))
    records.means.flat, records.variances.flat = means, variances
    rule_for(family, weighted=False).expect(records, 0, len(rows), math.nan)
    wanted = Predictive(family, means, variances).mean()
    np.testing.assert_allclose(records.expected.reshape(wanted.shape), wanted, rtol=1e-9)


def at_the_prior(family, form, variance, columns):
    """An estimator that has learnt nothing, and its prior as the reference takes it."""
    parameters = {"prior_variance": variance, "covariance": form, "fit_intercept": False}
    if family.predictor_shape:
        estimator, classes = OnlineClassifier(**parameters), range(family.predictor_shape[0])
    else:
        estimator, classes = OnlineRegressor(family, **parameters), None
    estimator.partial_fit(np.zeros((0, columns)), [], classes)
    means = np.zeros(estimator.n_weights_)
    if form == "dense":
        return estimator, Gaussian(means, variance)
    parts = means, np.full(len(means), variance)
    return estimator, DiagonalGaussian(*parts) if form == "diagonal" else LowRankGaussian(
        *parts, form
    )


def assert_same_filter(random, family, form, variance, rate, inputs, weights, tolerance):
    """Run the kernel's loop alone, with no upkeep, beside the reference. Returns its last form."""
    (count, columns), y = inputs.shape, drawn(random, family, inputs)
    estimator, prior = at_the_prior(family, form, variance, columns)
    state, gaps = estimator._learner.state, np.append(0, random.random(count - 1))
    drift, dynamics = Drift(np.array([rate])), RandomWalk(rate) if rate else Static()
    if rate and form == "dense":
        root = random.standard_normal((columns, columns))
        drift = Drift(drift.rates, root)
        dynamics = RandomWalk(rate * np.kron(np.eye(state.response.blocks), root.T @ root))
    options = {"weights": weights, "times": np.cumsum(gaps)}
    run = REF.filter(GLM(family, prior, dynamics), y, inputs, keep="predictions", **options)

    cells = sparse.csr_array(inputs) if form == "diagonal" else inputs
    batch = Batch(state, Rows(y, cells, None, weights, trials_of(family, count), gaps))
    batch.run(state, encoding_of(state), drift, 0, count, ABSORB | SCORE)

    ours, theirs, records = estimator.posterior_, run.posterior, batch.records
    sds = np.sqrt(theirs.variances)
    close(ours.mean / sds, theirs.mean / sds, tolerance)
    close(ours.covariance / np.outer(sds, sds), theirs.covariance / np.outer(sds, sds), tolerance)
    close(records.means.ravel(), run.predictor_means.ravel(), tolerance)
    close(records.variances.ravel(), run.predictor_variances.ravel(), tolerance)
    close(records.log_probabilities.sum(), run.marginal_loglik, tolerance)
    return state.beliefs.form


@pytest.mark.parametrize("form", ["dense", "diagonal", 2])
@pytest.mark.parametrize("family", [*FAMILIES, Exponential()], ids=repr)
@given(randoms, st.sampled_from([0.0, 0.02]), st.sampled_from([2, 5, 19]), st.booleans())
def test_filters(family, form, random, rate, columns, weighted):
    inputs = random.standard_normal((ROWS, columns)) * (random.random((ROWS, columns)) < 0.7)
    weights = random.choice([0, 0.5, 1, 3], ROWS) if weighted else None
    variance = 10.0 ** random.uniform(-2, 1)
    assert_same_filter(random, family, form, variance, rate, inputs, weights, 1e-8)


@pytest.mark.parametrize("rate", [0.0, 1e-3])
@given(randoms)
def test_a_covariance_that_would_lose_its_digits_goes_on_as_a_square_root(rate, random):
    inputs = random.standard_normal((ROWS, 3))
    form = assert_same_filter(random, Normal(1e-4), "dense", 1e12, rate, inputs, None, 1e-6)
    assert form == "square_root"


@numba.njit
def _elementary(x):
    return elementary.exp(x), elementary.erfcx(abs(x))


def test_exp_and_erfcx():
    magnitudes = np.append(0, np.geomspace(1e-12, 700, 2000))
    x = np.concatenate([magnitudes, -magnitudes])
    found = np.array([_elementary(each) for each in x])
    np.testing.assert_allclose(found[:, 0], np.exp(x), rtol=1e-15)
    np.testing.assert_allclose(found[:, 1], special.erfcx(abs(x)), rtol=1e-13)


@numba.njit
def _vector_loops(short, long, added, scaled):
    vectors.add_scaled(added, 3.0, short)
    vectors.set_scaled(scaled, 3.0, short)
    return vectors.dot(short, long)


@pytest.mark.parametrize("length", range(25))
def test_the_vector_loops_take_every_element_and_no_more(length):
    long = np.arange(1.0, 30)
    short, added, scaled = long[:length] ** 2, long.copy(), long.copy()
    assert _vector_loops(short, long, added, scaled) == short @ long[:length]
    assert added.tolist() == [*(long[:length] + 3 * short), *long[length:]]
    assert scaled.tolist() == [*(3 * short), *long[length:]]
