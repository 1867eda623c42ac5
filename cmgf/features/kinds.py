"""Gives each column of a table the kind that it has in a model, or says why it cannot have it."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from cmgf.columns.cells import TRUTHS
from cmgf.features.encoder import Encoder
from cmgf.features.frames import Table
from refimpl import InputError

_GLANCE = 64  # of a column's levels, which show how the others are written
_ALIKE = {
    name: (*names, str(digit))
    for digit, names in enumerate(TRUTHS)
    for name in (*names, str(digit))
}


def with_known_kinds(encoder: Encoder, table: Table) -> Table:
    """A table whose columns are the encoder's, with each level under the name that it has there."""
    for column, levels in table.levels.items():
        if encoder.kind(column) == "number":
            row = np.flatnonzero(~np.isnan(table.cells[:, column]))[0]
            raise InputError(
                f"column {encoder.column_name(column)!r} has held numbers, but here it is text "
                f"(row {row} is {levels[int(table.cells[row, column])]!r}): convert it to numbers"
            )
    if encoder.names is None and table.names and np.isnan(table.cells).any():
        raise InputError("the model learnt from arrays, so X can have no missing cell")
    known = {column: term.by_name for column, term in encoder.levels.items()}
    known |= encoder.groups.by_name if encoder.groups else {}
    for column in sorted(known.keys() - table.levels.keys()):
        name = encoder.column_name(column)
        if table.names is None:
            raise InputError(f"column {name!r} is a category: pass a frame or a dict")
        table = _as_category(table, column)
        _check_numbers(name, table.levels[column], known[column])
    renamed = {
        column: recognised(encoder.column_name(column), levels, known[column])
        for column, levels in table.levels.items()
        if column in known
    }
    return replace(table, levels=table.levels | renamed)


def _as_category(table: Table, column: int) -> Table:
    """The table with a column's numbers as levels."""
    series = table.series(column).as_levels()
    cells = table.cells.copy()
    cells[:, column] = series.cells
    return replace(table, cells=cells, levels=table.levels | {column: series.levels or []})


def _check_numbers(name: str, numbers: list[str], known: Mapping[str, int]) -> None:
    """Refuse numbers in a column whose levels have all been words."""
    if not (numbers and known) or any(number in known for number in numbers):
        return
    if not any(
        level in _ALIKE or level.lstrip("-")[:1].isdigit() for level in islice(known, _GLANCE)
    ):
        raise InputError(
            f"column {name!r} has held text, such as {next(iter(known))!r}, but here it holds "
            f"numbers, such as {numbers[0]}: give it as it was learnt"
        )


def recognised(name: str, levels: list[str], known: Mapping[str, int]) -> list[str]:
    """The levels, with 1 as a known "True" or "01", and the reverse."""
    changed = [i for i, level in enumerate(levels) if level not in known]
    changed = [i for i in changed if levels[i].removesuffix(".0").isdigit() or levels[i] in _ALIKE]
    if not changed:
        return levels
    widths = {len(level) for level in islice(known, _GLANCE) if level.isdigit()}
    levels = list(levels)
    for i in changed:
        padded = (levels[i].removesuffix(".0").lstrip("0").zfill(width) for width in (1, *widths))
        found = {each for each in (*padded, *_ALIKE.get(levels[i], ())) if each in known}
        if len(found) > 1:
            options = " or ".join(map(repr, sorted(found)))
            raise InputError(f"in column {name!r}, {levels[i]} could be {options}: give that text")
        levels[i] = min(found, default=levels[i])
    return levels
