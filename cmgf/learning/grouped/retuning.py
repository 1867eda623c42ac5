"""The upkeep of a grouped belief whose weights stay still.

A sample of rows cannot stand for the others here, since it lacks their levels. But the first sites
are found under a prior that is still a guess, and would bias what is learnt of the levels' variance
for ever. So all the first rows are kept, up to `replay` of them, and their sites are revised by EP.
"""

from collections import deque
from dataclasses import dataclass
from io import BytesIO
from itertools import islice

from cmgf.learning.exchange import ROUNDS
from cmgf.learning.grouped.passes import GroupedPass
from cmgf.learning.grouped.rereading import GroupedRereading
from cmgf.learning.passes import Step, Totals, pieces
from cmgf.learning.retuning import Retuning
from cmgf.learning.state import State
from cmgf.learning.upkeep import WARM_UP

# The steps of the prior after each sweep. The first sweep's sites count their own rows twice.
_ROUNDS_BY_SWEEP = (0, 1, 1, 1, 1)
_FEWEST_TO_REVISE, _ROWS_A_CLASS = 32, 10
_GROWTH, _REVISING_GROWTH = 2, 4  # of the row count, from one tuning to the next


@dataclass(eq=False)
class GroupedRetuning(Retuning):
    """Its tunings are far apart, since each takes in every level."""

    def rows_to_keep(self, state: State) -> int:
        return max(state.options.replay, WARM_UP)

    def tune(self, state: State) -> None:
        self.rescaled = 0
        super().tune(state)
        self.schedule(state, 0.0)

    def schedule(self, state: State, staleness: float) -> None:
        """Set the next tuning."""
        self.tuned, self.next_tuning = state.count, _GROWTH * state.count
        if self._is_revising(state):
            growth = _REVISING_GROWTH if state.response.blocks == 1 else _GROWTH
            self.next_tuning = min(growth * state.count, self.rows_to_keep(state))

    def rounds(self, state: State) -> int:
        """Until each class has had some rows, its first sites would make the prior run away."""
        return ROUNDS if state.count >= _ROWS_A_CLASS * state.response.blocks else 0

    def _is_revising(self, state: State) -> bool:
        return (
            self.history is not None and state.count >= _FEWEST_TO_REVISE and not state.lacks_unit
        )

    def _follow(self, state: State) -> None:
        if not self._is_revising(state):
            super()._follow(state)
            return
        scaling, history, store = state.following_scaling(), self.whole_history(state), BytesIO()
        if self._has_misjudged_rows(state, scaling):
            state.scaling = scaling
            self.filter_again(state)
        belief, old = state.grouped.member(0), state.rescale(scaling)
        if state.options.is_automatic:
            belief = belief.mapped(state.encoder.change_of_scale(scaling, old).T)

        def make_pass(step: Step) -> Totals:
            current = GroupedPass(state, step, store)
            for rows in pieces(state, [history]):
                current.add(rows)
            return current.totals()

        rereading = GroupedRereading(state, make_pass, len(history), _ROUNDS_BY_SWEEP)
        start = belief._replace(own_precisions=1 / belief.diagonal)
        deque(islice(rereading.sweeps(start), len(_ROUNDS_BY_SWEEP)), maxlen=0)
        self.adopt(state, rereading.exchange)
