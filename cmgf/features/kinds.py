"""Gives each column of a table the kind that it has in a model, or says why it cannot have it."""

import numpy as np

from cmgf.features.encoder import Encoder
from cmgf.features.frames import Table, level_name
from refimpl import InputError


def with_known_kinds(encoder: Encoder, table: Table) -> Table:
    """A table whose columns are the encoder's, with numbers in a category column as its levels."""
    for column, levels in table.levels.items():
        if encoder.kind(column) == "number":
            row = np.flatnonzero(~np.isnan(table.cells[:, column]))[0]
            raise InputError(
                f"column {encoder.column_name(column)!r} has held numbers, but here it is text "
                f"(row {row} is {levels[int(table.cells[row, column])]!r}): convert it to numbers"
            )
    if encoder.names is None and table.names and np.isnan(table.cells).any():
        raise InputError("the model learnt from arrays, so X can have no missing cell")
    for column in encoder.level_counts.keys() - table.levels.keys():
        if table.names is None:
            name = encoder.column_name(column)
            raise InputError(f"column {name!r} is a category: pass a frame or a dict")
        table = _as_category(table, column)
    return table


def _as_category(table: Table, column: int) -> Table:
    """The table with a column's numbers as levels."""
    cells, is_present = table.cells.copy(), ~np.isnan(table.cells[:, column])
    values, cells[is_present, column] = np.unique(cells[is_present, column], return_inverse=True)
    return Table(cells, table.names, table.levels | {column: list(map(level_name, values))})
