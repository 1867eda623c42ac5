"""The softmax rule for independent classes: its exact cases, its error, and its mirror."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from accel.model.arrays import JAX
from accel.tilted import classes as mirror
from refimpl import (
    Bernoulli,
    Categorical,
    Gaussian,
    IndependentClasses,
    InputError,
    Likelihood,
)
from refimpl.tilted import classes
from refimpl.tilted.matching import match_moments
from tests.support import REF, agree, both, close, example_glm

CLASSES = 5


@st.composite
def rows(draw, count=CLASSES, largest=3):
    """A label, and predictors whose variances run from 0 to 1e6 and differ between the classes."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    mean = 10.0 ** draw(st.integers(-1, largest)) * random.standard_normal(count)
    variances = 10.0 ** (draw(st.integers(-3, 6)) - 3 * random.random(count))
    return np.float64(random.integers(count)), mean, variances * (random.random(count) < 0.9)


def slopes(site, mean, variances):
    """dlogZ/dmean, which moves each mean by that multiple of its variance."""
    return (site.shift - site.precision * mean) / (1 + site.precision * variances)


@jax.jit
def mirrored(y, weight, mean, variances):
    return mirror.match_moments(
        Likelihood(Categorical(CLASSES), y, weight, xp=JAX), mean, variances
    )


@given(rows(), st.sampled_from([0.1, 1.0, 20.0]))
def test_the_back_ends_agree(row, weight):
    y, mean, variances = row
    likelihood = Likelihood(Categorical(CLASSES), y, np.array(weight))
    site, log_z = classes.match_moments(likelihood, mean, variances)
    ours, our_log_z = mirrored(y, weight, mean, variances)
    close(our_log_z, log_z, scale=1 + abs(log_z))
    close(ours.precision, site.precision, scale=site.precision + 1 / (1 + variances))
    close(slopes(ours, mean, variances), slopes(site, mean, variances), scale=weight)


def test_the_filters_agree_and_keep_the_classes_apart():
    model, y, inputs = example_glm(Categorical(3), rows=12, columns=2)
    is_within = np.kron(np.eye(3), np.ones((2, 2))) == 1
    model = replace(model, prior=Gaussian(model.prior.mean, model.prior.covariance * is_within))
    agree("filter", model, y, inputs, IndependentClasses(), keep="last", evidence=False)
    posterior = REF.filter(model, y, inputs, IndependentClasses()).posterior
    assert not posterior.covariance[~is_within].any()
    assert np.all(posterior.variances < model.prior.variances)


@given(rows(100, largest=8), st.sampled_from([0.1, 1.0, 20.0]))
def test_the_slopes_cancel_and_log_z_is_the_predictions(row, weight):
    y, mean, variances = row
    likelihood = Likelihood(Categorical(100), y, np.array(weight))
    site, log_z = classes.match_moments(likelihood, mean, variances)
    assert np.all(site.precision >= 0)
    assert abs(slopes(site, mean, variances).sum()) < 1e-12 * weight
    log_probabilities = classes.contest(mean, variances).log_probabilities
    close(np.exp(log_probabilities).sum(), 1.0)
    close(log_z, weight * log_probabilities[int(y)])


@given(rows(2))
def test_two_classes_get_their_exact_means_and_variances(row):
    y, mean, variances = row
    likelihood = Likelihood(Categorical(2), y)
    site, log_z = classes.match_moments(likelihood, mean, variances)
    joint, joint_log_z = match_moments(likelihood, mean, np.diag(variances))
    prior, x = Gaussian(mean, np.diag(variances)), np.eye(2)
    exact = prior.absorb(x, joint)
    found = prior.absorb(x, site._replace(precision=np.diag(site.precision)))
    close(found.mean, exact.mean, 1e-7, scale=variances**0.5)
    close(found.variances, exact.variances, 1e-7, scale=variances)
    close(log_z, joint_log_z, 1e-8, scale=1 + abs(joint_log_z))


@given(rows(largest=1))
def test_with_no_doubt_it_is_the_softmax_and_its_derivatives(row):
    y, mean, _ = row
    likelihood = Likelihood(Categorical(CLASSES), y)
    site, log_z = classes.match_moments(likelihood, mean, 0 * mean)
    close(log_z, likelihood.log_density(mean), 1e-7, scale=1)
    close(slopes(site, mean, 0), likelihood.score(mean), 1e-7, scale=1)
    close(site.precision, likelihood.curvature(mean).diagonal(), 1e-7, scale=1)


@pytest.mark.parametrize(("variance", "most"), [(0.3, 0.001), (3, 0.005), (30, 0.03)])
@pytest.mark.parametrize("count", [10, 100])
def test_it_is_close_to_monte_carlo(count, variance, most):
    random = np.random.default_rng(0)
    mean = 3 * random.standard_normal(count)
    variances = variance * np.exp(random.standard_normal(count) / 2)
    noise = random.standard_normal((5000, count)) * variances**0.5
    noise = np.vstack([noise, -noise])
    draws = softmax(mean + noise, axis=1)
    chances = draws.mean(axis=0)
    found = classes.contest(mean, variances).log_probabilities
    assert chances @ (np.log(chances) - found) < most

    y = np.argsort(chances)[-2]
    tilt = draws[:, y] / draws[:, y].sum()
    moves, sds = tilt @ noise, variances**0.5
    site, _ = classes.match_moments(Likelihood(Categorical(count), 1.0 * y), mean, variances)
    close(variances * slopes(site, mean, variances), moves, 0.2, scale=sds)
    close((1 / variances + site.precision) ** -0.5, (tilt @ (noise - moves) ** 2) ** 0.5, 0.15, sds)


@both
def test_it_is_refused_without_classes_and_with_replay(back):
    with pytest.raises(InputError, match="needs a Categorical"):
        back.filter(*example_glm(Bernoulli()), IndependentClasses())
    with pytest.raises(InputError, match="replay needs"):
        back.filter(*example_glm(Categorical(3)), IndependentClasses(), replay=8)
