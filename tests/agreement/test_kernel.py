"""The estimators' kernel gives what the reference gives: its sites, its filters and its means."""

import math
from dataclasses import replace
from functools import partial

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

from accel.testing import strategies
from accel.testing.comparisons import assert_same_gaussian, assert_same_log_probability
from accel.testing.problems import Observer, observations
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.kernel import elementary, vectors
from cmgf.kernel.buffers import records_of
from cmgf.kernel.layout import ABSORB, SCORE
from cmgf.kernel.rules import noise_of, rule_for, site_matcher
from cmgf.learning.binding import Batch, encoding_of
from cmgf.learning.drift import Drift
from cmgf.learning.posterior import uncentred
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
from refimpl.model.likelihood import Likelihood
from refimpl.model.rows import Rows
from refimpl.tilted.matching import match_moments
from tests.support import REF, Exponential, close, glms, thinned

SCALAR = [Bernoulli(), Binomial(5), Poisson(), NegativeBinomial(0.4), Normal(0.7)]
FAMILIES = [*SCALAR, Categorical(3)]
ROWS = 8  # of predictors

# The estimators refuse a missing y, and scale the columns, before the kernel sees a row.
complete_rows = partial(glms, units=0, missing=False)


@st.composite
def predictors(draw, family, scale):
    """Means and variances of some rows' predictors, the variances of about this scale."""
    shape = ROWS, *family.predictor_shape
    means = draw(strategies.vectors(math.prod(shape), 8)).reshape(shape)
    sizes = draw(strategies.scales(*scale)) * np.exp(strategies.filler(ROWS))
    if not family.predictor_shape:
        return means, sizes
    return means, np.multiply.outer(sizes, draw(strategies.covariances(shape[1])))


def tilted(means, variances, sites):
    """Each row's predictor once it has absorbed its site."""
    count, size = len(means), means[0].size
    variances, precisions = (
        np.reshape(each, (count, size, size)) for each in (variances, sites[0])
    )
    means, shifts = (np.reshape(each, (count, size, 1)) for each in (means, sites[1]))
    shrink = np.linalg.inv(np.eye(size) + variances @ precisions)
    return Gaussian((shrink @ (means + variances @ shifts))[..., 0], shrink @ variances)


def trials_of(family, rows):
    return np.full(rows, float(family.trials)) if isinstance(family, Binomial) else None


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("family", [*FAMILIES, Categorical(7)], ids=repr)
@given(st.data())
def test_sites(family, weighted, data):
    means, variances = data.draw(predictors(family, (-6, 4)))
    y = data.draw(observations(Observer(family), strategies.filler(ROWS, 1), {}))
    weights = data.draw(strategies.cycles(st.sampled_from([1, 0.1, 4]), ROWS)) if weighted else None
    rows = Rows(y, weights=weights, trials=trials_of(family, len(y)))
    ours, our_log_z = site_matcher(family, rows)(means, variances)
    theirs, their_log_z = match_moments(Likelihood.of(NUMPY, family, rows), means, variances)
    # Among weighted rows, the kernel has a closed form for a label of weight 1. The reference's
    # quadrature has that tilted variance to 2e-10, and so the precision 1 / v* - 1 / v to 5e-9,
    # however small it is. A softmax adds one such label for each class, and a shift multiplies it.
    tolerance = 1e-8 * means[0].size if weighted else 1e-10
    for found, wanted, unit in zip(ours, theirs, (1, 1 + abs(means).max()), strict=True):
        close(found, wanted, tolerance, scale=max(unit, abs(wanted).max()))
    assert_same_gaussian(tilted(means, variances, ours), tilted(means, variances, theirs), 1e-8)
    assert_same_log_probability(our_log_z, their_log_z, 1e-8)


@pytest.mark.parametrize("family", [*FAMILIES, Categorical(20)], ids=repr)
@given(st.data())
def test_means_of_y(family, data):
    means, variances = data.draw(predictors(family, (-6, 1)))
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


