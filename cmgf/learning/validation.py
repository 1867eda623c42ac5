"""Checks y and the row options, for a batch or for one event, by `refimpl.model`'s own rules."""

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np

from cmgf.arrays import Vector
from cmgf.features.encoder import Coded
from cmgf.limits import MAX_MAGNITUDE
from cmgf.responses.base import Response
from refimpl import InputError, Status
from refimpl.model.checks.rows import ROW_RULES, check_support, checked_option, family_of_rows
from refimpl.model.inspector import Inspector
from refimpl.model.rows import Rows

RULES = {
    "sample_weight": ROW_RULES["weights"],
    "exposure": ROW_RULES["exposure"],
    "trials": ROW_RULES["trials"],
}
ROW_OPTIONS = (*RULES, "times")
RowOptions = Mapping[str, object]


def checked_rows(response: Response, cells: Coded, y: Vector | None, given: RowOptions) -> Rows:
    """Rows that hold `cells`, with the options that were `given`. To predict, y is None.

    Every batch of a response has the same offsets or trials, so that any two can be joined.
    """
    inspector, count = Inspector(), cells.shape[0]
    if unknown := given.keys() - set(ROW_OPTIONS):
        raise InputError(f"{min(unknown)!r} is no row option; they are {', '.join(ROW_OPTIONS)}")
    if y is not None and len(y) != count:
        raise InputError(f"X has {count} rows but y has {len(y)}: their lengths must match")
    options = {
        name: checked_option(inspector, name, np.asanyarray(given[name]), (count,), rule)
        for name, rule in RULES.items()
        if given.get(name) is not None
    }
    if response.size_option and response.size_option not in options:
        options[response.size_option] = np.full(count, response.default_size)
    exposure, trials = options.get("exposure"), options.get("trials")
    family = family_of_rows(response.family(), exposure, trials)
    if y is None:
        y = np.full(count, np.nan)
    else:
        rule = f"it must be finite and within {MAX_MAGNITUDE:g} of zero; drop rows with NaN or inf"
        inspector.require(abs(y) <= MAX_MAGNITUDE, Status.BAD_OBSERVATIONS, "y", y, rule)
        check_support(inspector, family, y)
    offsets = None if exposure is None else np.log(exposure)
    return Rows(y, cells, offsets, options.get("sample_weight"), trials)


class EventOptions(NamedTuple):
    """One event's options, as the kernel takes them."""

    offset: float
    weight: float
    trials: float


def event_options(response: Response, given: RowOptions) -> EventOptions | None:
    """An event's options but its time, or None if `checked_rows` has to look at them."""
    found = {"exposure": 1.0, "sample_weight": 1.0, "trials": response.default_size}
    for name, value in given.items():
        if name == "times" or (value is None and name in RULES):
            continue
        if name not in ("sample_weight", response.size_option):
            return None
        if not isinstance(value, int | float | np.integer):
            return None
        if not -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
            return None
        if not RULES[name].holds(cast(Vector, value)):  # an array would cost more than the event
            return None
        found[name] = float(value)
    return EventOptions(math.log(found["exposure"]), found["sample_weight"], found["trials"])
