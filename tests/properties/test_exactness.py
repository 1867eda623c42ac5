"""Claims that hold for every model of a kind."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.special import factorial2
from scipy.stats import multivariate_normal

from refimpl import (
    EKF,
    GLM,
    UKF,
    Bernoulli,
    Categorical,
    ConditionalMoments,
    GaussHermite,
    Gaussian,
    Integrator,
    Linearisation,
    Normal,
    Poisson,
    RandomWalk,
    Rule,
    SigmaPoints,
    StateSpaceModel,
)
from tests.support import (
    ACCEL,
    REF,
    base,
    both,
    close,
    covariance,
    glm,
    logistic,
    nonlinear,
    random_glm,
    randoms,
)


def _move(z, u):
    return u[:3] @ z


def _see(z, u):
    return u[3:5] @ z


def _noise(z, u):
    return u[5:] @ u[5:].T


def _density(y, z, u):
    xp = z.__array_namespace__()
    gap, noise = y - _see(z, u), _noise(z, u)
    return -(gap @ xp.linalg.solve(noise, gap) + xp.linalg.slogdet(2 * np.pi * noise)[1]) / 2


def _joint_posterior(model, y, inputs):
    """The whole path given all of y, by conditioning one large Gaussian: no recursion at all."""
    rows = len(y)
    links = np.eye(3 * rows)
    for t in range(1, rows):
        links[3 * t : 3 * t + 3, 3 * t - 3 : 3 * t] = -inputs[t, :3]
    spread = np.linalg.inv(links)
    shocks = block_diag(model.initial_covariance, *[model.dynamics_covariance] * (rows - 1))
    mean, prior = spread[:, :3] @ model.initial_mean, spread @ shocks @ spread.T
    see = block_diag(*inputs[:, 3:5])
    total = see @ prior @ see.T + block_diag(*(_noise(None, u) for u in inputs))
    gain = np.linalg.solve(total, see @ prior).T
    evidence = multivariate_normal(see @ mean, total).logpdf(y.ravel())
    return mean + gain @ (y.ravel() - see @ mean), prior - gain @ see @ prior, evidence


def _linear(random):
    prior = random.standard_normal(3), covariance(random, 3)
    model = StateSpaceModel(*prior, _move, covariance(random, 3, 0.1), _see, _noise, _density)
    inputs = 0.5 * random.standard_normal((4, 7, 3))
    inputs[:, 5:] += 2 * np.eye(2, 3)
    return model, random.standard_normal((4, 2)), inputs


@both
@pytest.mark.parametrize(("method", "iterations"), [(EKF(), 1), (UKF(), 2), (GaussHermite(2), 1)])
@given(randoms)
def test_every_integrator_is_the_kalman_smoother_on_linear_models(back, method, iterations, random):
    data = _linear(random)
    means, covariances, evidence = _joint_posterior(*data)
    run = back.smooth(*data, method=method, iterations=iterations)
    close(run.smoothed_means, means.reshape(4, 3), 1e-8)
    close(run.smoothed_covariances, np.einsum("titj->tij", covariances.reshape(4, 3, 4, 3)), 1e-8)
    close(run.filtered_means[-1], means[-3:], 1e-8)
    close([run.marginal_loglik, run.gaussian_loglik], [evidence, evidence], 1e-8)


@both
def test_sampled_paths_have_the_joint_posterior(back):
    data = _linear(np.random.default_rng(0))
    means, covariances, _ = _joint_posterior(*data)
    paths = np.reshape(back.paths(*data, method=EKF(), seed=0, count=40_000), (40_000, 12))
    sds = np.sqrt(covariances.diagonal())
    assert np.max(abs(paths.mean(axis=0) - means) / sds) < 0.02
    assert np.max(abs(np.cov(paths.T) - covariances) / np.outer(sds, sds)) < 0.03


@given(st.integers(2, 8), st.data())
def test_gauss_hermite_is_exact_to_its_degree_and_no_further(order, data):
    def expectation(powers):
        moments = ConditionalMoments(
            lambda z: np.prod(z**powers, keepdims=True), lambda z: np.eye(1)
        )
        return GaussHermite(order).linearise(moments, Gaussian(np.zeros(2), np.eye(2))).offset[0]

    def truth(powers):
        return np.prod([0 if k % 2 else factorial2(max(k - 1, 1)) for k in powers])

    powers = np.array([data.draw(st.integers(0, 2 * order - 1)) for _ in range(2)])
    size = truth(powers + powers % 2)
    assert expectation(powers) == pytest.approx(truth(powers), abs=1e-12 * size)
    assert expectation(np.array([2 * order, 0])) < 0.999 * truth([2 * order])


def _is_valid(covariances):
    covariances = np.asarray(covariances)
    close(covariances, covariances.mT, 1e-14)
    values = np.linalg.eigvalsh(covariances)
    return np.all(values[:, 0] >= -1e-12 * values[:, -1])


@both
@given(randoms, st.floats(-3, 4))
def test_covariances_stay_symmetric_and_positive_semi_definite(back, random, power):
    model, y, inputs = nonlinear(random)
    model = replace(model, initial_covariance=10**power * model.initial_covariance)
    run = back.smooth(model, y, inputs, method=UKF(), evidence=False)
    assert _is_valid(run.filtered_covariances) and _is_valid(run.smoothed_covariances)
    for family in (Poisson(), Categorical(3)):
        assert _is_valid(
            back.filter(*random_glm(random, family, scale=10**power)).filtered_covariances
        )


@both
@pytest.mark.parametrize("job", ["filter", "ep", "general"])
@given(randoms)
def test_a_change_of_units_changes_nothing(back, job, random):
    units = 10 ** random.uniform(-6, 6, 3)
    model, y, inputs = random_glm(random, Bernoulli())
    prior = Gaussian(model.prior.mean / units, model.prior.covariance / np.outer(units, units))

    def fit(prior, inputs):
        if job != "general":
            return getattr(back, job)(GLM(Bernoulli(), prior), y, inputs)
        general = replace(
            logistic(drift=0), initial_mean=prior.mean, initial_covariance=prior.covariance
        )
        return back.filter(general, y, inputs, UKF(), evidence=False)

    plain, scaled = fit(model.prior, inputs).posterior, fit(prior, inputs * units).posterior
    close(
        [scaled.mean * units, scaled.covariance * np.outer(units, units)],
        [plain.mean, plain.covariance],
    )


@given(randoms)
def test_the_projected_ekf_is_the_full_state_ekf(random):
    _, y, inputs = random_glm(random, Bernoulli())
    projected = REF.filter(glm(Bernoulli(), 3, dynamics=RandomWalk(0.01)), y, inputs, EKF())
    full = REF.filter(logistic(drift=0.01), y, inputs, EKF(), evidence=False)
    close(full.filtered_covariances, projected.filtered_covariances, 1e-8)
    close(full.filtered_means, projected.filtered_means, 1e-8)


@both
@given(randoms)
def test_a_label_changes_no_prediction_up_to_its_own(back, random):
    model, y, inputs = random_glm(random, Bernoulli())
    y, row = np.nan_to_num(y), random.integers(len(y) - 1)
    flipped = np.where(np.arange(len(y)) == row, 1 - y, y)
    first, second = (
        back.filter(model, labels, inputs, replay=24).predictor_means for labels in (y, flipped)
    )
    assert np.array_equal(first[: row + 1], second[: row + 1]) and first[row + 1] != second[row + 1]


@both
@given(randoms)
def test_whole_weights_are_repeated_rows_under_laplace(back, random):
    model, y, inputs = random_glm(random, Poisson())
    weights = random.integers(0, 4, len(y))
    weighted = back.laplace(model, y, inputs, weights=weights, offsets=0.0)
    repeated = REF.laplace(model, y.repeat(weights), inputs.repeat(weights, axis=0))
    close(weighted.posterior.covariance, repeated.posterior.covariance, 1e-8)
    close(weighted.marginal_loglik, repeated.marginal_loglik, 1e-8)


@given(randoms)
def test_every_method_is_exact_for_the_normal_family(random):
    data = random_glm(random, Normal(0.7))
    exact = REF.laplace(*data)
    for fit in (
        REF.ep(*data),
        REF.filter(*data),
        REF.filter(*data, UKF(), 3),
        REF.filter(*data, replay=8),
    ):
        close(
            [fit.posterior.mean, fit.marginal_loglik], [exact.posterior.mean, exact.marginal_loglik]
        )


@given(randoms, st.floats(0.01, 100))
def test_softmax_over_two_classes_is_logistic_regression(random, variance):
    _, y, inputs = random_glm(random, Bernoulli())
    pair = REF.filter(glm(Categorical(2), 6, variance), y, inputs)
    single = REF.filter(glm(Bernoulli(), 3, 2 * variance), y, inputs)
    close(np.diff(pair.posterior.mean.reshape(2, 3), axis=0)[0], single.posterior.mean)
    close(pair.marginal_loglik, single.marginal_loglik)


class Cubature(SigmaPoints):
    def rule(self, dimension):
        weights = np.full(2 * dimension, 1 / (2 * dimension))
        return Rule(
            dimension**0.5 * np.vstack([np.eye(dimension), -np.eye(dimension)]), weights, weights
        )


class Secant(Integrator):
    def linearise(self, moments, belief):
        steps = 1e-5 * np.eye(len(belief.mean))
        slope = (
            np.column_stack(
                [moments.mean(belief.mean + h) - moments.mean(belief.mean - h) for h in steps]
            )
            / 2e-5
        )
        return Linearisation(
            slope, moments.mean(belief.mean) - slope @ belief.mean, moments.covariance(belief.mean)
        )


@pytest.mark.parametrize("model", [logistic(), glm(Bernoulli(), 3)], ids=["general", "glm"])
@pytest.mark.parametrize(("own", "twin"), [(Cubature(), UKF(1, 0, 0)), (Secant(), EKF())])
def test_a_users_integrator_runs_in_the_reference_and_is_refused_by_name_in_accel(model, own, twin):
    data = model, *base(30)
    close(
        *(REF.filter(*data, method, evidence=False).filtered_means for method in (own, twin)), 1e-8
    )
    with pytest.raises(ValueError, match=type(own).__name__):
        ACCEL.filter(*data, own)
