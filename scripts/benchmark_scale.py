"""Diagonal and low-rank beliefs beside Vowpal Wabbit and river.

pip install ".[bench]"
python scripts/benchmark_scale.py [a9a] [wide] [network]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from public_data import path
from scipy import sparse
from timing import TIME_LIMIT, measure, print_header, print_row

import accel
import cmgf
from refimpl import (
    EKF,
    GLM,
    Bernoulli,
    DiagonalGaussian,
    Gaussian,
    LowRankGaussian,
    StateSpaceModel,
)

WIDTH, ENTRIES = 2**20, 40


def vowpal_lines(y: np.ndarray, inputs: Any) -> list[str]:
    rows = np.split(inputs.indices, inputs.indptr[1:-1])
    return [
        f"{2 * int(label) - 1} | " + " ".join(map(str, row))
        for label, row in zip(y, rows, strict=True)
    ]


def a9a() -> None:
    from sklearn.datasets import load_svmlight_file
    from vowpalwabbit import Workspace

    inputs, y = load_svmlight_file(str(path("a9a/a9a.gz")))
    peer = Workspace(loss_function="logistic", quiet=True)
    for line in vowpal_lines(y, inputs):
        peer.learn(line)
    print_header("a9a, prior N(0, 0.2 I)", "predict-then-learn log loss", "us/row")
    print(f"| Vowpal Wabbit's default | {peer.get_sum_loss() / len(y):.4f} | |")
    inputs = sparse.hstack([np.ones((len(y), 1)), inputs], format="csr")
    zero = np.zeros(inputs.shape[1])
    priors: dict[str, Any] = {
        "diagonal": DiagonalGaussian(zero, 0.2),
        "rank 20": LowRankGaussian(zero, 0.2, 20),
        "dense": Gaussian(zero, 0.2),
    }
    for name, prior in priors.items():
        for _ in range(2):
            start = time.perf_counter()
            run = accel.conditional_moments_filter(
                GLM(Bernoulli(), prior), None, y, inputs, keep="last"
            )
        speed = 1e6 * (time.perf_counter() - start) / len(y)
        print(f"| {name} | {-run.marginal_loglik / len(y):.4f} | {speed:.3g} |")


def clicks(rows: int) -> tuple[np.ndarray, Any]:
    random = np.random.default_rng(0)
    band = WIDTH // ENTRIES
    columns = random.integers(band, size=(rows, ENTRIES)) + band * np.arange(ENTRIES)
    parts = np.ones(columns.size), columns.ravel(), ENTRIES * np.arange(rows + 1)
    inputs = sparse.csr_array(parts, shape=(rows, WIDTH))
    return random.logistic(size=rows) < inputs @ random.normal(0, 0.3, WIDTH), inputs


def estimator(rows: int) -> tuple[Callable[[], np.ndarray], int]:
    y, inputs = clicks(rows)
    return lambda: cmgf.OnlineClassifier().predict_then_fit(inputs, y), rows


def mirror(rows: int) -> Any:
    y, inputs = clicks(rows)
    model = GLM(Bernoulli(), DiagonalGaussian(np.zeros(WIDTH), 0.1))
    return lambda: accel.conditional_moments_filter(
        model, None, y, inputs, keep="predictions"
    ), rows


def river(rows: int) -> Any:
    from river.linear_model import LogisticRegression

    y, inputs = clicks(rows)
    events = [dict.fromkeys(row, 1.0) for row in inputs.indices.reshape(rows, -1).tolist()]

    def run() -> None:
        model = LogisticRegression()
        for x, label in zip(events, y.tolist(), strict=True):
            model.predict_proba_one(x)
            model.learn_one(x, label)

    return run, rows


def vowpal(rows: int) -> Any:
    """Its own driver over its binary cache, which is its fastest path; start-up is included."""
    folder = tempfile.TemporaryDirectory()
    with open(f"{folder.name}/rows", "w") as file:
        file.write("\n".join(vowpal_lines(*clicks(rows))))
    options = ["-d", "rows", "--cache", "-b", "20", "--loss_function", "logistic", "--quiet"]
    command = [sys.executable, "-m", "vowpalwabbit", *options]
    return (
        lambda: subprocess.run(command, cwd=folder.name, check=True, timeout=TIME_LIMIT).returncode,
        rows,
    )


def wide() -> None:
    print_header("2^20 features, 40 a row", "us/row", "times the first")
    own = measure(estimator, 500_000).per_row
    print_row("`predict_then_fit`", own, 1)
    for name, job, rows in (
        ("`accel`, diagonal", mirror, 500_000),
        ("river", river, 20_000),
        ("Vowpal Wabbit", vowpal, 500_000),
    ):
        peer = measure(job, rows).per_row
        print_row(name, peer, peer / own)


def _logits(weights: Any, x: Any) -> Any:
    first, second = weights[: 64 * 1400].reshape(1400, 64), weights[64 * 1400 :].reshape(10, 1400)
    return second @ jax.nn.relu(first @ x / 8) / 1400**0.5


def network() -> None:
    """A 64-1400-10 network on the digits, by least squares on the one-hot labels."""
    table = np.random.default_rng(0).permutation(
        np.loadtxt(path("digits/digits.csv"), delimiter=",")
    )
    x, y, seen = table[:, :-1] / 8 - 1, table[:, -1].astype(int), 300
    weights = np.random.default_rng(1).standard_normal(74 * 1400)
    model = StateSpaceModel(weights, 1.0, lambda w, x: w, 0.0, _logits, lambda w, x: 0.05, rank=10)
    start = time.perf_counter()
    run = accel.conditional_moments_filter(
        model, EKF(), np.eye(10)[y[:seen]], x[:seen], keep="last"
    )
    seconds = time.perf_counter() - start
    print_header(
        f"{len(weights):,} weights, rank 10", "held-out accuracy", "ms/row, compiling included"
    )
    for label, state, taken in (
        ("untrained", weights, np.nan),
        (f"after {seen} rows", run.posterior.mean, seconds),
    ):
        guesses = jnp.argmax(jax.vmap(_logits, in_axes=(None, 0))(state, x[seen:]), axis=1)
        print_row(label, float(np.mean(guesses == y[seen:])), 1000 * taken / seen)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for section in sys.argv[1:] or ["a9a", "wide", "network"]:
        {"a9a": a9a, "wide": wide, "network": network}[section]()
