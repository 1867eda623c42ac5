"""refimpl and accel give the same batch fits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refimpl import Bernoulli, Binomial, Categorical, NegativeBinomial, Normal, Poisson
from tests.support import ACCEL, REF, ROWS, agree, base, close, glm, random_glm, randoms


@pytest.mark.parametrize(
    "family",
    [Binomial(4, "probit"), Poisson(), NegativeBinomial(0.4), Normal(0.7), Categorical(3)],
    ids=repr,
)
@given(randoms, st.floats(0.01, 100))
def test_laplace(family, random, scale):
    options = {"weights": random.choice([0, 0.5, 2], ROWS), "offsets": random.random()}
    ours, theirs = (
        back.laplace(*data, **options)
        for data in [random_glm(random, family, scale=scale)]
        for back in (ACCEL, REF)
    )
    close(
        [ours.posterior.mean, ours.marginal_loglik], [theirs.posterior.mean, theirs.marginal_loglik]
    )
    close(ours.posterior.covariance, theirs.posterior.covariance)


@pytest.mark.parametrize("family", [Bernoulli(), Poisson(), Categorical(3)], ids=repr)
@given(randoms, st.floats(0.01, 100))
def test_expectation_propagation(family, random, scale):
    agree("ep", *random_glm(random, family, scale=scale))


@pytest.mark.parametrize("rare", [False, True], ids=["fair sample", "misleading sample"])
def test_long_data_which_accel_starts_from_a_sample(rare):
    y, inputs = base(140_001)
    if rare:
        inputs[:, 1] = np.isin(np.arange(len(y)) % 1300, (1, 2, 3))
    ours, theirs = (back.laplace(glm(Bernoulli(), 3, 1e4), y, inputs) for back in (ACCEL, REF))
    close(
        [ours.posterior.mean, ours.marginal_loglik], [theirs.posterior.mean, theirs.marginal_loglik]
    )
    np.testing.assert_allclose(ours.posterior.variances, theirs.posterior.variances, rtol=1e-8)
    assert rare or ours.iterations == 1
