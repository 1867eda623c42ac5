"""The `upkeep` of a document: when a learner retunes, and the rows that it keeps for that."""

from dataclasses import replace

import numpy as np

from cmgf.learning.drift import Drift
from cmgf.learning.grouped.retuning import GroupedRetuning
from cmgf.learning.horizon import Lagged
from cmgf.learning.noise import Recent
from cmgf.learning.replay import Replay
from cmgf.learning.retuning import Retuning
from cmgf.learning.state import State
from cmgf.learning.upkeep import Upkeep
from cmgf.learning.warm_up import CompactWarmUp, DenseWarmUp, WarmUp
from cmgf.storage import replay, states
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, whole
from cmgf.storage.rows import described_rows, restored_rows


def described(upkeep: Upkeep) -> Document:
    document: Document = {"tuned": upkeep.tuned, "due": upkeep.next_tuning, "recent": None}
    document["history"] = None if upkeep.history is None else described_rows(upkeep.history)
    if recent := upkeep.recent:
        document["recent"] = {
            "y": recent.y,
            "weights": recent.weights,
            "means": recent.means,
            "variances": recent.variances,
        }
    if isinstance(upkeep, Retuning):
        document |= {"chi_square": upkeep.chi_square, "rescaled": upkeep.rescaled}
    if isinstance(upkeep, Replay):
        document |= replay.described(upkeep)
    if isinstance(upkeep, WarmUp):
        document |= {"elapsed": upkeep.elapsed, "pace": upkeep.pace, "spread": upkeep.spread}
        document["copy_due"] = upkeep.next_copy
        document["copy"] = upkeep.lagged and _described_lagged(upkeep.lagged)
    if isinstance(upkeep, DenseWarmUp):
        document["first_times"] = upkeep.first_times
    return document


def restored(document: Document, state: State) -> Upkeep:
    history = document["history"]
    upkeep = replace(
        _own_part(document, state),
        tuned=whole(document["tuned"]),
        next_tuning=whole(document["due"]),
        recent=None if document["recent"] is None else _recent(document["recent"], state),
        history=None if history is None else restored_rows(history, state),
    )
    if upkeep.due(state) <= state.count:
        raise ValueError("its next tuning is in the past")
    return upkeep


def _own_part(document: Document, state: State) -> Upkeep:
    """The kind of upkeep that suits a state, with the fields that not every kind has."""
    if not (state.options.drifts or state.encoder.is_compact):
        static = GroupedRetuning() if state.encoder.groups else replay.restored(document, state)
        return replace(
            static, chi_square=float(document["chi_square"]), rescaled=whole(document["rescaled"])
        )
    warm_up: WarmUp = CompactWarmUp()
    if not state.encoder.is_compact:
        warm_up = DenseWarmUp(first_times=floats(document["first_times"], state.encoder.size))
    return replace(
        warm_up,
        elapsed=float(document["elapsed"]),
        pace=float(document["pace"]),
        spread=float(document["spread"]),
        next_copy=whole(document["copy_due"]),
        lagged=None if document["copy"] is None else _lagged(document["copy"], state),
    )


def _recent(document: Document, state: State) -> Recent:
    count, members = len(document["y"]), len(state.noises)
    return Recent(
        floats(document["y"], count),
        floats(document["weights"], count),
        floats(document["means"], count, members),
        floats(document["variances"], count, members),
    )


def _described_lagged(lagged: Lagged) -> Document:
    drift = lagged.drift
    return {
        "state": states.described(lagged.state, with_rows=False),
        "scores": lagged.scores,
        "elapsed": lagged.elapsed,
        "drift": {
            "rates": drift.rates,
            "intercept_rates": drift.intercept_rates,
            "root": drift.root,
            "level_rates": np.ones(len(lagged.state.encoder.grouped_columns)) * drift.level_rates,
            "elapsed": drift.elapsed,
        },
    }


def _lagged(document: Document, current: State) -> Lagged:
    state = states.restored(document["state"], current.options, current.response)
    encoder, members, drift = state.encoder, len(state.noises), document["drift"]
    ours, theirs = (
        ((each.names or ())[: encoder.width], each.is_compact, each.grouped_columns)
        for each in (encoder, current.encoder)
    )
    if ours != theirs or encoder.width > current.encoder.width:
        raise ValueError("its copy does not suit its columns")
    size = 0 if encoder.is_compact else encoder.size
    restored = Drift(
        floats(drift["rates"], members),
        floats(drift["intercept_rates"], members),
        floats(drift["root"], min(size, 1) if state.options.is_automatic else size, size),
        floats(drift["level_rates"], len(encoder.grouped_columns)),
        float(drift["elapsed"]),
    )
    return Lagged(state, restored, floats(document["scores"], members), float(document["elapsed"]))
