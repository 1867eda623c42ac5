"""The survey's features of `refimpl` and `accel`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from survey_data import CLASSES, TRIALS, Feature, Job, entries, numbers, outcomes

import refimpl
from refimpl import EKF, GLM, UKF, GaussHermite, Gaussian, RandomWalk

FAMILIES = {
    "logistic": refimpl.Bernoulli(),
    "binomial": refimpl.Binomial(TRIALS),
    "poisson": refimpl.Poisson(),
    "negative_binomial": refimpl.NegativeBinomial(0.5),
    "normal": refimpl.Normal(1.0),
    "softmax": refimpl.Categorical(CLASSES),
}
BELIEFS: dict[str, Callable] = {
    "dense": Gaussian,
    "square root": lambda mean, variance: refimpl.SquareRootGaussian(
        mean, variance**0.5 * np.eye(len(mean))
    ),
    "diagonal": refimpl.DiagonalGaussian,
    "sparse": refimpl.DiagonalGaussian,
    "rank 5": lambda mean, variance: refimpl.LowRankGaussian(mean, variance, 5),
}
DRIFT = 1e-5


def problem(
    rows: int, columns: int, family: str, belief: str = "dense", drift: float = 0
) -> tuple[GLM, np.ndarray, Any]:
    X = (entries if belief == "sparse" else numbers)(rows, columns)
    size = columns * (CLASSES if family == "softmax" else 1)
    prior = BELIEFS[belief](np.zeros(size), 1 / min(columns, 120))
    model = GLM(FAMILIES[family], prior, RandomWalk(drift) if drift else refimpl.Static())
    return model, 1.0 * outcomes(family, X), X


def by_moments(kind: Any, model: GLM, xp: Any) -> Any:
    """The model by its conditional moments, as cmgf's class or dynamax's."""
    family, identity = model.family, np.eye(len(model.prior.mean))

    def moment(name: str, w: Any, x: Any) -> Any:
        return getattr(family, name)(xp, w.reshape(*family.predictor_shape, -1) @ x)

    return kind(
        initial_mean=model.prior.mean,
        initial_covariance=model.prior.covariance * identity,
        dynamics_function=lambda w, x: w,
        dynamics_covariance=getattr(model.dynamics, "covariance", 0.0) * identity,
        emission_mean_function=partial(moment, "mean"),
        emission_cov_function=partial(moment, "variance"),
    )


def started_jax() -> Any:
    """Starting JAX's compiler is no part of either side's time."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.jit(lambda x: x + 1)(1.0)
    return jax


def ours(
    rows: int,
    columns: int,
    backend: str,
    task: str = "filter",
    method: Any = None,
    family: str = "logistic",
    belief: str = "dense",
    drift: float = 0,
    **options: int,
) -> Callable[[], Any]:
    model: Any
    model, y, X = problem(rows, columns, family, belief, drift)
    library: Any = refimpl
    if backend == "accel":
        import accel as library
        from accel.model.arrays import JAX
    if task == "moments":
        xp = JAX if backend == "accel" else refimpl.model.arrays.NUMPY
        model, task = by_moments(refimpl.StateSpaceModel, model, xp), "filter"
    if task in ("mean", "interval"):
        fit = refimpl.LaplaceApproximation(model).fit(y[:300], X[:300]).posterior

        def call() -> Any:
            return getattr(library.posterior_predictive(model.family, fit, X), task)()

    elif task == "forecast":
        call = partial(library.forecast, model, model.prior, inputs=X)
    elif backend == "accel":
        call = {
            "filter": partial(library.conditional_moments_filter, model, method, keep="last"),
            "smoother": partial(library.conditional_moments_smoother, model, method),
            "laplace": partial(library.laplace_approximation, model),
            "ep": partial(library.expectation_propagation, model),
        }[task]
        call = partial(call, y, X, **options)
    elif task in ("laplace", "ep"):
        kind = refimpl.ExpectationPropagation if task == "ep" else refimpl.LaplaceApproximation
        call = partial(kind(model).fit, y, X)
    else:
        run = refimpl.ConditionalMomentsFilter(model, method, **options)
        call = partial(partial(run.filter, keep="last") if task == "filter" else run.smooth, y, X)
    if backend == "refimpl":
        return call
    jax = started_jax()
    return lambda: jax.block_until_ready(call())


