"""Refusal of a history that would not fit in memory."""

from typing import get_args

from refimpl.gaussian import Belief
from refimpl.model.checks.beliefs import refuse_compact
from refimpl.model.errors import InputError
from refimpl.model.memory import check_fits
from refimpl.model.records import Keep


def check_history(keep: str, rows: int, belief: Belief, copies: int = 1) -> None:
    """Refuse an unknown `keep`, and a history that would fill too much memory."""
    if keep not in get_args(Keep):
        raise InputError(f"keep must be one of {get_args(Keep)}, not {keep!r}")
    size = belief.mean.shape[-1]
    numbers = {"all": size * (size + 1), "variances": 2 * size}.get(keep, 0)
    check_fits(
        f"the history of {rows:,} rows and {size:,} weights",
        copies * rows * numbers * belief.mean.dtype.itemsize,
        "Filter with keep='variances', keep='predictions' or keep='last', or take fewer rows",
    )


def check_smoothing(rows: int, belief: Belief) -> None:
    """Refuse to smooth a compact belief, or more rows than the two passes have room for."""
    refuse_compact(belief, "smoothing")
    check_history("all", rows, belief, copies=4)
