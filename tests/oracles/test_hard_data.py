"""Ordinary data on which filters go quietly wrong: raw units, sorted rows, large counts."""

import jax
import numpy as np
import pytest

from cmgf.accuracy import exact_by_grid
from refimpl import EKF, UKF, Bernoulli, GaussHermite, LimitError, Normal, Poisson, RandomWalk
from tests.support import ACCEL, REF, base, both, close, glm, logistic, worst


def raw(kind):
    y, inputs = base()
    column = {"1e9": (0, 1e9), "income": (5e4, 2e4), "flat": (0, 1), "timestamp": (1.7e9, 1e6)}[
        kind
    ]
    inputs[:, 1] = column[0] + column[1] * inputs[:, 1]
    return glm(Bernoulli(), 3, 1e12 if kind == "flat" else 1.0), y, inputs


@both
@pytest.mark.parametrize("kind", ["1e9", "income", "flat", "timestamp"])
def test_raw_units(back, kind):
    batch = REF.laplace(*raw(kind)).posterior
    assert worst(back.filter(*raw(kind), keep="last").posterior, batch) < 1.5
    assert worst(back.filter(*raw(kind), keep="last", replay=2048).posterior, batch) < 0.2
    assert worst(back.ep(*raw(kind)).posterior, batch) < 0.2


@both
@pytest.mark.parametrize(("columns", "dynamics"), [(3, None), (3, RandomWalk(0.0)), (60, None)])
@pytest.mark.parametrize("variance", [1e3, 1e12])
def test_a_flat_prior_on_raw_columns_loses_no_precision(back, columns, dynamics, variance):
    random = np.random.default_rng(0)
    inputs = 5e4 + 2e4 * random.standard_normal((200, columns))
    y = inputs @ random.standard_normal(columns) + random.standard_normal(200)
    posterior = back.filter(
        glm(Normal(), columns, variance, dynamics), y, inputs, keep="last"
    ).posterior
    batch = REF.laplace(glm(Normal(), columns, variance), y, inputs).posterior
    assert worst(posterior, batch) < 1e-3
    np.testing.assert_allclose(
        posterior.variances, batch.variances, rtol=1e-7 if variance < 1e6 else 1e-3
    )


def ordered(kind):
    y, inputs = (
        base(50_000, weights=(-7, 0.5, 0.5))
        if kind == "rare"
        else base(20_000 if kind == "long" else 1000)
    )
    if kind == "separable":
        y = 1.0 * (inputs @ [-0.5, 1, 2] > 0)
    order = np.argsort(y, kind="stable") if kind in ("sorted", "long") else slice(None)
    return glm(Bernoulli(), 3), y[order], inputs[order]


@pytest.mark.parametrize(
    ("kind", "streamed"), [("sorted", 0.3), ("separable", 0.3), ("rare", 0.3), ("long", 2)]
)
def test_sorted_separable_and_rare_labels(kind, streamed):
    data = ordered(kind)
    exact, _ = exact_by_grid(*data, order=8)
    for back in (REF, ACCEL) if len(data[1]) == 1000 else (REF,):
        assert worst(back.ep(*data).posterior, exact) < 0.1
    replay = 8192 if kind == "long" else 2048
    assert worst(ACCEL.filter(*data, replay=replay, keep="last").posterior, exact) < streamed


def test_intervals_allow_for_what_a_small_sample_of_sorted_rows_gets_wrong():
    model, y, inputs = ordered("long")
    batch, errors, variances = REF.ep(model, y, inputs).posterior, [], []
    for seed in range(10):
        order = np.lexsort([np.random.default_rng(seed).random(len(y)), y])
        streamed = ACCEL.filter(model, y[order], inputs[order], replay=256, keep="last").posterior
        errors.append(streamed.mean - batch.mean)
        variances.append(streamed.variances)
    assert np.mean(np.square(errors) / batch.variances) > 4
    assert 0.3 < np.mean(np.square(errors) / np.array(variances)) < 1.5


