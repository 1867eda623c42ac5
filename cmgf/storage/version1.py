"""Turns the state of a version 1 file, from releases 0.1 and 0.2, into that of version 2.

A version 1 learner is a record named "static", "drifting" or "compact". It lists one term for each
weight, and keeps rows as the inputs of those weights where version 2 keeps their cells.
"""

import numpy as np
from scipy import sparse

from cmgf.arrays import Matrix
from cmgf.kernel.layout import NEAR_SHARE
from cmgf.storage import replay
from cmgf.storage.archive import Document
from refimpl.linalg import cholesky

_NAMED_LEVELS = 4096
_NEW_MEMBERS = 4  # of a bank
_NEWCOMERS_HANDICAP = 60.0  # in their scores, so that they change no prediction at first


def upgraded(state: Document) -> Document:
    """The state of an estimator or of a bandit."""
    if "arms" not in state:
        return {"learner": _learner(state["learner"], state["labels"])}
    labels = {"known": [0, 1], "declared": True}
    count, mean, squares = state["pooled"]
    waiting = state["waiting"] or [np.zeros(0), np.zeros(0), np.zeros((0, 0))]
    return {
        "arms": state["arms"],
        "policy": state["policy"][0],
        "exploration": state["policy"][1],
        "random": state["random"],
        "next_id": state["next_id"],
        "waiting": dict(
            zip(("ids", "arms", "moments", "cells"), [state["waiting_ids"], *waiting], strict=True)
        ),
        "parameters": _parameters(state["options"]),
        "response": _response(state["options"], labels),
        "learners": [_learner(learner, labels) for learner in state["learners"]],
        **_clock(state["clock"], state["elapsed"]),
        "elapsed": state["elapsed"],
        "rewards": _one_column(count, mean, squares),
    }


def _learner(old: Document, labels: Document | None) -> Document:
    vocabulary, options = _vocabulary(old["vocabulary"]), old["options"]
    if old["record"] == "compact":
        centring = old["centring"]
        scaling = {"places": centring["columns"], "centre": centring["centre"]}
        scaling |= {"scale": centring["spread"], "graded": np.ones(len(centring["columns"]))}
    else:
        scaling = {key: old["scaling"][key] for key in ("centre", "scale", "graded")}
        scaling["places"] = vocabulary["numbers"]["places"]
    scaling |= {"middle": scaling["centre"], "reach": np.full(len(scaling["places"]), np.inf)}
    scaling["sentinel"] = np.full(len(scaling["places"]), np.nan)
    blocks = options["blocks"]
    terms = len(old["vocabulary"]["terms"]) if vocabulary["names"] else 0
    untuned = {
        "columns": [],
        "column_variances": [],
        "ordinary": 0,
        "factors": np.zeros((2, blocks, 0)),
    }
    beliefs, scores = _beliefs(old), old["scores"][_members(old)]
    scores[len(old["scores"]) :] -= _NEWCOMERS_HANDICAP
    return {
        "parameters": _parameters(options),
        "response": _response(options, labels),
        "vocabulary": vocabulary,
        "statistics": _statistics(old, len(scaling["places"])),
        "scaling": scaling,
        "target": _target(old["target"]),
        "order": _order(old["target"]),
        "prior": old["prior"] | untuned | {"variances": old["prior"]["variances"][[0, 1, 2, 2]]},
        "beliefs": beliefs,
        "noises": old["noises"][_members(old)],
        "far_scores": (1 - NEAR_SHARE) * scores,
        "near_scores": scores,
        "feedback_wait": 0,
        **{key: old[key] for key in ("count", "log_evidence")},
        "counts": np.zeros(terms),
        # Its rows were not counted, so no level is to be taken for one that was seen only once.
        "sightings": {"ordinary": np.full(terms, 2.0), "grouped": [], "columns": [], "dropped": []},
        "wild_rows": 0,
        "wild_allowance": old["count"],
        **_clock(old.get("clock"), old.get("elapsed", 0.0)),
        "upkeep": _upkeep(old, vocabulary),
    }


def _members(old: Document) -> list[int]:
    """The old member that each one starts from. A bank's new ones are copies of its static one."""
    count = len(old["scores"])
    return [*range(count), *[0] * (_NEW_MEMBERS if count > 1 else 0)]


