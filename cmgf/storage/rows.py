"""The training rows that a checkpoint holds."""

from scipy import sparse

from cmgf.learning.state import State
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats
from refimpl.model.rows import Rows

_ROW_OPTIONS = ("offsets", "weights", "trials", "gaps")


def described_rows(rows: Rows) -> Document:
    return {"y": rows.y, "cells": rows.inputs} | {key: getattr(rows, key) for key in _ROW_OPTIONS}


def restored_rows(document: Document, state: State) -> Rows:
    count, cells, width = len(document["y"]), document["cells"], state.encoder.width
    # The rows from before a model gained columns have fewer.
    is_narrow = cells.shape[1] < width and (not state.encoder.names or state.encoder.late > 0)
    if cells.shape != (count, cells.shape[1] if is_narrow else width):
        raise ValueError("its rows do not suit its columns")
    if sparse.issparse(cells) != state.encoder.takes_sparse_rows:
        raise ValueError("its rows do not suit its beliefs")
    given = [key for key in _ROW_OPTIONS if document[key] is not None]
    options = {key: floats(document[key], count) for key in given}
    return Rows(floats(document["y"], count), cells, **options)
