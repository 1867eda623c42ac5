"""The estimators' speed beside river, bayesianbandits and accel itself, in one run.

pip install ".[bench]"
python scripts/benchmark_estimators.py [stream] [events]
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit
from timing import measure, print_header, print_row

import cmgf

Job = tuple[Callable[[], Any], int]
COLUMNS = 30


def data(rows: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, COLUMNS))
    return X, random.binomial(1, expit(X @ random.standard_normal(COLUMNS) / COLUMNS**0.5))


def our_stream(rows: int) -> Job:
    X, y = data(rows)
    return lambda: cmgf.OnlineClassifier().predict_then_fit(X, y), rows


def accel_stream(rows: int, replay: int) -> Job:
    """The same outputs, from columns that are standardised already and include the intercept."""
    import accel
    from refimpl import GLM, Bernoulli, Gaussian

    X, y = data(rows)
    inputs = np.column_stack([np.ones(rows), X])
    model = GLM(Bernoulli(), Gaussian(np.zeros(COLUMNS + 1), 1.0))

    def call() -> Any:
        run = accel.conditional_moments_filter(
            model, None, y, inputs, keep="predictions", replay=replay
        )
        return accel.Predictive(model.family, run.predictor_means, run.predictor_variances).mean()

    return call, rows


def events(library: str, form: str, rows: int) -> Job:
    """Predict and then learn each row, on a new model."""
    X, y = data(rows)
    names = [f"x{j}" for j in range(COLUMNS)]
    xs = [dict(zip(names, x, strict=True)) for x in X.tolist()] if form == "dict" else list(X)

    def one_by_one() -> None:
        if library == "river":
            from river.linear_model import LogisticRegression
        model: Any = LogisticRegression() if library == "river" else cmgf.OnlineClassifier()
        for x, label in zip(xs, y.tolist(), strict=True):
            model.predict_proba_one(x)
            model.learn_one(x, label)

    def bandits() -> None:
        from bayesianbandits import BayesianGLM

        model = BayesianGLM(alpha=1.0, link="logit")
        for t in range(rows):
            model.predict(X[t : t + 1])
            model.partial_fit(X[t : t + 1], y[t : t + 1])

    return bandits if library == "bayesianbandits" else one_by_one, rows


def stream() -> None:
    """`predict_then_fit` on a million rows."""
    print_header("1,000,000 x 30", "us/row", "first call s", "its time / cmgf's")
    ours = measure(our_stream, 10**6)
    for label, timing in [
        ("`predict_then_fit`", ours),
        ("accel, with replay", measure(accel_stream, 10**6, 2048)),
        ("accel, without replay", measure(accel_stream, 10**6, 0)),
        ("river, 20,000 rows", measure(events, "river", "dict", 20_000)),
    ]:
        print_row(label, timing.per_row, timing.first, timing.per_row / ours.per_row)


def single_events() -> None:
    """The first events of a model bear most of the cost of tuning and replay."""
    print_header("one event, d = 30", "us", "bayesianbandits / cmgf", "cmgf / river")
    slow = measure(events, "bayesianbandits", "array", 2000).per_row
    quick = measure(events, "river", "dict", 20_000).per_row
    print_row("bayesianbandits", slow)
    print_row("river's SGD", quick)
    for form, rows in (("array", 2000), ("array", 50_000), ("dict", 50_000)):
        ours = measure(events, "cmgf", form, rows).per_row
        print_row(f"cmgf, {form}, first {rows:,} events", ours, slow / ours, ours / quick)


if __name__ == "__main__":
    for section in sys.argv[1:] or ["stream", "events"]:
        {"stream": stream, "events": single_events}[section]()
