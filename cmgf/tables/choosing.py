"""Decides from a survey what the model makes of each column."""

import re
from collections.abc import Callable
from dataclasses import replace

from cmgf.limits import MAX_LEVELS, MAX_WEIGHTS
from cmgf.responses.table import CATEGORICAL
from cmgf.tables.cells import without_gaps
from cmgf.tables.schema import Column, Schema
from cmgf.tables.survey import Survey
from cmgf.tables.table import Table
from cmgf.tables.tally import Tally
from cmgf.tables.targets import Choices, check_classes, choose_target
from refimpl.model.errors import InputError, LimitError

ID_LIKE = "id-like"
_ID_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|uuid|guid)$|^id[ _.-]"
    r"|^(index|row[ _.]?(names?|number)?|unnamed: 0|__index.*)$)"
    r"|[a-z]I[Dd]$"
)


def choose(
    table: Table, choices: Choices, surveyor: Callable[..., Survey] = Survey
) -> tuple[Schema, Survey]:
    """The schema for a new model of `table`, or of all the files that `surveyor` looks over."""
    if table.is_svmlight:
        return _choose_svmlight(table, choices, surveyor)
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
    _glance(table, choices, target, categorical & {*features, target})
    survey = surveyor(table, [*roles, *features], {target} | categorical | named_ids)

    family, labels, classes = choose_target(
        survey, target, choices, target in categorical, table.names[target]
    )
    columns, left_out, terms = [labels], {}, {}
    for j, role in list(roles.items())[1:]:
        kind = "date" if role == "times" and survey[j].kind == "date" else "number"
        columns.append(survey.column(j, role, kind))
    for j in features:
        tally = survey[j]
        coded = j in named_ids and tally.kind == "number" and tally.numbers["point"].whole
        kind = "category" if j in categorical or coded else tally.kind
        if kind == "category" and j not in categorical:
            _refuse_units(tally)
        if reason := _why_not(tally, kind, asked=j in listed | categorical):
            left_out[tally.name] = reason
        else:
            columns.append(survey.column(j, "X", kind, exact=j in categorical))
            terms[tally.name] = (
                len({*map(columns[-1].level, tally.levels)}) if kind == "category" else 1
            )
    if not terms and (texts := [name for name in left_out if survey[table.position(name)].levels]):
        raise InputError(
            f"no column is left to learn from: {texts[0]!r} is {left_out[texts[0]]}. "
            "To fit an intercept alone, name it in --ignore"
        )
    blocks = len(classes) if classes and len(classes) > 2 else 1
    if choices.covariance == "dense":
        _check_size(terms, blocks)
    return Schema(family, columns, table.names, table.has_header, classes, left_out), survey


def _glance(table: Table, choices: Choices, target: int, categorical: set[int]) -> None:
    """Refuse what the first rows show to be past a limit, without reading a long file through."""
    first, labels = table.head[0], Tally(table.names[target], wants_levels=True)
    labels.add(first.columns[target], first.rows)
    named = choices.family is None and (labels.kind == "category" or target in categorical)
    if labels.overflows and (named or choices.family == CATEGORICAL.name):
        check_classes(labels.name, len(labels.levels))
    if choices.covariance == "dense":
        used = first.part(without_gaps(first.columns[target]).is_valid().to_numpy(False))
        _check_size({table.names[j]: len(used.columns[j].unique()) - 1 for j in categorical}, 1)


def _choose_svmlight(
    table: Table, choices: Choices, surveyor: Callable[..., Survey]
) -> tuple[Schema, Survey]:
    if surveyor is not Survey:
        raise InputError("svmlight files are fitted in one process, without --workers")
    for name, value in vars(choices).items():
        if value and name not in ("family", "classes", "covariance", "target"):
            raise InputError(f"svmlight rows have no named columns, so leave out --{name}")
    if table.position(str(choices.target)) != 0:
        raise InputError("the target of svmlight rows is their label, so leave out --target")
    survey = Survey(table, [0], {0})
    family, labels, classes = choose_target(survey, 0, choices, False, "")
    columns = [labels, Column(table.names[1], "X", "sparse")]
    return Schema(family, columns, table.names, True, classes, width=survey.width), survey


def _check_size(terms: dict[str, int], classes: int) -> None:
    """Too many weights are refused now, and not after learning most of them."""
    size = classes * (1 + sum(terms.values()))
    if size > MAX_WEIGHTS:
        largest = sorted(terms, key=lambda name: -terms[name])[:3]
        listed = ", ".join(f"{name} ({classes * terms[name]:,})" for name in largest)
        raise LimitError(
            f"it needs {size:,} weights or more, past the limit of {MAX_WEIGHTS:,} for a dense "
            f"covariance. Leave columns out with --ignore or --columns. The largest: {listed}"
        )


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
    if asked:
        return None
    if not tally.filled and not distinct:
        return "empty"
    if kind == "category" and tally.overflows:
        unique = 2 * distinct > tally.levels.total()
        return ID_LIKE if unique else f"over {MAX_LEVELS:,} levels"
    if kind == "category" and distinct >= 10 and distinct > 0.8 * tally.levels.total():
        return ID_LIKE
    return ID_LIKE if kind == "number" and tally.numbers["point"].counts_rows else None
