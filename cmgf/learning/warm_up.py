"""The upkeep of a belief that is not the prior times its sites: one that drifts or is compact.

The first rows are kept, and are filtered afresh whenever the scaling and the prior change. After
this warm-up, the belief is carried over to each new scaling as well as its form allows.
"""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from cmgf.arrays import Floats, Indices, Vector, first_true
from cmgf.features.encoder import Encoder
from cmgf.features.quantiles import NumberStats
from cmgf.features.scaling import Scaling
from cmgf.features.terms import INDICATORS
from cmgf.kernel.layout import ABSORB
from cmgf.learning.binding import Batch, Learnt, design_of, encoding_of
from cmgf.learning.blocks import Reblocking
from cmgf.learning.compact import CompactBeliefs
from cmgf.learning.drift import Drift, Rates
from cmgf.learning.exchange import ROUNDS, Exchange
from cmgf.learning.horizon import Lagged
from cmgf.learning.noise import WINDOW
from cmgf.learning.retuning import changes_of_scale
from cmgf.learning.state import State
from cmgf.learning.upkeep import WARM_UP, Upkeep
from refimpl.model.rows import Rows

_GROWTH = 1.5  # of the row count, from one tuning to the next after the warm-up
_FIRST_COPY = 8  # rows
_FEWEST_TO_CENTRE = 8  # rows


