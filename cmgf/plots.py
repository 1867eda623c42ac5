"""Matplotlib figures of data, predictions, weights and forecasts.

Each function draws on the axes that it is given, or else on a new figure, and returns the figure.
Save it with `figure.savefig(path)`; none of them needs a screen.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from refimpl import Belief, Bernoulli, Gaussian, InputError, posterior_predictive
from refimpl.model.results import FilterResult, Forecast

# Okabe and Ito's palette, which readers with any common colour vision can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_SHADES = LinearSegmentedColormap.from_list("classes", ["#B3D5E8", "white", "#F2CFB3"])


def plot_data(
    points: ArrayLike, y: ArrayLike, axes: Axes | None = None, size: float = 14
) -> Figure:
    """Draw a scatter plot of two-dimensional points, marked by their binary labels.

    Parameters
    ----------
    points : array-like of shape (rows, 2)
        The coordinates of the points.
    y : array-like of shape (rows,)
        The labels, 0 or 1. A point with any other label is not drawn.
    axes : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.
    size : float, default 14
        The area of a marker, in square typographic points.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    Raises
    ------
    InputError
        If `points` does not have two columns and a row for each label.
    """
    points, y = np.asarray(points), np.asarray(y)
    if points.shape != (len(y), 2):
        raise InputError(f"points must have shape ({len(y)}, 2), not {points.shape}")
    axes = axes or _new_axes(1, width=5, height=4.6)[0]
    for label, marker in enumerate("o^"):
        first, second = points[y == label].T
        axes.scatter(
            first,
            second,
            size,
            marker=marker,
            label=f"$y = {label}$",
            color=COLOURS[label],
            edgecolors="white",
            linewidths=size / 50,
        )
    axes.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
    axes.legend(loc="lower left", markerscale=1.5, handletextpad=0.1)
    return _figure(axes)


def plot_posterior_predictive(
    posteriors: Mapping[str, Belief], points: ArrayLike, y: ArrayLike
) -> Figure:
    """Shade the plane by a logistic regression's P(y = 1), with a panel for each posterior.

    The probability is averaged over the posterior, and has contour lines at 0.05, 0.5 and 0.95.

    Parameters
    ----------
    posteriors : mapping from str to a belief
        One or more panels' titles, each with a posterior over three weights: the intercept, and
        one for each coordinate.
    points, y : array-like of shapes (rows, 2) and (rows,)
        The data to draw on top, as in `plot_data`. The points also set the extent of the plot.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure.

    Raises
    ------
    InputError
        If there is no posterior, one does not have three weights, or `points` has the wrong shape.
    """
    if not posteriors:
        raise InputError('posteriors is empty: give at least one, as in {"EKF": run.posterior}')
    reach = 1.05 * np.abs(points).max()
    first, second = np.meshgrid(*[np.linspace(-reach, reach, 80)] * 2)
    grid = np.column_stack([np.ones(first.size), first.ravel(), second.ravel()])
    panels = _new_axes(len(posteriors), width=3.7, height=3.5)
    for axes, (name, posterior) in zip(panels, posteriors.items(), strict=True):
        chance = posterior_predictive(Bernoulli(), posterior, grid).mean().reshape(first.shape)
        levels = np.linspace(0, 1, 21)
        shading = axes.contourf(first, second, chance, levels, cmap=_SHADES)
        lines = axes.contour(first, second, chance, [0.05, 0.5, 0.95], colors="k", linewidths=0.7)
        plot_data(points, y, axes, size=7)
        axes.set_title(name)
        if axes is not panels[0]:
            axes.legend().remove()
    figure = _figure(panels[0])
    bar = figure.colorbar(shading, ax=panels, label="$P(y = 1)$", ticks=lines.levels, shrink=0.6)
    bar.add_lines(lines)
    return figure


def plot_convergence(runs: Mapping[str, FilterResult], batch: Belief, bars: int = 6) -> Figure:
    """Plot how each weight's filtered mean approaches a batch fit, with a panel for each weight.

    Parameters
    ----------
    runs : mapping from str to FilterResult
        The filters' results, by their names in the legend. Each must come from `keep="all"` or
        `keep="variances"`, so that it has means and variances of shape (rows, weights).
    batch : belief
        The batch posterior, whose mean has shape (weights,). It is drawn as a dashed line in a
        band of one standard deviation.
    bars : int, default 6
        About how many error bars, of one standard deviation, each run has.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure.
    """
    panels = _new_axes(len(batch.mean), width=3.8, height=3.4)
    for weight, axes in enumerate(panels):
        centre, sd = float(batch.mean[weight]), float(batch.variances[weight]) ** 0.5
        axes.axhspan(centre - sd, centre + sd, color="0.9")
        axes.axhline(
            centre, color="k", linestyle="--", linewidth=1, label="batch (band and bars: 1 sd)"
        )
        for index, (name, run) in enumerate(runs.items()):
            means = np.asarray(run.filtered_means)[:, weight]
            sds = np.sqrt(np.asarray(run.filtered_variances)[:, weight])
            step = max(len(means) // bars, 1)
            # Each run's bars start a little later, so that they do not hide one another.
            every = (index + 1) * step // (len(runs) + 1), step
            axes.errorbar(
                np.arange(len(means)) + 1,
                means,
                sds,
                errorevery=every,
                label=name,
                color=COLOURS[index % len(COLOURS)],
                lw=1.2,
                elinewidth=0.8,
            )
        axes.set(title=f"$w_{{{weight}}}$", xlabel="rows seen")
    figure = _figure(panels[0])
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside lower center", ncols=min(len(labels), 6), frameon=False
    )
    return figure


def plot_weight_paths(
    run: FilterResult,
    names: Sequence[str] = (),
    times: ArrayLike | None = None,
    truth: ArrayLike | None = None,
    level: float = 0.95,
) -> Figure:
    """Plot each weight's mean and credible band over time, with a panel for each weight.

    Parameters
    ----------
    run : FilterResult or SmootherResult
        A result whose means have shape (rows, weights). The smoothed ones are drawn if it has
        them, and otherwise the filtered ones.
    names : sequence of str, optional
        The names of the first weights, and only those are drawn. By default, all are drawn.
    times : array-like of shape (rows,), optional
        The time of each row. The default is its number, from 0.
    truth : array-like of shape (rows, weights), optional
        The true weights, which are drawn as dashed lines.
    level : float, default 0.95
        The probability of the band.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure.

    Raises
    ------
    InputError
        If the run kept no history of its means, or `level` is not strictly between 0 and 1.
    """
    if run.filtered_means is None:
        raise InputError("this run kept no history: filter with keep='all' or keep='variances'")
    kind = "smoothed" if hasattr(run, "smoothed_means") else "filtered"
    means, variances = (
        np.asarray(getattr(run, f"{kind}_{part}")) for part in ("means", "variances")
    )
    low, high = Gaussian(means[..., None], variances[..., None, None]).interval(level)
    times = np.arange(len(means)) if times is None else times
    names = names or [f"weight {weight}" for weight in range(means.shape[1])]
    panels = _new_axes(len(names), width=8, height=2, across=1)
    for weight, (axes, name) in enumerate(zip(panels, names, strict=True)):
        band = low[:, weight, 0], high[:, weight, 0]
        axes.fill_between(
            times, band[0], band[1], color=COLOURS[0], alpha=0.2, lw=0, label=f"{level:.0%} band"
        )
        axes.plot(times, means[:, weight], color=COLOURS[0], linewidth=1.2, label=kind)
        if truth is not None:
            axes.plot(times, np.asarray(truth)[:, weight], "k--", linewidth=0.9, label="truth")
        axes.set_ylabel(name, parse_math=False)
        axes.margins(x=0)
    panels[-1].set_xlabel("time")
    figure = _figure(panels[0])
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
    )
    return figure


def plot_forecast(
    forecast: Forecast,
    history: ArrayLike = (),
    times: ArrayLike | None = None,
    levels: Sequence[float] = (0.5, 0.8, 0.95),
    axes: Axes | None = None,
) -> Figure:
    """Draw a fan chart of a forecast of y. If y has several outputs, the first is drawn.

    Parameters
    ----------
    forecast : Forecast
        What `refimpl.forecast` or `accel.forecast` returned, for some number of steps.
    history : array-like of shape (past,), optional
        The observations to draw before the forecast.
    times : array-like of shape (past + steps,), optional
        The times of the history and then of the forecast. The default counts from 0.
    levels : sequence of float, default (0.5, 0.8, 0.95)
        The probabilities of the central intervals.
    axes : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the chart.

    Raises
    ------
    InputError
        If a level is not strictly between 0 and 1, or y is categorical and so has no interval.
    """
    axes = axes or _new_axes(1, width=8, height=3.4)[0]
    y, past = forecast.y, len(np.asarray(history))
    mean = np.asarray(y.mean[:, 0] if isinstance(y, Gaussian) else y.mean())
    times = np.arange(past + len(mean)) if times is None else np.asarray(times)
    axes.plot(
        times[:past], history, ".-", color="0.3", linewidth=0.6, markersize=3, label="observed"
    )
    for index, level in enumerate(sorted(levels, reverse=True)):
        band = [np.reshape(edge, (len(mean), -1))[:, 0] for edge in y.interval(level)]
        alpha = 0.15 + 0.1 * index
        axes.fill_between(
            times[past:],
            band[0],
            band[1],
            label=f"{level:.0%}",
            color=COLOURS[0],
            alpha=alpha,
            lw=0,
        )
    axes.plot(times[past:], mean, color=COLOURS[0], label="mean")
    axes.set(xlabel="time", ylabel="y")
    axes.margins(x=0)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2 + len(levels), frameon=False)
    return _figure(axes)


def _new_axes(count: int, width: float, height: float, across: int = 3) -> list[Axes]:
    columns = min(count, across)
    rows = -(-count // columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained", dpi=110)
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return panels


def _figure(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure
