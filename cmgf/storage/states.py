"""The part of a document that is a learner's state."""

import math

import numpy as np

from cmgf.features.encoder import Encoder
from cmgf.features.stats import Order
from cmgf.learning.clock import Clock
from cmgf.learning.compact import CompactBeliefs
from cmgf.learning.options import Options
from cmgf.learning.prior import Prior
from cmgf.learning.sightings import Sightings
from cmgf.learning.state import State
from cmgf.responses.base import Response
from cmgf.storage import beliefs, columns, statistics
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, places, whole


def described(state: State, with_rows: bool) -> Document:
    """Only `with_rows` does it hold any cell of a row."""
    order, encoder = state.order, state.encoder
    return {
        "vocabulary": columns.described(encoder),
        "statistics": statistics.described_numbers(
            state.stats if with_rows else state.stats.without_values()
        ),
        "scaling": statistics.described_scaling(state.scaling),
        "target": statistics.described_stats(state.target),
        "order": {
            "statistics": statistics.described_stats(order.stats),
            "squared_steps": order.squared_steps,
            "last": order.last if with_rows else None,
        },
        "prior": _described_prior(state.prior),
        "beliefs": beliefs.described(state.beliefs),
        "noises": state.noises,
        "far_scores": state.far_scores,
        "near_scores": state.near_scores,
        "count": state.count,
        "log_evidence": state.log_evidence,
        "counts": state.frequencies()[: encoder.named] if encoder.names else np.zeros(0),
        "sightings": _described_sightings(state.sightings),
        "late_origins": state.late_origins,
        "wild_rows": state.wild_rows,
        "wild_allowance": max(int(state.wild_allowance[0]), 0),
        **described_clock(state.clock),
    }


def restored(document: Document, options: Options, response: Response) -> State:
    encoder = columns.restored(document["vocabulary"], options.fit_intercept)
    members, count, order = options.members, whole(document["count"]), document["order"]
    scaling = statistics.scaling(document["scaling"], encoder.size)
    state = State(
        options=options,
        response=response,
        encoder=encoder,
        prior=_prior(document["prior"], options, response, encoder),
        beliefs=beliefs.restored(document["beliefs"], options, response.blocks, encoder),
        noises=floats(document["noises"], members),
        far_scores=floats(document["far_scores"], members),
        near_scores=floats(document["near_scores"], members),
        stats=statistics.numbers(document["statistics"], len(scaling.places)),
        scaling=scaling,
        target=statistics.stats(document["target"], 1),
        order=Order(
            statistics.stats(order["statistics"], 1), float(order["squared_steps"]), order["last"]
        ),
        clock=clock(document, has_started=count > 0 and options.drifts),
        count=count,
        log_evidence=float(document["log_evidence"]),
        counts=floats(document["counts"], encoder.named if encoder.names else 0),
        sightings=_sightings(document.get("sightings"), encoder),
        late_origins=floats(document.get("late_origins", []), encoder.late * encoder.is_compact),
        wild_rows=whole(document["wild_rows"]),
        wild_allowance=np.array([whole(document["wild_allowance"])]),
    )
    if encoder.is_compact != isinstance(state.beliefs, CompactBeliefs):
        raise ValueError("its beliefs do not suit its terms")
    scaled, numbers = scaling.places, encoder.numbers.places
    if encoder.is_compact:  # it scales only some of its numbers
        suits = bool(np.isin(scaled, numbers).all())
    else:
        suits = np.array_equal(scaled, numbers)
    if not suits:
        raise ValueError("its scaling does not suit its terms")
    return state


def described_clock(clock: Clock) -> Document:
    counts = {"timed": clock.timed_rows, "late": clock.late_rows, "very_late": clock.very_late_rows}
    earliest = clock.earliest if math.isfinite(clock.earliest) else None
    return {"time": clock.time, "earliest": earliest, "timed_rows": counts}


def clock(document: Document, has_started: bool) -> Clock:
    time, earliest = document["time"], document["earliest"]
    counts = (whole(document["timed_rows"][key]) for key in ("timed", "late", "very_late"))
    time = None if time is None else float(time)
    return Clock(has_started, time, math.inf if earliest is None else float(earliest), *counts)


def _described_sightings(sightings: Sightings) -> Document:
    return {
        "ordinary": sightings.ordinary,
        "grouped": sightings.grouped,
        "columns": list(sightings.dropped),
        "dropped": list(sightings.dropped.values()),
    }


def _sightings(document: Document | None, encoder: Encoder) -> Sightings:
    if document is None:
        return Sightings()
    ordinary, grouped = (
        floats(document[key], len(document[key])) for key in ("ordinary", "grouped")
    )
    if len(ordinary) > encoder.named or len(grouped) > encoder.total_size - encoder.size:
        raise ValueError("its counts of rows do not suit its terms")
    at = places(document["columns"], encoder.width).tolist()
    dropped = dict(zip(at, floats(document["dropped"], len(at)).tolist(), strict=True))
    return Sightings(ordinary, grouped, dropped)


def _described_prior(prior: Prior) -> Document:
    return {
        "variances": prior.by_kind,
        "level": prior.level,
        "unit": prior.unit,
        "columns": list(prior.by_column),
        "column_variances": list(prior.by_column.values()),
        "ordinary": prior.ordinary,
        "factors": np.array([prior.means, prior.variances]).reshape(
            2, prior.blocks, prior.means.shape[1]
        ),
    }


def _prior(document: Document, options: Options, response: Response, encoder: Encoder) -> Prior:
    medians, at = np.array(response.starting_variances), places(document["columns"], encoder.width)
    ordinary, tuned = whole(document["ordinary"]), np.shape(document["factors"])[-1]
    if ordinary > min(tuned, encoder.size) or tuned - ordinary > encoder.total_size - encoder.size:
        raise ValueError("its prior does not suit its terms")
    variances = floats(document["column_variances"], len(at))
    means, factor_variances = floats(document["factors"], 2, response.blocks, tuned)
    return Prior(
        response.blocks,
        floats(document["variances"], len(medians)),
        medians if options.is_automatic else None,
        float(document["level"]),
        float(document["unit"]),
        dict(zip(at.tolist(), variances.tolist(), strict=True)),
        means,
        factor_variances,
        ordinary,
    )
