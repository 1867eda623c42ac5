"""The `upkeep` of a document: when a learner retunes, and the rows that it keeps for that."""

import numpy as np
from scipy import sparse

from cmgf.learning.noise import Recent
from cmgf.learning.replay import Replay
from cmgf.learning.state import State
from cmgf.learning.upkeep import Upkeep
from cmgf.learning.warm_up import CompactWarmUp, DenseWarmUp, WarmUp
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, whole
from refimpl import Site
from refimpl.model.replay import Memory
from refimpl.model.rows import Rows

_ROW_OPTIONS = ("offsets", "weights", "trials", "gaps")


def described(upkeep: Upkeep) -> Document:
    document: Document = {"tuned": upkeep.tuned, "recent": None}
    if recent := upkeep.recent:
        document["recent"] = {
            "y": recent.y,
            "weights": recent.weights,
            "means": recent.means,
            "variances": recent.variances,
        }
    if isinstance(upkeep, Replay):
        document |= {"due": upkeep.next_tuning, "chi_square": upkeep.chi_square, "memory": None}
        if memory := upkeep.memory:
            sites = {"precisions": memory.sites.precision, "shifts": memory.sites.shift}
            document["memory"] = _described_rows(memory.rows) | sites | {"scores": memory.scores}
    if isinstance(upkeep, WarmUp):
        document |= {"elapsed": upkeep.elapsed, "pace": upkeep.pace, "spread": upkeep.spread}
        document["history"] = None if upkeep.history is None else _described_rows(upkeep.history)
    if isinstance(upkeep, DenseWarmUp):
        document["first_rows"] = upkeep.first_rows
    return document


def restored(document: Document, state: State) -> Upkeep:
    tuned, recent = whole(document["tuned"]), document["recent"]
    if recent is not None:
        count, members = len(recent["y"]), len(state.noises)
        recent = Recent(
            floats(recent["y"], count),
            floats(recent["weights"], count),
            floats(recent["means"], count, members),
            floats(recent["variances"], count, members),
        )
    if not (state.options.drifts or state.encoder.is_compact):
        due, memory = whole(document["due"]), document["memory"]
        if due <= state.count:
            raise ValueError("its next tuning is in the past")
        memory = None if memory is None else _memory(memory, state)
        return Replay(tuned, recent, due, memory, float(document["chi_square"]))
    history = None if document["history"] is None else _rows(document["history"], state)
    timing = float(document["elapsed"]), float(document["pace"]), float(document["spread"])
    if state.encoder.is_compact:
        return CompactWarmUp(tuned, recent, history, *timing)
    first_rows = floats(document["first_rows"], state.encoder.size)
    return DenseWarmUp(tuned, recent, history, *timing, first_rows)


def _described_rows(rows: Rows) -> Document:
    return {"y": rows.y, "cells": rows.inputs} | {key: getattr(rows, key) for key in _ROW_OPTIONS}


def _rows(document: Document, state: State) -> Rows:
    count, cells, width = len(document["y"]), document["cells"], state.encoder.width
    # The rows from before a model of arrays was widened have fewer columns.
    is_narrow = cells.shape[1] < width and state.encoder.names is None
    if cells.shape != (count, cells.shape[1] if is_narrow else width):
        raise ValueError("its rows do not suit its columns")
    if sparse.issparse(cells) != state.encoder.takes_sparse_rows:
        raise ValueError("its rows do not suit its beliefs")
    given = [key for key in _ROW_OPTIONS if document[key] is not None]
    options = {key: floats(document[key], count) for key in given}
    return Rows(floats(document["y"], count), cells, **options)


def _memory(document: Document, state: State) -> Memory:
    rows, shape = _rows(document, state), state.family.predictor_shape
    if np.shape(rows.inputs)[1] != state.encoder.width:
        raise ValueError("its rows do not suit its columns")
    precisions = floats(document["precisions"], len(rows), *shape * 2)
    sites = Site(precisions, floats(document["shifts"], len(rows), *shape))
    return Memory(rows, sites, floats(document["scores"], len(rows)))
