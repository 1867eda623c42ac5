"""Centres the few sparse columns that lie far from zero, as an income or a year does.

Left alone they would pass for the intercept, which independent weights cannot untangle. A column
whose mean is above its standard deviation is mostly non-zero, so centring it adds few entries.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from cmgf.features.scaling import EMPTY
from refimpl.model.arrays import Array

_FEWEST_ROWS = 8


@dataclass(frozen=True, eq=False)
class Centring:
    """z = (x - centre) / spread, in some `columns`, which are in order."""

    columns: Array = field(default_factory=EMPTY)
    centre: Array = field(default_factory=EMPTY)
    spread: Array = field(default_factory=EMPTY)

    @classmethod
    def where_needed(cls, columns: Array, centre: Array, spread: Array) -> Self:
        far = (abs(centre) > spread) & (spread > 1e-12 * abs(centre))
        return cls(1.0 * columns[far], centre[far], spread[far])

    @classmethod
    def of(cls, inputs: sparse.csr_array) -> Self:
        """The centring that some scaled rows call for. Indicators need none."""
        columns, counts = np.unique(inputs.indices[abs(inputs.data) != 1], return_counts=True)
        columns = columns[2 * counts >= max(inputs.shape[0], _FEWEST_ROWS)]
        cells = inputs[:, columns].toarray()
        return cls.where_needed(columns, cells.mean(axis=0), cells.std(axis=0))

    @property
    def places(self) -> Array:
        return self.columns.astype(int)

    @property
    def shifts(self) -> Array:
        """Each column's z where x is 0."""
        return -self.centre / self.spread

    def spreads(self, places: Array) -> Array:
        """The spread of any columns: 1 for those that are not centred."""
        at = np.searchsorted(self.columns, places)
        return np.where(np.append(self.columns, -1)[at] == places, np.append(self.spread, 1)[at], 1)

    def applied(self, inputs: sparse.csr_array) -> sparse.csr_array:
        if not (size := len(self.columns)):
            return inputs
        count, data = inputs.shape[0], inputs.data / self.spreads(inputs.indices)
        shifts = (
            np.tile(self.shifts, count),
            np.tile(self.places, count),
            size * np.arange(count + 1),
        )
        scaled = data, inputs.indices, inputs.indptr
        return sparse.csr_array(scaled, inputs.shape) + sparse.csr_array(shifts, inputs.shape)

    def applied_to_one(self, places: Array, entries: Array) -> tuple[Array, Array]:
        """`applied`, for one row's places, which are in order, and its entries."""
        if not len(self.columns):
            return places, entries
        at = np.minimum(places.searchsorted(self.places), len(places) - 1)
        present, entries = places[at] == self.places, entries.copy()
        centred = (present * entries[at] - self.centre) / self.spread
        entries[at[present]] = centred[present]
        return np.append(places, self.places[~present]), np.append(entries, centred[~present])
