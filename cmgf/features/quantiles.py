"""The statistics of numeric columns that a few wild values cannot spoil."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Array3, Flags, Floats, Indices, Matrix, Vector
from cmgf.features.stats import ColumnStats
from cmgf.kernel.compiling import loop
from cmgf.kernel.layout import Sorting

TAIL_VALUES = 128  # the distinct values that are kept at each end of a column
_TAIL_SHARE, _SENTINEL_SHARE = 0.01, 0.03
_FEWEST_TO_TRIM = 8  # values, other than the commonest
_RECURRING = 2.5  # rows, and one fewer for a value that is remote
_REMOTE = 20  # reaches
_REACH = 5  # ranges


class Usual(NamedTuple):
    """Each column without its wild values, which are drawn in to its 1% and 99% quantiles.

    A value is wild if it is further from the mean than `reach`, a multiple of their range.
    That is infinite until the column has shown enough values. A wild value that recurs is no
    measurement, and the commonest is the column's sentinel, or NaN if it has none.
    """

    stats: ColumnStats
    ranges: Vector
    reach: Vector
    sentinels: Vector


@dataclass(frozen=True, eq=False)
class NumberStats:
    """Each column's least and greatest distinct values, and the moments of all those between.

    That gives its outer quantiles, and is the same however the rows were ordered, cut or shared.
    """

    extremes: Array3  # as in `Sorting`
    lengths: Indices
    between: ColumnStats
    least_ranges: Vector  # those of any earlier rows whose values have been dropped
    earlier_sentinels: Vector  # likewise

    @classmethod
    def around(cls, between: ColumnStats, ranges: Vector, sentinels: Vector) -> Self:
        """The statistics of columns of which only these are known."""
        columns = len(between.total)
        extremes = np.zeros((2, columns, 2 * TAIL_VALUES))
        return cls(extremes, np.zeros(columns, np.int64), between, ranges, sentinels)

    @classmethod
    def empty(cls, columns: int) -> Self:
        """The statistics of no rows."""
        return cls.around(ColumnStats.empty(columns), np.zeros(columns), np.full(columns, np.nan))

    def __len__(self) -> int:
        return len(self.lengths)

    def updated(self, cells: Matrix, weights: Floats, columns: Indices | None = None) -> Self:
        """The statistics after more rows, of whose cells these `columns` are ours.

        NaN is no value. The `weights` are (rows,), or have the shape of the cells.
        """
        sorting = Sorting(
            cells=np.ascontiguousarray(cells, float),
            columns=np.arange(len(self)) if columns is None else columns,
            weights=np.ascontiguousarray(weights.reshape(len(cells), -1), float),
            extremes=self.extremes.copy(),
            lengths=self.lengths.copy(),
            between=np.empty((4, len(self))),
        )
        loop("sort_cells").run(sorting.address)
        between = self.between
        if sorting.between[1].any():
            between = between.merged(ColumnStats.of_sums(*sorting.between))
        return replace(self, extremes=sorting.extremes, lengths=sorting.lengths, between=between)

    def merged(self, other: Self) -> Self:
        """The statistics of the rows of both."""
        values, weights = other._kept()
        both = self.updated(values.T, weights.T) if len(self) else self
        ranges = np.maximum(self.least_ranges, other.least_ranges)
        sentinels = np.fmax(self.earlier_sentinels, other.earlier_sentinels)
        return type(self)(
            both.extremes, both.lengths, both.between.merged(other.between), ranges, sentinels
        )

    def beside(self, other: Self) -> Self:
        """These columns, and then the other's."""
        extremes = np.concatenate([self.extremes, other.extremes], axis=1)
        lengths = np.append(self.lengths, other.lengths)
        ranges = np.append(self.least_ranges, other.least_ranges)
        sentinels = np.append(self.earlier_sentinels, other.earlier_sentinels)
        return type(self)(extremes, lengths, self.between.beside(other.between), ranges, sentinels)

    def taken(self, chosen: Flags) -> Self:
        """The statistics of only some of the columns."""
        between = ColumnStats(*(field[chosen] for field in vars(self.between).values()))
        return type(self)(
            self.extremes[:, chosen],
            self.lengths[chosen],
            between,
            self.least_ranges[chosen],
            self.earlier_sentinels[chosen],
        )

    def placed(self, indices: Indices, columns: int) -> Self:
        """These columns at `indices` among so many, of which the others have had no rows."""
        wide = replace(self.empty(columns), between=self.between.placed(indices, columns))
        wide.least_ranges[indices] = self.least_ranges
        wide.earlier_sentinels[indices] = self.earlier_sentinels
        wide.extremes[:, indices], wide.lengths[indices] = self.extremes, self.lengths
        return wide

    def without_values(self) -> Self:
        """Statistics that call for about the same scaling, and list no value."""
        usual = self.usual()
        return self.around(usual.stats, usual.ranges, usual.sentinels)

    def usual(self) -> Usual:
        """What the columns are like but for their wild values."""
        values, weights = self._kept()
        # The commonest value may fill a column, as zero often does, so it is left out of the count.
        others = self.between.total + weights.sum(axis=1) - weights.max(axis=1)
        # Weights that are mostly small still count as a row each.
        row = np.minimum(weights.sum(axis=1) / np.maximum(self.lengths, 1), 1) * (1 + 1e-9)
        is_trimmed = (others > 0) & (others >= (_FEWEST_TO_TRIM - 1e-3) * row)
        ends = weights[:, 0], weights[np.arange(len(self)), np.maximum(self.lengths - 1, 0)]
        # A sentinel recurs, so the outermost value may have a greater share than the tail's.
        outermost = np.where(ends <= _SENTINEL_SHARE * others + row, ends, 0) * (1 + 1e-9)
        tails = is_trimmed * np.maximum(np.maximum(_TAIL_SHARE * others, row), outermost)
        low, high = self._quantiles(values, weights, tails[..., None])
        ranges = np.fmax(high - low, self.least_ranges)
        reach = np.where(is_trimmed & (ranges > 0), _REACH * ranges, np.inf)

        drawn_in = np.clip(values, low[:, None], high[:, None])
        middle = np.nan_to_num(low + high)[:, None] / 2
        is_wild = abs(values - middle) > reach[:, None]
        sentinels = np.where(
            abs(self.earlier_sentinels - middle[:, 0]) > reach, self.earlier_sentinels, np.nan
        )
        if is_wild.any():
            commonest = np.arange(len(self)), (is_wild * weights).argmax(axis=1)
            is_remote = abs(values - middle)[commonest] > _REMOTE * reach
            recurs = is_wild[commonest] & (weights[commonest] > (_RECURRING - is_remote) * row)
            sentinels = np.where(recurs, values[commonest], sentinels)
        values = np.where(is_wild, drawn_in, values)
        steps = np.nan_to_num(values - middle)
        sums = weights.sum(axis=1), np.vecdot(weights, steps), np.vecdot(weights, steps**2)
        kept = ColumnStats.of_sums(middle[:, 0], *sums, values=values.T)
        return Usual(kept.merged(self.between), ranges, reach, sentinels)

    def wild_values(self) -> list[Vector]:
        """For each column, the distinct values that are beyond its reach."""
        (values, weights), (stats, _, reach, _) = self._kept(), self.usual()
        is_wild = (abs(values - stats.mean[:, None]) > reach[:, None]) & (weights > 0)
        return [column[wild] for column, wild in zip(values, is_wild, strict=True)]

    def _kept(self) -> tuple[Matrix, Matrix]:
        """The extreme values, with NaN after each column's last, and their weights."""
        values, weights = self.extremes[:, :, : self.lengths.max(initial=1)]
        is_used = np.arange(values.shape[1]) < self.lengths[:, None]
        return np.where(is_used, values, np.nan), weights

    def _quantiles(self, values: Matrix, weights: Matrix, tails: Array3) -> tuple[Vector, Vector]:
        """The values that leave `tails` of weight beyond them, or the innermost that are kept."""
        is_past_low = weights.cumsum(axis=1) > tails[0]
        is_past_high = weights[:, ::-1].cumsum(axis=1)[:, ::-1] > tails[1]
        is_full = self.lengths == 2 * TAIL_VALUES
        if is_full.any():
            is_past_low[is_full, TAIL_VALUES - 1] = is_past_high[is_full, TAIL_VALUES] = True
        low = np.fmin.reduce(np.where(is_past_low, values, np.nan), axis=1)
        high = np.fmax.reduce(np.where(is_past_high, values, np.nan), axis=1)
        # Rows of which only the moments are known count too.
        rest = self.between
        half = np.where(rest.is_graded, 2 * np.sqrt(rest.variance), np.nan)
        low = np.fmin(low, np.fmin(rest.low, rest.mean - half))
        return low, np.fmax(high, np.fmax(rest.high, rest.mean + half))
