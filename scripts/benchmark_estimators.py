"""The estimators' speed beside river's logistic regression, and the time that they take to start.

pip install ".[bench]"
python scripts/benchmark_estimators.py [rows] [start]

Each side predicts a row and then learns it, on a new model. The two take turns, so that a busy
machine slows both alike, and each figure is the best of its turns.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from river.linear_model import LogisticRegression
from river.preprocessing import StandardScaler
from scipy.special import expit
from timing import TIME_LIMIT, print_header, print_row

from cmgf import OnlineClassifier

WIDTHS, TURNS = (8, 30, 120), 7
FIRST_CALL = """
import time, numpy, cmgf
X, y = numpy.random.default_rng(0).normal(size=(100, 8)), numpy.arange(100)
model = cmgf.{model}
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""
FIRST_CALLS = {
    "logistic": ("OnlineClassifier()", "model.predict_then_fit(X, y % 2)"),
    "logistic events": ("OnlineClassifier()", "for x in X: model.learn_one(x, x[0] > 0)"),
    "logistic, diagonal": (
        "OnlineClassifier(covariance='diagonal')",
        "model.predict_then_fit(X, y % 2)",
    ),
    "softmax": ("OnlineClassifier()", "model.predict_then_fit(X, y % 3)"),
    "normal": ("OnlineRegressor()", "model.predict_then_fit(X, y)"),
    "poisson": ("OnlineRegressor('poisson')", "model.predict_then_fit(X, y)"),
}


class Job(NamedTuple):
    call: Callable[[], object]
    rows: int


def data(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns))
    return X, random.binomial(1, expit(X @ random.standard_normal(columns) / columns**0.5))


def batch(rows: int, columns: int) -> Job:
    X, y = data(rows, columns)
    return Job(lambda: OnlineClassifier().predict_then_fit(X, y), rows)


def events(new_model: Callable, rows: int, columns: int) -> Job:
    X, y = data(rows, columns)
    names = [f"x{j}" for j in range(columns)]
    dicts, labels = [dict(zip(names, x, strict=True)) for x in X.tolist()], y.tolist()

    def one_by_one() -> None:
        model = new_model()
        for x, label in zip(dicts, labels, strict=True):
            model.predict_proba_one(x)
            model.learn_one(x, label)

    return Job(one_by_one, rows)


def scaled_river() -> object:
    return StandardScaler() | LogisticRegression()


def compare(label: str, *jobs: Job) -> None:
    """Print the microseconds that a row takes cmgf and river, and their ratio."""
    turns = [[timeit.timeit(job.call, number=1) / job.rows for job in jobs] for _ in range(TURNS)]
    ours, theirs = 1e6 * np.min(turns, axis=0)
    print_row(label, ours, theirs, theirs / ours)


def rows() -> None:
    """river's time for a row does not depend on how many it has learnt, so it gets fewer."""
    print_header("case", "cmgf, us a row", "river, us a row", "river's time / cmgf's")
    compare("1,000,000 x 30", batch(10**6, 30), events(LogisticRegression, 50_000, 30))
    for width in WIDTHS:
        peer = events(scaled_river, 5000, width)
        compare(f"5,000 x {width}, river with its scaler", batch(5000, width), peer)
    for count in (10_000, 100_000):
        for width in WIDTHS:
            ours = events(OnlineClassifier, count, width)
            peer = events(LogisticRegression, 10_000, width)
            compare(f"the first {count:,} dicts of {width}", ours, peer)


def start() -> None:
    """A first call on 100 rows, in a process with an empty cache and then in the next."""
    print_header("first call", "compiling, s", "loading, s")
    for label, (model, call) in FIRST_CALLS.items():
        command = [sys.executable, "-c", FIRST_CALL.format(model=model, call=call)]
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            printed = [
                subprocess.check_output(command, env=environment, timeout=TIME_LIMIT) for _ in "12"
            ]
        print_row(label, *map(float, printed))


if __name__ == "__main__":
    for section in sys.argv[1:] or ["rows", "start"]:
        {"rows": rows, "start": start}[section]()
