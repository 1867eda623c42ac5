"""The `upkeep` of a document: when a learner retunes, and the rows that it keeps for that."""

from dataclasses import replace

from cmgf.learning.noise import Recent
from cmgf.learning.replay import Replay
from cmgf.learning.state import State
from cmgf.learning.upkeep import Upkeep
from cmgf.learning.warm_up import CompactWarmUp, DenseWarmUp, WarmUp
from cmgf.storage import replay
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, whole
from cmgf.storage.rows import described_rows, restored_rows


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
        document |= {"due": upkeep.next_tuning, "chi_square": upkeep.chi_square}
        document |= replay.described(upkeep)
    if isinstance(upkeep, WarmUp):
        document |= {"elapsed": upkeep.elapsed, "pace": upkeep.pace, "spread": upkeep.spread}
        document["history"] = None if upkeep.history is None else described_rows(upkeep.history)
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
        due, chi_square = whole(document["due"]), float(document["chi_square"])
        if due <= state.count:
            raise ValueError("its next tuning is in the past")
        own = replay.restored(document, state)
        return replace(own, tuned=tuned, recent=recent, next_tuning=due, chi_square=chi_square)
    history = None if document["history"] is None else restored_rows(document["history"], state)
    timing = float(document["elapsed"]), float(document["pace"]), float(document["spread"])
    if state.encoder.is_compact:
        return CompactWarmUp(tuned, recent, history, *timing)
    first_rows = floats(document["first_rows"], state.encoder.size)
    return DenseWarmUp(tuned, recent, history, *timing, first_rows)
