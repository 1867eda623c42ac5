"""accel under the caller's jit, vmap and grad, in both precisions."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import accel
from accel.fast import kernel
from accel.filtering import compiled_forward
from accel.model import releases
from accel.testing import strategies
from accel.testing.comparisons import (
    assert_same_gaussian,
    assert_same_log_probability,
    assert_same_result,
)
from accel.testing.problems import Problem
from refimpl import (
    EKF,
    GLM,
    UKF,
    Bernoulli,
    Categorical,
    Gaussian,
    NegativeBinomial,
    Poisson,
    RandomWalk,
    StateSpaceModel,
    Status,
)
from tests.support import (
    ACCEL,
    REF,
    agree_on,
    base,
    close,
    example_glm,
    glm,
    glms,
    logistic,
    member_of,
    nonlinear,
    same,
    tolerance_for,
    worst,
)

_filter = jax.jit(lambda model, y, inputs: ACCEL.filter(model, y, inputs))
_filters = jax.jit(jax.vmap(_filter))


@given(st.lists(glms(Bernoulli(), st.just(40), st.just(3), drift="walk"), min_size=3, max_size=3))
def test_vmap_equals_a_loop(problems):
    stacked = jax.tree.map(lambda *xs: np.stack(xs), *(problem.data for problem in problems))
    together = _filters(*stacked)
    for index, problem in enumerate(problems):
        alone = REF.filter(*problem.data)
        assert_same_result(member_of(together, index), alone, tolerance_for(problem))


def _dispersed(back, p, y, inputs):
    model = glm(NegativeBinomial(p[0]), 3, p[1], RandomWalk(p[2] / 10))
    return back.filter(model, y, inputs, keep="last").marginal_loglik


def _smoothed(back, p, y, inputs):
    model = glm(Bernoulli(), 3, p[0], RandomWalk(p[1] / 10))
    run = back.smooth(model, back.xp.minimum(y, 1), p[2] * inputs)
    return run.smoothed_means[0, 1] + run.marginal_loglik


def _general(back, p, y, inputs):
    run = back.filter(
        logistic(3, p[0] / 10, p[1]), back.xp.minimum(y, 1), p[2] * inputs, UKF(), evidence=False
    )
    return run.posterior.mean[0]


def _laplace(back, p, y, inputs):
    fit = back.laplace(GLM(Poisson(), Gaussian(p[0] * np.ones(3), p[1])), y, p[2] * inputs)
    return fit.marginal_loglik + fit.posterior.covariance[0, 1]


_gradients = {
    loss: jax.jit(jax.grad(lambda *arguments, loss=loss: loss(ACCEL, *arguments)))
    for loss in (_dispersed, _smoothed, _general, _laplace)
}


@pytest.mark.parametrize("loss", _gradients)
@given(glms(Poisson(), st.just(15), st.just(3), units=0), st.data())
def test_gradients_equal_finite_differences_of_the_reference(loss, problem, data):
    _, y, inputs = problem.data
    point, axis = 0.8 + data.draw(strategies.vectors(3, 0.5)), data.draw(st.integers(0, 2))
    above, below = (loss(REF, point + h * np.eye(3)[axis], y, inputs) for h in (1e-5, -1e-5))
    gradient = np.asarray(_gradients[loss](point, y, inputs))
    close(gradient[axis], (above - below) / 2e-5, 1e-5, scale=abs(gradient).max())


def test_forward_mode_and_vmap_of_grad_work_too():
    y, inputs = base(20)

    def loss(drift, back=ACCEL):
        model = glm(Bernoulli(), 3, dynamics=RandomWalk(drift))
        return back.filter(model, y, inputs, EKF(), evidence=False).posterior.mean[1]

    slopes = np.array([(loss(q + 1e-6, REF) - loss(q - 1e-6, REF)) / 2e-6 for q in (0.1, 0.2)])
    close(jax.vmap(jax.grad(loss))(np.array([0.1, 0.2])), slopes, 1e-7)
    close(jax.jacfwd(loss)(0.1), slopes[0], 1e-7)


@given(glms(Bernoulli(), st.sampled_from([1, 7, 1000]), st.just(3), drift="walk"))
def test_new_numbers_and_new_lengths_do_not_compile_again(problem):
    ACCEL.filter(*example_glm(Bernoulli(), RandomWalk(0.1)), keep="last")
    compiled = compiled_forward._cache_size()
    ACCEL.filter(*problem.data, keep="last")
    assert compiled_forward._cache_size() == compiled


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("label", Status.BAD_OBSERVATIONS),
        ("input", Status.BAD_INPUTS),
        ("prior", Status.BAD_MODEL),
        ("drift", Status.BAD_MODEL),
    ],
)
def test_under_jit_a_fault_is_a_status_and_no_number_looks_right(fault, status):
    model, y, inputs = example_glm(Bernoulli(), RandomWalk(0.1))
    assert _filter(model, y, inputs).ok
    y[-1] = 2 if fault == "label" else np.nan
    inputs[-1, 0] = np.inf if fault == "input" else 0
    model.prior.covariance[[0, 1], [1, 0]] = 50 if fault == "prior" else 0
    model = replace(model, dynamics=RandomWalk(-1e-9 if fault == "drift" else 0.1))
    run = _filter(model, y, inputs)
    assert run.status == status
    for array in (
        run.posterior.mean,
        run.marginal_loglik,
        run.filtered_means,
        run.filtered_covariances,
    ):
        assert np.isnan(array).all()
    with pytest.raises(ValueError):
        run.raise_if_fault()


def test_under_jit_lost_precision_is_reported():
    y, inputs = base(40)
    assert _filter(glm(Poisson(), 3), y + 100, inputs * [1, 1e9, 1]).status == Status.BREAKDOWN


def test_single_steps_run_inside_the_callers_scan():
    model, (y, inputs) = glm(Bernoulli(), 3, np.eye(3), RandomWalk(0.01)), base(20)

    def step(belief, row):
        return accel.predict(model, None, accel.update(model, None, belief, *row)), None

    end, _ = jax.lax.scan(step, model.prior, (y, inputs))
    # The scan ends with one more drift, as a row with no y does.
    whole = REF.filter(model, np.r_[y, np.nan], np.r_[inputs, inputs[:1]])
    assert_same_gaussian(end, whole.posterior, 1e-9)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("job", ["filter", "smooth", "laplace", "ep"])
def test_float32_follows_the_caller(job, x64):
    dynamics = RandomWalk(0.01) if job == "smooth" else None
    model, y, inputs = example_glm(Poisson() if x64 else Bernoulli(), dynamics)
    single = jax.tree.map(np.float32, (model, y, inputs)) if x64 else (model, y, inputs)
    with jax.enable_x64(x64):
        run = getattr(ACCEL, job)(*single)
    assert run.posterior.mean.dtype == run.marginal_loglik.dtype == np.float32
    exact = getattr(REF, job)(model, y, inputs)
    assert worst(jax.device_get(run.posterior), exact.posterior) < 0.01
    assert run.marginal_loglik == pytest.approx(exact.marginal_loglik, abs=0.01)


def test_a_million_nearly_collinear_rows_in_float32():
    random = np.random.default_rng(0)
    inputs = random.standard_normal((10**6, 3))
    inputs[:, 2] = 0.9999 * inputs[:, 1] + (1 - 0.9999**2) ** 0.5 * inputs[:, 2]
    y = random.logistic(size=10**6) < inputs @ [0.5, 1, 1]
    double = ACCEL.filter(glm(Bernoulli(), 3), y, inputs, keep="last").posterior
    with jax.enable_x64(False):
        single = jax.device_get(ACCEL.filter(glm(Bernoulli(), 3), y, inputs, keep="last").posterior)
    assert np.array_equal(single.covariance, single.covariance.T)
    assert np.linalg.eigvalsh(single.covariance).min() > 0
    close(
        *(REF.predictive(Bernoulli(), each, inputs[:1000]).mean() for each in (single, double)),
        1e-3,
    )


def _class_chances(weights, x):
    return jax.nn.softmax(weights.reshape(3, 3) @ x)


def _class_noise(weights, x):
    p = _class_chances(weights, x)
    return jnp.diag(p) - jnp.outer(p, p)


@pytest.mark.parametrize("x64", [False, True])
def test_one_hot_labels_whose_covariance_is_singular(x64):
    _, y, inputs = example_glm(Categorical(3))
    one_hot, model = np.eye(3)[np.nan_to_num(y).astype(int)], glm(Categorical(3), 9)
    general = StateSpaceModel(np.zeros(9), 1.0, same, 0.0, _class_chances, _class_noise)
    with jax.enable_x64(x64):
        full, default = (
            ACCEL.filter(general, one_hot, inputs, EKF()),
            ACCEL.filter(model, one_hot, inputs),
        )
    tolerance = 1e-8 if x64 else 1e-3
    projected = REF.filter(model, one_hot, inputs, EKF())
    assert_same_gaussian(full.posterior, projected.posterior, tolerance)
    labelled = REF.filter(model, np.nan_to_num(y), inputs)
    assert_same_log_probability(default.marginal_loglik, labelled.marginal_loglik, tolerance)


def _awkward(z, u):
    """Operations that cannot be compiled inside one kernel."""
    wide = jnp.outer(u[:3], jnp.arange(12.0)) @ jnp.ones((12, 12))
    return (
        jnp.sort(jnp.linalg.solve(jnp.eye(3) + 0.1, z))
        .at[jnp.array([0, 2])]
        .add(wide[0, 0] / 100)[:2]
    )


def test_a_users_function_may_use_any_operation():
    model, y, inputs = nonlinear(np.random.default_rng(0))
    model = replace(
        model, emission_mean_function=_awkward, emission_jacobian=None, emission_log_density=None
    )
    agree_on("filter", Problem(model, y, inputs), method=UKF())


@pytest.mark.parametrize("plain", [False, True])
def test_loops_are_one_kernel_unless_that_is_turned_off(plain, monkeypatch):
    monkeypatch.setenv("CMGF_PLAIN_LOOPS", "1" if plain else "")
    total = jax.jit(jax.grad(lambda xs: kernel.scan(lambda c, x: (c * x, c), 1.0, xs)[0]))
    is_kernel = releases.IS_TESTED and not plain
    assert ("xla_cpu_small_call" in total.lower(np.ones(3)).as_text()) == is_kernel
    close(total(np.array([2.0, 3, 5])), np.array([15.0, 10, 6]))
    agree_on("filter", Problem(*example_glm(Poisson(), rows=17 + plain)))
