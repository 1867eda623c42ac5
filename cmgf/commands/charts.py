"""The report's charts, as images to embed. They hold no text from a table: the page adds that."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from cmgf.commands.history import History, label
from cmgf.estimators.summary import SummaryRow

_BLUE, _GREY, _ORANGE = "#1f63b5", "#6b7280", "#c2570c"
_GROUPS = 12


def _axes(width: float, height: float) -> Axes:
    """Fixed margins, in inches: fitting them to the labels would draw everything twice."""
    axes = Figure(figsize=(width, height)).add_axes(
        (0.75 / width, 0.5 / height, 1 - 0.9 / width, 1 - 0.7 / height)
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GREY)
    axes.tick_params(color=_GREY, labelsize=9)
    axes.locator_params(nbins=4)
    return axes


def _over_rows(axes: Axes, history: History) -> None:
    axes.set(xlabel="rows learnt", xlim=(0, 1.03 * history.rows))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _address(axes: Axes) -> str:
    image = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def path(history: History, weight: SummaryRow) -> str:
    """One weight's mean and 95% band as the rows came, and its final value."""
    j = history.terms.index(label(weight))
    pairs = [(taken[j] if j < len(taken) else []) or [np.nan] * 2 for taken in history.snapshots]
    mean, sd = np.array(pairs).T
    rows = history.stride * np.arange(1, len(mean) + 1)
    low, high = mean - 1.96 * sd, mean + 1.96 * sd
    axes = _axes(3.4, 2.0)
    axes.axhline(0, color=_GREY, linewidth=0.6)
    axes.fill_between(rows, low, high, color=_BLUE, alpha=0.18, linewidth=0)
    axes.plot(rows, mean, color=_BLUE)
    reach = weight["high"] - weight["mean"]
    axes.errorbar(history.rows, weight["mean"], reach, fmt="o", color=_ORANGE, markersize=4)
    # The first stages are so uncertain that they would flatten the rest.
    later = slice(len(mean) // 8, None)
    ends = [0, weight["low"], weight["high"], *low[later], *high[later]]
    margin = 0.1 * (np.nanmax(ends) - np.nanmin(ends)) or 1
    axes.set_ylim(np.nanmin(ends) - margin, np.nanmax(ends) + margin)
    _over_rows(axes, history)
    return _address(axes)


def loss(history: History, labelled: bool) -> str:
    """The log loss in each stage and so far, beside the base rate's."""
    rows, weight, model, base = history.losses(labelled).T
    rows, axes = rows.cumsum(), _axes(5.0, 3.6)
    each = model / np.where(weight > 0, weight, np.nan)
    so_far = np.where(weight.cumsum() > 0, weight.cumsum(), np.nan)
    axes.plot(rows, each, ".", color=_BLUE, alpha=0.4, label=f"model, each {history.stride:,} rows")
    axes.plot(rows, model.cumsum() / so_far, color=_BLUE, label="model, so far")
    axes.plot(rows, base.cumsum() / so_far, "--", color=_GREY, label="base rate, so far")
    bottom, top = axes.get_ylim()
    axes.set(ylabel="log loss", ylim=(bottom, top + 0.3 * (top - bottom)))
    axes.legend(frameon=False, fontsize=9, loc="upper right")
    _over_rows(axes, history)
    return _address(axes)


def calibration(history: History, labelled: bool) -> str:
    """What happened against what was predicted, in groups of rows with like predictions."""
    predicted, observed, weight = calibration_groups(history, labelled)
    axes = _axes(5.0, 3.6)
    share = observed.clip(0, 1)
    errors = 1.96 * np.sqrt(share * (1 - share) / weight) if labelled else None
    axes.errorbar(predicted, observed, errors, fmt="o", color=_BLUE, markersize=5)
    ends = [min(predicted.min(), observed.min()), max(predicted.max(), observed.max())]
    axes.plot(ends, ends, "--", color=_GREY, linewidth=1, zorder=0)
    axes.set_xlabel("predicted probability" if labelled else "predicted mean")
    axes.set_ylabel("observed share" if labelled else "observed mean")
    return _address(axes)


def calibration_groups(history: History, labelled: bool) -> tuple[np.ndarray, ...]:
    """Each group's mean prediction, mean outcome and weight."""
    bins = np.array([history.bins[key] for key in sorted(history.bins, key=int)])
    place = (bins[:, 0].cumsum() - bins[:, 0] / 2) / bins[:, 0].sum()
    if labelled:  # equal shares alone would leave one point for all the likely outcomes
        place = (place + bins[:, 1] / bins[:, 0]) / 2
    groups = (_GROUPS * place).astype(int)
    weight, predicted, observed = (np.bincount(groups, column) for column in bins.T)
    used = weight > 0
    return predicted[used] / weight[used], observed[used] / weight[used], weight[used]
