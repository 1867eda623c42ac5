"""Which members of a bank to believe, for a row whose y will not be the next that is learnt.

A fast drift predicts the very next row well wherever neighbouring rows are alike, and can be
useless a little further on. So the members are also scored by an old copy of their beliefs, on
rows that came well after it. A prediction uses those scores, unless each y has been coming
straight after its own prediction.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.arrays import Vector
from cmgf.features.encoder import Coded
from cmgf.kernel.layout import SCORE, UNSEEN, Records
from cmgf.learning.binding import Batch, Learnt, encoding_of
from cmgf.learning.drift import Drift
from cmgf.learning.state import State
from refimpl.model.rates import INTERCEPT_RATES, RATES

LAG = 256  # rows
_MOST_SCORED = 2048  # rows, by one copy
_WEIGHTS_PER_ROW = 64  # a copy is kept for a row for so many of its weights, so it costs little
_RETENTION = 0.9996  # for each row that is scored
# Rows that are predicted from afar share their errors, and so count for less: by half at this lag.
_ALIKE_ROWS = 12
# The log prior of each member. A rate that is ten times as fast is half as likely.
FIRST_SCORES = -math.log(2) * np.append(np.arange(len(RATES)), 1 + np.arange(len(INTERCEPT_RATES)))
_PROMPT_ROWS = 8  # in a run, before a caller is taken to be prompt


@dataclass(frozen=True, eq=False)
class Lagged:
    """A copy of a state with its drift, and what it has scored of the rows since."""

    state: State
    drift: Drift
    scores: Vector
    elapsed: float = 0.0  # since the copy

    @classmethod
    def of(cls, state: State, drift: Drift) -> Self:
        copy = state.draft()
        copy.beliefs = state.beliefs.copy()
        return cls(copy, drift, np.zeros(len(state.scores)))

    @property
    def first(self) -> int:
        """The row count from which it scores. Early in a stream the lag is shorter."""
        return self.state.count + min(LAG, self.state.count // 2)

    def end(self) -> int:
        """The row count at which a new copy takes over."""
        state = self.state
        if state.encoder.is_compact:
            weights = state.encoder.buckets if state.encoder.names else state.size
        else:
            weights = int(np.count_nonzero(state.frequencies()))
        return state.count + min(state.count, max(2 * LAG, weights // _WEIGHTS_PER_ROW))

    def after(self, learnt: Learnt, count: int, is_timed: bool) -> Self:
        """With the scores of rows that bring the stream to this `count`."""
        ages = self.elapsed + np.cumsum(learnt.records.gaps[learnt.at])
        later = replace(self, elapsed=float(ages[-1]))
        start = max(self.first - (count - len(ages)), 0)
        stop = min(self.first + _MOST_SCORED - (count - len(ages)), len(ages))
        if start >= stop or self.state.lacks_unit:
            return later
        # The rows are predicted as by a caller, who can say how far ahead they are only by times.
        rows = learnt.rows[start:stop]
        gaps = ages[start:stop] if is_timed else np.ones(len(rows))
        batch = Batch(self.state, replace(rows, inputs=self._known(rows.inputs), gaps=gaps))
        state = replace(self.state, near_scores=self.state.near_scores.copy())
        batch.run(state, encoding_of(state), self.drift, 0, len(rows), SCORE)
        return replace(later, scores=self.scores + batch.records.trusts @ batch.records.log_z)

    def _known(self, cells: Coded) -> Coded:
        """The cells without the numbers that the copy has no column for."""
        encoder = self.state.encoder
        if cells.shape[1] > encoder.width:
            cells = cells[:, : encoder.width]
        if encoder.is_compact or UNSEEN not in encoder.layout.number_places:
            return cells
        return cells * (encoder.layout.number_places != UNSEEN)

    def added_to(self, scores: Vector, count: int) -> Vector:
        """The members' scores, once this copy has ended at this row `count`."""
        kept = _RETENTION ** min(count - self.first, _MOST_SCORED)
        independence = 1 / (1 + (self.first - self.state.count) / _ALIKE_ROWS)
        return FIRST_SCORES + kept * (scores - FIRST_SCORES) + independence * self.scores


@dataclass
class Feedback:
    """Whether the caller predicts one row, and then learns that same row before any other.

    A row is known by its predictor's mean. `wait` is how many more rows must come in that way.
    """

    wait: int = 0
    predicted: float | None = None  # NaN once there have been two rows since the last was learnt

    def is_prompt(self, records: Records, pace: float) -> bool:
        """Note the prediction of one row, and say whether its y is expected next."""
        mark = _mark(records, 0)
        if self.predicted is None:
            self.predicted = mark
        elif not self._has_predicted(mark):
            self.predicted = math.nan
        return not self.wait and self._has_predicted(mark) and records.gaps[0] * pace < LAG

    def note_learnt(self, records: Records | None, t: int = 0) -> None:
        """Note that row t of the records was learnt alone, or with None that several were."""
        was_prompt = records is not None and self._has_predicted(_mark(records, t))
        self.wait = max(self.wait - 1, 0) if was_prompt else _PROMPT_ROWS
        self.predicted = None

    def _has_predicted(self, mark: float) -> bool:
        return self.predicted is not None and math.isclose(
            self.predicted, mark, rel_tol=1e-9, abs_tol=1e-12
        )


def _mark(records: Records, t: int) -> float:
    return records.means.item(t, 0, 0) - records.offsets.item(t)
