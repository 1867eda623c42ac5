"""The estimators with compact covariances: their loss on a9a, and their speed on wide rows.

pip install ".[bench]"
python scripts/benchmark_wide.py
"""

from typing import Any

from benchmark_scale import clicks, ours, river
from public_data import path
from sklearn.datasets import load_svmlight_file
from timing import measure, print_header, print_row

import cmgf


def a9a() -> None:
    X, y = load_svmlight_file(str(path("a9a/a9a.gz")))
    print_header("a9a", "predict-then-learn log loss")
    for covariance in ("diagonal", 20, "dense"):
        scores = cmgf.OnlineClassifier(covariance=covariance).score_then_fit(X, y)[1]
        print(f"| `covariance={covariance!r}` | {-scores.mean():.4f} |")


def stream(rows: int) -> Any:
    y, X = clicks(rows)
    return lambda: cmgf.OnlineClassifier().predict_then_fit(X, y), rows


def events(rows: int) -> Any:
    y, X = clicks(1000 + rows)
    model = cmgf.OnlineClassifier().partial_fit(X[:1000], y[:1000])
    pairs = [(X[[i]], y[i]) for i in range(1000, len(y))]

    def run() -> None:
        for pair in pairs:
            model.learn_one(*pair)

    return run, rows


def wide() -> None:
    print_header("2^20 features, 40 a row", "us a row", "first call, s")
    for label, timing in [
        ("`predict_then_fit`, 300,000 rows", measure(stream, 300_000)),
        ("`accel` alone, the same rows", measure(ours, 300_000)),
        ("`learn_one`, 500 rows", measure(events, 500)),
        ("river's SGD, 10,000 rows", measure(river, 10_000)),
    ]:
        print_row(label, timing.per_row, timing.first)


if __name__ == "__main__":
    a9a()
    wide()
