"""The time that passes between rows, for a model whose weights drift."""

from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Vector
from refimpl import InputError, Status
from refimpl.model.inspector import Inspector

_SECONDS_IN_A_DAY = 86_400


class Clock(NamedTuple):
    """Whether any row has been learnt, and the time of the last one if rows have times.

    Rows without times are one unit apart.
    """

    has_started: bool = False
    time: float | None = None

    def advanced(self, times: object, count: int) -> tuple[Self, Vector]:
        """The clock after `count` more rows, and the time from the row before to each of them."""
        if not count:
            return self, np.zeros(0)
        if self.has_started and (times is None) != (self.time is None):
            had = "no times" if self.time is None else "times"
            raise InputError(f"the rows so far had {had}: give times for every batch or for none")
        if times is None:
            gaps = np.ones(count)
            gaps[0] = self.has_started
            return type(self)(True), gaps
        numbers = checked_times(times, count)
        gaps = np.diff(numbers, prepend=numbers[0] if self.time is None else self.time)
        rule = "time cannot go backwards, within a batch or between two; sort the rows by time"
        Inspector().require(gaps >= 0, Status.BAD_ROW_OPTIONS, "times", numbers, rule)
        return type(self)(True, float(numbers[-1])), gaps

    def ahead(self, times: object, count: int) -> Vector:
        """The time from the last row that was learnt to each row to predict. The past adds none."""
        if not self.has_started or (times is None and self.time is not None):
            return np.zeros(count)
        if times is None:
            return np.ones(count)
        if self.time is None:
            raise InputError("the model learnt from rows with no times, so it cannot place these")
        return np.maximum(checked_times(times, count) - self.time, 0)


def checked_times(times: object, count: int) -> Vector:
    """`count` times as numbers. Dates count in days."""
    array = np.atleast_1d(times)  # type: ignore[call-overload]
    if array.dtype == object and len(array) and hasattr(array[0], "timestamp"):
        array = np.array([each.timestamp() / _SECONDS_IN_A_DAY for each in array])
    elif array.dtype.kind in "Mm":
        origin = np.datetime64(0, "D") if array.dtype.kind == "M" else np.timedelta64(0, "D")
        array = (array - origin) / np.timedelta64(1, "D")
    array = Inspector().finite("times", array, Status.BAD_ROW_OPTIONS)
    if array.shape != (count,):
        raise InputError(f"times has shape {array.shape}; X needs ({count},)")
    return array
