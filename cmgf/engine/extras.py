"""One event's row options, if they are plainly in order. A batch of one row names any fault."""

import math
from typing import Any, NamedTuple

import numpy as np

from cmgf.engine.batches import ROW_OPTIONS, checked_times
from cmgf.engine.options import Options
from cmgf.limits import MAX_MAGNITUDE
from refimpl import InputError
from refimpl.model.rows import Rows


class Extras(NamedTuple):
    """`clock` is the time after the event, if the rows have times."""

    offset: float = 0.0
    weight: float | None = None
    trials: float = 1.0
    gap: float = 1.0
    clock: float | None = None


def extras_of(
    options: Options, given: dict[str, Any], clock: float | None, learning: bool
) -> Extras | None:
    """As `batches.checked_batch` reads them, with `timed` if learning and `ahead` if not."""
    extras, time = Extras(), given.get("times")
    for name, value in given.items():
        if (value is None and name in ROW_OPTIONS) or name == "times":
            continue
        if not isinstance(value, int | float | np.integer) or not 0 <= value <= MAX_MAGNITUDE:
            return None
        if name == "sample_weight":
            extras = extras._replace(weight=float(value))
        elif name == "exposure" and options.counts and value:
            extras = extras._replace(offset=math.log(value))
        elif name == "trials" and options.family == "binomial" and value % 1 == 0:
            extras = extras._replace(trials=float(value))
        else:
            return None
    if options.drift == 0 or (time is None and clock is None):
        return extras
    if time is None or clock is None:
        return None if learning or clock is None else extras._replace(gap=0.0)
    try:
        time = float(checked_times(time, 1)[0])
    except InputError:
        return None
    gap = time - clock
    return None if learning and gap < 0 else extras._replace(gap=max(gap, 0.0), clock=time)


def rows_of(options: Options, y: Any, extras: tuple[Extras, ...]) -> Rows:
    """Events as a batch, with the fields that `batches.checked_batch` would give it."""
    offsets, weights, trials, gaps, _ = zip(*extras, strict=True)
    weighted = any(weight is not None for weight in weights)
    return Rows(
        np.array(y, float),
        offsets=np.array(offsets) if options.counts else None,
        weights=np.array([1.0 if w is None else w for w in weights]) if weighted else None,
        trials=np.array(trials) if options.family == "binomial" else None,
        gaps=np.array(gaps) if options.drift != 0 else None,
    )
