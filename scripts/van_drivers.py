"""Did Britain's seat-belt law of 1983 save van drivers? Poisson counts with a drifting level."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from public_data import path, save_figure

import accel
from cmgf import plots
from refimpl import GLM, Gaussian, Poisson, components


def build(level_sd: Any) -> GLM:
    """The state is the level, the law's effect, then eleven fixed monthly effects."""
    parts = components.level(level_sd**2), components.regression(1), components.season(12)
    return GLM(Poisson(), Gaussian(np.zeros(13), 100.0), components.combine(*parts))


def main() -> tuple[float, float]:
    table = pd.read_csv(path("vandrivers/Seatbelts.csv"))
    y, months, ahead = table["VanKilled"].to_numpy(), len(table), 24
    law = np.r_[table["law"], np.ones(ahead)]
    inputs = components.inputs(build(1.0).dynamics, months + ahead, law)  # type: ignore[arg-type]
    tuned = accel.maximise_evidence(build, {"level_sd": 0.1}, y, inputs[:months])
    run = accel.conditional_moments_smoother(tuned.model, None, y, inputs[:months], iterations=10)
    effect, sd = float(run.posterior.mean[1]), float(run.posterior.variances[1]) ** 0.5
    print(f"The level drifts by {tuned.parameters['level_sd']:.4f} a month (sd, log scale)")
    print(f"The law's effect is {effect:.3f} ± {sd:.3f}: {1 - np.exp(effect):.0%} fewer deaths")

    years = 1969 + np.arange(months + ahead) / 12
    paths = plots.plot_weight_paths(run, ["level (log deaths)"], years[:months])
    paths.axes[0].set_xlabel("year")
    save_figure(paths, "van-drivers-paths.png")
    fan = plots.plot_forecast(
        accel.forecast(tuned.model, run.posterior, inputs=inputs[months:]), y, years
    )
    fan.axes[0].set(xlabel="year", ylabel="van drivers killed in a month")
    save_figure(fan, "van-drivers-forecast.png")
    return effect, float(tuned.parameters["level_sd"])


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
