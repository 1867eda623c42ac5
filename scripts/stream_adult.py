"""Streams the adult census data through the compiled filter, predicting each row first."""

import time

import jax
import numpy as np
from public_data import classification

import accel
from cmgf.accuracy import divergence
from refimpl import GLM, Bernoulli, GaussHermite, Gaussian, MomentMatching


def main() -> None:
    y, inputs = classification("adult")
    model = GLM(Bernoulli(), Gaussian(np.zeros(inputs.shape[1]), 1.0))
    laplace = accel.laplace_approximation(model, y, inputs).posterior
    print(f"adult: {len(y):,} rows, {inputs.shape[1]} columns")
    for method in (GaussHermite(20), MomentMatching()):
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            run = accel.conditional_moments_filter(model, method, y, inputs, keep="last")
            seconds.append(time.perf_counter() - start)
        worst = np.max(abs(run.posterior.mean - laplace.mean) / np.sqrt(laplace.variances))
        print(
            f"{method}: {len(y) / min(seconds):,.0f} rows/s (first call {seconds[0]:.2f} s), "
            f"log loss {-run.marginal_loglik / len(y):.4f}; from the Laplace fit, "
            f"KL {divergence(laplace, run.posterior):.2f} and the worst weight {worst:.2f} sds"
        )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
