"""A model's weights as plain data."""

import html
import math
import sys
from itertools import product
from typing import Final, TypedDict

import numpy as np

from cmgf.features.terms import NO_COLUMN, Weight
from cmgf.learning.state import State
from cmgf.learning.weights import usual_steps
from cmgf.responses.labels import Label
from refimpl import Belief

_NUMBERS: Final = ("mean", "sd", "low", "high")
_MOST_SHOWN = 60  # rows in a notebook, as for a pandas frame
_LEFT = "text-align: left; overflow-wrap: anywhere"
_RIGHT = "text-align: right; white-space: nowrap; padding-left: 1em"

# One row of a `Summary`, which describes the keys. A class statement could not have "class" as one.
SummaryRow = TypedDict(
    "SummaryRow",
    {
        "term": str,
        "column": str | None,
        "level": str | None,
        "class": Label,
        "mean": float,
        "sd": float,
        "low": float,
        "high": float,
        "scale": float,
    },
)


class Summary(list[SummaryRow]):
    """A list with one dict for each weight, which prints as a table.

    An estimator's `summary` returns it, and `pandas.DataFrame(summary)` makes a frame of it. The
    attributes below are the keys of each dict, as in `summary[0]["mean"]`.

    Attributes
    ----------
    term : str
        The weight's name, such as "intercept", "income", "plan=basic" or "income is missing".
    column : str or None
        The column that the term comes from, or None for an intercept.
    level : str or None
        The level of a categorical column that the term stands for.
    class : str, int, float or None
        The label of the weight's class if there are three or more classes, and otherwise None.
    mean, sd : float
        The weight's posterior mean and standard deviation. Once exponentiated, they are exp(mean),
        which is the ratio's median, and that times sd.
    low, high : float
        The ends of its central credible interval.
    scale : float
        A typical change in the term: usually a numeric column's standard deviation, and 1 for an
        indicator. Weights are comparable between terms once they are multiplied by it.
    """

    def __repr__(self) -> str:
        names = list(map(_name, self))
        width = max(map(len, ["term", *names]))
        lines = ["term".ljust(width) + "".join(f"{key:>12}" for key in _NUMBERS)]
        for name, row in zip(names, self, strict=True):
            lines.append(name.ljust(width) + "".join(f"{row[key]:12.4g}" for key in _NUMBERS))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        """The table for a notebook. Of a long one, only the two ends are shown."""
        if len(self) <= _MOST_SHOWN:
            rows, note = list(map(_html_row, self)), ""
        else:
            half = _MOST_SHOWN // 2
            gap = f'<tr><td colspan="{1 + len(_NUMBERS)}" style="{_LEFT}">&hellip;</td></tr>'
            rows = [*map(_html_row, self[:half]), gap, *map(_html_row, self[-half:])]
            note = f"<p>{_MOST_SHOWN} of {len(self):,} weights. print() lists them all.</p>"
        headings = "".join(f'<th style="{_RIGHT}">{key}</th>' for key in _NUMBERS)
        head = f'<thead><tr><th style="{_LEFT}">term</th>{headings}</tr></thead>'
        # These classes keep MathJax 2 and 3 from reading the dollars in "$5 to $10" as mathematics.
        table = f'<table class="tex2jax_ignore mathjax_ignore">{head}<tbody>'
        return table + "\n".join(rows) + f"</tbody></table>{note}"


def _name(row: SummaryRow) -> str:
    return row["term"] if row["class"] is None else f"{row['class']}: {row['term']}"


def _html_row(row: SummaryRow) -> str:
    numbers = "".join(f'<td style="{_RIGHT}">{row[key]:.4g}</td>' for key in _NUMBERS)
    return f'<tr><td style="{_LEFT}">{html.escape(_name(row))}</td>{numbers}</tr>'


def classes_of_blocks(state: State) -> tuple[Label, ...]:
    """The label of each block of weights, or None if there is only one."""
    labels = state.response.labels
    return labels.known if labels and state.response.blocks > 1 else (None,)


def as_ratio(mean: float, sd: float, low: float, high: float) -> tuple[float, float, float, float]:
    """A Gaussian's figures for its exponential. They stop short of infinity, which JSON lacks."""
    largest = sys.float_info.max
    ratio, low, high = (math.exp(min(each, math.log(largest))) for each in (mean, low, high))
    return ratio, min(ratio * sd, largest), low, high


def exponentiated(row: SummaryRow) -> SummaryRow:
    """The row for exp(weight)."""
    mean, sd, low, high = as_ratio(row["mean"], row["sd"], row["low"], row["high"])
    return {**row, "mean": mean, "sd": sd, "low": low, "high": high}


def summarise(state: State, weights: list[Weight], posterior: Belief, level: float) -> Summary:
    """A row for each class and weight of a posterior. A weight times its `scale` is an effect."""
    classes = classes_of_blocks(state)
    scales = usual_steps(state, np.array([weight.place for weight in weights], np.int64)).tolist()
    numbers = [posterior.mean, abs(posterior.variances) ** 0.5, *posterior.interval(level)]
    summary, terms = Summary(), product(classes, zip(weights, scales, strict=True))
    for (label, (weight, scale)), values in zip(terms, np.transpose(numbers).tolist(), strict=True):
        column = None if weight.column == NO_COLUMN else state.encoder.column_name(weight.column)
        mean, sd, low, high = values
        row: SummaryRow = {
            "term": weight.name,
            "column": column,
            "level": weight.level,
            "class": label,
            "mean": mean,
            "sd": sd,
            "low": low,
            "high": high,
            "scale": scale,
        }
        summary.append(row)
    return summary
