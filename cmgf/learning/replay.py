"""The upkeep of a dense belief whose weights stay still.

Its posterior is the prior times the sites. So the prior can be exchanged for another, and the sites
of the rows that it remembers can be revised.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.learning.beliefs import DenseBeliefs
from cmgf.learning.binding import Learnt, designed, matcher
from cmgf.learning.retuning import Retuning
from cmgf.learning.rows import widened
from cmgf.learning.state import State
from refimpl import Site
from refimpl.model.replay import GROWTH, Memory
from refimpl.replay import revise

_MANY_WEIGHTS = 256  # past this a tuning, at d^3, costs more than the rows between two of them
_STALENESS = 0.15
_LEAST_SHORTENED_GAP, _LONG_STREAM = 64, 2**14


@dataclass(eq=False)
class Replay(Retuning):
    """The remembered rows hold coded cells."""

    memory: Memory | None = None

    def without_rows(self) -> Self:
        return replace(self, memory=None, recent=None)

    def grow(self, state: State) -> None:
        if self.memory:
            cells = widened(self.memory.rows.inputs, state.encoder.width)
            self.memory = replace(self.memory, rows=replace(self.memory.rows, inputs=cells))

    def keep(self, state: State, learnt: Learnt) -> None:
        super().keep(state, learnt)
        records, at, shape = learnt.records, learnt.at, state.family.predictor_shape
        variances = records.variances[at].reshape(-1, *shape * 2)
        precisions = records.precisions[at].reshape(variances.shape)
        if capacity := memory_capacity(state):
            sites = Site(precisions, records.shifts[at].reshape(-1, *shape))
            new = Memory.scored(learnt.rows, sites, variances)
            self.memory = new.offered_to(self.memory, capacity)

    def tune(self, state: State) -> None:
        super().tune(state)
        self.schedule(state, self._revise(state, self.memory) if self.memory else 0.0)

    def _revise(self, state: State, memory: Memory) -> float:
        """Revise the remembered sites. Returns the most deviations by which that moved a weight."""
        family, before = state.family, state.dense.members[0]
        rows, match = designed(state, memory.rows), matcher(state, memory.rows)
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
        if state.size > _MANY_WEIGHTS and (in_use := state.weights_in_use()) > _MANY_WEIGHTS:
            gap = count * (3 if 8 * count < in_use else 1)
        self.tuned, self.next_tuning = count, count + math.ceil(gap)


def memory_capacity(state: State) -> int:
    """How many rows to remember. A Normal's sites are exact, and need no revising."""
    return 0 if state.response.is_gaussian else state.options.replay
