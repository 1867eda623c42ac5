"""Single events, each a batch of one row that goes straight to the kernel.

An event that is learnt updates the beliefs at once. Its row then waits, so that the learner can do
the bookkeeping for many together. An event that is declined here changes nothing, and the caller
takes it as it would a table: that finds its new terms and units, or names its fault.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from cmgf.arrays import Vector
from cmgf.features.events import EventReader
from cmgf.kernel import layout
from cmgf.kernel.buffers import NO_INDICES, Dimensions, records_of, workspace
from cmgf.kernel.compiling import loop
from cmgf.kernel.layout import NEAR
from cmgf.kernel.rules import rule_for
from cmgf.learning.binding import Learnt, dimensions_of, filter_loop, record_size, usual_predictor
from cmgf.learning.clock import Clock, checked_times
from cmgf.learning.drift import Drift
from cmgf.learning.grouped.spare import SpareLevels
from cmgf.learning.horizon import Feedback
from cmgf.learning.state import State
from cmgf.learning.validation import EventOptions, RowOptions, event_options
from cmgf.limits import MAX_MAGNITUDE
from refimpl import InputError
from refimpl.model.arrays import ABSENT
from refimpl.model.rows import Rows

DECLINED = -1
_SCALARS = (int, float, str, np.generic)
_REALS = (float, int, np.floating, np.integer, np.bool_)
_MOST_WAITING, _WAITING_NUMBERS = 4096, 2**18
_LEAST_SPARSE_CAPACITY, _WAITING_SPARSE_ROWS = 256, 32


def _number(y: object) -> float | None:
    return float(y) if isinstance(y, _REALS) and abs(y) <= MAX_MAGNITUDE else None  # type: ignore[operator]


class EventBuffers:
    """The memory that events use, which outlasts any tuning that brings no new term."""

    def __init__(self, state: State, longest: int) -> None:
        encoder, members = state.encoder, len(state.noises)
        numbers, is_joint = record_size(state), state.beliefs.is_joint
        self.longest = encoder.width
        if encoder.takes_sparse_rows:
            self.longest = min(max(2 * longest, _LEAST_SPARSE_CAPACITY), encoder.width)
        self.reader = EventReader(encoder, self.longest)
        rows = _WAITING_NUMBERS // (numbers + self.longest)
        self.room = min(max(rows, _WAITING_SPARSE_ROWS), _MOST_WAITING)
        columns, starts = NO_INDICES, NO_INDICES
        if encoder.takes_sparse_rows:
            values = np.empty(_WAITING_SPARSE_ROWS * self.longest)
            columns, starts = np.empty(len(values), np.int64), np.zeros(self.room + 1, np.int64)
        else:
            values = np.empty(self.room * self.longest)
        self.cells = layout.Cells(encoder.width, values, columns, starts)
        self.records = records_of(
            Rows(np.empty(self.room)), state.family, np.empty(members), is_joint
        )
        self.foreseen = records_of(Rows(np.empty(1)), state.family, self.records.noises, is_joint)
        self.times = np.empty(self.room)
        self._workspace: tuple[Dimensions, layout.Workspace] | None = None

    def suit(self, state: State, longest: int) -> bool:
        """Whether these serve a later state, whose longest row has had so many cells."""
        has_blocks = self.records.expected.shape[1] == state.response.blocks
        return self.reader.encoder is state.encoder and has_blocks and longest <= self.longest

    def workspace(self, state: State, drift: Drift) -> layout.Workspace:
        dimensions = dimensions_of(state, drift, self.longest, 1)
        if self._workspace is None or self._workspace[0] != dimensions:
            self._workspace = dimensions, workspace(dimensions)
        return self._workspace[1]


class Events:
    """The kernel, bound to one state. It learns up to `room` events before upkeep is due."""

    def __init__(
        self,
        state: State,
        model: layout.Model,
        drift: Drift,
        buffers: EventBuffers,
        room: int,
        weighted: bool,
    ) -> None:
        self.state, self.buffers = state, buffers
        self.spare: SpareLevels | None = None
        rule = rule_for(state.family, weighted, state.beliefs.is_joint)
        if not (rule.match_address and state.count) or state.lacks_unit:
            room = 0
        buffers.records.noises[:] = state.noises
        self._struct = layout.Events(
            filter_rows=filter_loop(state).address,
            match_rows=rule.match_address,
            expect_rows=rule.expect_address,
            reader=buffers.reader.struct,
            model=model,
            workspace=buffers.workspace(state, drift),
            usual=usual_predictor(state),
            horizon=np.zeros(1, np.int64),
            foreseen=buffers.foreseen,
            cells=buffers.cells,
            records=buffers.records,
            times=buffers.times,
            count=np.zeros(1, np.int64),
            room=min(room, buffers.room),
        )
        self._predict, self._learn = loop("predict_event").run, loop("learn_event").run
        self._address, self._trials = self._struct.address, state.response.default_size
        self._plain_type, self._prepare = buffers.reader.plain_type, buffers.reader.prepare
        self._ignores_others = int(state.encoder.names is not None)
        labels = state.response.labels
        self._code: Callable[..., float | None] = labels.codes.get if labels else _number
        self._has_mean = rule.expect_address > 0
        self._is_timed = state.options.drifts and state.clock.time is not None
        self._gap = float(state.options.drifts and state.clock.has_started)
        self._latest = state.clock.time or 0.0, 0  # the latest time among so many of the events

    def follow(self, feedback: Feedback, pace: float) -> None:
        """Have a bank's events tell `feedback` of themselves, and be predicted as it says."""
        if self.state.options.members == 1:
            return
        predict, learn, horizon = self._predict, self._learn, self._struct.horizon
        records, foreseen = self.buffers.records, self.buffers.foreseen

        def predict_for_horizon(*arguments: float) -> float:
            horizon[0] = 0 if feedback.wait else NEAR
            mean = predict(*arguments)
            if math.isnan(mean) or feedback.is_prompt(foreseen, pace) or not horizon[0]:
                return mean
            horizon[0] = 0
            return predict(*arguments)

        def learn_and_note(*arguments: float) -> int:
            room = learn(*arguments)
            if room != DECLINED:
                feedback.note_learnt(records, self._struct.room - room - 1)
            return room

        self._predict, self._learn = predict_for_horizon, learn_and_note  # type: ignore[assignment]

    def take_levels(self, spare: SpareLevels) -> None:
        """Have an event that is declined for its new levels tried again, with spare rows."""
        self.spare, reader, expected, learn = spare, self.buffers.reader, self.expected, self.learn

        def expected_of_new_levels(x: object, given: RowOptions) -> float:
            mean = expected(x, given)
            if not (math.isnan(mean) and (levels := spare.new_levels(reader, x))):
                return mean
            try:
                spare.name(levels)
                return expected(x, given)
            finally:
                spare.forget(levels)

        def learn_new_levels(x: object, label: object, given: RowOptions) -> int:
            room = learn(x, label, given)
            if not (room == DECLINED and (levels := spare.new_levels(reader, x))):
                return room
            count = self.count
            try:
                spare.name(levels)
                return learn(x, label, given)
            finally:
                if self.count == count:
                    spare.forget(levels)

        self.expected, self.learn = expected_of_new_levels, learn_new_levels  # type: ignore[method-assign]

    @property
    def count(self) -> int:
        """How many events wait for the learner's bookkeeping."""
        return int(self._struct.count[0])

    @property
    def clock(self) -> Clock:
        """The state's clock after the events that wait."""
        count = self.count
        if count and self._is_timed:
            return self.state.clock.advanced(self.buffers.times[:count], count)[0]
        return self.state.clock

    def _latest_time(self) -> float:
        """The `time` of the `clock`, from only the events that it has not yet looked at."""
        (latest, seen), count = self._latest, self.count
        for t in range(seen, count):
            latest = max(latest, self.buffers.times.item(t))
        self._latest = latest, count
        return latest

    def expected(self, x: object, given: RowOptions) -> float:
        """The first of E[y] for an event, or NaN if it is declined. `buffers.foreseen` has all."""
        event = id(x) if type(x) is self._plain_type else self._prepare(x)
        if event is None or not self._has_mean:
            return math.nan
        offset, trials, gap = 0.0, self._trials, self._gap
        if given or self._is_timed:
            if (found := self._options(given, learning=False)) is None:
                return math.nan
            (offset, _, trials), gap, _ = found
        return self._predict(self._address, event, self._ignores_others, offset, trials, gap)

    def learn(self, x: object, label: object, given: RowOptions) -> int:
        """Learn an event. Returns how many more there is room for, or `DECLINED`."""
        event = id(x) if type(x) is self._plain_type else self._prepare(x)
        y = self._code(label) if isinstance(label, _SCALARS) else None
        if event is None or y is None:
            return DECLINED
        if not (given or self._is_timed):
            return self._learn(self._address, event, y, 0.0, 1.0, self._trials, self._gap, 0.0)
        if (found := self._options(given, learning=True)) is None:
            return DECLINED
        options, gap, time = found
        return self._learn(self._address, event, y, *options, gap, time)

    def read(self, x: object) -> tuple[Vector, tuple[float, float]] | None:
        """A copy of an event's coded cells, and their `predictor`. It can have no other keys."""
        event = id(x) if type(x) is self._plain_type else self._prepare(x)
        predictor = None if event is None else self._predictor(event)
        return predictor and (self.buffers.reader.cells.values.copy(), predictor)

    def predictor(self, cells: Vector) -> tuple[float, float] | None:
        """The mean and variance of the predictor of coded cells, without drift, unless declined."""
        self.buffers.reader.cells.values[:] = cells
        return self._predictor(0)

    def _predictor(self, event: int) -> tuple[float, float] | None:
        if math.isnan(self._predict(self._address, event, 0, 0.0, self._trials, 0.0)):
            return None
        return self.buffers.foreseen.means.item(), self.buffers.foreseen.variances.item()

    def learn_coded(self, cells: Vector, label: object) -> int:
        """`learn`, for coded cells and a model without drift."""
        y = self._code(label) if isinstance(label, _SCALARS) else None
        if y is None:
            return DECLINED
        self.buffers.reader.cells.values[:] = cells
        return self._learn(self._address, 0, y, 0.0, 1.0, self._trials, 0.0, 0.0)

    def _options(
        self, given: RowOptions, learning: bool
    ) -> tuple[EventOptions, float, float] | None:
        """An event's options, the time since the last event, and its own time."""
        options, times = event_options(self.state.response, given), given.get("times")
        if options is None:
            return None
        if not (self.state.options.drifts and (self._is_timed or times is not None)):
            return options, self._gap, 0.0
        if times is None or not self._is_timed:
            return None
        try:
            time = float(times if type(times) in (int, float) else checked_times(times, 1)[0])  # type: ignore[arg-type]
        except InputError:
            return None
        last = self._latest_time()
        is_very_late = last - time > max(time - self.state.clock.earliest, 0)
        if not math.isfinite(time) or (learning and is_very_late):
            return None
        return options, max(time - last, 0.0), time

    def waiting(self) -> Learnt:
        """The events that wait, in the buffers' own memory."""
        count, cells, records = self.count, self.buffers.cells, self.buffers.records
        if len(cells.starts):
            end = cells.starts[count]
            parts = cells.values[:end], cells.columns[:end], cells.starts[: count + 1]
            inputs = sparse.csr_array(parts, (count, cells.width))
        else:
            inputs = cells.values[: count * cells.width].reshape(count, cells.width)
        size_option, drifts = self.state.response.size_option, self.state.options.drifts
        rows = Rows(
            records.y[:count],
            inputs,
            records.offsets[:count] if size_option == "exposure" else None,
            records.weights[:count],
            records.trials[:count] if size_option == "trials" else None,
            records.gaps[:count] if drifts else ABSENT,
        )
        return Learnt(rows, records, 0)
