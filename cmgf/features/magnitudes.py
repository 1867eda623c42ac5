"""The scale of sparse columns, which cannot be centred, at a cost that follows their non-zeros."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from cmgf.features.scaling import EMPTY
from cmgf.limits import MAX_LISTED
from refimpl.model.arrays import Array

_SETTLED = 16  # the non-zeros after which a scale is frozen, so that its weight can converge


@dataclass(eq=False)
class Magnitudes:
    """Each column's count of non-zeros, and the mean size of its first few. Updated in place.

    A value counts toward its own scale, so a column's first values are never wild ones.
    """

    counts: Array = field(default_factory=EMPTY)
    scale: Array = field(default_factory=EMPTY)
    commonest: Array = field(default_factory=EMPTY)

    @classmethod
    def known(cls, count: int, scale: Array) -> Self:
        """Columns whose scale has come from `count` rows, or is 0 if they had no non-zero."""
        magnitudes = cls(1.0 * count * (scale > 0), scale)
        magnitudes.rank(np.flatnonzero(scale))
        return magnitudes

    def extended(self, size: int) -> Self:
        counts, scale = (np.pad(x, (0, size - len(x))) for x in (self.counts, self.scale))
        return type(self)(counts, scale, self.commonest)

    def of(self, places: Array) -> Array:
        """The scales of some columns. One that was never seen has the scale 1."""
        return np.where(self.scale[places] > 0, self.scale[places], 1)

    def scaled(self, inputs: sparse.csr_array) -> Array:
        """The entries of rows to predict, each as it would be if its row were learnt next."""
        return inputs.data / self.following(inputs.indices, abs(inputs.data))

    def learn(self, inputs: sparse.csr_array) -> Array:
        """Take in the rows in order, and return their scaled entries."""
        places, sizes = inputs.indices, abs(inputs.data)
        columns, tally = _tallied(places, len(self.counts))
        # Most wide data are indicators, whose scale never moves and needs no ordering of entries.
        if (sizes == 1).all() and ((self.scale[columns] == 1) | (self.counts[columns] == 0)).all():
            self.scale[columns], entries = 1, inputs.data
        else:
            scales, young = self.scale[places], np.flatnonzero(self.counts[places] < _SETTLED)
            scales[young] = self._follow(places[young], sizes[young])
            entries = inputs.data / scales
        self.counts[columns] += tally
        self.rank(columns)
        return entries

    def learn_one(self, places: Array, scales: Array) -> None:
        """Take in one row, given the scales `following` it. The caller is to `rank` its places."""
        self.scale[places] = scales
        self.counts[places] += 1

    def following(self, places: Array, sizes: Array, later: int = 0) -> Array:
        """The scales after one more entry in each place, `later` entries from now."""
        counts, scale = self.counts[places] + later, self.scale[places]
        moved = np.where(counts > 0, scale + (sizes - scale) / (counts + 1), sizes)
        return np.where(counts < _SETTLED, moved, scale)

    def _follow(self, places: Array, sizes: Array) -> Array:
        """Each entry's scale: from every column's first entry, then from its second, and so on."""
        order, scales = np.argsort(places, kind="stable"), np.zeros(len(places))
        _, starts, lengths = np.unique(places[order], return_index=True, return_counts=True)
        for later in range(min(_SETTLED, lengths.max(initial=0))):
            at = order[starts[lengths > later] + later]
            scales[at] = self.scale[places[at]] = self.following(places[at], sizes[at], later)
        return np.where(scales > 0, scales, self.scale[places])

    def rank(self, columns: Array) -> None:
        """Counts only rise, so the commonest are among those that were and those just seen."""
        if len(columns) > MAX_LISTED:
            counts = self.counts[columns]
            columns = columns[counts >= np.partition(counts, -MAX_LISTED)[-MAX_LISTED]]
        rivals = _tallied(np.append(self.commonest.astype(int), columns), len(self.counts))[0]
        best = np.argsort(-self.counts[rivals], kind="stable")[:MAX_LISTED]
        self.commonest = 1.0 * np.sort(rivals[best])


def _tallied(places: Array, size: int) -> tuple[Array, Array]:
    """The different places among `size`, in order, and how often each comes."""
    if 16 * len(places) < size:
        return np.unique(places, return_counts=True)
    tally = np.bincount(places)
    return np.flatnonzero(tally), tally[tally > 0]
