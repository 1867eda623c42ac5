"""The upkeep of a dense belief whose weights stay still.

Its posterior is the prior times the sites. So the prior can be exchanged for another, and the sites
of the rows that it remembers can be revised.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.arrays import Vector
from cmgf.features.scaling import LEAP, Scaling
from cmgf.kernel.rules import site_matcher
from cmgf.learning.beliefs import DenseBeliefs, mapped
from cmgf.learning.binding import Learnt, designed
from cmgf.learning.prior import Exchange, RowsFactor, Spread
from cmgf.learning.rows import widened
from cmgf.learning.state import State
from cmgf.learning.upkeep import Upkeep
from refimpl import Gaussian, Site
from refimpl.model.replay import GROWTH, Memory
from refimpl.model.rows import Rows
from refimpl.replay import revise

ROUNDS = 2  # of MacKay's step, at each tuning
_TIGHTENING = 1e3
_MANY_WEIGHTS = 256  # past this a tuning, at d^3, costs more than the rows between two of them
_STALENESS = 0.15
_LEAST_SHORTENED_GAP, _LONG_STREAM = 64, 2**14


@dataclass(eq=False)
class Replay(Upkeep):
    """The remembered rows hold coded cells. See `RowsFactor.within` for `chi_square`."""

    next_tuning: int = 1
    memory: Memory | None = None
    chi_square: float = 0.0

    def due(self, state: State) -> int:
        return self.next_tuning

    def without_rows(self) -> Self:
        return replace(self, memory=None, recent=None)

    def grow(self, state: State) -> None:
        if self.memory:
            cells = widened(self.memory.rows.inputs, state.encoder.width)
            self.memory = replace(self.memory, rows=replace(self.memory.rows, inputs=cells))

    def limits(self, state: State) -> Vector:
        limits, scaling = np.full(state.encoder.size, np.inf), state.scaling
        if state.options.is_automatic:
            limits[scaling.places] = LEAP * scaling.scale
        else:
            limits[scaling.places[scaling.scale == 0]] = 0
        return limits

    def reveal(self, state: State, row: Rows) -> None:
        super().reveal(state, row)
        scaling = state.scaling
        distances = abs(state.encoder.number_cells(row.inputs)[0] - scaling.centre)
        if state.options.is_automatic and (leaps := distances > LEAP * scaling.scale).any():
            self._rescale(state, replace(scaling, scale=np.where(leaps, distances, scaling.scale)))

    def keep(self, state: State, learnt: Learnt) -> None:
        records, at, shape = learnt.records, learnt.at, state.family.predictor_shape
        variances = records.variances[at].reshape(-1, *shape * 2)
        precisions = records.precisions[at].reshape(variances.shape)
        if state.response.is_gaussian:
            residuals = records.y[at] - records.means[at, 0, 0]
            self.chi_square += float((precisions / (1 + precisions * variances)) @ residuals**2)
        elif state.response.noise_name:
            self.keep_recent(learnt)
        if capacity := memory_capacity(state):
            sites = Site(precisions, records.shifts[at].reshape(-1, *shape))
            new = Memory.scored(learnt.rows, sites, variances)
            self.memory = new.offered_to(self.memory, capacity)

    def tune(self, state: State) -> None:
        if self.recent:
            state.noises = self.recent.tuned(state.response, state.noises, 1.0)
        scaling = state.scaling.following(state.stats, state.encoder.has_intercept)
        if state.options.is_automatic or state.response.is_gaussian:
            self._rescale(state, scaling)
        else:
            state.scaling = scaling
        self.schedule(state, self._revise(state, self.memory) if self.memory else 0.0)

    def _revise(self, state: State, memory: Memory) -> float:
        """Revise the remembered sites. Returns the most deviations by which that moved a weight."""
        family, before = state.family, state.dense.members[0]
        rows = designed(state, memory.rows)
        match = site_matcher(family, rows)
        after, sites, cavity_variances = revise(family, before, rows, memory.sites, match)
        variances = after.variances
        moves = abs(after.mean - before.mean) / np.sqrt(np.where(variances > 0, variances, 1))
        state.beliefs = DenseBeliefs.of(state.response.blocks, [after])
        self.memory = Memory.scored(memory.rows, sites, cavity_variances)
        return float(moves.max())

    def schedule(self, state: State, staleness: float) -> None:
        """Set the next tuning, given how many standard deviations the last revision was worth.

        The gaps grow with the count, so the cost per row tends to zero. They are shorter while
        sites go stale quickly, as they do in a stream that is sorted.
        """
        count = state.count
        usual = count * (GROWTH - 1 if count < _LONG_STREAM else 1)
        allowed = (count - self.tuned) * _STALENESS / max(staleness, 1e-9)
        gap = min(usual, max(allowed, count / 10, _LEAST_SHORTENED_GAP))
        if state.size > _MANY_WEIGHTS:
            # Only the weights that rows have moved count, not those of rows that are yet to come.
            has_moved = abs(state.dense.means[0]) > 1e-9 * np.sqrt(state.prior.of(state.groups()))
            if (in_use := np.count_nonzero(has_moved)) > _MANY_WEIGHTS:
                gap = count * (3 if 8 * count < in_use else 1)
        self.tuned, self.next_tuning = count, count + math.ceil(gap)

    def _rescale(self, state: State, scaling: Scaling) -> None:
        """Carry the rows' factor over to a new scaling, and give it a retuned prior."""
        factor = RowsFactor.within(
            state.dense.members[0], state.prior, state.groups(), self.chi_square
        )
        old, state.scaling = state.scaling, scaling
        if state.options.is_automatic:
            back = state.encoder.change_of_scale(scaling, old)
            if abs(back).max() < _TIGHTENING:
                factor = factor._replace(base=mapped(factor.base, back.T))
            else:
                # An outlier has made the prior far tighter than the posterior, so it is the base.
                base = state.centred_prior().belief(state.groups())
                factor = factor.about(base, state.encoder.change_of_scale(old, scaling).T)
        self.adopt(state, retuned(state, factor, ROUNDS))

    def adopt(self, state: State, exchange: Exchange) -> None:
        """Go on from an exchange: as a covariance, which is quicker, if its range allows that."""
        product = exchange.product()
        belief = product.belief
        has_narrow_range = state.options.is_automatic and not state.response.is_gaussian
        member = Gaussian(belief.mean, belief.covariance) if has_narrow_range else belief
        state.beliefs = DenseBeliefs.of(state.response.blocks, [member])
        state.prior, state.noises = exchange.prior, np.array([exchange.noise])
        self.chi_square = product.chi_square


def memory_capacity(state: State) -> int:
    """How many rows to remember. A Normal's sites are exact, and need no revising."""
    return 0 if state.response.is_gaussian else state.options.replay


def retuned(state: State, factor: RowsFactor, rounds: int) -> Exchange:
    """The prior for the rows' `factor`, and a Normal's noise, after some rounds of tuning."""
    spread = None
    if state.response.is_gaussian and (size := state.target_unit()):
        factor, spread, rounds = factor.cleaned(), Spread(state.target.total[0], size), 4 * rounds
    elif not state.options.is_automatic:
        rounds = 0
    exchange = Exchange(factor, state.centred_prior(), state.groups(), float(state.noises[0]))
    return exchange.tuned(rounds, spread)
