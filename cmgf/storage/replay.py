"""The part of a document's `upkeep` that is replay's: the remembered rows and their sites."""

import numpy as np

from cmgf.learning.replay import Replay
from cmgf.learning.state import State
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats
from cmgf.storage.rows import described_rows, restored_rows
from refimpl import Site
from refimpl.model.replay import Memory


def described(replay: Replay) -> Document:
    if (memory := replay.memory) is None:
        return {"memory": None}
    sites = {"precisions": memory.sites.precision, "shifts": memory.sites.shift}
    return {"memory": described_rows(memory.rows) | sites | {"scores": memory.scores}}


def restored(document: Document, state: State) -> Replay:
    """A `Replay` with its own fields alone."""
    memory = document["memory"]
    return Replay(memory=None if memory is None else _memory(memory, state))


def upgraded(memory: Document | None) -> Document:
    """What `described` gives, from version 1's rows with their `precisions` and `shifts`."""
    return {"memory": memory}


def _memory(document: Document, state: State) -> Memory:
    rows, shape = restored_rows(document, state), state.family.predictor_shape
    if np.shape(rows.inputs)[1] != state.encoder.width:
        raise ValueError("its rows do not suit its columns")
    precisions = floats(document["precisions"], len(rows), *shape * 2)
    sites = Site(precisions, floats(document["shifts"], len(rows), *shape))
    return Memory(rows, sites, floats(document["scores"], len(rows)))
