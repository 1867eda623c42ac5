"""How far each method lands from the exact posterior, and the softmax rule from sampling."""

from pathlib import Path

import jax
import numpy as np
from public_data import classification
from timing import print_header, print_row

import accel
import refimpl
from cmgf.accuracy import divergence, exact_by_grid, exact_by_sampling
from refimpl import EKF, GLM, UKF, Bernoulli, Categorical, GaussHermite, Gaussian


def two_clusters() -> tuple[np.ndarray, np.ndarray]:
    file = Path(__file__).parents[1] / "tests/reference/two_clusters.csv"
    table = np.loadtxt(file, delimiter=",", skiprows=1)
    return table[:, 2], np.column_stack([np.ones(len(table)), table[:, :2]])


def logistic_regressions() -> None:
    print("KL from the Gaussian with the exact posterior's moments, in nats; prior N(0, I)")
    methods = "EKF", "UKF", "Gauss-Hermite 20", "moment matching", "Laplace", "replay", "EP"
    print_header("data (yardstick)", *methods)
    for name in ("two clusters", "pima532", "german", "bank", "spambase", "adult"):
        y, inputs = two_clusters() if name == "two clusters" else classification(name)
        model = GLM(Bernoulli(), Gaussian(np.zeros(inputs.shape[1]), 1.0))
        fits = [
            accel.conditional_moments_filter(model, method, y, inputs, keep="last")
            for method in (EKF(), UKF(), GaussHermite(20), None)
        ] + [
            accel.laplace_approximation(model, y, inputs),
            accel.conditional_moments_filter(model, None, y, inputs, keep="last", replay=2048),
            accel.expectation_propagation(model, y, inputs),
        ]
        exact, source = jax.device_get(fits[-1].posterior), "EP"
        if name == "two clusters":
            exact, source = exact_by_grid(model, y, inputs)[0], "grid"
        elif name != "adult":
            sampled, _, draws = exact_by_sampling(model, y, inputs, exact, 2**18)
            # Sampling noise alone adds about d^2 / (4 draws) to a KL.
            if len(exact.mean) ** 2 / (4 * draws) < 0.02:
                exact, source = sampled, f"{draws:,.0f} effective draws"
        label = f"{name}, {len(y):,} x {inputs.shape[1]} ({source})"
        print_row(label, *(round(abs(divergence(exact, fit.posterior)), 6) for fit in fits))


def softmax_rule() -> None:
    print("\nOne softmax row under 20 random Gaussians: mean errors against importance sampling")
    print_header("classes, predictor variance", "KL", "log probability")
    random = np.random.default_rng(0)
    for classes in (3, 10):
        for variance in (0.1, 1, 10, 100):
            errors = []
            for seed in range(20):
                mix = random.standard_normal((classes, 2 * classes))
                mean = random.standard_normal(classes) * max(1, variance**0.5 / 2)
                model = GLM(
                    Categorical(classes), Gaussian(mean, variance * mix @ mix.T / mix.shape[1])
                )
                _, y = refimpl.simulate(model, 1, seed=seed)
                run = refimpl.ConditionalMomentsFilter(model).filter(y)
                exact, log_z, _ = exact_by_sampling(model, y, np.ones((1, 1)), model.prior, 2**17)
                gap = abs(float(run.marginal_loglik) - log_z)
                errors.append([divergence(exact, run.posterior), gap])
            print_row(f"{classes}, {variance}", *np.mean(errors, axis=0))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    logistic_regressions()
    softmax_rule()
