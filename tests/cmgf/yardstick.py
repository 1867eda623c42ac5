"""What release 0.2.0 gave for every family, covariance and drift, and the files that it wrote.

`python -m tests.cmgf.yardstick FOLDER`, with that release installed, records them. The cases use
only the public interface, so that any later release can be held to the record.
"""

import sys
import tempfile
import warnings
import zipfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import cmgf
from cmgf.learning import posterior
from tests.cmgf.simulated import TASKS, estimator, expected, messy

RESULTS, FILES = "results-0.2.0.npz", "files-0.2.0.zip"
ROWS, SAVED_AFTER = 320, 60


class Case(NamedTuple):
    task: str
    parameters: dict
    form: str = "frame"
    option: str | None = None
    rows: int = ROWS

    @property
    def name(self):
        settings = [f"{name}={value}" for name, value in self.parameters.items()]
        return " ".join([self.task, self.form, str(self.rows), self.option or "plain", *settings])

    @property
    def classes(self):
        return {"binary": [0, 1], "multiclass": [0, 1, 2]}.get(self.task)

    def data(self):
        X, y, options = messy(self.task, self.rows, seed=5)
        random = np.random.default_rng(5)
        if self.form != "frame":
            X = X.drop(columns="city").fillna(0).to_numpy()
        if self.form == "sparse":
            rare = random.lognormal(size=(self.rows, 30)) * (random.random((self.rows, 30)) < 0.1)
            X = sparse.csr_array(np.c_[X, rare])
        if self.option == "times":
            options["times"] = np.cumsum(random.integers(0, 4, self.rows))
        if self.option == "sample_weight":
            options["sample_weight"] = random.choice([0, 0.5, 1, 3], self.rows)
        return X, y, options


def _grid():
    for task, covariance, drift in product(TASKS, ("dense", "diagonal", 2), (0.0, 1e-3, "auto")):
        yield Case(task, {"covariance": covariance, "drift": drift})
    for task, covariance, drift in product(TASKS, ("dense", "diagonal"), (0.0, 1e-3)):
        parameters = {"covariance": covariance, "drift": drift}
        yield Case(task, parameters | {"prior_variance": 2.0}, "array")
        yield Case(task, parameters, "sparse", "times" if drift else "sample_weight")
    for task in TASKS:
        yield Case(task, {"fit_intercept": False})
        yield Case(task, {"replay": 200}, rows=5000)
    yield Case("binary", {}, "array", rows=20_000)
    yield Case("normal", {"drift": "auto"}, option="times", rows=5000)


CASES = list(_grid())


def between(start, stop, X, y, options):
    """The arguments that learn some of the rows."""
    rows = slice(start, stop)
    return {"X": X[rows], "y": y[rows], **{name: each[rows] for name, each in options.items()}}


def outputs(model, X, options):
    """All that a user can read off a model, with its predictions for the last rows."""
    last = between(-4, None, X, np.zeros(4), options)
    last = {name: each for name, each in last.items() if name not in ("y", "sample_weight")}
    table = pd.DataFrame(model.summary())
    # The release reported the weights uncentred.
    places = [weight.place for weight in posterior.listed_weights(model._state, None, {})]
    belief = posterior.uncentred(model._state, np.array(places))
    return {
        "mean": belief.mean,
        "sd": np.sqrt(belief.variances),
        "scale": table["scale"].to_numpy(),
        "evidence": np.array(model.log_evidence_),
        "expected": expected(model, **last),
        "interval": np.array(model.predict_interval(**last)),
    }


def streamed(case, model, start=0):
    X, y, options = case.data()
    found = model.predict_then_fit(**between(start, None, X, y, options), classes=case.classes)
    return outputs(model, X, options) | {"stream": found[:: case.rows // 20]}


def fitted(case):
    X, y, options = case.data()
    return outputs(estimator(case.task, **case.parameters).fit(X, y, **options), X, options)


def reopened(case, path):
    """What a file predicts, and what it comes to after the rest of the rows."""
    model, (X, _, options) = cmgf.load(path), case.data()
    before = {f"opened {name}": each for name, each in outputs(model, X, options).items()}
    return before | streamed(case, model, SAVED_AFTER)


def record(folder):
    results = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(folder / FILES, "w", zipfile.ZIP_DEFLATED) as files,
    ):
        for number, case in enumerate(CASES):
            runs = {"stream": streamed(case, estimator(case.task, **case.parameters))}
            if not case.parameters.get("drift"):
                runs["fit"] = fitted(case)
            if case.rows == ROWS:
                model, path = estimator(case.task, **case.parameters), Path(scratch) / "model"
                model.partial_fit(**between(0, SAVED_AFTER, *case.data()), classes=case.classes)
                (model.save if number % 5 == 4 else model.checkpoint)(path)
                files.write(path, case.name)
                runs["file"] = reopened(case, path)
            for run, found in runs.items():
                results[f"{case.name}/{run}"] = np.concatenate([*map(np.ravel, found.values())])
    np.savez_compressed(folder / RESULTS, **results)


if __name__ == "__main__":
    warnings.simplefilter("ignore", cmgf.OrderWarning)
    record(Path(sys.argv[1]))
