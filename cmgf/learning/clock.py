"""The time that passes between rows, for a model whose weights drift."""

import math
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Vector
from refimpl import InputError, Status
from refimpl.model.inspector import Inspector

_SECONDS_IN_A_DAY = 86_400
# Rows are not in order of time if this share of them, and at least so many, are very late. In a
# shuffled table, half are.
_UNSORTED_SHARE, _FEWEST_UNSORTED = 1 / 3, 8


class Clock(NamedTuple):
    """Whether any row has been learnt, and the latest time if rows have times.

    Rows without times are one unit apart. A row from before the latest `time` is late, and is
    learnt at that time. It is very late if it is nearer to the `earliest` time.
    """

    has_started: bool = False
    time: float | None = None
    earliest: float = math.inf
    timed_rows: int = 0
    late_rows: int = 0
    very_late_rows: int = 0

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
        start = numbers[0] if self.time is None else self.time
        latest = np.maximum.accumulate(np.maximum(numbers, start))
        earliest = np.minimum.accumulate(np.minimum(numbers, min(self.earliest, start)))
        is_very_late = latest - numbers > numbers - earliest
        very_late = int(is_very_late.sum())
        clock = type(self)(
            True,
            float(latest[-1]),
            float(earliest[-1]),
            self.timed_rows + count,
            self.late_rows + int(np.count_nonzero(numbers < latest)),
            self.very_late_rows + very_late,
        )
        if _is_unsorted(very_late, count) or _is_unsorted(clock.very_late_rows, clock.timed_rows):
            rule = "time goes far backwards here and in many other rows; sort the rows by time"
            Inspector().require(~is_very_late, Status.BAD_ROW_OPTIONS, "times", numbers, rule)
        return clock, np.diff(latest, prepend=start)

    def ahead(self, times: object, count: int) -> Vector:
        """The time from the last row that was learnt to each row to predict. The past adds none."""
        if not self.has_started or (times is None and self.time is not None):
            return np.zeros(count)
        if times is None:
            return np.ones(count)
        if self.time is None:
            raise InputError("the model learnt from rows with no times, so it cannot place these")
        return np.maximum(checked_times(times, count) - self.time, 0)


def _is_unsorted(very_late: int, rows: int) -> bool:
    return very_late >= max(_FEWEST_UNSORTED, _UNSORTED_SHARE * rows)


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
