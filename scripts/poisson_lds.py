"""A Poisson linear dynamical system: a rotating state, seen through 20 cells' spike counts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from public_data import save_figure

import accel
from cmgf import plots
from refimpl import UKF, StateSpaceModel


def main() -> tuple[float, float]:
    turn = 0.99 * np.array([[np.cos(0.1), -np.sin(0.1)], [np.sin(0.1), np.cos(0.1)]])
    tuning = 0.7 * np.random.default_rng(0).standard_normal((20, 2))

    def rates(state: Any) -> Any:
        return jnp.exp(tuning @ state - 0.5)

    model = StateSpaceModel(np.zeros(2), 1.0, lambda state: turn @ state, 0.02, rates, rates)
    states, counts = accel.simulate(
        model, 300, seed=0, emit=lambda random, mean, _: random.poisson(mean)
    )
    counts = jnp.asarray(counts).at[140:170].set(np.nan)  # the recording drops out
    run = accel.conditional_moments_smoother(model, UKF(), counts, iterations=5)
    filtered, smoothed = (
        float(np.sqrt(np.mean((means - states) ** 2)))
        for means in (run.filtered_means, run.smoothed_means)
    )
    print(f"RMSE of the state: filtered {filtered:.3f}, smoothed {smoothed:.3f}")
    save_figure(
        plots.plot_weight_paths(run, ["state 1", "state 2"], truth=states), "poisson-lds.png"
    )
    return filtered, smoothed


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
