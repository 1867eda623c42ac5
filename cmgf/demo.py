"""`cmgf demo`: online filters beside the exact posterior of a small logistic regression."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
from rich.console import Console
from rich.table import Table

import accel
from accel.model.arrays import JAX
from cmgf import plots
from cmgf.accuracy import divergence, exact_by_grid
from refimpl import (
    EKF,
    GLM,
    UKF,
    Bernoulli,
    FilterResult,
    FitResult,
    GaussHermite,
    Gaussian,
    StateSpaceModel,
)
from refimpl.model.arrays import Array, Matrix, Vector


def two_clusters(rows: int, seed: int) -> tuple[Matrix, Vector]:
    """Points from unit Gaussians at (-1, -1) and (1, 1), in random order, and their labels."""
    random = np.random.default_rng(seed)
    y = (random.permutation(rows) % 2).astype(float)
    return random.standard_normal((rows, 2)) + (2 * y - 1)[:, None], y


def _probability(weights: Array, inputs: Array) -> Array:
    return JAX.expit(weights @ inputs)


def _methods(glm: GLM) -> dict[str, Callable[[Vector, Matrix], FilterResult | FitResult]]:
    """Each method as a function of y and the inputs. The first three integrate over all weights."""
    general = StateSpaceModel(
        initial_mean=glm.prior.mean,
        initial_covariance=glm.prior.covariance,
        dynamics_function=lambda weights, inputs: weights,
        dynamics_covariance=1e-8,
        emission_mean_function=_probability,
        emission_cov_function=lambda w, x: _probability(w, x) * _probability(-w, x),
    )
    run = partial(accel.conditional_moments_filter, evidence=False)
    return {
        "EKF": partial(run, general, EKF()),
        "UKF": partial(run, general, UKF(alpha=3**0.5, beta=2, kappa=1)),
        "Gauss-Hermite 5": partial(run, general, GaussHermite(5)),
        "moment matching": partial(run, glm, None),
        "with replay": partial(run, glm, None, replay=2048),
        "Laplace (batch)": partial(accel.laplace_approximation, glm),
    }


def run(output: Path, rows: int, seed: int) -> None:
    """Fit by every method, print how close and how quick each is, and draw the figures."""
    output.mkdir(parents=True, exist_ok=True)
    points, y = two_clusters(rows, seed)
    inputs = np.column_stack([np.ones(rows), points])
    glm = GLM(Bernoulli(), Gaussian(np.zeros(3), np.eye(3)))
    exact, _ = exact_by_grid(glm, y, inputs)

    table = Table(
        title=f"Logistic regression on {rows:,} rows, against the exact posterior",
        caption="KL is in nats, and worst is the furthest weight; 0 is exact.\n"
        "The first call includes compiling.",
    )
    table.add_column("method", no_wrap=True)
    for heading in ("KL", "worst, sds", "first call, s", "next call, ms"):
        table.add_column(heading, justify="right")
    results = {}
    with jax.enable_x64(True):
        for name, method in _methods(glm).items():
            seconds = []
            for _ in range(2):
                start = time.perf_counter()
                result = jax.block_until_ready(method(y, inputs))
                seconds.append(time.perf_counter() - start)
            results[name] = jax.device_get(result)
            posterior = results[name].posterior
            worst = np.max(abs(posterior.mean - exact.mean) / np.sqrt(exact.variances))
            cells = f"{divergence(exact, posterior):.4f}", f"{worst:.2f}", f"{seconds[0]:.2f}"
            table.add_row(name, *cells, f"{1000 * seconds[1]:.1f}")
    Console().print(table)

    posteriors = {name: result.posterior for name, result in results.items()}
    batch = results.pop("Laplace (batch)").posterior
    figures = {
        "data.png": plots.plot_data(points, y),
        "posterior-predictive.png": plots.plot_posterior_predictive(posteriors, points, y),
        "convergence.png": plots.plot_convergence(results, batch),
    }
    for name, figure in figures.items():
        figure.savefig(output / name)
    print(f"Figures are in {output.resolve()}: {', '.join(figures)}")
