"""Decides from a survey what the model makes of each column."""

import re
from collections.abc import Callable
from functools import partial

from cmgf.columns.cells import without_gaps
from cmgf.columns.column import Column
from cmgf.columns.judging import may_be_id
from cmgf.columns.tally import Tally
from cmgf.limits import MAX_WEIGHTS
from cmgf.responses.table import CATEGORICAL
from cmgf.tables.schema import Schema
from cmgf.tables.survey import Survey
from cmgf.tables.table import Table
from cmgf.tables.targets import Choices, check_classes, choose_target
from refimpl.model.errors import InputError, LimitError

_KEEPING_SURVEY = partial(Survey, keeping=True)


def choose(
    table: Table, choices: Choices, surveyor: Callable[..., Survey] = _KEEPING_SURVEY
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
    named_ids = {j for j in features if may_be_id(table.names[j])}
    _glance(table, choices, target, categorical & {*features, target})
    survey = surveyor(table, [*roles, *features], {target} | categorical | named_ids)

    family, labels, classes = choose_target(
        survey, target, choices, target in categorical, table.names[target]
    )
    columns = [labels]
    for j, role in list(roles.items())[1:]:
        kind = "date" if role == "times" and survey[j].kind == "date" else "number"
        columns.append(survey.column(j, role, kind))
    inputs, left_out = judged_features(table, survey, features, listed, categorical)
    columns += inputs
    counts = {tally.name: len(tally.levels) for tally in survey.tallies.values()}
    terms = {c.name: counts[c.name] if c.kind == "category" else 1 for c in inputs}
    if not terms and (texts := [name for name in left_out if survey[table.position(name)].levels]):
        raise InputError(
            f"no column is left to learn from: {texts[0]!r} is {left_out[texts[0]]}. "
            "To fit an intercept alone, name it in --ignore"
        )
    blocks = len(classes) if classes and len(classes) > 2 else 1
    if choices.covariance == "dense":
        _check_size(terms, blocks)
    return Schema(family, columns, table.names, table.has_header, classes, left_out), survey


def judged_features(
    table: Table, survey: Survey, positions: list[int], listed: set[int], categorical: set[int]
) -> tuple[list[Column], dict[str, str]]:
    """The columns to use among those at `positions`, and why each of the others is left out.

    One that the user has `listed` or made `categorical` is never left out.
    """
    columns, left_out = [], {}
    # A blank above the first column marks a saved index. Any other leaves a column nameless.
    first_name = table.header[0] if table.has_header else None
    for j in positions:
        tally, kind = survey[j], "category" if j in categorical else survey.kind(j)
        if j in listed - categorical and may_be_id(tally.name):
            kind = tally.kind
        reason = survey.why_not(j, kind, (table.header[j] or None) if j else first_name)
        if kind == "category" and j not in categorical:
            _refuse_units(tally)
            if tally.kind == "number" and not (reason or may_be_id(tally.name)):
                survey.remarks.append(f"The numbers in {tally.name} are codes, so each is a level.")
        if reason and j not in listed | categorical:
            left_out[tally.name] = reason
        else:
            columns.append(survey.column(j, "X", kind, exact=j in categorical))
    return columns, left_out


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
    if surveyor is not _KEEPING_SURVEY:
        raise InputError("svmlight files are fitted in one process, without --workers")
    for name, value in vars(choices).items():
        if value and name not in ("family", "classes", "covariance", "target"):
            raise InputError(f"svmlight rows have no named columns, so leave out --{name}")
    if table.position(str(choices.target)) != 0:
        raise InputError("the target of svmlight rows is their label, so leave out --target")
    survey = surveyor(table, [0], {0})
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


def _refuse_units(tally: Tally) -> None:
    """Amounts with their unit would pass for levels, or for ids."""
    matches = [re.fullmatch(r"[-+]?\d[\d.,]* ?(\D{1,8})", level) for level in tally.levels]
    if len(matches) >= 10 and all(matches) and len({m[1] for m in matches if m}) == 1:
        raise InputError(
            f"column {tally.name!r} holds numbers with a unit, such as {min(tally.levels)!r}. "
            "Move the unit to the header, or fit with the column in --categorical or --ignore"
        )