@both
def test_degenerate_columns_and_rows_and_a_fixed_weight(back):
    y, inputs = base(200)
    inputs = (
        np.c_[inputs, inputs[:, 1], np.ones(200), np.zeros(200)] * (np.arange(200) % 9 > 0)[:, None]
    )
    variances = np.array([1, 1, 0, 1, 1, 1.0])
    model, moving = (
        glm(Bernoulli(), 6, variances),
        glm(Bernoulli(), 6, variances, RandomWalk(variances / 100)),
    )
    # Two copies of a column are one column with their prior variances summed.
    merged = REF.filter(glm(Bernoulli(), 2, 2.0), y, inputs[:, :2])
    run = back.filter(model, y, inputs)
    close(
        [run.marginal_loglik, 2 * run.posterior.mean[:2]],
        [merged.marginal_loglik, merged.posterior.mean],
    )
    for belief in (run.posterior, back.ep(model, y, inputs).posterior):
        close(
            [belief.mean[2], belief.variances[2], belief.mean[5], belief.variances[5]], [0, 0, 0, 1]
        )
    smoothed = back.smooth(moving, y, inputs)
    assert not smoothed.smoothed_means[:, 2].any() and not smoothed.smoothed_variances[:, 2].any()
    paths = back.paths(moving, y, inputs, seed=0, count=3)
    assert np.isfinite(paths).all() and not paths[..., 2].any() and paths[..., 1].all()


@both
@pytest.mark.parametrize("rate", [0.01, 100, 1e3, 1e6])
@pytest.mark.parametrize("variance", [1, 100])
def test_counts_of_any_size(back, rate, variance):
    _, inputs = base(300)
    y = np.random.default_rng(1).poisson(rate * np.exp(inputs @ [0, 0.2, -0.1]))
    data = glm(Poisson(), 3, variance), y, inputs
    distance = worst(back.filter(*data, keep="last").posterior, REF.laplace(*data).posterior)
    assert distance < (0.3 if rate >= 100 else np.inf)


@both
def test_damping_brings_an_iterated_ekf_to_the_mode(back):
    run = back.filter(glm(Poisson(), 1), [428], None, EKF(), iterations=10, evidence=False)
    close(run.posterior.mean, REF.laplace(glm(Poisson(), 1), [428]).posterior.mean, 1e-6)


@both
def test_a_ukf_with_negative_weights_keeps_a_valid_covariance(back):
    random = np.random.default_rng(0)
    data = logistic(9, variance=100.0), random.integers(2, size=50), random.standard_normal((50, 9))
    run = back.filter(*data, UKF(alpha=0.001, kappa=-6), evidence=False)
    assert np.linalg.eigvalsh(run.filtered_covariances).min() > 0
    with pytest.raises(ValueError, match="no valid covariance"):
        back.filter(*data, UKF(beta=0, kappa=-6))


def test_the_default_ukf_holds_in_fifty_dimensions():
    random = np.random.default_rng(0)
    inputs = random.standard_normal((3000, 50))
    y = random.logistic(size=3000) < inputs @ random.standard_normal(50) * 2 / 50**0.5
    weights = ACCEL.filter(
        logistic(50), y, inputs, UKF(), keep="last", evidence=False
    ).posterior.mean
    batch = REF.laplace(glm(Bernoulli(), 50), y, inputs).posterior.mean
    assert np.linalg.norm(weights) / np.linalg.norm(batch) == pytest.approx(1, abs=0.1)


@both
def test_requests_past_a_limit_are_refused_with_the_cure(back):
    with pytest.raises(LimitError, match=r"GLM.*UKF"):
        back.filter(logistic(30), np.ones(2), np.ones((2, 30)), GaussHermite(5))
    inputs = np.broadcast_to(1.0, (100_000, 2000))
    for job in (back.filter, back.smooth):
        with pytest.raises(LimitError, match="keep='last'"):
            job(glm(Bernoulli(), 2000), inputs[:, 0], inputs)


@both
def test_the_last_belief_does_not_grow_with_the_rows(back):
    sizes = [
        sum(
            map(
                np.size, jax.tree.leaves(back.filter(glm(Bernoulli(), 3), *base(rows), keep="last"))
            )
        )
        for rows in (10, 500)
    ]
    assert sizes == [3 + 9 + 2] * 2
