"""Matches a table's columns to a model's, or says why they do not match."""

import numpy as np

from cmgf.features.encoder import Encoder
from cmgf.features.frames import Table
from cmgf.features.kinds import with_known_kinds
from refimpl import InputError


def aligned(encoder: Encoder, table: Table, owner: str) -> Table:
    """The table with its columns in the encoder's order, each of the kind that it had.

    `owner` names the model in an error.
    """
    if not len(table) and table.names is None:
        return Table(np.empty((0, encoder.width)), encoder.names, {})
    table = encoder.reading.applied(table)
    if encoder.names is not None and table.names not in (None, encoder.names):
        table = _by_name(encoder.names, table)
    if table.cells.shape[1] != encoder.width:
        raise InputError(
            f"X has {table.cells.shape[1]} features, but {owner} is expecting {encoder.width} "
            "features as input"
        )
    if table.is_sparse and encoder.names is not None:
        raise InputError("the model learnt from named columns, so X cannot be sparse")
    return with_known_kinds(encoder, table)


def _by_name(names: tuple[str, ...], table: Table) -> Table:
    theirs = {name: column for column, name in enumerate(table.names or ())}
    if lacking := [name for name in names if name not in theirs]:
        raise InputError(f"X lacks the columns {lacking}, which the model was fitted with")
    if extra := sorted(theirs.keys() - set(names)):
        raise InputError(
            f"X has the columns {extra}, which the model began without: drop them, or give "
            "them from the first row on, as None where they are missing"
        )
    order = [theirs[name] for name in names]
    levels = {new: table.levels[old] for new, old in enumerate(order) if old in table.levels}
    return Table(table.cells[:, order], names, levels)