def _clock(time: float | None, elapsed: float) -> Document:
    earliest = None if time is None else time - elapsed
    return {
        "time": time,
        "earliest": earliest,
        "timed_rows": {"timed": 0, "late": 0, "very_late": 0},
    }


def _statistics(old: Document, width: int) -> Document:
    """Version 1 has only moments, and none for a compact belief. So no value counts as wild."""
    moments = old["scaling"]["moments"]
    if old["record"] == "compact":
        zeros, unknown = np.zeros(width), np.full(width, np.nan)
        moments = {"total": zeros, "mean": zeros, "squares": zeros, "low": unknown, "high": unknown}
    is_graded = np.isnan(moments["low"]) & (moments["total"] > 0)
    return moments | {
        "graded": is_graded,
        "sentinels": np.full(width, np.nan),
        "ranges": np.where(moments["total"] > 0, np.inf, 0),
        "extremes": np.zeros((2, width, 0)),
        "lengths": np.zeros(width),
    }


def _parameters(options: Document) -> Document:
    """The earliest files have no `covariance`."""
    return {"covariance": "auto"} | options


def _response(options: Document, labels: Document | None) -> Document:
    if options["family"] != "classes":
        return {"family": options["family"]}
    assert labels
    return {"classes": labels["known"], "declared": labels["declared"]}


def _vocabulary(old: Document) -> Document:
    width = old["width"]
    new = {"width": width, "names": old["names"], "buckets": old.get("buckets", 0), "groups": None}
    new["first_bucket"] = 1 + _NAMED_LEVELS + 2 * width if old.get("hashed") else None
    new["numbers"], new["missing"] = ({"columns": [], "places": []} for _ in range(2))
    levels: dict[int, Document] = {}
    for place, term in enumerate(old["terms"]):
        column = term["column"]
        if term["kind"] == "level":
            found = levels.setdefault(column, {"column": column, "names": [], "places": []})
            found["names"].append(term["level"])
            found["places"].append(place)
        elif term["kind"] != "intercept":
            found = new["numbers" if term["kind"] == "number" else "missing"]
            found["columns"].append(column)
            found["places"].append(place)
    return new | {"levels": list(levels.values())}


def _one_column(total: float, mean: float, squares: float) -> Document:
    values = {"total": total, "mean": mean, "squares": squares, "graded": 1}
    return {key: np.array([value], float) for key, value in values.items()} | {
        "low": np.array([np.nan]),
        "high": np.array([np.nan]),
    }


def _target(old: Document) -> Document:
    """Version 1 has the moments of y and its total size, and version 2 those of y over its size."""
    moments, size = old["moments"], old["size"]
    if not len(moments["total"]):
        return _one_column(0, 0, 0)
    (total,), (mean,), (squares,) = moments["total"], moments["mean"], moments["squares"]
    return _one_column(size, mean * (total / size) if size else mean, squares)


def _order(old: Document) -> Document:
    """Version 1 counts the runs of a label, so each change is taken to be of the usual size."""
    counts = np.atleast_1d(old["labels"])
    codes, total = np.arange(len(counts)), counts.sum()
    mean = counts @ codes / max(total, 1)
    squares = counts @ (codes - mean) ** 2
    changes_at_random = total - counts @ counts / max(total, 1)
    usual_step = 2 * squares / changes_at_random if changes_at_random else 0.0
    return {
        "statistics": _one_column(total, mean, squares),
        "squared_steps": max(old["runs"] - 1, 0) * usual_step,
        "last": old["last"] if old["last"] >= 0 else None,
    }


def _beliefs(old: Document) -> Document:
    members = [old["beliefs"][m] for m in _members(old)]
    new = {"means": np.array([member["mean"] for member in members])}
    if old["record"] != "compact":
        if all("covariance" in member for member in members):
            return new | {"covariances": np.array([member["covariance"] for member in members])}
        return new | {"roots": np.array(list(map(_root, members)))}
    size = new["means"].shape[1] // old["options"]["blocks"]
    magnitudes = old["magnitudes"]
    table = np.column_stack([magnitudes["scale"], magnitudes["counts"]])[:size]
    diagonals = np.array([member["diagonal"] for member in members])
    if "factor" in members[0]:
        factors = np.array([member["factor"].T for member in members])
        return new | {"table": table, "diagonals": diagonals, "factors": factors}
    pairs = np.stack([new["means"].reshape(-1, size), diagonals.reshape(-1, size)], axis=1)
    return {
        "table": np.hstack([table, pairs.reshape(-1, size).T]),
        "drifted": old["owed"][_members(old)],
        "listed": [],
        "inflations": [],
    }


