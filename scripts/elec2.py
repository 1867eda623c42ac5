"""Elec2, whose weights move: each row is predicted before its label, with drift chosen online."""

from dataclasses import replace

import jax
import numpy as np
from public_data import classification, save_figure

import accel
from cmgf import plots
from refimpl import GLM, Bernoulli, Gaussian, RandomWalk


def main() -> tuple[float, float]:
    y, inputs = classification("elec2")
    model = GLM(Bernoulli(), Gaussian(np.zeros(inputs.shape[1]), 1.0))
    run = accel.adaptive_filter(model, None, y, inputs)
    for rate, member, share in zip(run.rates, run.members, run.weights.mean(axis=0), strict=True):
        print(
            f"rate {rate:<6g} loss {-member.marginal_loglik / len(y):.4f}, mean weight {share:.2f}"
        )
    accuracy, loss = np.mean((run.predictions > 0.5) == y), -run.marginal_loglik / len(y)
    print(f"chosen online: accuracy {accuracy:.4f}, log loss {loss:.4f}")

    favourite = replace(model, dynamics=RandomWalk(run.rates[run.weights.mean(axis=0).argmax()]))
    rows = 48 * 28
    month = accel.conditional_moments_smoother(favourite, None, y[:rows], inputs[:rows])
    figure = plots.plot_weight_paths(
        month, ["intercept", "time of day", "NSW price"], np.arange(rows) / 48
    )
    figure.axes[-1].set_xlabel("day")
    save_figure(figure, "elec2.png")
    return accuracy, float(loss)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
