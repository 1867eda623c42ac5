"""The conditional moments Gaussian filter, as users call it.

It follows the caller's precision, and works under the caller's jit, vmap and grad. The other calls
of `refimpl.filtering` are mirrored in `steps` and `paths`.
"""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import jax

from accel import checks, forward, propagation, streaming
from accel.arrays import on_device
from accel.methods import mirrored_settings
from refimpl.methods import Method, Settings
from refimpl.model.arrays import Array
from refimpl.model.errors import InputError
from refimpl.model.replay import NEEDED, Stream
from refimpl.model.results import (
    KEPT,
    WITHOUT_BELIEFS,
    FilterResult,
    Keep,
    check_history,
)
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.specs import Model


def conditional_moments_filter(
    model: Model,
    method: Method | None,
    y: Any,
    inputs: Any = None,
    *,
    iterations: int = 1,
    keep: Keep = "all",
    evidence: bool = True,
    replay: int = 0,
    **options: Unpack[RowOptions],
) -> FilterResult:
    """Absorb the rows in order, as `refimpl.ConditionalMomentsFilter.filter` does."""
    sparse = keep in WITHOUT_BELIEFS and not checks.is_tracing()
    checked, rows, status = checks.prepared(model, y, inputs, options, sparse)
    settings = mirrored_settings(checked, method, iterations, evidence, replay)
    check_history(keep, len(rows), checked.prior)
    if checks.is_tracing():
        if replay:
            raise InputError("replay chooses rows by their values, so call it outside jit and vmap")
        return filter_rows(checked, settings, rows, status, keep)
    return filter_eagerly(checked, settings, rows, keep, replay)


def filter_eagerly(model: Any, settings: Settings, rows: Rows, keep: str, replay: int = 0) -> Any:
    """The filter on `prepared` rows whose values can be seen. It raises its faults."""
    settings = replace(settings, names=KEPT[keep])
    if replay:
        advance = partial(streaming.advance, model, replace(settings, names=KEPT[keep] + NEEDED))
        revise = partial(propagation.revise, model.family, replay)
        names = (*KEPT[keep], "log_predictives")
        stream, records = Stream(model.prior, replay).advanced(rows, advance, revise, names)
        belief = stream.revised(revise).belief
    else:
        belief, records = streaming.eagerly(model, settings, rows)
    return on_device(FilterResult.from_records(belief, records, keep))


@partial(jax.jit, static_argnames=("settings", "keep"))
def filter_rows(model: Model, settings: Settings, rows: Rows, status: Array, keep: str) -> Any:
    """The filter on `prepared` rows, in one pass that reports its faults."""
    settings = replace(settings, names=KEPT[keep])
    start = checks.spoiled(status, streaming.suited_form(model, model.prior))
    belief, records = forward.forward(model, streaming.lenient(settings, rows), start, rows)
    return checks.concluded(FilterResult.from_records(belief, records, keep), status)
