"""What `survey.py` times, and the generated data that it times them on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

# Given the rows and the columns, a maker does its preparations and returns the call to time.
Maker = Callable[[int, int], Callable[[], Any]]
CLASSES, TRIALS, ENTRIES = 6, 12, 25


class Feature(NamedTuple):
    """`rows` is a usual number of them, and `widths` a narrow and a wide number of columns."""

    name: str
    ours: Maker
    peer: tuple[str, Maker] | None = None
    rows: int = 5000
    widths: tuple[int, ...] = (8, 120)


def outcomes(family: str, X: Any, classes: int = CLASSES) -> np.ndarray:
    """y for a predictor of standard deviation 1."""
    random = np.random.default_rng(11)
    a = X @ random.standard_normal((X.shape[1], classes) if family == "softmax" else X.shape[1])
    a = (a - a.mean(axis=0)) / a.std(axis=0)
    if family == "softmax":
        return np.argmax(2 * a + random.gumbel(size=a.shape), axis=1)
    if family == "normal":
        return a + random.standard_normal(len(a))
    if family in ("logistic", "binomial"):
        return random.binomial(TRIALS if family == "binomial" else 1, expit(2 * a))
    frailty = random.gamma(2, 1 / 2, len(a)) if family == "negative_binomial" else 1
    return random.poisson(frailty * np.exp(0.5 + a / 2))


def numbers(rows: int, columns: int) -> np.ndarray:
    """Correlated columns of about unit size."""
    random = np.random.default_rng(7)
    return 0.8 * random.standard_normal((rows, columns)) + 0.6 * random.standard_normal((rows, 1))


def frame(rows: int, columns: int) -> pd.DataFrame:
    """A quarter of the columns are text of five levels. Two lack 2% of their cells."""
    X = numbers(rows, columns).round(3)
    table = pd.DataFrame(X, columns=[f"c{j}" for j in range(columns)])
    levels = np.array(["lowest", "low", "middle", "high", "highest"])
    for name in table.columns[::4]:
        table[name] = levels[np.digitize(table[name], [-1.5, -0.5, 0.5, 1.5])]
    for j, name in enumerate(table.columns[:2]):
        table.loc[j + 7 :: 50, name] = None
    return table


def entries(rows: int, columns: int) -> sparse.csr_array:
    """`ENTRIES` ones a row, in columns of which a few are common and most are rare."""
    band = columns // ENTRIES
    places = (band ** np.random.default_rng(7).random((rows, ENTRIES))).astype(np.int32) - 1
    places += band * np.arange(ENTRIES, dtype=np.int32)
    ends = ENTRIES * np.arange(rows + 1, dtype=np.int32)
    return sparse.csr_array((np.ones(places.size), places.ravel(), ends), (rows, columns))


class Job:
    """A maker with its other arguments. Equal ones are timed once."""

    def __init__(self, function: Callable, *arguments: Any, **options: Any) -> None:
        self.function, self.arguments, self.options = function, arguments, options

    def __call__(self, rows: int, columns: int) -> Callable[[], Any]:
        return self.function(rows, columns, *self.arguments, **self.options)

    def __hash__(self) -> int:
        return hash(self.function)

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other)
