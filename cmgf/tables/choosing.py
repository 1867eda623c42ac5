"""Decides from a survey what each column is, and which family suits the target."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from cmgf.tables import cells as parse
from cmgf.tables.schema import CLASSIFIERS, Column, Schema
from cmgf.tables.survey import Survey
from cmgf.tables.table import Table
from cmgf.tables.tally import MAX_LEVELS, Tally
from refimpl.model.errors import InputError, LimitError

ID_LIKE = "id-like"
_ID_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|uuid|guid)$|^id[ _.-]|^(index|row[ _.]?(names?|number)?|unnamed: 0)$)"
    r"|[a-z]I[Dd]$"
)
_PAIRS = ((0, 1), ("no", "yes"), ("false", "true"), ("n", "y"))
_ANSWERS = ("no", "n", "y")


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


def choose(table: Table, choices: Choices) -> tuple[Schema, Survey]:
    """The schema for a new model of `table`."""
    given = {
        "y": choices.target,
        "times": choices.time,
        "exposure": choices.exposure,
        "trials": choices.trials,
        "sample_weight": choices.weight,
    }
    roles = {table.position(name): role for role, name in given.items() if name is not None}
    if len(roles) < sum(name is not None for name in given.values()):
        raise InputError("the target, time, exposure, trials and weight must be different columns")
    listed, ignored, categorical = (
        set(table.positions(names or []))
        for names in (choices.columns, choices.ignore, choices.categorical)
    )
    features = sorted((listed or set(range(len(table.names)))) - ignored - set(roles))
    target = next(iter(roles))
    named_ids = {j for j in features if _ID_NAME.search(table.names[j])} - listed
    survey = Survey(table, [*roles, *features], {target} | categorical | named_ids)

    family, labels, classes = _target(survey, target, choices, target in categorical)
    columns, left_out = [labels], {}
    for j, role in list(roles.items())[1:]:
        kind = "date" if role == "times" and survey[j].kind == "date" else "number"
        columns.append(Column(table.names[j], role, kind, survey.form(j, kind)))
    for j in features:
        tally = survey[j]
        coded = j in named_ids and tally.kind == "number" and tally.moments["point"].whole
        kind = "category" if j in categorical or coded else tally.kind
        if kind == "category" and j not in categorical:
            _refuse_units(tally)
        if reason := _why_not(tally, kind, asked=j in listed | categorical):
            left_out[tally.name] = reason
        else:
            columns.append(_column(survey, j, "X", kind, exact=j in categorical))
    return Schema(family, columns, table.names, table.has_header, classes, left_out), survey


def adapt(schema: Schema, table: Table, positions: dict[str, int]) -> tuple[Schema, Survey]:
    """A saved schema for a new table, which may write its numbers and dates another way."""
    if missing := [c.name for c in schema.columns if c.name not in positions]:
        raise InputError(f"it lacks the model's column {', '.join(map(repr, missing[:10]))}")
    survey = Survey(table, [positions[c.name] for c in schema.columns if c.form], set())
    columns = [
        replace(c, form=survey.form(positions[c.name], c.kind, c.form)) if c.form else c
        for c in schema.columns
    ]
    return replace(schema, columns=columns), survey


def _refuse_units(tally: Tally) -> None:
    """Amounts with their unit would pass for levels, or for ids."""
    matches = [re.fullmatch(r"[-+]?\d[\d.,]* ?(\D{1,8})", level) for level in tally.levels]
    if len(matches) >= 10 and all(matches) and len({m[1] for m in matches if m}) == 1:
        raise InputError(
            f"column {tally.name!r} holds numbers with a unit, such as {min(tally.levels)!r}. "
            "Move the unit to the header, or fit with the column in --categorical or --ignore"
        )


def _why_not(tally: Tally, kind: str, asked: bool) -> str | None:
    """The reason to leave a column out, unless the user `asked` for it."""
    distinct = len(tally.levels)
    if kind == "category" and tally.overflows and asked:
        raise LimitError(
            f"column {tally.name!r} has over {MAX_LEVELS:,} levels, which is the limit"
        )
    if asked:
        return None
    if not tally.filled and not distinct:
        return "empty"
    if kind == "category" and tally.overflows:
        unique = 2 * distinct > tally.levels.total()
        return ID_LIKE if unique else f"over {MAX_LEVELS:,} levels"
    if kind == "category" and distinct >= 10 and distinct > 0.8 * tally.levels.total():
        return ID_LIKE
    return ID_LIKE if kind == "number" and tally.moments["point"].counts_rows else None


def _column(survey: Survey, j: int, role: str, kind: str, exact: bool) -> Column:
    tally = survey[j]
    if kind != "category":
        return Column(tally.name, role, kind, survey.form(j, kind))
    if exact:
        return Column(tally.name, role, kind)
    alike = defaultdict(list)
    for text in sorted(tally.levels, key=lambda text: (-tally.levels[text], text)):
        alike[parse.level_key(text)].append(text)
    for key, texts in alike.items():
        if len(texts) == 1:
            continue
        # Case alone tells short codes apart, as in the genotypes AA, Aa and aa.
        if len(key) <= 2 and key not in _ANSWERS and len({t.rstrip(".") for t in texts}) > 1:
            raise InputError(
                f"column {tally.name!r} has both {texts[0]!r} and {texts[1]!r}. Spell them alike, "
                "or keep them apart with --categorical"
            )
        survey.remarks.append(f"In {tally.name}, {' and '.join(texts)} count as one level.")
    spellings = {key: texts[0] for key, texts in alike.items() if key != texts[0]}
    return Column(tally.name, role, kind, None, spellings)


def _target(
    survey: Survey, j: int, choices: Choices, exact: bool
) -> tuple[str, Column, list[Any] | None]:
    """The family, the target's column and its classes."""
    tally, family = survey[j], choices.family
    if not tally.filled and not tally.levels:
        raise InputError(f"the target column {tally.name!r} is empty")
    counted = bool(choices.trials or choices.exposure)
    numeric = (
        counted or family not in (None, *CLASSIFIERS) or (tally.kind == "number" and not exact)
    )
    column = _column(survey, j, "y", "number" if numeric else "category", exact)
    texts = pa.array(choices.classes or [*tally.levels], pa.string())
    classes = sorted(set(column.read(texts, np.zeros(len(texts), int)).drop_null().to_pylist()))
    labelled = not numeric or choices.classes or (len(classes) <= 2 and not counted)
    if family not in CLASSIFIERS and (family or not labelled):
        family = family or _numeric_family(tally, column, choices)
        if (family == "binomial") != bool(choices.trials):
            raise InputError("--family binomial and --trials go together")
        if choices.exposure and family not in ("poisson", "negative_binomial"):
            raise InputError("--exposure is for counts: pass --family poisson or negative_binomial")
        return family, column, None
    if counted:
        raise InputError("--exposure and --trials are for counts, not for classes")
    if tally.overflows and not choices.classes:
        raise LimitError(f"the target {tally.name!r} has over {MAX_LEVELS:,} classes")
    if numeric and any(label % 1 for label in classes):
        column = _column(survey, j, "y", "category", exact)
        classes = sorted({level for text in texts.to_pylist() if (level := column.level(text))})
    elif numeric:
        classes = [*map(int, classes)]
    if len(classes) == 1:
        classes = _pair(classes[0], column)
    if family == "bernoulli" and len(classes) > 2:
        raise InputError(f"the target {tally.name!r} has {len(classes)} classes, not two")
    return CLASSIFIERS[len(classes) > 2], column, classes


def _pair(label: Any, column: Column) -> list[Any]:
    """Both classes, when only one has come up."""
    key = parse.level_key(label) if isinstance(label, str) else label
    for pair in _PAIRS:
        if key in pair:
            return sorted(label if other == key else other for other in pair)
    raise InputError(
        f"the target {column.name!r} is always {label!r}. Name all its classes with --classes"
    )


def _numeric_family(tally: Tally, column: Column, choices: Choices) -> str:
    numbers = tally.moments[str(column.form)]
    if choices.trials:
        return "binomial"
    counts = numbers.whole and numbers.least >= 0
    if choices.exposure or (counts and numbers.variance > 0.7 * numbers.mean):
        return "negative_binomial" if numbers.variance > 1.3 * numbers.mean else "poisson"
    return "normal"
