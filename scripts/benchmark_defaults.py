"""The estimators' defaults on late labels, many levels and many classes, beside river.

pip install ".[bench]"
CMGF_DATA=FOLDER python scripts/benchmark_defaults.py [late] [ratings] [tails] [classes] [million]
"""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from typing import Protocol

import numpy as np
import pandas as pd
from public_data import path
from scipy import sparse
from scipy.sparse.linalg import cg
from sklearn.metrics import log_loss
from timing import print_header, print_row

from cmgf import OnlineClassifier, OnlineRegressor

FLIGHT_COLUMNS = ["carrier", "origin", "dest", "weekday", "hour", "distance"]
Drift = float | str | dict[str, float]


class Peer(Protocol):
    def predict_proba_one(self, x: dict) -> dict: ...

    def learn_one(self, x: dict, y: int) -> None: ...


def flights() -> pd.DataFrame:
    return pd.read_csv(path("flights/flights.csv.gz"), parse_dates=["departs", "known_at"])


def served_loss(table: pd.DataFrame, drift: Drift) -> float:
    """Every three hours, learn the flights that have landed, and predict those about to leave."""
    X, y, model = table[FLIGHT_COLUMNS], table.late.to_numpy(), OnlineClassifier(drift=drift)
    landing_order = np.argsort(table.known_at.to_numpy(), kind="stable")
    hours = pd.date_range(table.departs.min(), table.departs.max() + pd.Timedelta("3h"), freq="3h")
    landed = np.searchsorted(table.known_at.to_numpy()[landing_order], hours)
    departed, served = np.searchsorted(table.departs.to_numpy(), hours), np.full(len(y), 0.5)
    for i in range(1, len(hours) - 1):
        if len(known := landing_order[landed[i - 1] : landed[i]]):
            model.partial_fit(X.iloc[known], y[known], [0, 1])
        if landed[i] and departed[i] < departed[i + 1]:
            leaving = slice(departed[i], departed[i + 1])
            served[leaving] = model.predict_proba(X[leaving])[:, 1]
    return float(log_loss(y, served))


def late() -> None:
    print_header("`drift`", "served log loss")
    table = flights()
    intercepts: list[Drift] = [{"intercept": rate} for rate in (1e-5, 3e-5, 1e-4, 1e-3)]
    drifts: list[Drift] = ["auto", 0.0, 1e-6, 3e-6, 1e-5, 1e-4, *intercepts]
    for drift in drifts:
        print(f"| `{drift!r}` | {served_loss(table, drift):.4f} |", flush=True)


def insteval_errors(method: str) -> tuple[float, float]:
    """The ordinary weights' worst errors beside a sparse solve under the model's own prior.

    They are that of a mean, in standard deviations, and the relative one of a standard deviation.
    """
    table = pd.read_csv(path("insteval/insteval.csv.gz"), dtype={"s": str, "d": str, "dept": str})
    table = table.sample(frac=1, random_state=0)
    y = table.pop("y").to_numpy(float)
    model = getattr(OnlineRegressor(), method)(table, y)
    state = model._state
    encoder, scaling, prior = state.encoder, state.scaling, state.law()

    numbers = table.iloc[:, encoder.numbers.columns].to_numpy()
    values, places = [np.ones(len(y))], [np.zeros(len(y), int)]
    for place, standard in zip(
        scaling.places, ((numbers - scaling.centre) / scaling.scale).T, strict=True
    ):
        values.append(standard)
        places.append(np.full(len(y), place))
    for column, term in encoder.categories.items():
        values.append(np.ones(len(y)))
        places.append(table.iloc[:, column].map(term.by_name).to_numpy())
    rows = np.tile(np.arange(len(y)), len(places))
    inputs = sparse.csr_array((np.concatenate(values), (rows, np.concatenate(places))))
    precision = inputs.T @ inputs / model.noise_variance_ + sparse.diags_array(
        1 / prior.variances[0]
    )

    def solve(right: np.ndarray) -> np.ndarray:
        return cg(precision, right, rtol=1e-10, M=sparse.diags_array(1 / precision.diagonal()))[0]

    mean = solve(inputs.T @ y / model.noise_variance_ + prior.means[0] / prior.variances[0])
    size, found = encoder.size, state.grouped.member(0)
    sds = np.sqrt([solve(np.eye(1, len(mean), i)[0])[i] for i in range(size)])
    errors = (
        abs(found.mean[0] - mean[:size]) / sds,
        abs(np.sqrt(found.variances[0, :size]) / sds - 1),
    )
    return float(errors[0].max()), float(errors[1].max())


def ratings() -> None:
    print_header("insteval", "worst mean, in sds", "worst sd, relative")
    for method in ("fit", "partial_fit"):
        print_row(f"`{method}`", *insteval_errors(method))


