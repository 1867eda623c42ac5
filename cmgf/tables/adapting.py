"""Fits a saved model's schema to a later table."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cmgf.columns.cells import level_key
from cmgf.columns.column import Column
from cmgf.columns.judging import EMPTY, may_be_id
from cmgf.responses.table import CATEGORICAL
from cmgf.tables.choosing import judged_features
from cmgf.tables.schema import Schema
from cmgf.tables.survey import Survey
from cmgf.tables.table import Table
from cmgf.tables.targets import check_classes
from refimpl.model.errors import InputError


def for_predicting(schema: Schema, table: Table) -> tuple[Schema, Survey]:
    """The schema of only the columns that a prediction needs, in the table's own forms."""
    positions = schema.positions(table)
    needed = [column for column in schema.columns if column.role not in ("y", "sample_weight")]
    schema = replace(schema, columns=needed)
    written = [positions[c.name] for c in _present(schema, positions) if c.form]
    survey = Survey(table, written, ())
    return _in_own_forms(schema, survey, positions), survey


def for_learning(
    schema: Schema, table: Table, takes_columns: bool, takes_classes: bool
) -> tuple[Schema, Survey]:
    """The schema in the table's own forms, and with any new columns and classes that it takes."""
    positions = schema.positions(table)
    present = _present(schema, positions)
    if schema.width:
        survey = Survey(table, [0], (), keeping=True)
        return _in_own_forms(schema, survey, positions), survey
    settled = {j for name, j in positions.items() if schema.left_out.get(name) != EMPTY}
    new = [j for j in range(len(table.names)) if takes_columns and j not in settled]
    target = positions[schema.target]
    with_levels = {positions[c.name] for c in present if not c.form}
    with_levels |= {target, *(j for j in new if may_be_id(table.names[j]))}
    survey = Survey(table, [*(positions[c.name] for c in present), *new], with_levels, keeping=True)
    schema = _with_columns(_in_own_forms(schema, survey, positions), table, survey, new)
    return _with_classes(schema, survey, target) if takes_classes else schema, survey


def _present(schema: Schema, positions: dict[str, int]) -> list[Column]:
    """The schema's columns that a table has. It may lack only those that came late."""
    lacking = [c.name for c in schema.columns if c.name not in positions]
    if lacking := [name for name in lacking if name not in schema.late]:
        raise InputError(f"it lacks the model's column {', '.join(map(repr, lacking[:10]))}")
    return [column for column in schema.columns if column.name in positions]


def _in_own_forms(schema: Schema, survey: Survey, positions: dict[str, int]) -> Schema:
    """A later table may write its numbers and dates another way."""
    columns = [
        replace(c, form=survey.form(positions[c.name], c.kind, c.form, c.gaps))
        if c.form and c.name in positions
        else c
        for c in schema.columns
    ]
    return replace(schema, columns=columns)


def _with_columns(schema: Schema, table: Table, survey: Survey, new: list[int]) -> Schema:
    columns, left_out = judged_features(table, survey, new, set(), set())
    names = [table.names[j] for j in new]
    return replace(
        schema,
        columns=[*schema.columns, *columns],
        names=list(dict.fromkeys([*schema.names, *names])),
        left_out={name: why for name, why in schema.left_out.items() if name not in names}
        | left_out,
        late=[*schema.late, *(column.name for column in columns)],
    )


def _with_classes(schema: Schema, survey: Survey, target: int) -> Schema:
    if not (known := schema.classes):
        return schema
    column, texts = schema.columns[0], list(survey[target].levels)
    if column.spellings is not None:
        keys = {level_key(str(label)) for label in known}
        new = {level_key(text): text for text in reversed(texts) if level_key(text) not in keys}
        column = replace(column, spellings=column.spellings | new)
    labels = column.read(pa.array(texts, pa.string()), np.zeros(len(texts), int))
    found = set(labels.drop_null().to_pylist())
    # As many labels as before, but other ones, are more likely the old classes in a new coding.
    if found <= set(known) or len(found) == len(known):
        return schema
    if column.form:
        found = {int(label) for label in found if label % 1 == 0}
    classes = sorted(found | set(known))
    check_classes(column.name, len(classes))
    columns = [column, *schema.columns[1:]]
    family = CATEGORICAL.name if len(classes) > 2 else schema.family
    return replace(schema, family=family, columns=columns, classes=classes)
