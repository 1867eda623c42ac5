"""The survey's features of the estimators and the bandit. A first call loads the kernel.

`fit` chooses its own prior, so its peers are the scikit-learn models that choose their penalty.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from survey_data import CLASSES, ENTRIES, TRIALS, Feature, Job, entries, frame, numbers, outcomes

import cmgf

FAMILIES = ("logistic", "softmax", "normal", "poisson", "negative_binomial", "binomial")
SPARSE = (2**12, 2**20)


def problem(rows: int, columns: int, family: str, form: str) -> tuple[Any, np.ndarray]:
    X = (entries if form == "sparse" else numbers)(rows, columns)
    return frame(rows, columns) if form == "frame" else X, outcomes(family, X)


def events_of(X: Any, dicts: bool) -> list[Any]:
    if isinstance(X, pd.DataFrame):
        return X.astype(object).where(X.notna(), None).to_dict("records")
    if isinstance(X, np.ndarray):
        return [dict(enumerate(x)) for x in X.tolist()] if dicts else list(X)
    if dicts:
        return [dict.fromkeys(at, 1.0) for at in X.indices.reshape(-1, ENTRIES).tolist()]
    return [X[[i]] for i in range(X.shape[0])]


def ours(
    rows: int,
    columns: int,
    task: str,
    family: str = "logistic",
    form: str = "array",
    **settings: Any,
) -> Callable[[], Any]:
    X, y = problem(rows, columns, family, form)
    labelled = family in ("logistic", "softmax")
    new: Any = cmgf.OnlineClassifier if labelled else partial(cmgf.OnlineRegressor, family)
    options: Any = {"trials": TRIALS} if family == "binomial" else {}
    if task in ("fit", "predict_then_fit"):
        return lambda: getattr(new(**settings), task)(X, y, **options)
    if task == "events":
        classes = {"classes": range(CLASSES)} if family == "softmax" else {}
        pairs = list(zip(events_of(X, False), y.tolist(), strict=True))

        def one_by_one() -> None:
            model = new(**settings)
            predict = model.predict_proba_one if labelled else model.predict_one
            for x, label in pairs:
                predict(x, **options)
                model.learn_one(x, label, **classes, **options)

        return one_by_one
    model = new(**settings).fit(X[:1000], y[:1000])
    if task != "save":
        return partial(getattr(model, task), X)
    folder = tempfile.TemporaryDirectory()

    def save_and_load() -> None:
        model.checkpoint(f"{folder.name}/model")
        cmgf.load(f"{folder.name}/model")

    return save_and_load


def scikit_learn(rows: int, columns: int, family: str, form: str = "array") -> Callable[[], Any]:
    import warnings

    from sklearn import linear_model
    from sklearn.model_selection import GridSearchCV
    from threadpoolctl import threadpool_limits

    warnings.simplefilter("ignore")
    threadpool_limits(1)  # on few cores its pools contend, and it is several times slower
    X, y = problem(rows, columns, family, form)
    model = (
        linear_model.BayesianRidge() if family == "normal" else linear_model.LogisticRegressionCV()
    )
    if family == "poisson":
        model = GridSearchCV(linear_model.PoissonRegressor(), {"alpha": np.logspace(-4, 0, 5)})
    return lambda: model.fit(pd.get_dummies(X).fillna(0) if form == "frame" else X, y)


def river(rows: int, columns: int, family: str, form: str = "array") -> Callable[[], Any]:
    """Its gradient descent, which has no intervals, predicting each row and then learning it."""
    from river import compose, linear_model, optim, preprocessing

    X, y = problem(rows, columns, family, form)
    events = events_of(X, True)
    if form == "frame":
        events = [{name: x for name, x in each.items() if x is not None} for each in events]

    def call() -> None:
        kinds: dict[str, Any] = {
            "logistic": linear_model.LogisticRegression,
            "softmax": linear_model.SoftmaxRegression,
            "normal": partial(linear_model.LinearRegression, optim.SGD(1e-3)),
            "poisson": partial(
                linear_model.LinearRegression, optim.SGD(1e-4), optim.losses.Poisson()
            ),
        }
        model = kinds[family]()
        if form == "frame":
            levels = compose.SelectType(str) | preprocessing.OneHotEncoder()
            model = (levels + compose.SelectType(float)) | model
        predict = model.predict_one if family in ("normal", "poisson") else model.predict_proba_one
        for x, label in zip(events, y.tolist(), strict=True):
            predict(x)
            model.learn_one(x, label)

    return call


def bayesianbandits(rows: int, columns: int, family: str, form: str = "array") -> Callable[[], Any]:
    from bayesianbandits import BayesianGLM, NormalRegressor

    X, y = problem(rows, columns, family, form)
    X = pd.get_dummies(X).fillna(0).to_numpy(float) if form == "frame" else X
    link = "log" if family == "poisson" else "logit"

    def call() -> None:
        model = NormalRegressor(1, 1) if family == "normal" else BayesianGLM(columns, link=link)
        for t in range(rows):
            model.predict(X[t : t + 1])
            model.partial_fit(X[t : t + 1], y[t : t + 1])

    return call


def bandit(rows: int, columns: int, theirs: bool = False) -> Callable[[], Any]:
    """Each class is an arm, and the row's own class pays 1."""
    X, y = problem(rows, columns, "softmax", "array")

    def call() -> None:
        player = cmgf.Bandit(range(CLASSES), seed=0)
        for x, label in zip(X, y.tolist(), strict=True):
            decision = player.decide_one(x)
            player.reward_one(decision.id, decision.arm == label)

    if not theirs:
        return call
    from bayesianbandits import Arm, BayesianGLM, ContextualAgent, ThompsonSampling

    def their_call() -> None:
        arms = [Arm(k, learner=BayesianGLM(1.0)) for k in range(CLASSES)]
        agent = ContextualAgent(arms, ThompsonSampling(), random_seed=0)
        for x, label in zip(X[:, None], y.tolist(), strict=True):
            (arm,) = agent.pull(x)
            agent.update(x, np.array([1.0 * (arm == label)]))

    return their_call


