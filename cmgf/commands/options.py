"""The options of `cmgf fit` that shape the model, and the estimator that they call for."""

from typing import TypedDict

from cmgf.estimators.building import Estimator
from cmgf.estimators.classifier import Classifier
from cmgf.estimators.regressor import Regressor
from cmgf.tables.schema import Schema
from cmgf.tables.table import Table
from cmgf.tables.targets import Choices
from refimpl.model.errors import InputError


class FitOptions(TypedDict, total=False):
    """The options of `cmgf fit` that shape the model. One that was not given has no key."""

    target: str
    columns: list[str]
    ignore: list[str]
    categorical: list[str]
    time: str
    exposure: str
    trials: str
    weight: str
    family: str
    classes: list[str]
    drift: float | str | dict[str, float]
    prior_variance: float | str
    covariance: str | int
    checkpoint_every: int


DEFAULTS: FitOptions = {
    "drift": 0.0,
    "prior_variance": "auto",
    "covariance": "auto",
    "checkpoint_every": 100_000,
}


def choices_of(table: Table, options: FitOptions) -> Choices:
    """What the options say about the table's columns."""
    choices = Choices(
        target=options.get("target"),
        family=options.get("family"),
        classes=options.get("classes"),
        columns=options.get("columns"),
        ignore=options.get("ignore"),
        categorical=options.get("categorical"),
        time=options.get("time"),
        exposure=options.get("exposure"),
        trials=options.get("trials"),
        weight=options.get("weight"),
        covariance=options.get("covariance"),
    )
    if choices.target is None:
        raise InputError(f"name the column to predict with --target: {', '.join(table.names[:30])}")
    if choices.time and options["drift"] == 0:
        raise InputError("--time sets the pace of the drift, so it needs --drift auto or a number")
    return choices


def new_model(schema: Schema, options: FitOptions) -> Estimator:
    """The estimator that the schema and the options call for."""
    variance, drift, covariance = options["prior_variance"], options["drift"], options["covariance"]
    if schema.classes is None:
        return Regressor(schema.family, variance, drift, covariance=covariance)
    return Classifier(variance, drift, covariance=covariance)
