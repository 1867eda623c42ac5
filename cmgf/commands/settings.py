"""What a user asks of a saved model: a level, and cells that are read as its table's were."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cmgf.columns import cells as parse
from cmgf.columns.column import PERCENT, Column
from cmgf.columns.dates import DAY, EPOCH
from cmgf.estimators.building import Estimator
from cmgf.features.encoder import Encoder
from cmgf.learning.centring import column_named, level_named
from cmgf.tables.schema import Schema
from refimpl.model.errors import InputError

# By column, a level or a number, or None for a missing cell.
Settings = dict[str, str | float | None]


def check_level(level: float) -> None:
    """Refuse a `--level` that is no probability."""
    if not 0 < level < 1:
        raise InputError(f"--level must lie between 0 and 1, as 0.95 does, and it is {level}")


def settings(model: Estimator, schema: Schema, texts: list[str]) -> Settings:
    """The cell that each text gives its column. A level must be one that the model knows."""
    encoder, found = model._state.encoder, Settings()
    columns = {column.name: column for column in schema.columns}
    for text in texts:
        name, value = _split(encoder, text)
        if name in schema.left_out:
            raise InputError(f"the model left column {name!r} out, as {schema.left_out[name]}")
        number = column_named(encoder, name)
        if name in found:
            raise InputError(f"column {name!r} is given twice")
        column = columns.get(name) or Column(name, "X", "number")  # a very wide schema has none
        if number in encoder.levels:
            found[name] = _level(encoder, number, column, value)
        else:
            found[name] = _number(column, value)
    return found


def as_event(schema: Schema, cells: Settings) -> dict[str, object]:
    """The cells as a model takes them, which is with its dates and percentages written as such."""
    event: dict[str, object] = dict(cells)
    for column in schema.columns:
        if not isinstance(value := cells.get(column.name), float):
            continue
        if column.kind == "date":
            event[column.name] = EPOCH + value * DAY
        elif column.unit == PERCENT:
            event[column.name] = f"{100 * value}{PERCENT}"
    return event


def _split(encoder: Encoder, text: str) -> tuple[str, str]:
    """The column, in the model's spelling if it has it, and the value. Either may hold a "="."""
    if "=" not in text:
        raise InputError(f"{text!r} is not of the form COLUMN=VALUE, as variant=A is")
    names = encoder.names or ()
    by_key = {parse.name_key(name): name for name in names}
    splits = [(text[:at], text[at + 1 :].strip()) for at, mark in enumerate(text) if mark == "="]
    for name, value in splits:
        if name in names:
            return name, value
        if parse.name_key(name) in by_key:
            return by_key[parse.name_key(name)], value
    return splits[0]


def _level(encoder: Encoder, number: int, column: Column, text: str) -> str | None:
    known = encoder.levels[number].by_name
    level = text if text in known else column.level(text)
    if level is not None and level not in known and not encoder.hashed:
        level_named(encoder, number, text)  # which raises the error that lists the levels
    return level


def _number(column: Column, text: str) -> float | None:
    if text in parse.GAPS:
        return None
    column = replace(column, form=column.form or "point")
    try:
        (value,) = column.read(pa.array([text]), np.zeros(1, int)).to_pylist()
    except InputError:
        what = "percentage" if column.unit == PERCENT else column.kind
        raise InputError(
            f"column {column.name!r} takes a {what}, and {text!r} is not one"
        ) from None
    return value
