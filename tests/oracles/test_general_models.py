"""What a `StateSpaceModel` can say, and what its filter reports, beside independent answers."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from jax.tree_util import Partial
from scipy import integrate, stats

import accel
import refimpl
from accel.testing import cross_check
from refimpl import EKF, UKF, InputError, StateSpaceModel
from tests.joint import Linear, solve
from tests.support import ACCEL, REF, both, close, namespace, same


def heading(mean, variance, move=same, drift=0.0, see=same):
    return StateSpaceModel(
        [mean], variance, move, drift, see, lambda z: 0.01, state_angles=[0], emission_angles=[0]
    )


def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


@both
@pytest.mark.parametrize(("method", "see"), [(EKF(), same), (UKF(), wrap)])
def test_headings_meet_across_the_cut(back, method, see):
    run = back.filter(heading(3.1, 0.01, see=see), [-3.1], method=method)
    close([run.posterior.mean[0], run.posterior.variances[0]], [np.pi, 0.005])
    close(run.gaussian_loglik, stats.norm(3.1, 0.02**0.5).logpdf(2 * np.pi - 3.1))


@both
def test_a_turning_heading_is_the_unwrapped_one(back):
    """Its prior is so vague that the sigma points lie more than a turn apart."""
    unwrapped = 2 + 0.9 * np.arange(12) + 0.1 * np.random.default_rng(0).standard_normal(12)
    model = heading(0.0, 30.0, lambda z: wrap(z + 0.9), 0.01, wrap)
    run = back.smooth(model, wrap(unwrapped), method=UKF(), iterations=3)
    one = np.eye(1)
    steady = 0.9 * np.arange(12)[:, None]
    exact = solve(
        Linear([0.0], 30 * one, one, 0.01 * one, one, 0.01 * one), unwrapped[:, None] - steady
    )
    close(run.smoothed_means, wrap(exact.means + steady), 1e-7)
    close(run.smoothed_covariances, exact.at(), 1e-7)
    ahead = back.forecast(model, run.posterior, 6, method=UKF())
    close(ahead.y.mean, wrap(run.posterior.mean + steady[1:7]))
    assert np.all(
        abs(np.array([run.filtered_means, run.predicted_means, run.emission_means])) <= np.pi
    )


def many_outputs(count):
    random = np.random.default_rng(0)
    see, noise = random.standard_normal((count, 2)), random.uniform(0.5, 2, count)
    y = random.standard_normal((4, count))
    y[1, ::3] = np.nan
    return see, noise, y


@both
@pytest.mark.parametrize(("count", "method"), [(2, EKF()), (19, UKF())])
def test_predicted_moments_are_those_given_the_earlier_rows(back, count, method):
    see, noise, y = many_outputs(count)
    linear = Linear(
        [1.0, 0], np.eye(2), [[0.9, 0.3], [0, 0.5]], 0.2 * np.eye(2), see, np.diag(noise)
    )
    run = back.filter(
        replace(linear.model(), emission_cov_function=lambda z: noise), y, method=method
    )
    for row in range(len(y)):
        before = solve(linear, np.vstack([y[:row], np.full(count, np.nan)]))
        mean, covariance = before.means[-1], before.at()[-1]
        close([run.predicted_means[row], run.predicted_covariances[row]], [mean, covariance])
        spread = see @ covariance @ see.T + np.diag(noise)
        close([run.emission_means[row], run.emission_covariances[row]], [see @ mean, spread])
        close(run.emission_variances[row], spread.diagonal())
        gained = solve(linear, y[: row + 1]).log_evidence - before.log_evidence
        close(run.gaussian_log_predictives[row], gained)


def counting(see, variance=None, density=None):
    def rates(z):
        return namespace(z).exp(see @ z / 3)

    def terms(y, z):
        return y * (see @ z / 3) - rates(z) - gammaln(y + 1)

    noise = rates if variance is None else lambda z: variance(rates(z))
    log_density = terms if density is None else lambda y, z: density(terms(y, z))
    return StateSpaceModel(np.zeros(see.shape[1]), 1.0, same, 0.1, rates, noise, log_density)


@pytest.mark.parametrize(("back", "prior"), [(REF, 1.0), (ACCEL, 1.0), (ACCEL, "root")])
def test_independent_outputs_give_what_their_dense_matrix_does(back, prior):
    see, _, y = many_outputs(19)
    y, model = (
        np.round(abs(y)),
        replace(
            counting(see),
            emission_log_density=lambda y, z: y * (see @ z / 3) - namespace(z).exp(see @ z / 3),
        ),
    )
    expected = REF.smooth(
        replace(model, emission_cov_function=counting(see, np.diag).emission_cov_function),
        y,
        method=UKF(),
    )
    if prior == "root":
        model = replace(
            model, initial_covariance=refimpl.SquareRootGaussian(np.zeros(2), np.eye(2))
        )
    run = back.smooth(model, y, method=UKF())
    assert run.emission_factors.shape == (4, 19, 4)
    for name in (
        "smoothed_means",
        "smoothed_covariances",
        "emission_covariances",
        "log_predictives",
    ):
        close(getattr(run, name), getattr(expected, name))


@pytest.mark.parametrize("method", [EKF(), UKF()])
def test_independent_outputs_never_make_a_matrix_of_their_own_size(method):
    see, _, y = many_outputs(301)
    program = jax.make_jaxpr(lambda y: ACCEL.smooth(counting(see), y, method=method))(y)
    assert "301]" in str(program) and "301,301" not in str(program)


COUNTS = np.array([[1, 2], [3, np.nan], [2, 2]])
TWICE = np.array([[3.0], [3.0]])


@both
def test_the_seen_components_of_a_row_count(back):
    run = back.filter(counting(TWICE), COUNTS, method=UKF())
    prior = stats.norm(run.predicted_means[1, 0], run.predicted_covariances[1, 0, 0] ** 0.5)
    chance = integrate.quad(lambda z: prior.pdf(z) * stats.poisson.pmf(3, np.exp(z)), -9, 9)[0]
    close(run.log_predictives[1], np.log(chance), 1e-6)
    with pytest.raises(InputError, match=r"at row 1, .* one term for each output"):
        back.filter(counting(TWICE, density=jnp.sum), COUNTS, method=UKF())


@pytest.mark.parametrize("density", [None, jnp.nansum])
def test_a_partly_missing_row_has_the_right_gradient(density):
    def evidence(back, scale):
        model = counting(scale * TWICE, density=density)
        return back.filter(model, COUNTS, method=UKF(), keep="last").marginal_loglik

    slope = (evidence(REF, 1 + 1e-5) - evidence(REF, 1 - 1e-5)) / 2e-5
    close(jax.jit(jax.grad(lambda scale: evidence(ACCEL, scale)))(1.0), slope, 1e-6)


class Control(NamedTuple):
    gear: np.ndarray
    push: np.ndarray


GEARS, PUSHES, Y = np.array([0, 2, 1, 2]), np.array([0.5, -1, 0, 2]), np.array([1.0, 0, 2, 1])


def driven(read):
    """A model whose input holds an integer, which chooses from a table, and a number."""

    def move(z, u):
        gear, push = read(u)
        return namespace(z).asarray([0.2, 0.5, 0.9])[gear] * z + push

    return StateSpaceModel([0.0], 1.0, move, 0.1, lambda z, u: z, lambda z, u: 1.0)


def plain_kalman():
    mean, variance, means = 0.0, 1.0, []
    for row, y in enumerate(Y):
        if row:
            slope = [0.2, 0.5, 0.9][GEARS[row]]
            mean, variance = slope * mean + PUSHES[row], slope**2 * variance + 0.1
        mean, variance = mean + variance / (variance + 1) * (y - mean), variance / (variance + 1)
        means.append([mean])
    return np.array(means)


INPUTS = {
    "dict": ({"gear": GEARS, "more": (PUSHES,)}, lambda u: (u["gear"], u["more"][0])),
    "tuple": ((GEARS, PUSHES), lambda u: u),
    "named tuple": (Control(GEARS, PUSHES), lambda u: (u.gear, u.push)),
    "integers": (
        [[gear, row] for row, gear in enumerate(GEARS)],
        lambda u: (u[0], jnp.asarray(PUSHES)[u[1]]),
    ),
}


@both
@pytest.mark.parametrize("kind", INPUTS)
def test_inputs_reach_the_functions_as_they_are(back, kind):
    inputs, read = INPUTS[kind]
    close(back.filter(driven(read), Y, inputs, EKF()).filtered_means, plain_kalman())


def test_every_door_takes_a_tree_of_inputs():
    (inputs, read), expected = INPUTS["dict"], plain_kalman()
    model, rows = driven(read), [jax.tree.map(lambda x, t=t: x[t], inputs) for t in range(4)]
    online = refimpl.ConditionalMomentsFilter(model, EKF())
    ours = theirs = online.update(model.prior, Y[0], rows[0])
    for y, row in zip(Y[1:], rows[1:], strict=True):
        ours = online.update(online.predict(ours, row), y, row)
        theirs = accel.update(model, EKF(), accel.predict(model, EKF(), theirs, row), y, row)
    close([ours.mean, theirs.mean], [expected[-1]] * 2)

    short = jax.tree.map(lambda x: x[:2], inputs)
    bank = accel.filter_bank(model, EKF(), [Y, Y[:2]], [inputs, short], keep="last")
    close(bank.posterior.mean, expected[[3, 1]])
    for back in (REF, ACCEL):
        close(
            back.forecast(model, ours, inputs=inputs, method=EKF()).y.mean[0], 0.2 * ours.mean + 0.5
        )
        assert back.simulate(model, inputs=inputs, seed=0)[1].shape == (4, 1)
        with pytest.raises(InputError, match="each needs one entry a row"):
            back.filter(model, Y, {"gear": GEARS, "more": (PUSHES[:3],)}, EKF())


def test_cross_check_takes_a_tree_of_inputs_and_a_noise_function():
    inputs, read = INPUTS["dict"]
    model = replace(driven(read), dynamics_covariance=lambda z, u: z)
    with pytest.raises(AssertionError, match="`dynamics_covariance` has the negative eigenvalue"):
        cross_check(model=model, inputs=inputs)


def decaying(move):
    return StateSpaceModel([0.0], 1.0, move, 0.1, same, lambda z: 1.0)


def test_parameters_in_a_partial_have_the_right_gradient():
    def evidence(model):
        return ACCEL.filter(model, Y, method=EKF(), keep="last").gaussian_loglik

    def exact(rate):
        return solve(Linear([0.0], [[1]], [[rate]], [[0.1]], [[1]], [[1]]), Y[:, None]).log_evidence

    model = jax.tree.map(jnp.asarray, decaying(Partial(lambda p, z: p["rate"] * z, {"rate": 0.7})))
    gradient = jax.jit(jax.grad(evidence))(model).dynamics_function.args[0]["rate"]
    close(gradient, (exact(0.70001) - exact(0.69999)) / 2e-5, 1e-6)


def test_a_gaussian_model_is_tuned_on_its_gaussian_evidence(data):
    nile = np.genfromtxt(next((data / "nile").glob("*.csv")), delimiter=",", names=True)["volume"]

    def build(variances):
        noise = variances["noise"]
        return StateSpaceModel([0.0], 1e7, same, variances["level"], same, lambda z: noise)

    start = {"variances": {"level": 100.0, "noise": 1000.0}}
    with pytest.raises(InputError, match='objective="gaussian_loglik"'):
        accel.maximise_evidence(build, start, nile, method=EKF())
    tuned = accel.maximise_evidence(build, start, nile, method=EKF(), objective="gaussian_loglik")
    # Durbin and Koopman's estimates, whose prior is flat where this one is only wide.
    close(tuned.parameters["variances"], {"level": 1469.1, "noise": 15099.0}, 2e-3)
