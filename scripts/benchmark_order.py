"""How close a stream ends to `fit` when its rows come in a bad order, and what replay costs.

CMGF_DATA=FOLDER python scripts/benchmark_order.py [orders] [cost]
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from public_data import path
from scipy.special import expit
from timing import print_header, print_row

from cmgf import OnlineClassifier, OnlineRegressor, OrderWarning
from cmgf.estimators.building import Estimator
from refimpl import GLM, Bernoulli, Gaussian

SEEDS, TURNS = 10, 7


class Stream(NamedTuple):
    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    model: Callable[[], Estimator] = OnlineClassifier

    def sorted_by(self, key: np.ndarray) -> "Stream":
        return self.at(np.argsort(key, kind="stable"))

    def at(self, order: np.ndarray) -> "Stream":
        return Stream(self.X.take(order, axis=0), self.y[order], self.model)


def logistic(seed: int, rows: int, intercept: float = -0.5, bend: float = 0.0) -> Stream:
    """Two standard normal columns with the weights 1 and 2. The first one's effect may bend."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 2))
    logits = intercept + X @ [1, 2] + bend * X[:, 0] ** 2
    return Stream(X, random.binomial(1, expit(logits)))


def by_label(seed: int, rows: int = 20_000) -> Stream:
    stream = logistic(seed, rows)
    return stream.sorted_by(stream.y)


def rare(seed: int) -> Stream:
    return logistic(seed, 50_000, intercept=-9)._replace(model=partial(OnlineClassifier, 1.0))


def bending(seed: int) -> Stream:
    stream = logistic(seed, 400_000, bend=0.3)
    return stream.sorted_by(stream.X[:, 0])


def counts(seed: int) -> Stream:
    random = np.random.default_rng(seed)
    X = random.standard_normal((20_000, 1))
    y = random.poisson(np.exp(0.5 * X[:, 0]))
    return Stream(X, y, partial(OnlineRegressor, "poisson")).sorted_by(y)


def public(file: str, header: int | None) -> Stream:
    frame = pd.read_csv(path(file), header=header, skipinitialspace=True)
    labels = frame.pop(frame.columns[-1])
    return Stream(frame, 1 * (labels == labels.max()).to_numpy())


def cases() -> Iterator[tuple[str, list[Stream]]]:
    """Each case has several streams: drawn afresh, with other ties, or stopped at other rows."""
    simulated = {
        "20,000 rows sorted by label": by_label,
        "20,000 Poisson counts sorted by y": counts,
        "rare positives in 50,000 rows, prior N(0, I)": rare,
        "400,000 rows sorted by a column whose effect bends": bending,
    }
    for name, draw in simulated.items():
        yield name, [draw(seed) for seed in range(SEEDS)]
    yield "1,000,000 rows sorted by label", [by_label(seed, 10**6) for seed in range(SEEDS)]
    adult = public("adult/adult-train.csv.gz", None)
    orders = (np.random.default_rng(seed).permutation(len(adult.y)) for seed in range(1, SEEDS))
    copies = [adult, *map(adult.at, orders)]
    yield "adult, in file order and shuffled", copies
    yield "adult sorted by age", [each.sorted_by(np.asarray(each.X[0])) for each in copies]
    yield "adult sorted by label", [each.sorted_by(each.y) for each in copies]
    spambase = public("spambase/spambase.data", 0)
    ends = np.linspace(len(spambase.y), 3000, SEEDS).astype(int)
    yield "spambase in file order, which is by label", [spambase.at(np.arange(n)) for n in ends]


def by_term(model: Estimator) -> pd.DataFrame:
    return pd.DataFrame(model.summary()).set_index("term").sort_index()


def orders() -> None:
    """The worst weight's distance from `fit`'s, in `fit`'s standard deviations."""
    print_header("stream", "median", "worst", "covered, %", "widest interval / `fit`'s")
    for name, streams in cases():
        distances, covered, widths = [], [], []
        for X, y, model in streams:
            batch, stream = by_term(model().fit(X, y)), by_term(model().partial_fit(X, y))
            distances.append(max(abs(stream["mean"] - batch["mean"]) / batch["sd"]))
            covered.append(batch["mean"].between(stream["low"], stream["high"]).mean())
            widths.append(max(stream["sd"] / batch["sd"]))
        figures = np.median(distances), max(distances), 100 * np.mean(covered), np.median(widths)
        print_row(name, *map(float, figures))


def estimator(X: np.ndarray, y: np.ndarray, remembering: bool) -> None:
    model = OnlineClassifier() if remembering else OnlineClassifier(replay=0)
    model.predict_then_fit(X, y)


def mirror(X: np.ndarray, y: np.ndarray, remembering: bool) -> None:
    import jax

    import accel

    model = GLM(Bernoulli(), Gaussian(np.zeros(X.shape[1]), 1.0))
    with jax.enable_x64(True):
        run = partial(accel.conditional_moments_filter, model, None, y, X, keep="last")
        jax.block_until_ready(run(replay=2048 * remembering))


def seconds(call: Callable[[], None]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def cost() -> None:
    """CPU time for a million rows. The two sides take turns, and each figure is the best."""
    print_header("1,000,000 rows", "with, us a row", "without, us a row", "ratio")
    for columns in (3, 30, 100):
        random = np.random.default_rng(0)
        X = random.standard_normal((10**6, columns))
        y = random.binomial(1, expit(X @ random.standard_normal(columns) / columns**0.5))
        for name, job in (("`predict_then_fit`", estimator), ("`accel`", mirror)):
            sides = [partial(job, X, y, remembering) for remembering in (True, False)]
            added, plain = np.min([[*map(seconds, sides)] for _ in range(TURNS)], axis=0)
            print_row(f"{name}, {columns} columns", added, plain, added / plain)


if __name__ == "__main__":
    warnings.simplefilter("ignore", OrderWarning)
    for section in sys.argv[1:] or ["orders", "cost"]:
        {"orders": orders, "cost": cost}[section]()