def _timed(call: Callable[[], np.ndarray], repeats: int = 1) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def _river(model: Peer, rows: list[dict], y: np.ndarray) -> np.ndarray:
    """Each row's probability for its own label, before it is learnt."""
    chances, even = [], 1 / (y.max() + 1)
    for row, label in zip(rows, y.tolist(), strict=True):
        # river gives no chance to a class that it has not seen, so that gets an even share.
        chances.append(model.predict_proba_one(row).get(label) or even)
        model.learn_one(row, label)
    return np.array(chances)


def _print_run(name: str, loss: float, seconds: float, rows: int) -> None:
    print(f"| {name} | {loss:.4f} | {1e6 * seconds / rows:.3g} |", flush=True)


def _run_cmgf(X: object, y: np.ndarray, drift: Drift = 0.0) -> None:
    classes = np.arange(y.max() + 1)
    seconds, found = _timed(
        lambda: OnlineClassifier(drift=drift).predict_then_fit(X, y, classes), 3
    )
    name = f"cmgf, `drift={drift!r}`" if drift else "cmgf"
    _print_run(name, log_loss(y, found, labels=classes), seconds, len(y))


def _run_river(kind: type, rows: list[dict], y: np.ndarray) -> Callable[[], Peer]:
    """The best of twelve tunings, on dicts that are encoded and standardised already."""
    from river import optim

    runs = []
    for optimiser, rate in product((optim.SGD, optim.AdaGrad), (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)):
        seconds, chances = _timed(partial(_river, kind(optimiser(rate)), rows, y))
        runs.append((-np.log(chances).mean(), seconds, rate, optimiser))
    loss, seconds, rate, optimiser = min(runs)
    _print_run(f"river's best, {optimiser.__name__} {rate}, on ready inputs", loss, seconds, len(y))
    return lambda: kind(optimiser(rate))


def _tails(table: pd.DataFrame, drifts: list[Drift]) -> None:
    from river import compose, linear_model, preprocessing

    X, y = table[[*FLIGHT_COLUMNS, "tailnum"]], table.late.to_numpy()
    for drift in drifts:
        _run_cmgf(X, y, drift)
    numbers, levels = X.select_dtypes("number"), X.select_dtypes(exclude="number")
    standard = ((numbers - numbers.mean()) / numbers.std()).to_dict("records")
    rows = [
        own | {f"{column}={level}": 1.0 for column, level in others.items()}
        for own, others in zip(standard, levels.to_dict("records"), strict=True)
    ]
    best = _run_river(linear_model.LogisticRegression, rows, y)
    scaler = compose.Select(*numbers) | preprocessing.StandardScaler()
    encoder = compose.Select(*levels) | preprocessing.OneHotEncoder(drop_zeros=True)
    seconds, chances = _timed(
        partial(_river, compose.Pipeline(scaler + encoder, best()), X.to_dict("records"), y)
    )
    _print_run(
        "the same, with its own encoder and scaler", -np.log(chances).mean(), seconds, len(y)
    )


def tails() -> None:
    table = flights()
    print_header("flights, shuffled", "log loss", "us a row")
    _tails(table.sample(frac=1, random_state=0), [0.0])
    print_header("flights, as they departed", "log loss", "us a row")
    _tails(table, [0.0, {"intercept": 1e-2}, "auto"])


def classes() -> None:
    from river.linear_model import SoftmaxRegression

    random = np.random.default_rng(0)
    X = random.standard_normal((2000, 10))
    y = np.argmax(X @ random.standard_normal((10, 100)) + random.gumbel(size=(2000, 100)), axis=1)
    print_header("100 classes", "log loss", "us a row")
    _run_cmgf(X, y)
    _run_river(SoftmaxRegression, [dict(enumerate(row)) for row in X.tolist()], y)
    seconds, _ = _timed(lambda: OnlineClassifier().fit(X, y).coef_, 2)
    print(f"\n`fit` takes {seconds:.2g} s")


def _users() -> Iterator[dict[str, object]]:
    random = np.random.default_rng(0)
    effects = random.normal(0, 0.7, 10**6)
    for _ in range(100):
        X, users = random.standard_normal((10**5, 10)), random.integers(0, 10**6, 10**5)
        y = X.sum(axis=1) / 3 + effects[users] + random.logistic(size=len(X)) > 0
        yield {"X": pd.DataFrame(X).assign(user=pd.Categorical(users)), "y": y}


def _million(method: str) -> tuple[float, float, float]:
    start, model = time.perf_counter(), OnlineClassifier()
    if method == "fit_batches":
        model.fit_batches(_users, [False, True])
    for batch in _users() if method == "partial_fit" else ():
        model.partial_fit(batch["X"], batch["y"])
    seconds, sd = time.perf_counter() - start, model.group_sd_["user"]
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, sd


def million() -> None:
    """Ten million rows of ten numbers and a million users, whose effects have an sd of 0.7."""
    print_header("a million levels", "seconds", "peak GiB", "their sd")
    for method in ("partial_fit", "fit_batches"):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print_row(f"`{method}`", *pool.submit(_million, method).result())


if __name__ == "__main__":
    sections = {each.__name__: each for each in (late, ratings, tails, classes, million)}
    for name in sys.argv[1:] or sections:
        sections[name]()
