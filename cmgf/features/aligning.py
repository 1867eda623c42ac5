"""Matches a table's columns to a model's, or says why they do not match."""

import numpy as np

from cmgf.features.encoder import Encoder
from cmgf.features.frames import Table
from cmgf.features.kinds import with_known_kinds
from refimpl import InputError
from refimpl.model.memory import check_fits

_FEW_CELLS, _COPIES = 2**20, 3


def aligned(encoder: Encoder, table: Table, owner: str) -> Table:
    """The table with its columns in the encoder's order, each of the kind that it had.

    `owner` names the model in an error.
    """
    if not len(table) and table.names is None:
        return Table(np.empty((0, encoder.width)), encoder.names, {})
    table = encoder.reading.applied(table)
    if encoder.names is not None and table.names not in (None, encoder.names):
        table = _by_name(encoder, table)
    if table.cells.shape[1] != encoder.width:
        raise InputError(
            f"X has {table.cells.shape[1]} features, but {owner} is expecting {encoder.width} "
            "features as input"
        )
    if table.is_sparse and encoder.names is not None:
        raise InputError("the model learnt from named columns, so X cannot be sparse")
    return with_known_kinds(encoder, table)


def _by_name(encoder: Encoder, table: Table) -> Table:
    """The encoder's columns of a table. Any late one that the table lacks is missing."""
    names, ours = table.names or (), encoder.columns
    moves = {theirs: ours[name] for theirs, name in enumerate(names) if name in ours}
    if absent := sorted(set(range(encoder.first_late)).difference(moves.values())):
        lacking = list(map(encoder.column_name, absent))
        raise InputError(f"X lacks the columns {lacking}, which the model was fitted with")
    what = f"a batch of {len(table):,} rows for a model of {encoder.width:,} columns"
    if len(table) * (encoder.width - len(moves)) > _FEW_CELLS:
        check_fits(what, 8 * _COPIES * len(table) * encoder.width, "Use smaller batches")
    cells = np.full((encoder.width, len(table)), np.nan).T
    cells[:, list(moves.values())] = table.cells[:, list(moves)]
    # Without an entry, each category that the table lacks would be converted from numbers.
    levels: dict[int, list[str]] = {
        column: [] for column in encoder.level_counts.keys() - set(moves.values())
    }
    levels |= {new: table.levels[old] for old, new in moves.items() if old in table.levels}
    return Table(cells, encoder.names, dict(sorted(levels.items())))
