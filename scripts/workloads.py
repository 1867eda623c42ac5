"""The jobs that `benchmark.py` times, each for cmgf and for its peer.

The peer is compiled with `jax.jit`, holds its data as JAX arrays, and returns just the outputs
that cmgf is asked for. cmgf is called as a user would call it, with NumPy arrays and validation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import accel
import refimpl
from refimpl import EKF, GLM, UKF, GaussHermite, Gaussian, MomentMatching, RandomWalk, Static

Job = tuple[Callable[[], Any], int]

FAMILIES = {
    "Bernoulli": refimpl.Bernoulli(),
    "Poisson": refimpl.Poisson(),
    "softmax": refimpl.Categorical(10),
}
METHODS: dict[str, Any] = {
    "EKF": EKF(),
    "UKF": UKF(alpha=3**0.5, beta=2, kappa=1),
    "Gauss-Hermite 5": GaussHermite(5),
    "moment matching": MomentMatching(),
}
DRIFT = 1e-4


def data(family: str, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal columns, and y drawn with a predictor of variance about 1."""
    random = np.random.default_rng(0)
    inputs = random.standard_normal((rows, columns))
    weights = random.standard_normal((columns, *FAMILIES[family].predictor_shape)) / columns**0.5
    return FAMILIES[family].sample(refimpl.model.arrays.NUMPY, random, inputs @ weights), inputs


def glm(family: str, columns: int, drift: Any = None) -> GLM:
    """cmgf's model. Poisson has a narrower prior, without which an EKF overflows."""
    size = columns * (10 if family == "softmax" else 1)
    prior = Gaussian(np.zeros(size), 1 / columns if family == "Poisson" else 1.0)
    return GLM(FAMILIES[family], prior, Static() if drift is None else RandomWalk(drift))


def by_moments(kind: Any, family: str, columns: int, drift: Any) -> Any:
    """The same model by its conditional moments, as either library's class."""
    prior = glm(family, columns).prior
    identity = np.eye(len(prior.mean))
    mean: Any = {
        "Bernoulli": lambda w, x: jax.nn.sigmoid(w @ x),
        "Poisson": lambda w, x: jnp.exp(w @ x),
        "softmax": lambda w, x: jax.nn.softmax(w.reshape(10, -1) @ x),
    }[family]
    variance = {
        "Bernoulli": lambda w, x: mean(w, x) * (1 - mean(w, x)),
        "Poisson": mean,
        "softmax": lambda w, x: jnp.diag(mean(w, x)) - jnp.outer(mean(w, x), mean(w, x)),
    }[family]
    return kind(
        initial_mean=prior.mean,
        initial_covariance=prior.covariance * identity,
        dynamics_function=lambda w, x: w,
        dynamics_covariance=drift * identity,
        emission_mean_function=mean,
        emission_cov_function=variance,
    )


def our_notebook(method: str, rows: int, columns: int, jitted: bool = False) -> Job:
    y, inputs = data("Bernoulli", rows, columns)
    model = by_moments(refimpl.StateSpaceModel, "Bernoulli", columns, 1e-8)
    run = partial(accel.conditional_moments_filter, model, METHODS[method], evidence=False)
    if jitted:
        return partial(jax.jit(run), jnp.asarray(y), jnp.asarray(inputs)), rows
    return partial(run, y, inputs), rows


def our_filter(family: str, method: str, rows: int, columns: int, options: dict[str, Any]) -> Job:
    y, inputs = data(family, rows, columns)
    model = glm(family, columns, options.pop("drift", None))
    settings: Any = {"keep": "last", "evidence": False} | options
    run = accel.conditional_moments_filter
    return lambda: run(model, METHODS[method], y, inputs, **settings), rows


def our_compiled_filter(method: str, rows: int, columns: int) -> Job:
    """Logistic regression's last belief, under `jax.jit` as the peer's is."""
    y, inputs = map(jnp.asarray, data("Bernoulli", rows, columns))
    model, run = glm("Bernoulli", columns), accel.conditional_moments_filter
    compiled = jax.jit(partial(run, model, METHODS[method], keep="last", evidence=False))
    return lambda: compiled(y, inputs), rows


