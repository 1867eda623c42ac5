"""How many rows have had each level, where that differs from their total weight."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.features.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Sightings:
    """A level's surplus is its number of rows less their weight, so unweighted rows cost nothing.

    The surpluses are by place and by row of the groups, and those past either array's end are 0.
    `dropped` has, by column, the weight of the rows whose levels a saved model has left out.
    """

    ordinary: Vector = field(default_factory=lambda: np.zeros(0))
    grouped: Vector = field(default_factory=lambda: np.zeros(0))
    dropped: dict[int, float] = field(default_factory=dict)

    def surpluses(self, encoder: Encoder) -> Vector:
        """That of each named weight, and then of each grouped level."""
        levels = encoder.total_size - encoder.size
        ordinary = np.pad(self.ordinary, (0, encoder.named - len(self.ordinary)))
        return np.concatenate([ordinary, self.grouped, np.zeros(levels - len(self.grouped))])

    def holding(self, encoder: Encoder, surpluses: Vector) -> Self:
        """The inverse of `surpluses`."""
        ordinary, grouped = np.split(surpluses if surpluses.any() else np.zeros(0), [encoder.named])
        return replace(self, ordinary=ordinary, grouped=grouped)

    def updated(self, encoder: Encoder, cells: Matrix, weights: Vector | None) -> Self:
        """The sightings after some rows of coded cells."""
        if weights is None or not encoder.level_counts or (weights == 1).all():
            return self
        surpluses = self.surpluses(encoder)
        surpluses[: encoder.named] += encoder.counted(cells, 1 - weights)
        for column in encoder.grouped_columns:
            has_level = cells[:, column] >= 0
            places = encoder.size + cells[has_level, column].astype(np.int64)
            np.add.at(surpluses, places, 1 - weights[has_level])
        return self.holding(encoder, surpluses)