def assert_same_filter(problem, form, variance, rate, tolerance):
    """Run the kernel's loop alone, with no upkeep, beside the reference. Returns its last form."""
    (model, y, inputs), options = problem.data, problem.options
    family, (count, columns) = model.family, inputs.shape
    estimator, prior = at_the_prior(family, form, variance, columns)
    state, gaps = estimator._learner.state, np.diff(options["times"], prepend=options["times"][0])
    drift, dynamics = Drift(np.array([rate]), np.zeros(1)), RandomWalk(rate) if rate else Static()
    if rate and form == "dense":
        root = strategies.filler(columns, columns)
        drift = replace(drift, root=root)
        dynamics = RandomWalk(rate * np.kron(np.eye(state.response.blocks), root.T @ root))
    run = REF.filter(GLM(family, prior, dynamics), y, inputs, keep="predictions", **options)

    cells = sparse.csr_array(inputs) if form == "diagonal" else inputs
    rows = Rows(y, cells, None, options.get("weights"), trials_of(family, count), gaps)
    batch = Batch(state, rows)
    batch.run(state, encoding_of(state), drift, 0, count, ABSORB | SCORE)

    assert_same_gaussian(uncentred(state, np.arange(columns)), run.posterior, tolerance)
    records, wanted = batch.records, Gaussian(run.predictor_means, run.predictor_variances)
    means = records.means.reshape(wanted.mean.shape)
    variances = records.variances.reshape(wanted.covariance.shape)
    assert_same_gaussian(Gaussian(means, variances), wanted, tolerance, "the predictor")
    assert_same_log_probability(records.log_probabilities.sum(), run.marginal_loglik, tolerance)
    return state.beliefs.form


@pytest.mark.parametrize("form", ["dense", "diagonal", 2])
@pytest.mark.parametrize("family", [*FAMILIES, Exponential()], ids=repr)
@given(st.data(), strategies.scales(-2, 1), st.sampled_from([0.0, 0.02]), st.booleans())
def test_filters(family, form, data, variance, rate, weighted):
    shape = st.integers(1, 24), st.sampled_from([2, 5, 19])
    options = ["times", "weights"] if weighted else ["times"]
    problem = thinned(data.draw(complete_rows(family, *shape, options=options)))
    assert_same_filter(problem, form, variance, rate, 1e-8)


@given(complete_rows(Categorical(4), st.just(19), st.just(35), options=["times"]))
def test_a_long_block_updates_one_triangle_and_copies_it(problem):
    assert_same_filter(problem, "dense", 0.1, 0.0, 1e-8)


@pytest.mark.parametrize("family", SCALAR[:-1], ids=repr)
def test_few_nodes_hold_up_to_the_widest_rows_that_they_take(family):
    means, variances = np.reshape(
        np.meshgrid(np.linspace(-9, 6, 31), np.geomspace(1e-4, 0.04, 40)), (2, -1)
    )
    y = np.arange(len(means)) % (2.0 if type(family) is Bernoulli else 6.0)
    rows = Rows(y, trials=trials_of(family, len(y)))
    ours, our_log_z = site_matcher(family, rows)(means, variances)
    theirs, their_log_z = match_moments(Likelihood.of(NUMPY, family, rows), means, variances)
    np.testing.assert_allclose([*ours, our_log_z], [*theirs, their_log_z], rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("rate", [0.0, 1e-3])
@given(complete_rows(Normal(1e-4), st.just(24), st.just(3), options=["times"]))
def test_a_covariance_that_would_lose_its_digits_goes_on_as_a_square_root(rate, problem):
    # Three rows shrink the root by 1e8, which leaves it 8 digits, or fewer if they are collinear.
    # A y far from the line would magnify the loss, so these lie along it.
    first_rows = problem.inputs[problem.inputs.any(axis=1)][:3]
    tolerance = 1e-7 * np.linalg.cond(first_rows)
    y = problem.inputs @ problem.model.prior.mean + 1e-2 * strategies.filler(len(problem.y))
    form = assert_same_filter(replace(problem, y=y), "dense", 1e12, rate, tolerance)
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
