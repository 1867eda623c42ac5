"""refimpl and accel give the same batch fits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel.testing.comparisons import assert_same_gaussian, assert_same_log_probability
from refimpl import Bernoulli, Binomial, Categorical, NegativeBinomial, Normal, Poisson
from tests.support import ACCEL, REF, agree_on, base, glm, glms


@pytest.mark.parametrize(
    "family",
    [Binomial(4, "probit"), Poisson(), NegativeBinomial(0.4), Normal(0.7), Categorical(3)],
    ids=repr,
)
@given(st.data())
def test_laplace(family, data):
    problems = glms(family, scale=(-2, 2), condition=4, options=["weights", "offsets"])
    agree_on("laplace", data.draw(problems))


@pytest.mark.parametrize("family", [Bernoulli(), Poisson(), Categorical(3)], ids=repr)
@given(st.data())
def test_expectation_propagation(family, data):
    agree_on("ep", data.draw(glms(family, scale=(-2, 2), condition=4)))


@pytest.mark.parametrize("rare", [False, True], ids=["fair sample", "misleading sample"])
def test_long_data_which_accel_starts_from_a_sample(rare):
    y, inputs = base(140_001)
    if rare:
        inputs[:, 1] = np.isin(np.arange(len(y)) % 1300, (1, 2, 3))
    ours, theirs = (back.laplace(glm(Bernoulli(), 3, 1e4), y, inputs) for back in (ACCEL, REF))
    # They start apart, so they agree only as closely as Newton's method was asked to converge.
    assert_same_gaussian(ours.posterior, theirs.posterior, 1e-8)
    assert_same_log_probability(ours.marginal_loglik, theirs.marginal_loglik, 1e-9)
    assert rare or ours.iterations == 1