def dynamax(
    rows: int, columns: int, family: str, method: str = "EKF", task: str = "filter"
) -> Callable[[], Any]:
    """Under jit, holding JAX arrays, and returning only what cmgf is asked for."""
    import dynamax.generalized_gaussian_ssm as peer

    from accel.model.arrays import JAX

    jax, (model, y, X) = started_jax(), problem(rows, columns, family, drift=DRIFT)
    given = by_moments(peer.ParamsGGSSM, model, JAX), getattr(peer, f"{method}Integrals")()

    @jax.jit
    def outputs(y: Any, X: Any) -> Any:
        if task == "smoother":
            return peer.conditional_moments_gaussian_smoother(*given, y, inputs=X)[1:]
        run = peer.conditional_moments_gaussian_filter(*given, y, inputs=X)
        return run.filtered_means[-1], run.filtered_covariances[-1]

    data = jax.device_put((model.family.statistic(JAX, y), X))
    return lambda: jax.block_until_ready(outputs(*data))


def bayesianbandits(rows: int, columns: int, family: str, together: bool = False) -> Any:
    """Its Laplace update, a row at a time or for all of them together."""
    from bayesianbandits import BayesianGLM, NormalRegressor

    _, y, X = problem(rows, columns, family)
    link = "log" if family == "poisson" else "logit"

    def call() -> None:
        model = (
            NormalRegressor(columns, 1) if family == "normal" else BayesianGLM(columns, link=link)
        )
        for at in [slice(None)] if together else (slice(t, t + 1) for t in range(rows)):
            model.partial_fit(X[at], y[at])

    return call


def scikit_learn(rows: int, columns: int) -> Callable[[], Any]:
    """The same mode by Newton's method, to the same tolerance, with no covariance."""
    from sklearn.linear_model import LogisticRegression

    _, y, X = problem(rows, columns, "logistic")
    peer = LogisticRegression(
        C=1 / columns, solver="newton-cholesky", tol=1e-8, fit_intercept=False
    )
    return partial(peer.fit, X, y)


def features(backend: str) -> list[Feature]:
    compiled = backend == "accel"

    def peer(family: str = "logistic", method: str = "EKF", task: str = "filter") -> Any:
        if compiled:
            return f"dynamax {method}", Job(dynamax, family, method, task)
        has = family in ("logistic", "poisson", "normal") and task == "filter"
        return ("bayesianbandits", Job(bayesianbandits, family)) if has else None

    def feature(name: str, peer: Any, widths: tuple = (8, 120), **options: Any) -> Feature:
        batch = options.get("task") in ("laplace", "ep", "mean", "interval")
        rows = 5000 if compiled or batch else 500
        return Feature(name, Job(ours, backend, **options), peer, rows, widths)

    some = (8, 40)  # for what holds, or works on, a full matrix for every row
    return [
        *(
            feature(
                f"filter, {name}", peer(name), some if name == "softmax" else (8, 120), family=name
            )
            for name in FAMILIES
        ),
        feature("EKF", peer(), method=EKF()),
        feature("UKF", peer(), method=UKF()),
        feature("Gauss-Hermite 10", peer(), method=GaussHermite(10)),
        feature("EKF, 3 iterations", None, method=EKF(), iterations=3),
        feature("`StateSpaceModel`, EKF", compiled and peer(), some, task="moments", method=EKF()),
        feature(
            "`StateSpaceModel`, UKF",
            compiled and peer(method="UKF"),
            some,
            task="moments",
            method=UKF(),
        ),
        *(feature(name, peer(), belief=name) for name in ("square root", "diagonal", "rank 5")),
        feature("sparse rows", None, (2**12, 2**20 if compiled else 2**15), belief="sparse"),
        feature("drift", peer(), drift=DRIFT),
        feature("replay", peer(), replay=2048),
        feature("smoother", peer(task="smoother"), some, task="smoother", drift=DRIFT),
        feature("Laplace", ("scikit-learn", Job(scikit_learn)), task="laplace"),
        feature("EP", None, task="ep"),
        feature("probabilities", None, task="mean"),
        feature("probabilities, softmax", None, some, task="mean", family="softmax"),
        feature("intervals of counts", None, task="interval", family="poisson"),
        feature("forecast", None, some, task="forecast", drift=DRIFT),
    ]


FEATURES = {backend: features(backend) for backend in ("refimpl", "accel")}