def _root(member: Document) -> Matrix:
    return member["root"] if "root" in member else cholesky(member["covariance"])


def _upkeep(old: Document, vocabulary: Document) -> Document:
    new = {"tuned": old["tuned"], "recent": old["recent"], "history": None}
    if recent := old["recent"]:
        new["recent"] = recent | {
            key: recent[key][:, _members(old)] for key in ("means", "variances")
        }
    if old["record"] == "static":
        new |= {"due": old["due"], "chi_square": old["surprise"], "rescaled": old["tuned"]}
        if memory := old["memory"]:
            cells = _cells(_unscaled(old, vocabulary, memory["rows"]["inputs"]), old, vocabulary)
            sites = {"precisions": memory["sites"]["precision"], "shifts": memory["sites"]["shift"]}
            memory = memory["rows"] | sites | {"cells": cells, "scores": memory["scores"]}
        return new | replay.upgraded(memory)
    new |= {key: old[key] for key in ("elapsed", "pace", "spread")}
    due = 2 ** old["count"].bit_length()
    new |= {"due": due, "copy_due": old["count"] + 1, "copy": None}
    if history := old["history"]:
        inputs = history["inputs"]
        cells = (
            _cells(_undivided(old, inputs), old, vocabulary)
            if old["record"] == "compact"
            else inputs
        )
        gaps = history["gaps"] if old["options"]["drift"] != 0 else None
        new["history"] = history | {"cells": cells, "gaps": gaps}
    return new | {"first_times": old["woke"] / (old["pace"] or 1)}


def _undivided(old: Document, inputs: sparse.csr_array) -> sparse.csr_array:
    """A compact learner's inputs, times the magnitudes that they were divided by."""
    if old["options"]["prior_variance"] != "auto":
        return inputs
    values = inputs.data * old["magnitudes"]["scale"][inputs.indices]
    return sparse.csr_array((values, inputs.indices, inputs.indptr), inputs.shape)


def _unscaled(old: Document, vocabulary: Document, inputs: Matrix) -> Matrix:
    """A dense learner's inputs, with its numbers in the user's units."""
    if old["options"]["prior_variance"] != "auto":
        return inputs
    at, values = vocabulary["numbers"]["places"], inputs.copy()
    values[:, at] = inputs[:, at] * old["scaling"]["scale"] + old["scaling"]["centre"]
    return values


def _cells(
    values: Matrix | sparse.csr_array, old: Document, vocabulary: Document
) -> Matrix | sparse.csr_array:
    """The coded cells of rows that are given as the value at each place."""
    if vocabulary["names"] is None:
        return values[:, int(old["options"]["fit_intercept"]) :][:, : vocabulary["width"]]
    values = sparse.csr_array(values)
    values.resize(values.shape[0], max(values.shape[1], len(old["vocabulary"]["terms"])))
    cells = np.full((values.shape[0], vocabulary["width"]), np.inf)
    numbers, missing = vocabulary["numbers"], vocabulary["missing"]
    cells[:, numbers["columns"]] = values[:, numbers["places"]].toarray()
    for term in vocabulary["levels"]:
        rows, found = values[:, term["places"]].nonzero()
        cells[rows, term["column"]] = np.take(term["places"], found)
    rows, found = values[:, missing["places"]].nonzero()
    cells[rows, np.array(missing["columns"], int)[found]] = np.nan
    if first := vocabulary["first_bucket"]:
        # A bucket does not say whose level it holds, and any category that lacks one will do.
        for row, unfilled in enumerate(np.isinf(cells)):
            entries = values[[row]]
            buckets = entries.indices[entries.indices >= first]
            cells[row, unfilled] = np.resize(buckets, np.count_nonzero(unfilled))
    return cells
