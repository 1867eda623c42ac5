"""What a learner does between rows: it retunes its scaling, its prior and its noise.

Upkeep happens at row counts that depend on the rows alone, so no result depends on how they were
cut into batches. `replay` and `warm_up` have the two ways of doing it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.arrays import Vector, first_true
from cmgf.learning.binding import Learnt
from cmgf.learning.noise import Recent
from cmgf.learning.state import Drift, State
from refimpl.model.rows import Rows


@dataclass(eq=False)
class Upkeep(ABC):
    """Its fields are replaced, never changed, so a shallow copy is a draft of it."""

    tuned: int = 0  # the row count at the last tuning
    recent: Recent | None = None

    @abstractmethod
    def due(self, state: State) -> int:
        """The row count at which to `tune` next."""

    @abstractmethod
    def tune(self, state: State) -> None:
        """Bring the scaling, the prior and the noise up to date."""

    @abstractmethod
    def keep(self, state: State, learnt: Learnt) -> None:
        """Keep what `tune` will need of rows that the state has just counted."""

    @abstractmethod
    def without_rows(self) -> Self:
        """A copy that holds no training row."""

    def drift(self, state: State) -> Drift:
        """How the weights move."""
        return Drift(np.zeros(1))

    def rates(self, state: State) -> Vector:
        """Each member's drift, as the user would state it."""
        return np.zeros(1)

    def grow(self, state: State) -> None:  # noqa: B027 (a hook)
        """Make room for the encoder's new weights and columns."""

    def limits(self, state: State) -> Vector | None:
        """By place, how far from its centre a value may be before its row needs `reveal`."""
        limits = np.full(state.encoder.size, np.inf)
        limits[state.scaling.places[state.scaling.scale == 0]] = 0
        return limits

    def rows_before_unit(self, state: State, y: Vector) -> int:
        """How many of these rows can be learnt before one gives a Normal y its level or unit."""
        return first_true(y != state.prior.level) if state.count else 0

    def reveal(self, state: State, row: Rows) -> None:
        """Adopt the units that one row shows, before it is learnt. Nothing yet depends on them."""
        state.scaling = state.scaling.started(state.encoder.number_cells(row.inputs)[0])
        if not state.lacks_unit:
            return
        if not state.count and state.options.fit_intercept:
            state.prior = replace(state.prior, level=float(row.y[0]))
            state.restart()
        elif step := abs(float(row.y[0]) - state.prior.level):
            factor, state.prior = step / state.prior.unit, replace(state.prior, unit=step)
            state.beliefs, state.noises = state.dense.widened(factor), state.noises * factor**2
            self.recent = None

    def adopt_unit(self, state: State) -> None:  # noqa: B027 (a hook)
        """Act on the unit of a Normal y, once the row that showed it has been learnt."""

    def keep_recent(self, learnt: Learnt) -> None:
        """Add rows to those from which the noise is learnt."""
        records, at = learnt.records, learnt.at
        predictors = records.means[at, :, 0], records.variances[at, :, 0, 0]
        self.recent = Recent.after(self.recent, records.y[at], records.weights[at], *predictors)
