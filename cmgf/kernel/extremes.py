"""Keeps each numeric column's least and greatest values apart from all the others."""

import math

from cmgf.arrays import Vector
from cmgf.kernel.layout import Sorting
from cmgf.kernel.native import inlined

_ORIGIN, _TOTAL, _SUM, _SQUARES = range(4)


def sort_cells(sorting: Sorting) -> int:
    """Add each cell to its column's extremes, or to the moments of the values between them."""
    for j in range(len(sorting.columns)):
        values, weights = sorting.extremes[0, j], sorting.extremes[1, j]
        column, length, half = sorting.columns[j], sorting.lengths[j], len(values) // 2
        weight_column = column if sorting.weights.shape[1] > 1 else 0
        origin = total = first = second = 0.0
        for t in range(len(sorting.cells)):
            value, weight = sorting.cells[t, column], sorting.weights[t, weight_column]
            if math.isnan(value):
                continue
            if length < len(values) or not values[half - 1] < value < values[half]:
                at = _count_below(values, length, value)
                if at < length and values[at] == value:
                    weights[at] += weight
                    continue
                if length < len(values):
                    _insert(values, weights, at, length, value, weight)
                    length += 1
                    continue
                # The innermost value on that side gives way.
                inner = half - 1 if at < half else half
                old = values[inner], weights[inner]
                _insert(values, weights, at if at < half else at - 1, inner, value, weight)
                value, weight = old
            origin = origin if total else value
            total += weight
            first += weight * (value - origin)
            second += weight * (value - origin) ** 2
        sorting.lengths[j] = length
        sorting.between[_ORIGIN, j], sorting.between[_TOTAL, j] = origin, total
        sorting.between[_SUM, j], sorting.between[_SQUARES, j] = first, second
    return len(sorting.cells)


@inlined
def _count_below(values: Vector, length: int, value: float) -> int:
    low, high = 0, length
    while low < high:
        middle = (low + high) // 2
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _insert(
    values: Vector, weights: Vector, at: int, free: int, value: float, weight: float
) -> None:
    """Put a value `at` a position, moving those up to the `free` one along by a step."""
    step = 1 if at > free else -1
    while free != at:
        values[free], weights[free] = values[free + step], weights[free + step]
        free += step
    values[at], weights[at] = value, weight
