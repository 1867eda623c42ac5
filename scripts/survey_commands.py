"""The survey's features of the command line, as whole processes."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from sklearn.datasets import dump_svmlight_file
from survey_data import Feature, Job, entries, frame, numbers, outcomes

SCRIPT = """
import sys, pandas
from sklearn import datasets, linear_model
if sys.argv[2] == "sparse":
    X, y = datasets.load_svmlight_file("rows")
else:
    table = pandas.read_csv("rows")
    y, X = table.pop("y"), pandas.get_dummies(table)
    X = ((X - X.mean()) / X.std()).fillna(0)
getattr(linear_model, sys.argv[1])().fit(X, y)
"""
MODELS = {"normal": "BayesianRidge", "negative_binomial": "PoissonRegressor"}


def command(rows: int, columns: int, task: str, family: str = "logistic", *options: str) -> Any:
    """`task` is a command of cmgf's, or "script" for one of pandas and scikit-learn."""
    folder = tempfile.TemporaryDirectory()
    if family == "sparse":
        X = entries(rows, columns)
        dump_svmlight_file(X, outcomes("logistic", X), f"{folder.name}/rows")
    else:
        y = outcomes(family, numbers(rows, columns))
        y = [f"class {label}" for label in y] if family == "softmax" else y
        frame(rows, columns).assign(y=y).to_csv(f"{folder.name}/rows", index=False)

    def run(*arguments: str) -> Callable[[], Any]:
        line = [sys.executable, *arguments]
        return lambda: subprocess.run(line, cwd=folder.name, check=True, capture_output=True)

    if task == "script":
        return run("-c", SCRIPT, MODELS.get(family, "LogisticRegression"), family)
    target = () if family == "sparse" else ("--target", "y")
    fit = run("-m", "cmgf", "fit", "rows", "-o", "model", *target, *options)
    if task == "fit":
        return fit
    fit()
    return run("-m", "cmgf", task, "model", *["rows"] * (task == "predict"))


def fit(name: str, family: str, widths: tuple[int, int], *options: str) -> Feature:
    peer = "pandas and scikit-learn", Job(command, "script", family)
    return Feature(f"fit, {name}", Job(command, "fit", family, *options), peer, widths=widths)


FEATURES = {
    "commands": [
        fit("logistic", "logistic", (8, 60)),
        fit("softmax", "softmax", (8, 32)),
        fit("normal", "normal", (8, 60)),
        fit("negative_binomial", "negative_binomial", (8, 60)),
        fit("drift", "logistic", (8, 60), "--drift", "auto"),
        fit("svmlight", "sparse", (2**12, 2**20)),
        Feature("predict", Job(command, "predict"), widths=(8, 60)),
        Feature("show", Job(command, "show"), widths=(60,)),
        Feature("report", Job(command, "report"), widths=(60,)),
    ]
}
