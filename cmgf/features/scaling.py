"""The centres and scales of numeric columns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.arrays import Flags, Indices, Vector
from cmgf.features.quantiles import NumberStats

# So many scales from its centre, a value is more than float64 can bear beside the others.
LEAP = 1e8


@dataclass(frozen=True, eq=False)
class Scaling:
    """The input at each of some places is (value - centre) / scale. Every field is (places,).

    A column that has not yet varied has a scale of 0 and an input of 0. Without an intercept to
    take up a shift, every centre is 0.
    """

    places: Indices
    centre: Vector
    scale: Vector
    is_graded: Flags  # whether the scale was set from more than two values
    middle: Vector  # a value is wild if it is further than `reach` from this
    reach: Vector
    sentinel: Vector  # a wild value whose input is 0, as that of a missing cell is, or NaN

    @classmethod
    def unbounded(cls, places: Indices, centre: Vector, scale: Vector, is_graded: Flags) -> Self:
        """A scaling under which no value is wild."""
        reach, sentinel = np.full((len(places), 2), [np.inf, np.nan]).T
        return cls(places, centre, scale, is_graded, centre, reach, sentinel)

    @classmethod
    def identity(cls, places: Indices) -> Self:
        """The user's own units."""
        count = len(places)
        return cls.unbounded(places, np.zeros(count), np.ones(count), np.zeros(count, bool))

    @property
    def is_far(self) -> Flags:
        """Whether each column lies far from zero, as an income or a year does.

        A compact belief cannot tell such a column from the intercept. It is mostly non-zero, so
        centring it adds few inputs to a sparse row.
        """
        return (abs(self.centre) > self.scale) & (self.scale > 1e-12 * abs(self.centre))

    def taken(self, chosen: Flags) -> Self:
        """The scaling of only some of the columns."""
        return type(self)(*(field[chosen] for field in vars(self).values()))

    def divided(self, magnitudes: Vector) -> Self:
        """The scaling that gives the same inputs from values that were divided by these."""
        lengths = "centre", "scale", "middle", "reach"
        return replace(self, **{name: getattr(self, name) / magnitudes for name in lengths})

    @property
    def inverse(self) -> Vector:
        """1 / scale, or 0 for a column that has not varied."""
        return 1 / np.where(self.scale > 0, self.scale, np.inf)

    def extended(self, places: Indices, centres: Vector) -> Self:
        """The scaling with more columns, none of which has varied."""
        new = self.unbounded(places, centres, np.zeros(len(places)), np.zeros(len(places), bool))
        return type(self)(*map(np.append, vars(self).values(), vars(new).values()))

    def started(self, numbers: Vector) -> Self:
        """This scaling, but a column that first varies in this row has that step as its scale."""
        steps = np.fmax(abs(numbers - self.centre), 0)
        return replace(self, scale=np.where(self.scale > 0, self.scale, steps))

    def following(self, numbers: NumberStats, centring: bool) -> Self:
        """The scaling that the statistics call for. It takes no account of wild values.

        A column with two values is an indicator. Its scale is their distance, as a level's is:
        by its standard deviation, a rare one would be expected to have a huge effect.
        """
        stats, _, reach, sentinels = numbers.usual()
        if centring:
            centre = stats.mean
            scale = np.where(stats.is_graded, np.sqrt(stats.variance), stats.high - stats.low)
        else:
            centre, scale = self.centre, np.sqrt(stats.variance + stats.mean**2)
        is_known = (scale > 0) & (stats.total > 0)
        return type(self)(
            self.places,
            np.where(is_known, centre, self.centre),
            np.where(is_known, scale, self.scale),
            np.where(is_known, stats.is_graded, self.is_graded),
            np.where(is_known, stats.mean, self.middle),
            np.where(is_known, reach, self.reach),
            sentinels,
        )
