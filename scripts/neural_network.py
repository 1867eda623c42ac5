"""A small neural network, trained in one pass by treating its weights as a hidden state."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from public_data import save_figure

import accel
from cmgf import plots
from refimpl import EKF, StateSpaceModel

HIDDEN = 12


def probability(weights: Any, x: Any) -> Any:
    first, biases, second, bias = jnp.split(weights, HIDDEN * np.array([2, 3, 4]))
    return jax.nn.sigmoid(second @ jnp.tanh(first.reshape(HIDDEN, 2) @ x + biases) + bias[0])


def two_moons(random: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    y, angle = random.integers(2, size=rows), np.pi * random.random(rows)
    arcs = (1 - 2 * y[:, None]) * np.column_stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25])
    return 2 * arcs + 0.3 * random.standard_normal((rows, 2)), y


def main() -> float:
    random = np.random.default_rng(0)
    (points, y), (test_points, test_y) = two_moons(random, 1000), two_moons(random, 2000)
    model = StateSpaceModel(
        # A random start, because hidden units that begin alike stay alike.
        initial_mean=0.7 * random.standard_normal(4 * HIDDEN + 1),
        initial_covariance=0.5,
        dynamics_function=lambda weights, x: weights,
        dynamics_covariance=1e-4,
        emission_mean_function=probability,
        emission_cov_function=lambda w, x: probability(w, x) * (1 - probability(w, x)),
    )
    weights = accel.conditional_moments_filter(model, EKF(), y, points, keep="last").posterior.mean
    predict = jax.vmap(probability, in_axes=(None, 0))
    accuracy = float(np.mean((predict(weights, test_points) > 0.5) == test_y))
    print(
        f"{len(weights)} weights, one pass over {len(y):,} rows: held-out accuracy {accuracy:.3f}"
    )

    figure = plots.plot_data(points, y, size=8)
    grid = np.stack(np.meshgrid(np.linspace(-4, 4, 120), np.linspace(-3.2, 2.8, 90)), axis=-1)
    chances = predict(weights, grid.reshape(-1, 2)).reshape(grid.shape[:2])
    figure.axes[0].contour(grid[..., 0], grid[..., 1], chances, [0.5], colors="k")
    figure.axes[0].set_title("The boundary after one pass")
    save_figure(figure, "neural-network.png")
    return accuracy


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
