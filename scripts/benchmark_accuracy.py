"""The estimators' accuracy beside Vowpal Wabbit and river, and the coverage of their intervals.

pip install ".[bench]"
CMGF_DATA=FOLDER python scripts/benchmark_accuracy.py [loss] [coverage]
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss
from timing import print_header

from cmgf import OnlineClassifier, OnlineRegressor

# Each file, how to read it, its target's position, and whether it has to be shuffled.
TABLES: dict[str, tuple[str, dict[str, Any], int, bool]] = {
    "german": ("german.csv", {"header": None}, -1, True),
    "bank": ("bank-additional.csv", {"sep": ";"}, -1, False),
    "spambase": ("spambase.data", {}, -1, True),
    "mushroom": ("agaricus-lepiota.data", {"header": None}, 0, True),
    "adult": ("adult-train.csv.gz", {"header": None, "skipinitialspace": True}, -1, False),
}


def table(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    file, options, target, shuffled = TABLES[name]
    frame = pd.read_csv(Path(os.environ["CMGF_DATA"]) / name / file, **options)
    if shuffled:
        frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))]
    labels = frame.pop(frame.columns[target])
    return frame, 1 * (labels == labels.max()).to_numpy()


def peer_rows(frame: pd.DataFrame) -> list[dict[int, float]]:
    """One-hot levels, and numbers standardised with hindsight, which favours the peers."""
    numbers = frame.select_dtypes("number")
    frame = frame.copy()
    frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    inputs = pd.get_dummies(frame).to_numpy(float)
    return [{int(j): float(row[j]) for j in np.flatnonzero(row)} for row in inputs]


def vowpal_wabbit(rows: list[dict[int, float]], y: np.ndarray) -> list[float]:
    from vowpalwabbit import Workspace

    model, predictions = Workspace("--loss_function logistic --link logistic --quiet"), []
    for row, label in zip(rows, y, strict=True):
        features = "| " + " ".join(f"{j}:{value}" for j, value in row.items())
        predictions.append(model.predict(features))
        model.learn(f"{2 * label - 1} {features}")
    return predictions


def river(rows: list[dict[int, float]], y: np.ndarray, optimiser: str, rate: float) -> list[float]:
    from river import linear_model, optim

    model, predictions = linear_model.LogisticRegression(getattr(optim, optimiser)(rate)), []
    for row, label in zip(rows, y.tolist(), strict=True):
        predictions.append(model.predict_proba_one(row)[True])  # type: ignore[arg-type]
        model.learn_one(row, label)  # type: ignore[arg-type]
    return predictions


def loss() -> None:
    """Predict-then-learn log loss. cmgf has its defaults and the raw columns."""
    tunings = [("SGD", 0.01), ("SGD", 0.1), ("Adam", 0.01), ("AdaGrad", 0.3)]
    peers = [f"river {name} {rate}" for name, rate in tunings]
    print_header("log loss", "cmgf", "Vowpal Wabbit", *peers)
    for name in TABLES:
        frame, y = table(name)
        rows = peer_rows(frame)
        runs = [OnlineClassifier().predict_then_fit(frame, y)[:, 1], vowpal_wabbit(rows, y)]
        runs += [river(rows, y, *tuning) for tuning in tunings]
        print(
            "| " + " | ".join([name, *(f"{log_loss(y, p):.4f}" for p in runs)]) + " |", flush=True
        )


def _covered(family: str, method: str, seed: int) -> list[float]:
    """The share of weights, of new rows' means and of their y that lie in 95% intervals."""
    random, rows, columns = np.random.default_rng(seed), 500, 8
    z, weights = random.standard_normal((rows + 100, columns)), random.normal(0, 0.4, columns)
    scales = 10 ** random.uniform(-3, 3, columns)
    X, a = (z + random.normal(0, 5, columns)) * scales, z @ weights + random.normal()
    mean = {"logistic": expit(a), "normal": a}.get(family, np.exp(a + 1))
    y = {
        "logistic": lambda: random.binomial(1, mean),
        "normal": lambda: random.normal(mean, 2),
        "poisson": lambda: random.poisson(mean),
        "negative_binomial": lambda: random.poisson(mean * random.gamma(4, 0.25, len(a))),
    }[family]()
    model: Any = OnlineClassifier() if family == "logistic" else OnlineRegressor(family)
    getattr(model, method)(X[:rows], y[:rows])

    def share(truth: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
        return float(np.mean((low <= truth) & (truth <= high)))

    shares = [share(weights / scales, *(end[1:] for end in model.posterior_.interval()))]
    if family == "logistic":
        return [
            *shares,
            share(mean[rows:], *(end[:, 1] for end in model.predict_interval(X[rows:]))),
        ]
    shares.append(share(mean[rows:], *model.predict_interval(X[rows:], of="mean")))
    return (
        [*shares, share(y[rows:], *model.predict_interval(X[rows:]))]
        if family == "normal"
        else shares
    )


def coverage() -> None:
    """Simulated tables of 500 rows and 8 columns, in units and at origins of every size."""
    print_header("95% intervals", "tables", "weights", "mean of a new row", "its y")
    for family in ("logistic", "normal", "poisson", "negative_binomial"):
        for method in ("fit", "partial_fit"):
            tables = 60 if method == "partial_fit" and family not in ("logistic", "normal") else 200
            shares = np.mean([_covered(family, method, seed) for seed in range(tables)], axis=0)
            cells = [*(f"{share:.1%}" for share in shares), ""][:3]
            print(
                "| " + " | ".join([f"{family}, `{method}`", str(tables), *cells]) + " |", flush=True
            )


if __name__ == "__main__":
    for section in sys.argv[1:] or ["loss", "coverage"]:
        {"loss": loss, "coverage": coverage}[section]()
