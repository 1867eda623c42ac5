"""Refusal of a history that would not fit in memory."""

import math
from typing import get_args

from refimpl.gaussian import Belief
from refimpl.model.arrays import Shape
from refimpl.model.checks.beliefs import refuse_compact
from refimpl.model.errors import InputError
from refimpl.model.memory import check_fits
from refimpl.model.records import Keep
from refimpl.models import GLM, Model

_CURE = "Filter with keep='variances', keep='predictions' or keep='last', or take fewer rows"


def check_history(keep: str, rows: int, belief: Belief, copies: int = 1) -> None:
    """Refuse an unknown `keep`, and a history that would fill too much memory."""
    if keep not in get_args(Keep):
        raise InputError(f"keep must be one of {get_args(Keep)}, not {keep!r}")
    size = belief.mean.shape[-1]
    numbers = {"all": size * (size + 1), "variances": 2 * size}.get(keep, 0)
    check_fits(
        f"the history of {rows:,} rows and {size:,} weights",
        copies * rows * numbers * belief.mean.dtype.itemsize,
        _CURE,
    )


def check_record(name: str, shape: Shape) -> None:
    """Refuse one record that would fill too much memory."""
    check_fits(f"the record of {name}, of shape {shape},", 8 * math.prod(shape), _CURE)


def check_filtering(keep: str, rows: int, model: Model) -> None:
    """`check_history` for a filter. A `StateSpaceModel` also keeps each row's predicted belief."""
    copies = 2 if keep == "all" and not isinstance(model, GLM) else 1
    check_history(keep, rows, model.prior, copies)


def check_smoothing(rows: int, model: Model) -> None:
    """Refuse to smooth a compact belief, or more rows than the two passes have room for."""
    refuse_compact(model.prior, "smoothing")
    check_history("all", rows, model.prior, copies=4 if isinstance(model, GLM) else 6)
