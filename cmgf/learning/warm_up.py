"""The upkeep of a belief from which the prior cannot be divided out: one that drifts or is compact.

The first rows are kept, and are filtered afresh whenever the scaling and the prior change. After
this warm-up both are frozen.
"""

import sys
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from cmgf.arrays import Vector, first_true
from cmgf.features.scaling import Scaling
from cmgf.features.stats import ColumnStats
from cmgf.features.terms import INDICATORS
from cmgf.kernel.layout import ABSORB, SCORE
from cmgf.learning.beliefs import DenseBeliefs
from cmgf.learning.binding import Batch, Learnt, design_matrix, encoding_of
from cmgf.learning.noise import WINDOW
from cmgf.learning.prior import Exchange, RowsFactor
from cmgf.learning.retuning import ROUNDS
from cmgf.learning.rows import joined, widened
from cmgf.learning.state import Drift, State
from cmgf.learning.upkeep import Upkeep
from refimpl.model.rates import RATES
from refimpl.model.rows import Rows

WARM_UP = 256  # rows
_FEWEST_TO_CENTRE = 8  # rows


@dataclass(eq=False)
class WarmUp(Upkeep):
    """What the two kinds of belief share."""

    history: Rows | None = None
    elapsed: float = 0.0
    pace: float = 0.0  # rows per unit of time
    spread: float = 1.0  # of y in the warm-up, which is the unit of a dense belief's drift

    @abstractmethod
    def _rescale(self, state: State) -> None:
        """Bring the scaling up to date, outside the warm-up too."""

    @abstractmethod
    def _retune(self, state: State, history: Rows) -> None:
        """Set the automatic prior from the rows so far."""

    def rates(self, state: State) -> Vector:
        """Each member's variance per unit of time. The bank's are per row, in any unit of time."""
        drift = state.options.drift
        return np.array(RATES) * self.pace if drift == "auto" else np.array([drift], float)

    def due(self, state: State) -> int:
        doubled = 2 ** state.count.bit_length()
        return min(doubled, WINDOW * (state.count // WINDOW + 1))

    def without_rows(self) -> Self:
        return replace(self, history=None, recent=None)

    def keep(self, state: State, learnt: Learnt) -> None:
        self.elapsed += float(learnt.records.gaps[learnt.at].sum())
        if self.history is not None:
            self.history = joined([self.history, learnt.rows])
        elif state.count == len(learnt.rows):
            self.history = joined([learnt.rows])
        if state.response.noise_name:
            self.keep_recent(learnt)

    def tune(self, state: State) -> None:
        self._rescale(state)
        if self.elapsed and (state.count <= WARM_UP or not self.pace):
            self.pace = (state.count - 1) / self.elapsed
        spread = state.target_unit()
        if self.recent and spread:
            if state.count <= 4:
                state.noises = np.full_like(state.noises, spread**2)
            state.noises = self.recent.tuned(state.response, state.noises, spread**2)
        if state.count <= WARM_UP:
            self.spread = spread or 1.0
        self._filter_again(state)
        self.tuned = state.count
        self.history = self.history if state.count < WARM_UP else None

    def _filter_again(self, state: State) -> None:
        if self.history is None:
            return
        history = replace(self.history, inputs=widened(self.history.inputs, state.encoder.width))
        if state.options.is_automatic:
            self._retune(state, history)
        state.restart()
        state.scores, self.recent = np.zeros_like(state.scores), None
        batch, encoding = Batch(state, history), encoding_of(state, rescaled=True)
        batch.run(state, encoding, self.drift(state), 0, len(history), ABSORB | SCORE)
        if state.response.noise_name:
            self.keep_recent(batch.learnt(0, len(history)))


@dataclass(eq=False)
class DenseWarmUp(WarmUp):
    """`first_rows` is the row count at which each place first had an effect, and began to drift."""

    first_rows: Vector = field(default_factory=lambda: np.zeros(0))

    def drift(self, state: State) -> Drift:
        is_drifting = np.isfinite(self.first_rows)
        if state.options.is_automatic:
            root = state.prior.unit * is_drifting[None]
        else:
            root = self.spread * is_drifting[:, None] * state.to_users_units(state.scaling)
        return Drift(self.rates(state), root, self.elapsed)

    def grow(self, state: State) -> None:
        new = state.encoder.size - len(self.first_rows)
        self.first_rows = np.append(self.first_rows, np.full(new, np.inf))

    def limits(self, state: State) -> Vector:
        return np.where(np.isinf(self.first_rows), 0.0, super().limits(state))  # type: ignore[arg-type]

    def reveal(self, state: State, row: Rows) -> None:
        super().reveal(state, row)
        has_effect = design_matrix(state, row.inputs, state.scaling)[0] != 0
        self.first_rows = np.minimum(self.first_rows, np.where(has_effect, state.count, np.inf))

    def _rescale(self, state: State) -> None:
        # A column that first varies late has a warm-up of its own.
        is_young = self.tuned < self.first_rows[state.scaling.places] + WARM_UP / 2
        old = state.scaling
        state.scaling = old.following(state.stats, state.encoder.has_intercept, is_young)
        if self.history is None and state.options.is_automatic and is_young.any():
            state.beliefs = state.dense.mapped(state.encoder.change_of_scale(state.scaling, old).T)

    def _retune(self, state: State, history: Rows) -> None:
        """The prior with the greatest evidence, had the weights stood still."""
        state.prior = state.centred_prior()
        first = DenseBeliefs.of(state.response.blocks, state.dense.members[:1])
        still = replace(state, beliefs=first, noises=state.noises[:1], scores=np.zeros(1))
        still.restart()
        batch = Batch(still, history)
        batch.run(still, encoding_of(still), Drift(np.zeros(1)), 0, len(history), ABSORB)
        groups = state.groups()
        factor = RowsFactor.within(still.dense.members[0], state.prior, groups, 0.0)
        state.prior = Exchange(factor, state.prior, groups, state.noises[0]).tuned(ROUNDS).prior


@dataclass(eq=False)
class CompactWarmUp(WarmUp):
    """The numbers in its history have been divided by their magnitudes, which follow each row."""

    def drift(self, state: State) -> Drift:
        return Drift(self.rates(state) * state.prior.unit**2, elapsed=self.elapsed)

    def due(self, state: State) -> int:
        needs_pace = state.options.members > 1 and not self.pace
        if state.count < WARM_UP or state.response.noise_name or needs_pace:
            return super().due(state)
        return sys.maxsize

    def limits(self, state: State) -> None:
        return None

    def rows_before_unit(self, state: State, y: Vector) -> int:
        """Up to and with the row that gives y its unit, since no row can be run twice."""
        return first_true(y != state.target_level()) + 1

    def adopt_unit(self, state: State) -> None:
        state.prior, self.recent = state.centred_prior(), None
        state.noises = np.full_like(state.noises, state.prior.unit**2)
        state.restart()
        self._filter_again(state)

    def _rescale(self, state: State) -> None:
        """Only the centring changes, and only in the warm-up."""

    def _retune(self, state: State, history: Rows) -> None:
        """A row's non-zeros share the prior variance of its predictor."""
        encoder, count = state.encoder, len(history)
        numbers = history.inputs
        if not history.is_sparse:
            numbers = encoder.number_cells(numbers)
            entries = count * encoder.width - np.count_nonzero(numbers == 0)
            numbers = sparse.csr_array(np.nan_to_num(numbers))
        else:
            entries = np.count_nonzero(numbers.data)
        if encoder.has_intercept:
            state.scaling = _centring(numbers, state)
        variances = state.prior.variances.copy()
        entries_a_row = max(entries / count + encoder.has_intercept, 1)
        variances[INDICATORS] = state.response.predictor_variance / entries_a_row
        state.prior = replace(
            state.centred_prior(), variances=variances, level=state.target_level()
        )


def _centring(numbers: sparse.csr_array, state: State) -> Scaling:
    """The scaling that rows of rescaled numbers call for. Indicators need none."""
    is_graded = (abs(numbers.data) != 1) & (numbers.data != 0)
    columns, counts = np.unique(numbers.indices[is_graded], return_counts=True)
    columns = columns[2 * counts >= max(numbers.shape[0], _FEWEST_TO_CENTRE)]
    stats = ColumnStats.empty(len(columns))
    if len(columns):
        stats = stats.updated(numbers[:, columns].toarray())
    places = state.encoder.numbers.places[columns]
    return Scaling.of_far_columns(places, stats.mean, np.sqrt(stats.variance))
