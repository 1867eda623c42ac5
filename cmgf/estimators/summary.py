"""A model's weights as plain data."""

from itertools import product
from typing import Any

import numpy as np

from cmgf.engine.learner import Learner
from refimpl.model.gaussians import Belief

_NUMBERS = ("mean", "sd", "low", "high")


class Summary(list[dict[str, Any]]):
    """One dict a weight, which prints as a table. `pandas.DataFrame(summary)` takes it too."""

    def __repr__(self) -> str:
        names = [
            row["term"] if row["class"] is None else f"{row['class']}: {row['term']}"
            for row in self
        ]
        width = max(map(len, ["term", *names]))
        lines = ["term".ljust(width) + "".join(f"{key:>12}" for key in _NUMBERS)]
        for name, row in zip(names, self, strict=True):
            lines.append(name.ljust(width) + "".join(f"{row[key]:12.4g}" for key in _NUMBERS))
        return "\n".join(lines)


def summarise(learner: Learner, posterior: Belief, classes: tuple, level: float) -> Summary:
    """The rows of a posterior that is in display order. A weight times its `scale` is an effect."""
    vocabulary, places = learner.vocabulary, learner.places(listed=True)
    terms = zip(map(vocabulary.term, places.tolist()), learner.scales(places).tolist(), strict=True)
    numbers = np.array(
        [posterior.mean, abs(posterior.variances) ** 0.5, *posterior.interval(level)]
    )
    summary, weights = Summary(), product(classes, terms)
    for (label, ((j, kind, value), scale)), values in zip(weights, numbers.T.tolist(), strict=True):
        column = None if kind == "intercept" else vocabulary.name(j)
        names = {"number": column, "level": f"{column}={value}", "missing": f"{column} is missing"}
        row = {"term": names.get(kind, kind), "column": column}
        row |= {"level": value if kind == "level" else None, "class": label}
        summary.append(row | dict(zip(_NUMBERS, values, strict=True)) | {"scale": scale})
    return summary
