"""What a learner does between rows: it retunes its scaling, its prior and its noise.

Upkeep happens at row counts that depend on the rows alone, so no result depends on how they were
cut into batches. `retuning` does it for weights that stay still, and `warm_up` for the others.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cmgf.arrays import Indices, Vector, first_true
from cmgf.features.encoder import Encoder
from cmgf.kernel.layout import ABSORB, SCORE
from cmgf.learning.binding import Batch, Learnt, encoding_of
from cmgf.learning.blocks import Reblocking, relabelled
from cmgf.learning.drift import Drift, Rates
from cmgf.learning.noise import Recent
from cmgf.learning.rows import joined
from cmgf.learning.state import State
from refimpl.model.rows import Rows

WARM_UP = 256  # rows, which are kept so that they can be filtered again


@dataclass(eq=False)
class Upkeep(ABC):
    """Its fields are replaced, never changed, so a shallow copy is a draft of it."""

    tuned: int = 0  # the row count at the last tuning
    recent: Recent | None = None
    next_tuning: int = 1
    history: Rows | None = None  # every row so far, during the warm-up
    pace: float = field(default=0.0, kw_only=True)  # rows per unit of time, with drift

    def due(self, state: State) -> int:
        """The row count at which to `tune` next."""
        return self.next_tuning

    @abstractmethod
    def tune(self, state: State) -> None:
        """Bring the scaling, the prior and the noise up to date."""

    def keep(self, state: State, learnt: Learnt) -> None:
        """Keep what `tune` will need of rows that the state has just counted."""
        if self.history is not None:
            self.history = joined([self.whole_history(state), learnt.rows])
        elif state.count == len(learnt.rows):
            self.history = joined([learnt.rows])

    def without_rows(self) -> Self:
        """A copy that holds no training row."""
        return replace(self, history=None, recent=None)

    def moved(self, old: Encoder, new: Encoder, new_places: Indices) -> Self:
        """A copy for the `new` encoder, in which the `old` one's weights have `new_places`."""
        if self.history is None:
            return replace(self)
        cells = old.recoded(self.history.inputs, new, new_places)
        return replace(self, history=replace(self.history, inputs=cells))

    def reblocked(self, state: State, change: Reblocking, codes: Indices) -> Self:
        """A copy for a state that has gained classes, in which the old ones have these `codes`."""
        return replace(self, history=self.history and relabelled(self.history, codes))

    def whole_history(self, state: State) -> Rows:
        """The rows of the warm-up, with any columns that the model has gained since."""
        assert self.history is not None
        return replace(self.history, inputs=state.widened(self.history.inputs))

    def filter_again(self, state: State) -> Learnt:
        """Put the beliefs back at the prior, and have them absorb the rows of the warm-up."""
        history, self.recent = self.whole_history(state), None
        state.restart()
        state.near_scores = np.zeros_like(state.near_scores)
        batch, encoding = Batch(state, history), encoding_of(state, counting=False)
        batch.run(state, encoding, self.drift(state), 0, len(history), ABSORB | SCORE)
        state.wild_rows = int(np.count_nonzero(batch.records.trusts < 1))
        state.rescale(state.scaling)  # those rows are not to use up the allowance of wild ones
        return batch.learnt(0, len(history))

    def reported(self, state: State) -> State:
        """The state to take intervals from."""
        return state

    def drift(self, state: State) -> Drift:
        """How the weights move."""
        return Drift.none()

    def rates(self, state: State) -> Rates:
        """Each member's drift, as the user would state it."""
        return Rates(np.zeros(1), np.zeros(1))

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
        if state.wild_allowance[0] <= 0:
            # So many wild rows may be the start of a new range.
            self.next_tuning = state.count
            self.tune(state)
        if state.encoder.is_compact:
            return
        state.scaling = state.scaling.started(state.encoder.number_cells(row.inputs)[0])
        if not state.lacks_unit:
            return
        if not state.count and state.options.fit_intercept:
            state.prior = replace(state.prior, level=float(row.y[0]))
            state.restart()
        elif step := abs(float(row.y[0]) - state.prior.level):
            factor, state.prior = step / state.prior.unit, replace(state.prior, unit=step)
            state.beliefs, state.noises = state.correlated.widened(factor), state.noises * factor**2
            self.recent = None

    def adopt_unit(self, state: State) -> None:  # noqa: B027 (a hook)
        """Act on the unit of a Normal y, once the row that showed it has been learnt."""

    def keep_recent(self, learnt: Learnt) -> None:
        """Add rows to those from which the noise is learnt."""
        records, at = learnt.records, learnt.at
        predictors = records.means[at, :, 0], records.variances[at, :, 0, 0]
        weights = records.weights[at] * records.trusts[at]
        self.recent = Recent.after(self.recent, records.y[at], weights, *predictors)
