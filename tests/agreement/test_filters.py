"""refimpl and accel give the same filter."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import accel
from refimpl import (
    EKF,
    UKF,
    Bernoulli,
    Binomial,
    Categorical,
    ConditionalMomentsFilter,
    Forgetting,
    GaussHermite,
    LinearDynamics,
    NegativeBinomial,
    Normal,
    Poisson,
    RandomWalk,
    SquareRootGaussian,
)
from tests.support import (
    ROWS,
    Exponential,
    agree,
    close,
    covariance,
    glm,
    nonlinear,
    random_glm,
    randoms,
)

scales = st.floats(-3, 1).map(lambda power: 10.0**power)


@pytest.mark.parametrize(
    ("method", "iterations"),
    [(EKF(), 1), (EKF(), 3), (UKF(), 1), (UKF(0.5, 2, 0), 2), (GaussHermite(3), 1)],
)
@given(randoms)
def test_state_space_models(method, iterations, random):
    agree("filter", *nonlinear(random), method=method, iterations=iterations)


@pytest.mark.parametrize(
    "family",
    [
        Bernoulli(),
        Bernoulli("probit"),
        Binomial(5),
        Poisson(),
        NegativeBinomial(0.4),
        Normal(0.7),
        Categorical(3),
    ],
    ids=repr,
)
@given(randoms, st.floats(-4, 4))
def test_moment_matching_at_any_prior_scale(family, random, power):
    agree("filter", *random_glm(random, family, scale=10.0**power))


@pytest.mark.parametrize(
    ("family", "method", "iterations"),
    [
        (Bernoulli(), EKF(), 1),
        (Bernoulli(), GaussHermite(20), 1),
        (Bernoulli("probit"), EKF(), 1),
        (Poisson(), UKF(), 4),
        (NegativeBinomial(0.4), EKF(), 3),
        (Categorical(3), EKF(), 1),
        (Categorical(3), UKF(), 1),
    ],
    ids=repr,
)
@given(randoms, st.floats(0.01, 0.5))
def test_linearisation(family, method, iterations, random, scale):
    data = random_glm(random, family, scale=scale)
    agree("filter", *data, method=method, iterations=iterations, evidence=iterations == 1)


@pytest.mark.parametrize("family", [Binomial(), Poisson(), Categorical(3)], ids=repr)
@given(randoms, scales)
def test_row_options(family, random, scale):
    options = {"offsets": random.standard_normal((ROWS, *family.predictor_shape))}
    if isinstance(family, Binomial):
        options["trials"] = random.integers(0, 50, ROWS)
    if isinstance(family, Poisson):
        options["exposure"] = 100 * random.random(ROWS)
    data = random_glm(random, family, scale=scale, **options)
    agree("filter", *data, weights=random.choice([0, 0.3, 1, 7], ROWS), keep="variances", **options)


@given(randoms, scales)
def test_a_family_of_the_users_own(random, scale):
    model, y, inputs = random_glm(random, Poisson(), scale=scale)
    # The reference differentiates a user's formulas numerically.
    agree("filter", replace(model, family=Exponential()), y + 0.5, inputs, tolerance=1e-7)


@pytest.mark.parametrize("kind", ["walk", "full walk", "walk by row", "forgetting", "linear"])
@given(randoms, scales)
def test_dynamics_over_irregular_times(kind, random, scale):
    dynamics = {
        "walk": RandomWalk(scale * random.random(3)),
        "full walk": RandomWalk(covariance(random, 3, scale)),
        "walk by row": RandomWalk(np.array([covariance(random, 3, scale) for _ in range(ROWS)])),
        "forgetting": Forgetting(1 / (1 + scale)),
        "linear": LinearDynamics(0.9 * np.linalg.qr(covariance(random, 3))[0], scale),
    }[kind]
    times = np.cumsum(random.choice([0, 1, 1, 2, 13], ROWS))
    agree("filter", *random_glm(random, Bernoulli(), dynamics), times=times)


@pytest.mark.parametrize(
    ("family", "dynamics"),
    [(Bernoulli(), None), (Normal(), RandomWalk(0.01)), (Categorical(3), None)],
)
@given(randoms)
def test_square_roots(family, dynamics, random):
    model, y, inputs = random_glm(random, family, dynamics)
    root = np.linalg.cholesky(model.prior.covariance)
    rooted = replace(model, prior=SquareRootGaussian(model.prior.mean, root))
    agree("filter", rooted, y, inputs)
    runs = [ConditionalMomentsFilter(each).filter(y, inputs) for each in (model, rooted)]
    close(runs[0].filtered_covariances, runs[1].filtered_covariances)


@pytest.mark.parametrize("kind", ["static", "root", "walk", "full walk"])
@given(randoms, st.sampled_from([33, 64, 70]))
def test_blocks_equal_the_row_by_row_reference(kind, random, rows):
    walks = {"walk": 0.01 * random.random(50), "full walk": covariance(random, 50, 0.01)}
    dynamics = RandomWalk(walks[kind]) if kind in walks else None
    model, y, inputs = random_glm(random, Bernoulli(), dynamics, rows=rows, columns=50)
    if kind == "root":
        model = replace(model, prior=SquareRootGaussian(model.prior.mean, model.prior.covariance))
    times = np.cumsum(random.random(rows))
    agree("filter", model, y, inputs, keep="variances", times=times, offsets=np.sin(times))


def test_rows_that_span_several_chunks():
    data = random_glm(np.random.default_rng(0), Normal(), RandomWalk(1e-3), rows=2500, columns=130)
    agree("filter", *data, keep="predictions")


@pytest.mark.parametrize("family", [Bernoulli(), Categorical(3)], ids=repr)
@given(randoms, scales)
def test_replay(family, random, scale):
    agree("filter", *random_glm(random, family, scale=10 * scale), replay=24)


@given(randoms)
def test_single_steps_equal_the_whole_sequence(random):
    model, y, inputs = nonlinear(random, rows=4)
    reference = ConditionalMomentsFilter(model, UKF())
    ours = theirs = model.prior
    for t in range(len(y)):
        if t:
            ours = accel.predict(model, UKF(), ours, inputs[t], step=t)
            theirs = reference.predict(theirs, inputs[t], step=t)
        ours = accel.update(model, UKF(), ours, y[t], inputs[t])
        theirs = reference.update(theirs, y[t], inputs[t])
    close([ours, theirs], [reference.filter(y, inputs).posterior] * 2)


def test_single_steps_of_a_glm_take_elapsed_time_and_row_options():
    model, x = glm(Poisson(), 2, dynamics=RandomWalk(0.1)), np.array([1.0, 0.5])
    reference = ConditionalMomentsFilter(model)
    whole = reference.filter([np.nan, 7], [x, x], times=[0, 3], exposure=[1, 2]).posterior
    ours = accel.update(
        model, None, accel.predict(model, None, model.prior, elapsed=3), 7, x, exposure=2
    )
    theirs = reference.update(reference.predict(model.prior, elapsed=3), 7, x, exposure=2)
    close([ours, theirs], [whole, whole])
