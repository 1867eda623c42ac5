"""The part of a document's `upkeep` that is replay's: its sample, its schedule and its error."""

import numpy as np

from cmgf.learning.replay import Replay, memory_capacity
from cmgf.learning.sampling_error import SamplingError
from cmgf.learning.state import State
from cmgf.learning.watch import Watch
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, whole
from cmgf.storage.rows import described_rows, restored_rows
from refimpl import Site
from refimpl.model.sampling import Memory, Sample, uniforms


def described(replay: Replay) -> Document:
    document: Document = {"revised": replay.revised, "deadline": replay.deadline, "watch": None}
    if watch := replay.watch:
        document["watch"] = {
            "mean": watch.mean,
            "reach": watch.reach,
            "longest_gap": watch.longest_gap,
            "due": watch.next_look,
        }
    error, inherited = replay.error, replay.inherited_error
    document["error"] = error.root if error else None
    document["inherited_error"] = inherited.root if inherited else None
    document["memory"] = _described_memory(replay.memory.thinned()) if replay.memory else None
    return document


def restored(document: Document, state: State) -> Replay:
    """A `Replay` with its own fields alone."""
    memory, watch = document["memory"], document["watch"]
    return Replay(
        memory=None if memory is None else _memory(memory, state),
        revised=whole(document["revised"]),
        deadline=whole(document["deadline"]),
        watch=None if watch is None else _watch(watch, state),
        error=_error(document["error"], state),
        inherited_error=_error(document["inherited_error"], state),
    )


def upgraded(memory: Document | None) -> Document:
    """What `described` gives, from version 1's rows with their `precisions` and `shifts`.

    Those rows were not drawn at random, so each stands for itself alone.
    """
    document = described(Replay())
    if memory is None:
        return document
    precisions, shifts = np.asarray(memory["precisions"]), np.asarray(memory["shifts"])
    count = len(shifts)
    # A row's score was its precision times its cavity's variance.
    strengths = precisions if shifts.ndim == 1 else precisions.trace(axis1=1, axis2=2)
    variances = memory["scores"] / np.where(strengths > 0, strengths, np.inf)
    if shifts.ndim > 1:
        variances = np.multiply.outer(variances, np.eye(shifts.shape[1]))
    older = memory | {
        **dict.fromkeys(["noise_precisions", "arrears_precisions"], np.zeros_like(precisions)),
        **dict.fromkeys(["noise_shifts", "arrears_shifts"], np.zeros_like(shifts)),
        "cavity_variances": variances,
        "uniforms": uniforms(0, count),
        "counts": np.ones(count),
    }
    document["memory"] = {"count": count, "older": older, "arrivals": None, "threshold": 0.0}
    return document


def _described_memory(memory: Memory) -> Document:
    return {
        "count": memory.count,
        "older": _described_sample(memory.older) if memory.older else None,
        "arrivals": _described_sample(memory.arrivals[0]) if memory.arrivals else None,
        "threshold": memory.threshold,
    }


def _described_sample(sample: Sample) -> Document:
    return described_rows(sample.rows) | {
        "precisions": sample.sites.precision,
        "shifts": sample.sites.shift,
        "noise_precisions": sample.noises.precision,
        "noise_shifts": sample.noises.shift,
        "arrears_precisions": sample.arrears.precision,
        "arrears_shifts": sample.arrears.shift,
        "cavity_variances": sample.cavity_variances,
        "uniforms": sample.uniforms,
        "counts": sample.counts,
    }


def _memory(document: Document, state: State) -> Memory:
    older, arrivals = document["older"], document["arrivals"]
    return Memory(
        memory_capacity(state),
        whole(document["count"]),
        None if older is None else _sample(older, state),
        () if arrivals is None else (_sample(arrivals, state),),
        float(document["threshold"]),
    )


def _sample(document: Document, state: State) -> Sample:
    rows, shape = restored_rows(document, state), state.family.predictor_shape
    if np.shape(rows.inputs)[1] != state.encoder.width:
        raise ValueError("its rows do not suit its columns")

    def sites(prefix: str) -> Site:
        precisions = floats(document[f"{prefix}precisions"], len(rows), *shape * 2)
        return Site(precisions, floats(document[f"{prefix}shifts"], len(rows), *shape))

    variances = floats(document["cavity_variances"], len(rows), *shape * 2)
    draws, counts = floats(document["uniforms"], len(rows)), floats(document["counts"], len(rows))
    if not (np.all(draws > 0) and np.all(counts >= 1)):
        raise ValueError("its remembered rows are no weighted sample")
    return Sample(rows, sites(""), sites("noise_"), sites("arrears_"), variances, draws, counts)


def _watch(document: Document, state: State) -> Watch:
    due = whole(document["due"])
    if due <= state.count:
        raise ValueError("its next tuning is in the past")
    mean = floats(document["mean"], state.size)
    return Watch(mean, float(document["reach"]), whole(document["longest_gap"]), due)


def _error(root: np.ndarray | None, state: State) -> SamplingError | None:
    return None if root is None else SamplingError(floats(root, state.size, state.size))
