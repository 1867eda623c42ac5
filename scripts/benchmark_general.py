"""The general filter and smoother beside dynamax and cuthbert, with every side under `jax.jit`.

pip install ".[bench]"
python scripts/benchmark_general.py [MODEL ...]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from timing import Timing, measure, print_header, print_row
from workloads import METHODS, Job, data, dynamax_integrals

import accel
from refimpl import StateSpaceModel
from refimpl.model.arrays import Array

Function = Callable[[Array, Array], Array]


class Case(NamedTuple):
    """A model whose noises are independent, its data, and whether it is smoothed or filtered."""

    mean: Array
    variance: float
    move: Function
    drift: Array
    see: Function
    noise: Function  # the variances of y
    y: Array
    inputs: Array
    smooths: bool

    def fields(self, as_matrix: bool) -> tuple:
        """The first six fields of a `StateSpaceModel`, and of dynamax's model."""
        noise = (lambda z, u: jnp.diag(self.noise(z, u))) if as_matrix else self.noise
        prior = self.variance * np.eye(len(self.mean))
        return self.mean, prior, self.move, self.drift, self.see, noise


def notebook() -> Case:
    """Logistic regression with three weights."""

    def chance(w: Array, x: Array) -> Array:
        return jax.nn.sigmoid(w @ x)[None]

    def variance(w: Array, x: Array) -> Array:
        return chance(w, x) * (1 - chance(w, x))

    y, inputs = data("Bernoulli", 50_000, 3)
    drift = 1e-8 * np.eye(3)
    return Case(
        np.zeros(3), 1.0, lambda w, x: w, drift, chance, variance, y[:, None], inputs, False
    )


def counts(outputs: int) -> Case:
    """A turning state of two, seen through many Poisson counts."""
    angle, tuning = 0.1, np.random.default_rng(0).standard_normal((outputs, 2)) / 2
    turn = 0.98 * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    def rates(z: Array, u: Array) -> Array:
        return jnp.exp(tuning @ z)

    parts = np.zeros(2), 1.0, lambda z, u: turn @ z, 0.02 * np.eye(2), rates, rates
    return _simulated(parts, 2000, smooths=False, emit=lambda random, rate, _: random.poisson(rate))


def pendulum() -> Case:
    """An angle and its velocity, seen through the angle's sine."""
    step = 0.0125

    def swing(z: Array, u: Array) -> Array:
        return jnp.array([z[0] + z[1] * step, z[1] - 9.8 * jnp.sin(z[0]) * step])

    drift = np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
    seen = lambda z, u: jnp.sin(z[:1]), lambda z, u: jnp.full(1, 0.09)
    return _simulated((np.array([np.pi / 2, 0]), 0.1, swing, drift, *seen), 10_000, smooths=True)


def spiral() -> Case:
    """A point that winds about the plane, seen in noise."""

    def wind(z: Array, u: Array) -> Array:
        return z + 0.4 * jnp.array([jnp.sin(z[1]), jnp.cos(z[0])])

    seen = lambda z, u: z, lambda z, u: jnp.full(2, 0.05)
    parts = np.array([1.5, 0]), 1.0, wind, 0.001 * np.eye(2), *seen
    return _simulated(parts, 10_000, smooths=True)


def _simulated(parts: tuple, rows: int, smooths: bool, emit: Callable | None = None) -> Case:
    inputs = np.zeros((rows, 1))
    _, y = accel.simulate(StateSpaceModel(*parts), inputs=inputs, seed=0, emit=emit)
    return Case._make([*parts, np.asarray(y), inputs, smooths])


CASES: dict[str, Callable[[], Case]] = {
    "notebook": notebook,
    "poisson-50": partial(counts, 50),
    "poisson-200": partial(counts, 200),
    "pendulum": pendulum,
    "spiral": spiral,
}


def _job(case: Case, history: Callable[[Array, Array], tuple[Array, Array]]) -> Job:
    """Each side returns the means and covariances at every row, smoothed or filtered."""
    return partial(jax.jit(history), jnp.asarray(case.y), jnp.asarray(case.inputs)), len(case.y)


def ours(name: str, method: str) -> Job:
    case = CASES[name]()
    model = StateSpaceModel(*case.fields(as_matrix=False))

    def history(y: Array, inputs: Array) -> tuple[Array, Array]:
        if case.smooths:
            run = accel.conditional_moments_smoother(
                model, METHODS[method], y, inputs, evidence=False
            )
            return run.smoothed_means, run.smoothed_covariances
        found = accel.conditional_moments_filter(model, METHODS[method], y, inputs, evidence=False)
        return found.filtered_means, found.filtered_covariances

    return _job(case, history)


def dynamax(name: str, method: str) -> Job:
    import dynamax.generalized_gaussian_ssm as peer

    case, integrals = CASES[name](), dynamax_integrals(method)
    model = peer.ParamsGGSSM(*case.fields(as_matrix=True))

    def history(y: Array, inputs: Array) -> tuple[Array, Array]:
        if case.smooths:
            run = peer.conditional_moments_gaussian_smoother(model, integrals, y, inputs=inputs)
            return run.smoothed_means, run.smoothed_covariances
        run = peer.conditional_moments_gaussian_filter(model, integrals, y, inputs=inputs)
        return run.filtered_means, run.filtered_covariances

    return _job(case, history)


def cuthbert(name: str) -> Job:
    """Its linearised moments filter is the EKF, on square roots. It has no sigma points."""
    import cuthbert as peer
    from cuthbert.gaussian import moments

    case = CASES[name]()
    drift_root = np.linalg.cholesky(case.drift)

    def dynamics(state: tuple, row: tuple[Array, Array]) -> tuple[Callable, Array]:
        return lambda z: (case.move(z, row[1]), drift_root), state.mean  # type: ignore[attr-defined]

    def emission(state: tuple, row: tuple[Array, Array]) -> tuple[Callable, Array, Array]:
        def given(z: Array) -> tuple[Array, Array]:
            return case.see(z, row[1]), jnp.diag(jnp.sqrt(case.noise(z, row[1])))

        return given, state.mean, row[0]  # type: ignore[attr-defined]

    prior_root = case.variance**0.5 * np.eye(len(case.mean))
    forward = moments.build_filter(case.mean, prior_root, dynamics, emission)

    def history(y: Array, inputs: Array) -> tuple[Array, Array]:
        run = peer.filter(forward, (y, inputs), forward.init_prepare())
        if case.smooths:
            run = peer.smoother(moments.build_smoother(dynamics), run)
        return run.mean[1:], (run.chol_cov @ run.chol_cov.mT)[1:]

    return _job(case, history)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="the general filter's speed beside its peers")
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(CASES)}; default all")
    names = parser.parse_args().models or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such model: {', '.join(unknown)}")
    print_header(
        "model, method",
        *("cmgf us/row", "dynamax us/row", "ratio", "cuthbert us/row", "ratio"),
        *("cmgf first call s", "dynamax first call s"),
    )
    for name in names:
        for method in ("EKF", "UKF", "Gauss-Hermite 5")[: 3 if name == "notebook" else 2]:
            own, first = measure(ours, name, method), measure(dynamax, name, method)
            second = measure(cuthbert, name) if method == "EKF" else Timing(np.nan, np.nan)
            times = [
                x for peer in (first, second) for x in (peer.per_row, peer.per_row / own.per_row)
            ]
            print_row(f"{name}, {method}", own.per_row, *times, own.first, first.first)
