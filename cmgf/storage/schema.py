"""A learner as a document of the present version, and back.

Every key is spelt out here, since the keys are the format. The kernel trusts the shapes of its
arrays, so each one that is read is checked.
"""

import numpy as np

from cmgf.features.scaling import Scaling
from cmgf.features.stats import ColumnStats, Order
from cmgf.kernel.layout import FIRST_MEAN
from cmgf.learning.beliefs import Beliefs, DenseBeliefs, DiagonalBeliefs, LowRankBeliefs
from cmgf.learning.clock import Clock
from cmgf.learning.learner import Learner
from cmgf.learning.options import Options
from cmgf.learning.prior import Prior
from cmgf.learning.state import State
from cmgf.storage import columns, targets, upkeep
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, places, whole
from refimpl import Family


def described(learner: Learner, with_rows: bool) -> Document:
    """The document of a learner with no waiting events. Only `with_rows` does it hold any row."""
    state, scaling, order = learner.state, learner.state.scaling, learner.state.order
    return {
        "parameters": described_options(state.options),
        "response": targets.described(state.response),
        "vocabulary": columns.described(state.encoder),
        "statistics": described_stats(state.stats),
        "scaling": {
            "places": scaling.places,
            "centre": scaling.centre,
            "scale": scaling.scale,
            "graded": scaling.is_graded,
        },
        "target": described_stats(state.target),
        "order": {
            "statistics": described_stats(order.stats),
            "squared_steps": order.squared_steps,
            "last": order.last if with_rows else None,
        },
        "prior": {
            "variances": state.prior.variances,
            "level": state.prior.level,
            "unit": state.prior.unit,
        },
        "beliefs": _described_beliefs(state.beliefs),
        "noises": state.noises,
        "scores": state.scores,
        "count": state.count,
        "log_evidence": state.log_evidence,
        "counts": state.frequencies() if state.encoder.names else np.zeros(0),
        "time": state.clock.time,
        "upkeep": upkeep.described(learner.upkeep if with_rows else learner.upkeep.without_rows()),
    }


def restored(document: Document, family: Family | None) -> Learner:
    """The learner that a document describes. `family` is the user's own, if it had one."""
    options = Options.checked(document["parameters"])
    response = targets.restored(document["response"], family)
    encoder = columns.restored(document["vocabulary"], options.fit_intercept)
    members, count, time = options.members, whole(document["count"]), document["time"]
    prior, order = document["prior"], document["order"]
    starts = np.array(response.starting_variances)
    state = State(
        options,
        response,
        encoder,
        Prior(
            floats(prior["variances"], *starts.shape),
            starts if options.is_automatic else None,
            float(prior["level"]),
            float(prior["unit"]),
        ),
        _beliefs(document["beliefs"], options, response.blocks, encoder.size),
        floats(document["noises"], members),
        floats(document["scores"], members),
        stats(document["statistics"], 0 if encoder.is_compact else len(encoder.numbers.columns)),
        _scaling(document["scaling"], encoder.size),
        stats(document["target"], 1),
        Order(stats(order["statistics"], 1), float(order["squared_steps"]), order["last"]),
        Clock(count > 0 and options.drifts, None if time is None else float(time)),
        count,
        float(document["log_evidence"]),
        floats(document["counts"], encoder.named if encoder.names else 0),
    )
    if encoder.is_compact == isinstance(state.beliefs, DenseBeliefs):
        raise ValueError("its beliefs do not suit its terms")
    if not (encoder.is_compact or np.array_equal(state.scaling.places, encoder.numbers.places)):
        raise ValueError("its scaling does not suit its terms")
    return Learner(state, upkeep.restored(document["upkeep"], state))


def described_options(options: Options) -> Document:
    return {
        "prior_variance": options.prior_variance,
        "drift": options.drift,
        "replay": options.replay,
        "fit_intercept": options.fit_intercept,
        "covariance": options.covariance,
    }


def described_stats(stats: ColumnStats) -> Document:
    return {
        "total": stats.total,
        "mean": stats.mean,
        "squares": stats.squares,
        "graded": stats.is_graded,
        "low": stats.low,
        "high": stats.high,
    }


def stats(document: Document, width: int) -> ColumnStats:
    """The statistics of so many columns."""
    total, mean, squares, graded, low, high = (
        floats(document[key], width)
        for key in ("total", "mean", "squares", "graded", "low", "high")
    )
    return ColumnStats(total, mean, squares, graded > 0, low, high)


def _scaling(document: Document, size: int) -> Scaling:
    at = places(document["places"], size)
    centre, scale, graded = (
        floats(document[key], len(at)) for key in ("centre", "scale", "graded")
    )
    return Scaling(at, centre, scale, graded > 0)


def _described_beliefs(beliefs: Beliefs) -> Document:
    if isinstance(beliefs, DenseBeliefs):
        return {
            "means": beliefs.means,
            "roots" if beliefs.is_root else "covariances": beliefs.matrices,
        }
    if isinstance(beliefs, DiagonalBeliefs):
        return {"table": beliefs.table, "drifted": beliefs.drifted}
    assert isinstance(beliefs, LowRankBeliefs)
    return {
        "table": beliefs.table,
        "means": beliefs.means,
        "diagonals": beliefs.matrices[:, 0],
        "factors": beliefs.matrices[:, 1 : 1 + beliefs.rank],
    }


def _beliefs(document: Document, options: Options, blocks: int, size: int) -> Beliefs:
    members, weights = options.members, blocks * size
    if "table" in document and not options.rank:
        table = floats(document["table"], size, FIRST_MEAN + 2 * members * blocks)
        return DiagonalBeliefs(blocks, table, floats(document["drifted"], members)).copy()
    means = floats(document["means"], members, weights)
    if "table" not in document:
        key = "roots" if "roots" in document else "covariances"
        matrices = floats(document[key], members, weights, weights)
        return DenseBeliefs(blocks, means, matrices, is_root=key == "roots")
    table, by_block = floats(document["table"], size, FIRST_MEAN), (members, blocks, size)
    diagonals = floats(document["diagonals"], members, weights).reshape(by_block)
    beliefs = LowRankBeliefs.of(table, means.reshape(by_block), diagonals, options.rank)
    factors = floats(document["factors"], members, options.rank, weights)
    beliefs.matrices[:, 1 : 1 + options.rank] = factors
    return beliefs