def of_family(task: str, family: str, peer: Callable, **sizes: Any) -> Feature:
    has = FAMILIES[:4] if peer is not bayesianbandits else ("logistic", "normal", "poisson")
    theirs = (peer.__name__.replace("_", "-"), Job(peer, family)) if family in has else None
    widths = (8, 60) if family == "softmax" else (8, 120)
    return Feature(f"{task}, {family}", Job(ours, task, family), theirs, widths=widths, **sizes)


RIVER = "river", Job(river, "logistic")
SPARSE_RIVER = "river", Job(river, "logistic", "sparse")
STREAM = "predict_then_fit"
FEATURES = {
    "estimators": [
        *(of_family("fit", family, scikit_learn) for family in FAMILIES),
        Feature(
            "fit, frame",
            Job(ours, "fit", form="frame"),
            ("scikit-learn", Job(scikit_learn, "logistic", "frame")),
        ),
        *(of_family(STREAM, family, river) for family in FAMILIES),
        Feature(
            f"{STREAM}, frame",
            Job(ours, STREAM, form="frame"),
            ("river", Job(river, "logistic", "frame")),
        ),
        Feature(f"{STREAM}, drift", Job(ours, STREAM, drift=1e-5), RIVER),
        Feature(f'{STREAM}, drift="auto"', Job(ours, STREAM, drift="auto"), RIVER),
        Feature(f"{STREAM}, rank 5", Job(ours, STREAM, covariance=5), RIVER),
        Feature(f"{STREAM}, sparse", Job(ours, STREAM, form="sparse"), SPARSE_RIVER, widths=SPARSE),
        *(of_family("events", family, bayesianbandits, rows=500) for family in FAMILIES),
        Feature(
            "events, frame",
            Job(ours, "events", form="frame"),
            ("bayesianbandits", Job(bayesianbandits, "logistic", "frame")),
            500,
        ),
        Feature(
            "events, drift",
            Job(ours, "events", drift=1e-5),
            ("bayesianbandits", Job(bayesianbandits, "logistic")),
            500,
        ),
        Feature("events, sparse", Job(ours, "events", form="sparse"), SPARSE_RIVER, 500, SPARSE),
        Feature("bandit", Job(bandit), ("bayesianbandits", Job(bandit, True)), 500),
        Feature("predict_proba", Job(ours, "predict_proba")),
        Feature("predict_proba, frame", Job(ours, "predict_proba", form="frame")),
        Feature("predict_proba, softmax", Job(ours, "predict_proba", "softmax"), widths=(8, 60)),
        *(
            Feature(
                f"predict_interval, {name}", Job(ours, "predict_interval", name), widths=(8, 60)
            )
            for name in FAMILIES[:5]
        ),
        Feature("checkpoint and load", Job(ours, "save")),
        Feature("checkpoint and load, sparse", Job(ours, "save", form="sparse"), widths=SPARSE),
    ]
}