@dataclass(eq=False)
class WarmUp(Upkeep):
    """What the two kinds of belief share."""

    elapsed: float = 0.0
    spread: float = 1.0  # of y in the warm-up, which is the unit of a dense belief's drift
    lagged: Lagged | None = None  # for a bank
    next_copy: int = _FIRST_COPY

    @abstractmethod
    def _retune(self, state: State) -> None:
        """Set the scaling and the automatic prior from the rows of the warm-up."""

    @abstractmethod
    def _follow(self, state: State) -> None:
        """After the warm-up, bring the scaling up to date, and the beliefs with it."""

    def moved(self, old: Encoder, new: Encoder, new_places: Indices) -> Self:
        return replace(super().moved(old, new, new_places), lagged=None)

    def reblocked(self, state: State, change: Reblocking, codes: Indices) -> Self:
        return replace(super().reblocked(state, change, codes), lagged=None)

    def rates(self, state: State) -> Rates:
        return Rates.of(state.options, self.pace)

    def due(self, state: State) -> int:
        due = self.next_tuning
        if state.response.noise_name:
            due = min(due, WINDOW * (state.count // WINDOW + 1))
        return min(due, self.next_copy) if state.options.members > 1 else due

    def keep(self, state: State, learnt: Learnt) -> None:
        super().keep(state, learnt)
        self.elapsed += float(learnt.records.gaps[learnt.at].sum())
        if state.response.noise_name:
            self.keep_recent(learnt)
        if self.lagged:
            self.lagged = self.lagged.after(learnt, state.count, state.clock.time is not None)

    def tune(self, state: State) -> None:
        count = state.count
        if count >= self.next_tuning or count % WINDOW == 0:
            self._tune_noise(state)
        if self.elapsed and (count <= WARM_UP or not self.pace):
            self.pace = (count - 1) / self.elapsed
        if count >= self.next_tuning:
            self._tune_beliefs(state)
            self.tuned = count
            self.next_tuning = 2 ** count.bit_length() if count < WARM_UP else int(_GROWTH * count)
        if state.options.members > 1 and count >= self.next_copy:
            self._copy(state)

    def _tune_noise(self, state: State) -> None:
        spread = state.target_unit()
        if self.recent and self.recent.stands_for(state.count) and spread:
            if state.count <= 4:
                state.noises = np.full_like(state.noises, spread**2)
            state.noises = self.recent.tuned(state.response, state.noises, spread**2)
        if state.count <= WARM_UP:
            self.spread = spread or 1.0

    def _tune_beliefs(self, state: State) -> None:
        if self.history is None:
            self._follow(state)
            return
        self._retune(state)
        learnt = self.filter_again(state)
        if state.response.noise_name:
            self.keep_recent(learnt)
        if state.count >= WARM_UP:
            self.history = None

    def _copy(self, state: State) -> None:
        """Add up what the old copy of the beliefs has scored, and make a new one."""
        if self.lagged:
            state.far_scores = self.lagged.added_to(state.far_scores, state.count)
        self.lagged = Lagged.of(state, self.drift(state))
        self.next_copy = self.lagged.end()


@dataclass(eq=False)
class DenseWarmUp(WarmUp):
    """For a dense or grouped belief. A place drifts from the time when it first has an effect."""

    first_times: Vector = field(default_factory=lambda: np.zeros(0))

    def drift(self, state: State) -> Drift:
        rates, encoder = self.rates(state), state.encoder
        is_drifting = np.isfinite(self.first_times)
        root = self.spread * np.sqrt(is_drifting * rates.of_places(encoder))[None]
        if not state.options.is_automatic:
            root = root.T * state.to_users_units(state.scaling)
        intercepts = self.spread**2 * rates.intercepts * encoder.has_intercept
        levels = self.spread**2 * rates.of_columns(encoder)[encoder.grouped_columns]
        return Drift(rates.members, intercepts, root, levels, self.elapsed)

    def grow(self, state: State) -> None:
        new = state.encoder.size - len(self.first_times)
        self.first_times = np.append(self.first_times, np.full(new, np.inf))

    def limits(self, state: State) -> Vector:
        return np.where(np.isinf(self.first_times), 0.0, super().limits(state))  # type: ignore[arg-type]

    def reveal(self, state: State, row: Rows) -> None:
        unit = state.prior.unit
        super().reveal(state, row)
        if state.prior.unit != unit:
            self.spread = state.prior.unit
        has_effect = design_of(state, row.inputs, state.scaling).inputs[0] != 0
        self.first_times = np.minimum(self.first_times, np.where(has_effect, self.elapsed, np.inf))

    def _retune(self, state: State) -> None:
        """The prior is the one that would suit the rows, had the weights stood still."""
        state.rescale(state.following_scaling())
        if not state.options.is_automatic:
            return
        state.prior, history = state.centred_prior(), self.whole_history(state)
        first = {"noises": state.noises[:1], "far_scores": np.zeros(1), "near_scores": np.zeros(1)}
        still = replace(state.draft(), beliefs=state.correlated.first(), **first)  # type: ignore[arg-type]
        still.restart()
        Batch(still, history).run(still, encoding_of(still), Drift.none(), 0, len(history), ABSORB)
        factor = still.correlated.factor(0, state.law())
        state.prior = Exchange(factor, state.prior, state.roles(), 1.0).tuned(ROUNDS).prior
        self.first_times = np.where(np.isfinite(self.first_times), 0.0, np.inf)

    def _follow(self, state: State) -> None:
        """Without the rows, the weights would be their prior plus their drift so far.

        So each member's belief is divided by that, and multiplied by the same under a new prior,
        which is tuned to the first member. For one that stays still, this is exact.
        """
        if not state.options.is_automatic:
            state.rescale(state.following_scaling())
            return
        beliefs, law, drifts = state.correlated, state.law(), self._drifted(state)
        old, members = state.rescale(state.following_scaling()), []
        changes, roles = changes_of_scale(state, old), state.roles()
        prior = state.centred_prior()
        for m, drifted in enumerate(drifts):
            factor = beliefs.factor(m, law.widened(drifted)).cleaned()
            factor = factor.rescaled(*changes, prior.of(roles).widened(drifted))
            exchange = Exchange(factor, prior, roles, 1.0, drifted).tuned(0 if m else ROUNDS)
            prior = exchange.prior
            members.append(exchange.product.belief)
        state.prior = prior
        state.beliefs = beliefs.holding(members, beliefs.form == "square_root")

    def _drifted(self, state: State) -> list[Floats]:
        """For each member, the variance that drift has given each weight of a block."""
        drift, groups = self.drift(state), state.encoder.groups
        ages = np.maximum(self.elapsed - self.first_times, 0)
        ordinary = drift.covariances()[:, 0] * ages
        if not groups:
            return list(ordinary)
        by_column = self.spread**2 * self.rates(state).of_columns(state.encoder)
        levels = by_column[groups.columns] * state.grouped.lifetimes()
        return [
            np.append(own, rate * levels) for own, rate in zip(ordinary, drift.rates, strict=True)
        ]


@dataclass(eq=False)
class CompactWarmUp(WarmUp):
    """The kernel follows the columns' magnitudes, and this the columns that are centred."""

    def drift(self, state: State) -> Drift:
        rates, unit = self.rates(state), state.prior.unit**2
        intercepts = unit * rates.intercepts * state.encoder.has_intercept
        return Drift(unit * rates.members, intercepts, elapsed=self.elapsed)

    def limits(self, state: State) -> None:
        return None

    def rows_before_unit(self, state: State, y: Vector) -> int:
        """Up to and with the row that gives y its unit, since no row can be run twice."""
        return first_true(y != state.target_level()) + 1

    def adopt_unit(self, state: State) -> None:
        state.prior, self.recent = state.centred_prior(), None
        state.noises = np.full_like(state.noises, state.prior.unit**2)
        state.restart()
        if self.history is not None:
            self._retune(state)
            self.keep_recent(self.filter_again(state))

    def _retune(self, state: State) -> None:
        """A row's non-zeros share the prior variance of its predictor."""
        if not state.options.is_automatic:
            return
        encoder, history = state.encoder, self.whole_history(state)
        numbers, count = history.inputs, len(history)
        if not history.is_sparse:
            numbers = encoder.number_cells(numbers)
            is_late = encoder.numbers.columns >= encoder.first_late
            entries = count * encoder.first_late - np.count_nonzero(numbers[:, ~is_late] == 0)
            entries += np.count_nonzero(~np.isnan(history.inputs[:, encoder.first_late :]))
            # A late column has an origin in place of a centre.
            numbers = sparse.csr_array(np.nan_to_num(numbers) * ~is_late)
        else:
            entries = np.count_nonzero(numbers.data)
        if encoder.has_intercept:
            _centre_far_columns(numbers, state)
        by_kind = state.prior.by_kind.copy()
        entries_a_row = max(entries / count + encoder.has_intercept, 1)
        by_kind[INDICATORS] = state.response.predictor_variance / entries_a_row
        state.prior = replace(state.centred_prior(), by_kind=by_kind, level=state.target_level())

    def _follow(self, state: State) -> None:
        new = state.following_scaling()
        old = state.rescale(new)
        if len(new.places):
            assert isinstance(state.beliefs, CompactBeliefs)
            priors = state.prior.of_new_weight + self.drift(state).rates * self.elapsed
            moves = (new.centre - old.centre) / old.scale, new.scale / old.scale
            state.beliefs = state.beliefs.recentred(new.places, *moves, priors)


def _centre_far_columns(numbers: sparse.csr_array, state: State) -> None:
    """Give a state the scaling and the statistics that its rows' numbers call for."""
    assert isinstance(state.beliefs, CompactBeliefs)
    columns, counts = np.unique(numbers.indices[numbers.data != 0], return_counts=True)
    columns = columns[2 * counts >= max(numbers.shape[0], _FEWEST_TO_CENTRE)]
    cells, places = numbers[:, columns].toarray(), state.encoder.numbers.places[columns]
    stats = NumberStats.empty(len(columns)).updated(cells, np.ones(len(cells)))
    scaling = Scaling.identity(places).following(stats, centring=True)
    # Indicators need no centring.
    is_far = scaling.is_far & (scaling.is_graded | cells.all(axis=0))
    state.stats = stats.taken(is_far)
    state.rescale(scaling.taken(is_far).divided(state.beliefs.magnitudes(places[is_far])))
