"""Says which families the target's values allow, and what its classes are."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from cmgf.columns import cells as parse
from cmgf.columns.column import Column
from cmgf.columns.tally import Tally
from cmgf.limits import MAX_CLASSES
from cmgf.responses import table as families
from cmgf.tables.schema import ClassLabel, Schema
from cmgf.tables.survey import Survey
from refimpl.model.errors import InputError, LimitError

_PAIRS = ((0, 1), ("no", "yes"), ("false", "true"), ("n", "y"))
_CLASS_NAMES, _MOST_CODES = ("class", "label", "category", "classlabel", "classid"), 30


@dataclass(frozen=True)
class Choices:
    """What the user said about columns: names, or numbers from 1. None leaves it to the survey."""

    target: str | None = None
    family: str | None = None
    classes: list[str] | None = None
    columns: list[str] | None = None
    ignore: list[str] | None = None
    categorical: list[str] | None = None
    time: str | None = None
    exposure: str | None = None
    trials: str | None = None
    weight: str | None = None
    covariance: str | int | None = None


def choose_target(
    survey: Survey, j: int, choices: Choices, exact: bool, name: str
) -> tuple[str, Column, list[ClassLabel] | None]:
    """The plainest family, the target's column and its classes. `name` is the file's for it."""
    tally = survey[j]
    response = families.RESPONSES[choices.family] if choices.family else None
    is_regression = response is not None and not response.labels
    if not tally.filled and not tally.levels:
        raise InputError(f"the target column {tally.name!r} is empty")
    if choices.classes and tally.kind == "number":
        exact = exact or bool(np.isnan(parse.values(pa.array(choices.classes), "point")).any())
    counted = bool(choices.trials or choices.exposure)
    numeric = counted or is_regression or (tally.kind == "number" and not exact)
    column = survey.column(j, "y", "number" if numeric else "category", exact)
    texts = pa.array(choices.classes or [*tally.levels], pa.string())
    classes = _distinct(column, texts)
    named = numeric and parse.name_key(name) in _CLASS_NAMES and _may_be_codes(classes)
    coded = numeric and not counted and (len(classes) <= 2 or named)
    labelled = not numeric or choices.classes or coded
    if is_regression or not (response or labelled):
        plainest = families.POISSON if choices.exposure else families.NORMAL
        response = response or (families.BINOMIAL if choices.trials else plainest)
        if (response.size_option == "trials") != bool(choices.trials):
            raise InputError("--family binomial and --trials go together")
        if choices.exposure and response.size_option != "exposure":
            raise InputError("--exposure is for counts: pass --family poisson or negative_binomial")
        return response.name, column, None
    if counted:
        raise InputError("--exposure and --trials are for counts, not for classes")
    check_classes(tally.name, len(classes))
    if numeric and any(label % 1 or abs(label) > 2**53 for label in classes):
        column = survey.column(j, "y", "category", exact)
        classes = sorted({level for text in texts.to_pylist() if (level := column.level(text))})
    elif numeric:
        classes = [*map(int, classes)]
    if len(classes) == 1:
        classes = _pair(classes[0], column)
    if response is families.BERNOULLI and len(classes) > 2:
        raise InputError(f"the target {tally.name!r} has {len(classes)} classes, not two")
    if len(classes) > 2 and tally.levels.total() > 10 * len(classes):
        counts: Counter[str | None] = Counter()
        for text, count in tally.levels.items():
            counts[column.level(text)] += count
        if rare := [repr(label) for label, count in counts.items() if count == 1]:
            survey.remarks.append(f"Classes with one row, perhaps misspelt: {', '.join(rare)}.")
    return (families.CATEGORICAL if len(classes) > 2 else families.BERNOULLI).name, column, classes


def candidates(schema: Schema, tally: Tally, choices: Choices) -> list[Schema]:
    """`schema`, and then its like for each other family that the target's `tally` allows."""
    if choices.family or choices.trials or schema.classes:
        return [schema]
    counts = [
        replace(schema, family=f.name) for f in (families.POISSON, families.NEGATIVE_BINOMIAL)
    ]
    if choices.exposure:
        return counts
    column = schema.columns[0]
    numbers = tally.numbers[str(column.form)]
    found = [schema, *counts] if numbers.whole and numbers.least >= 0 else [schema]
    if _may_be_codes(values := _distinct(column, pa.array(tally.levels, pa.string()))):
        found.append(replace(schema, family=families.CATEGORICAL.name, classes=[*map(int, values)]))
    return found


def _distinct(column: Column, texts: pa.Array) -> list:
    return sorted(set(column.read(texts, np.zeros(len(texts), int)).drop_null().to_pylist()))


def _may_be_codes(values: list[float]) -> bool:
    return len(values) <= _MOST_CODES and all(v % 1 == 0 and abs(v) <= 2**53 for v in values)


def check_classes(name: str, count: int) -> None:
    """Refuse a target of too many classes."""
    if count > MAX_CLASSES:
        raise LimitError(f"the target {name!r} has more classes than the limit, {MAX_CLASSES}")


def _pair(label: ClassLabel, column: Column) -> list[ClassLabel]:
    """Both classes, when only one has come up."""
    key = parse.level_key(label) if isinstance(label, str) else label
    for pair in _PAIRS:
        if key in pair:
            return sorted(label if other == key else other for other in pair)
    raise InputError(
        f"the target {column.name!r} is always {label!r}. Name all its classes with --classes"
    )
