"""The kernel's grouped beliefs and independent classes give what the reference's give."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel.testing import strategies
from accel.testing.comparisons import assert_same_gaussian
from accel.testing.problems import Observer, observations
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.features.frames import read_table
from cmgf.kernel.buffers import records_of
from cmgf.kernel.layout import ABSORB
from cmgf.kernel.rules import rule_for, site_matcher
from cmgf.learning.binding import Batch, encoding_of
from cmgf.learning.drift import Drift
from refimpl import Bernoulli, Categorical, Gaussian, GroupedGaussian, Normal, Poisson, Site
from refimpl.gaussian import Linearisation
from refimpl.model.arrays import NUMPY
from refimpl.model.likelihood import Likelihood
from refimpl.model.rows import Rows
from refimpl.tilted import classes
from refimpl.tilted.matching import match_moments
from tests.support import close

ROWS = 12


@pytest.mark.parametrize("weighted", [False, True])
@given(st.data(), st.sampled_from([3, 30]), strategies.scales(-6, 4))
def test_sites_and_chances_of_independent_classes(weighted, data, count, scale):
    family = Categorical(count)
    means = data.draw(strategies.vectors(ROWS * count, 8)).reshape(ROWS, count)
    variances = scale * np.exp(strategies.filler(ROWS, count))
    y = data.draw(strategies.cycles(st.integers(0, count - 1), ROWS)).astype(float)
    rows = Rows(y, weights=np.resize([1, 0.1, 4], ROWS) if weighted else None)
    ours, our_log_z = site_matcher(family, rows, is_joint=False)(means, variances)
    theirs, their_log_z = classes.match_moments(
        Likelihood.of(NUMPY, family, rows), means, variances
    )
    for found, wanted in zip([*ours, our_log_z], [*theirs, their_log_z], strict=True):
        close(found, wanted, 1e-7 if weighted else 1e-9, scale=1 + abs(wanted).max())

    records = records_of(rows, family, np.ones(1), is_joint=False)
    records.means.flat, records.variances.flat = means, variances
    rule_for(family, weighted, is_joint=False).expect(records, 0, ROWS, math.nan)
    close(records.expected, np.exp(classes.contest(means, variances).log_probabilities), 1e-9)


def reference_step(beliefs, x, likelihood):
    """Each class's belief after one row."""
    means, variances = np.transpose([belief.project(x) for belief in beliefs])
    match = classes.match_moments if len(beliefs) > 1 else match_moments
    shape = 1, *likelihood.family.predictor_shape
    sites, _ = match(likelihood, means.reshape(shape), variances.reshape(shape))
    sites = map(Site, sites.precision.ravel(), sites.shift.ravel())
    return [belief.absorb(x, site) for belief, site in zip(beliefs, sites, strict=True)]


@pytest.mark.parametrize("family", [Bernoulli(), Poisson(), Normal(0.7), Categorical(3)], ids=repr)
@given(st.data(), strategies.scales(-2, 1), st.sampled_from([0.0, 0.02]))
def test_the_grouped_filter(family, data, variance, rate):
    numbers = data.draw(strategies.vectors(2 * ROWS, 2)).reshape(ROWS, 2)
    first, second = (
        data.draw(strategies.cycles(st.integers(0, 2), ROWS)).astype(str) for _ in "12"
    )
    frame = pd.DataFrame(numbers).assign(
        first=first, second=np.where(np.arange(ROWS) % 5, second, None)
    )
    y = data.draw(observations(Observer(family), strategies.filler(ROWS, 1), {}))
    parameters = {"prior_variance": variance, "covariance": "grouped", "drift": rate}
    model = (
        OnlineClassifier(**parameters)
        if family.predictor_shape
        else OnlineRegressor(family, **parameters)
    )
    intake, labels = model._intake(None), range(3) if family.predictor_shape else None
    (rows,) = intake.pieces(read_table(frame), y, labels, {}, in_order=False)
    state = intake.learner.state
    size, total = state.encoder.size, state.encoder.total_size
    drift = Drift(np.array([rate]), np.zeros(1), np.ones((1, size)), 1.0) if rate else Drift.none()
    Batch(state, rows).run(state, encoding_of(state), drift, 0, ROWS, ABSORB)

    prior = np.zeros(total), variance * np.eye(size), np.full(total - size, variance)
    beliefs = [GroupedGaussian(*prior, np.zeros((total - size, size)))] * state.response.blocks
    inputs = np.zeros((ROWS, total))
    inputs[:, 0], inputs[:, 1:3], inputs[:, 3] = 1, numbers, np.isnan(rows.inputs[:, 3])
    for t, cells in enumerate(rows.inputs[:, 2:]):
        inputs[t, size + cells[cells >= 0].astype(int)] = 1
    for t, x in enumerate(inputs):
        # A level drifts between its first row and its last, and is held as it was at the last.
        is_moving = inputs[:t].any(axis=0) & inputs[t:].any(axis=0)
        is_moving[:size] = t > 0
        beliefs = [each.drift(Linearisation(1.0, 0.0, rate * is_moving)) for each in beliefs]
        likelihood = Likelihood.of(NUMPY, family, Rows(y[t : t + 1]))
        if rate:
            # The row's own couplings are dropped, and the levels keep their marginals.
            beliefs = [each.uncoupled() for each in reference_step(beliefs, x, likelihood)]
        else:
            beliefs = reference_step(beliefs, x, likelihood)

    found = state.grouped.member(0)
    for c, wanted in enumerate(beliefs):
        slopes = np.vstack([found.root[c], found.couplings[c]])
        covariance = slopes @ slopes.T + np.diag(np.append(np.zeros(size), found.diagonal[c]))
        assert_same_gaussian(Gaussian(found.means[c], covariance), wanted, 1e-8)
