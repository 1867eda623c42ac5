"""The centres and scales of numeric columns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.arrays import Flags, Indices, Vector
from cmgf.features.stats import ColumnStats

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

    @classmethod
    def identity(cls, places: Indices) -> Self:
        """The user's own units."""
        count = len(places)
        return cls(places, np.zeros(count), np.ones(count), np.zeros(count, bool))

    @classmethod
    def of_far_columns(cls, places: Indices, centre: Vector, scale: Vector) -> Self:
        """The scaling of only those columns that lie far from zero, as an income or a year does.

        A compact belief cannot tell such a column from the intercept. It is mostly non-zero, so
        centring it adds few inputs to a sparse row.
        """
        far = (abs(centre) > scale) & (scale > 1e-12 * abs(centre))
        return cls(places[far], centre[far], scale[far], np.ones(np.count_nonzero(far), bool))

    @property
    def inverse(self) -> Vector:
        """1 / scale, or 0 for a column that has not varied."""
        return 1 / np.where(self.scale > 0, self.scale, np.inf)

    def extended(self, places: Indices, centres: Vector) -> Self:
        """The scaling with more columns, none of which has varied."""
        new = places, centres, np.zeros(len(places)), np.zeros(len(places), bool)
        return type(self)(*map(np.append, vars(self).values(), new))

    def started(self, numbers: Vector) -> Self:
        """This scaling, but a column that first varies in this row has that step as its scale."""
        steps = np.fmax(abs(numbers - self.centre), 0)
        return replace(self, scale=np.where(self.scale > 0, self.scale, steps))

    def following(self, stats: ColumnStats, centring: bool, chosen: Flags | bool = True) -> Self:
        """The scaling that the statistics call for, in the `chosen` columns.

        A column with two values is an indicator. Its scale is their distance, as a level's is:
        by its standard deviation, a rare one would be expected to have a huge effect.
        """
        if centring:
            centre = stats.mean
            scale = np.where(stats.is_graded, np.sqrt(stats.variance), stats.high - stats.low)
        else:
            centre, scale = self.centre, np.sqrt(stats.variance + stats.mean**2)
        chosen = chosen & (scale > 0) & (stats.total > 0)
        return type(self)(
            self.places,
            np.where(chosen, centre, self.centre),
            np.where(chosen, scale, self.scale),
            np.where(chosen, stats.is_graded, self.is_graded),
        )
