"""A stream's second thoughts on a column of text whose first cells were whole numbers.

Such a column is taken for codes. If "29.85" then follows "20" within the warm-up, it is a number,
as it would have been had they come together. It loses its levels, and starts again at its prior.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cmgf.columns.column import Column
from cmgf.features.frames import Table
from cmgf.features.series import Series
from cmgf.features.surveying import FrameSurvey
from cmgf.learning.dropping import without_levels
from cmgf.learning.learner import Learner
from cmgf.learning.upkeep import WARM_UP
from refimpl import InputError


def rejudged(learner: Learner, table: Table) -> Learner:
    """The learner without the levels of any column that this table shows to hold numbers."""
    encoder = learner.state.encoder
    if learner.count > WARM_UP or table.reading or table.names is None or encoder.hashed:
        return learner
    for theirs, texts in table.levels.items():
        column = encoder.reading.columns.get(table.names[theirs])
        if not (column and column.is_text and encoder.columns.get(column.name) in encoder.levels):
            continue
        known = list(encoder.levels[encoder.columns[column.name]].by_name)
        if all(map(_is_whole, known)) and (number := _as_number(column.name, known, texts)):
            learner = _with_number(learner, number)
    return learner


def _is_whole(text: str) -> bool:
    return text.lstrip("-").removesuffix(".0").isdigit()


def _as_number(name: str, known: list[str], texts: list[str]) -> Column | None:
    if all(map(_is_whole, texts)):
        return None
    levels = list(dict.fromkeys(known + texts))
    table = Table.of({name: Series(np.arange(len(levels), dtype=float), levels)}, len(levels))
    with suppress(InputError):  # words among them leave it a category
        column = FrameSurvey.of([table]).judged(whole=False)[0][name]
        return column if column.kind == "number" else None
    return None


def _with_number(learner: Learner, column: Column) -> Learner:
    old = learner.state.encoder
    position = old.columns[column.name]
    learner = without_levels(learner, np.sort(old.levels[position].places))
    state, encoder = learner.state, learner.state.encoder
    levels = {j: term for j, term in encoder.levels.items() if j != position}
    reading = replace(encoder.reading, columns=encoder.reading.columns | {column.name: column})
    state.encoder = replace(encoder, levels=levels, reading=reading)
    dropped = {j: rows for j, rows in state.sightings.dropped.items() if j != position}
    state.sightings = replace(state.sightings, dropped=dropped)
    return learner
