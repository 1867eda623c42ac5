"""The running summary of numeric columns, and of the order in which a column's values come."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cmgf.arrays import Flags, Indices, Matrix, Vector


@dataclass(frozen=True, eq=False)
class ColumnStats:
    """What some rows have shown of each column. Every field is (columns,).

    It is the same, to rounding, however the rows were cut into batches or shared among shards.
    """

    total: Vector  # the weight of the cells that hold a value
    mean: Vector
    squares: Vector  # the weighted sum of squared deviations from the mean
    is_graded: Flags  # whether the column has shown more than two values
    low: Vector  # its only values until then, and otherwise NaN
    high: Vector

    @classmethod
    def empty(cls, columns: int, is_graded: bool = False) -> Self:
        """The statistics of no rows. Columns that start as graded keep none of their values."""
        zeros, unknown = np.zeros(columns), np.full(columns, np.nan)
        return cls(zeros, zeros, zeros, np.full(columns, is_graded), unknown, unknown)

    @classmethod
    def of_sums(
        cls,
        origin: Vector,
        total: Vector,
        sums: Vector,
        squares: Vector,
        values: Matrix | None = None,
    ) -> Self:
        """From the weighted sums of the values' distances from an origin, and of their squares.

        Without the `values` themselves, (rows, columns), a column that has any counts as graded.
        """
        move = sums / np.where(total > 0, total, 1)
        moments = total, origin + move, np.maximum(squares - sums * move, 0)
        empty = cls.empty(len(total))
        if values is None:
            return cls(*moments, total > 0, empty.low, empty.high)
        return cls(*moments, *empty._values(empty.is_graded, values))

    @property
    def variance(self) -> Vector:
        return self.squares / np.where(self.total > 0, self.total, 1)

    def updated(self, values: Matrix, weights: Vector | None = None) -> Self:
        """The statistics after one or more rows, (rows, columns), in which NaN is no value."""
        weights = np.ones(len(values)) if weights is None else weights
        # Deviations from a row of the data are small, and exactly 0 in a constant column.
        origin = values[weights.argmax()]
        steps, total = values - origin, weights.sum()
        sums = weights @ steps
        if np.isnan(sums.sum()):
            is_present = ~np.isnan(values)
            heaviest = np.argmax(is_present * (1 + weights[:, None]), axis=0)
            origin = np.nan_to_num(values[heaviest, np.arange(len(origin))])
            steps, total = np.where(is_present, values - origin, 0), weights @ is_present
            sums = weights @ steps
        squares = weights @ np.square(steps, out=steps)
        new = self.of_sums(origin, total + 0 * sums, sums, squares)
        moments = self._pooled(new.total, new.mean, new.squares)
        return type(self)(*moments, *self._values(self.is_graded, values))

    def merged(self, other: Self) -> Self:
        """The statistics of the rows of both."""
        moments = self._pooled(other.total, other.mean, other.squares)
        values = np.array([other.low, other.high])
        return type(self)(*moments, *self._values(self.is_graded | other.is_graded, values))

    def beside(self, other: Self) -> Self:
        """These columns, and then the other's."""
        return type(self)(*map(np.append, vars(self).values(), vars(other).values()))

    def placed(self, indices: Indices, columns: int) -> Self:
        """These columns at `indices` among so many, of which the others have had no rows."""
        fields = [array.copy() for array in vars(self.empty(columns)).values()]
        for wide, narrow in zip(fields, vars(self).values(), strict=True):
            wide[indices] = narrow
        return type(self)(*fields)

    def _pooled(
        self, total: Vector, mean: Vector, squares: Vector
    ) -> tuple[Vector, Vector, Vector]:
        """Chan's update, under which a column that is the same everywhere keeps a variance of 0."""
        both, gap = self.total + total, mean - self.mean
        share = total / np.where(both > 0, both, 1)
        pooled_mean = np.where(self.total > 0, self.mean + share * gap, mean)
        return both, pooled_mean, self.squares + squares + gap * gap * (self.total * share)

    def _values(self, is_graded: Flags, values: Matrix) -> tuple[Flags, Vector, Vector]:
        """`is_graded`, `low` and `high` after more values."""
        if self.is_graded.all():
            return self.is_graded, self.low, self.high
        low, high = np.full((2, len(is_graded)), np.nan)
        few, is_graded = ~is_graded, is_graded.copy()
        seen = np.vstack([self.low[few], self.high[few], values[:, few]])
        least, most = np.fmin.reduce(seen), np.fmax.reduce(seen)
        is_graded[few] = has_third = ((least < seen) & (seen < most)).any(axis=0)
        low[few], high[few] = np.where(has_third, np.nan, [least, most])
        return is_graded, low, high


@dataclass(frozen=True, eq=False)
class Order:
    """Whether rows are ordered by a column, such as the target, whose labels may be any numbers.

    The measure is von Neumann's: the squared steps from each value to the next, which in a random
    order add up to twice the squared deviations from the mean.
    """

    stats: ColumnStats = field(default_factory=lambda: ColumnStats.empty(1, is_graded=True))
    squared_steps: float = 0.0
    last: float | None = None

    def updated(self, values: Vector) -> Self:
        """The order after one or more values."""
        steps = values[1:] - values[:-1]
        first_step = 0.0 if self.last is None else values[0] - self.last
        squared_steps = float(self.squared_steps + steps @ steps + first_step**2)
        return type(self)(self.stats.updated(values[:, None]), squared_steps, float(values[-1]))

    def is_smoother_than(self, share: float) -> bool:
        """Whether the squared steps are under this share of those of a random order."""
        return bool(self.squared_steps < share * 2 * self.stats.squares[0])

    @property
    def matters(self) -> bool:
        """Whether the rows are worth shuffling before a single pass."""
        return self.is_smoother_than(1 / 2)

    @property
    def is_sorted(self) -> bool:
        """Whether the order `matters` so much that a single pass deserves a warning."""
        return self.is_smoother_than(1 / 100)