def our_smoother(method: str, rows: int, columns: int) -> Job:
    y, inputs = data("Bernoulli", rows, columns)
    model, run = glm("Bernoulli", columns, DRIFT), accel.conditional_moments_smoother
    return lambda: run(model, METHODS[method], y, inputs, evidence=False), rows


def our_gradient(method: str, rows: int, columns: int) -> Job:
    y, inputs = map(jnp.asarray, data("Bernoulli", rows, columns))

    def evidence(drift: Any, y: Any, inputs: Any) -> Any:
        model, run = glm("Bernoulli", columns, drift), accel.conditional_moments_filter
        return run(model, METHODS[method], y, inputs, keep="last").marginal_loglik

    gradient = jax.jit(jax.grad(evidence))
    return lambda: gradient(DRIFT, y, inputs), rows


def our_bank(method: str, series: int, rows: int, columns: int) -> Job:
    y, inputs = data("Bernoulli", series * rows, columns)
    y, inputs = y.reshape(series, rows), inputs.reshape(series, rows, columns)
    model = glm("Bernoulli", columns, DRIFT)
    options: Any = {"keep": "last", "evidence": False}
    return lambda: accel.filter_bank(model, METHODS[method], y, inputs, **options), series * rows


def our_laplace(rows: int, columns: int) -> Job:
    y, inputs = data("Bernoulli", rows, columns)
    model = glm("Bernoulli", columns)
    return lambda: accel.laplace_approximation(model, y, inputs).posterior.covariance, rows


def dynamax_integrals(method: str) -> object:
    """dynamax's form of one of the `METHODS`."""
    import dynamax.generalized_gaussian_ssm as peer

    return {
        "EKF": peer.EKFIntegrals(),
        "UKF": peer.UKFIntegrals(),
        "Gauss-Hermite 5": peer.GHKFIntegrals(order=5),
    }[method]


def dynamax(job: str, family: str, method: str, rows: int, columns: int, series: int = 0) -> Job:
    """`job` is the outputs wanted: last, history, smoother or gradient."""
    import dynamax.generalized_gaussian_ssm as peer
    from tensorflow_probability.substrates.jax import distributions

    integrals = dynamax_integrals(method)

    def outputs(drift: Any, y: Any, inputs: Any) -> Any:
        model = by_moments(peer.ParamsGGSSM, family, columns, drift)
        if job == "smoother":
            return peer.conditional_moments_gaussian_smoother(model, integrals, y, inputs=inputs)[
                1:
            ]
        if job == "gradient":
            model = model._replace(emission_dist=lambda p, _: distributions.Bernoulli(probs=p))
        run = peer.conditional_moments_gaussian_filter(model, integrals, y, inputs=inputs)
        history = run.filtered_means, run.filtered_covariances
        return {"gradient": run.marginal_loglik, "history": history}.get(
            job, [x[-1] for x in history]
        )

    y, inputs = map(jnp.asarray, data(family, rows * (series or 1), columns))
    y = jax.nn.one_hot(y, 10) if family == "softmax" else y
    function = jax.grad(outputs) if job == "gradient" else outputs
    if series:
        y, inputs = y.reshape(series, rows), inputs.reshape(series, rows, columns)
        function = jax.vmap(function, in_axes=(None, 0, 0))
    compiled = jax.jit(function)
    drift = {"history": 1e-8, "last": DRIFT if series else 0.0}.get(job, DRIFT)
    return lambda: compiled(drift, y, inputs), rows * (series or 1)


def scikit_learn(rows: int, columns: int) -> Job:
    """newton-cholesky to the same 1e-8, which it measures on the gradient. No covariance."""
    from sklearn.linear_model import LogisticRegression

    y, inputs = data("Bernoulli", rows, columns)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-8, fit_intercept=False)
    return lambda: peer.fit(inputs, y).coef_, rows


def matrix_product(size: int) -> Job:
    """One "row" is a million floating-point operations."""
    matrix, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    return lambda: product(matrix, matrix), 2 * size**3 // 10**6
