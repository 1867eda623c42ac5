"""The learner: it takes rows to the kernel, and stops it where upkeep is due."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.features.encoder import Coded, Encoder
from cmgf.kernel.buffers import longest_row
from cmgf.kernel.layout import ABSORB, FREQUENCY, NEAR, NO_DENSITY, SCORE, WATCH, Records
from cmgf.kernel.rules import has_weights, noise_of
from cmgf.learning import new_weights, threads
from cmgf.learning.beliefs import DenseBeliefs
from cmgf.learning.binding import Batch, Learnt, encoding_of, model_of, record_size
from cmgf.learning.clock import Clock
from cmgf.learning.events import EventBuffers, Events
from cmgf.learning.grouped.spare import SpareLevels
from cmgf.learning.horizon import FIRST_SCORES, Feedback
from cmgf.learning.options import Options
from cmgf.learning.prior import Prior
from cmgf.learning.replay import Replay
from cmgf.learning.rows import chunks, dense_parts, span
from cmgf.learning.state import State
from cmgf.learning.upkeep import Upkeep
from cmgf.learning.warm_up import DenseWarmUp
from cmgf.responses.base import Response
from refimpl.model.rows import Rows

_WORTH_A_THREAD = 1024  # rows
_KEYS_A_TABLE = 1500  # binding so many to the kernel costs as much as one event by way of a table


class Outcome(NamedTuple):
    """What was predicted of some rows before each was learnt."""

    expected: Matrix  # E[y], (rows, blocks), if it was asked for
    log_probabilities: Vector


@dataclass(eq=False)
class Learner:
    """A model's state and its upkeep.

    Batches and upkeep change a `draft`, which its owner adopts in one assignment if all goes well.
    So an error or a Ctrl-C leaves the learner before it whole. Only `events` change a learner that
    has been adopted, each in one call of the kernel.
    """

    state: State
    upkeep: Upkeep
    feedback: Feedback = field(default_factory=Feedback)
    events: Events | None = field(default=None, init=False)
    # What events are to be made ready for. None of it is saved, or affects any result.
    _buffers: EventBuffers | None = None
    _longest_row: int = 0
    _has_weights: bool = False
    _last_growth: int = 0  # the row count when a late number last came
    # While a batch brings new classes, the response that it will end with.
    final_response: Response | None = None

    @classmethod
    def starting(
        cls, options: Options, response: Response, width: int, names: tuple[str, ...] | None
    ) -> Self:
        """A dense learner that has only its intercept, for a table of these columns."""
        members, blocks = options.members, response.blocks
        medians = np.array(response.starting_variances)
        if options.is_automatic:
            prior = Prior(blocks, medians, medians)
        else:
            prior = Prior(blocks, np.full(len(medians), options.prior_variance), None)
        beliefs = DenseBeliefs(blocks, np.zeros((members, 0)), np.zeros((members, 0, 0)))
        noises = np.full(members, noise_of(response.family()))
        encoder = Encoder(width, names, options.fit_intercept)
        far_scores, near_scores = FIRST_SCORES[:members].astype(float), np.zeros(members)
        state = State(options, response, encoder, prior, beliefs, noises, far_scores, near_scores)
        state.restart()
        upkeep = DenseWarmUp() if options.drifts else Replay()
        upkeep.grow(state)
        return cls(state, upkeep)

    @property
    def count(self) -> int:
        """How many rows have been learnt."""
        return self.state.count + (self.events.count if self.events else 0)

    @property
    def has_waiting(self) -> bool:
        """Whether any events wait for their bookkeeping, which a `draft` does."""
        return self.count > self.state.count

    @property
    def has_spare_levels(self) -> bool:
        """Whether events have brought levels that wait for a `draft` too."""
        return bool(self.events and self.events.spare and self.events.spare.count)

    @property
    def log_evidence(self) -> float:
        if not self.events:
            return self.state.log_evidence
        waiting = self.events.buffers.records.log_probabilities[: self.events.count]
        return self.state.log_evidence + float(waiting.sum())

    @property
    def clock(self) -> Clock:
        return self.events.clock if self.events else self.state.clock

    @property
    def reported(self) -> State:
        """The state to take intervals from, which allows for the error of replay's sample."""
        return self.upkeep.reported(self.state)

    def draft(self) -> Self:
        """A learner to change while this one is kept. Its bookkeeping and upkeep are up to date."""
        state, feedback = self.state.draft(), replace(self.feedback)
        draft = replace(self, state=state, upkeep=copy.copy(self.upkeep), feedback=feedback)
        if self.events and self.events.spare:
            self.events.spare.hand_to(state)
        if self.events and self.has_waiting:
            state.clock = self.events.clock
            with threads.suited(state.size):
                draft._account(self.events.waiting())
        return draft

    def copy(self) -> Self:
        """A draft that shares no memory that either may write."""
        draft = self.draft()
        draft.state.beliefs = draft.state.beliefs.copy()
        if groups := draft.state.encoder.groups:
            draft.state.encoder = replace(draft.state.encoder, groups=groups.copy())
        draft._buffers = None
        return draft

    def __reduce__(self) -> tuple[type, tuple[State, Upkeep, Feedback]]:
        whole = self.draft() if self.has_waiting else self
        return type(self), (whole.state, whole.upkeep, Feedback(whole.feedback.wait))

    def grow(self, encoder: Encoder, cells: Coded) -> None:
        """Give the encoder's new weights their prior. `cells` are the rows that brought them."""
        state, old = self.state, self.state.encoder
        state.encoder = encoder
        if len(encoder.present.columns) > len(old.present.columns):
            self._last_growth = state.count + 1
        if encoder.is_compact and encoder.late:
            new_weights.start_origins(state, old, cells)
        if new := encoder.size - old.size:
            if not encoder.is_compact:
                new_weights.start_columns(state, cells)
            state.beliefs = state.beliefs.extended(
                new_weights.new_variances(state, self.upkeep, new)
            )
            self.upkeep.grow(state)
        if old.hashed and encoder.hashed and new:
            self.upkeep = new_weights.move_buckets(state, self.upkeep, old.hashed.start, new)
        if encoder.groups and old.groups and encoder.groups is not old.groups:
            columns = encoder.groups.columns_since(old.groups)
            state.beliefs = state.grouped.with_levels(state.prior.of_new_levels(columns))

    def learn(self, rows: Rows, predicting: bool) -> Outcome:
        """Absorb validated rows in order, predicting each before it is learnt."""
        state = self.state
        self._longest_row = max(self._longest_row, longest_row(rows.inputs))
        self._has_weights = self._has_weights or has_weights(rows)
        expected = np.empty((len(rows) * predicting, state.response.blocks))
        outcome, done = Outcome(expected, np.empty(len(rows))), 0
        with threads.suited(state.size), threads.Helper() as helper:
            for chunk in self._chunks(rows):
                at, done = slice(done, done + len(chunk)), done + len(chunk)
                self._learn_chunk(chunk, Outcome(*(part[at] for part in outcome)), helper)
        if self.final_response:
            return outcome._replace(expected=self.final_response.adopted(expected, state.response))
        return outcome

    def _chunks(self, rows: Rows) -> Iterator[Rows]:
        state = self.state
        for part in [rows] if state.encoder.takes_sparse_rows else dense_parts(rows):
            yield from chunks(part, record_size(state))

    def _learn_chunk(self, rows: Rows, outcome: Outcome, helper: threads.Helper) -> None:
        """Learn some rows, and fill in their `outcome`: E[y] too, if it has room for that."""
        state, upkeep = self.state, self.upkeep
        batch = Batch(state, rows)

        def run(start: int, stop: int, mode: int) -> int:
            encoding = encoding_of(state, upkeep.limits(state))
            return batch.run(state, encoding, upkeep.drift(state), start, stop, mode)

        def report(start: int, stop: int) -> None:
            outcome.log_probabilities[start:stop] = batch.records.log_probabilities[start:stop]
            if state.options.members > 1 and state.count + stop > 1:
                self.feedback.note_learnt(batch.records if len(rows) == 1 else None)
            if len(outcome.expected):
                batch.expect(state, start, stop)
                outcome.expected[start:stop] = batch.records.expected[start:stop]

        start = 0
        while start < len(rows):
            room, lacks_unit = upkeep.due(state) - state.count, state.lacks_unit
            stop, scoring = min(start + room, len(rows)), SCORE
            if lacks_unit:
                # With no unit for y there is no density, so the evidence is given these rows.
                scoring |= NO_DENSITY
                stop = min(stop, start + upkeep.rows_before_unit(state, rows.y[start:stop]))
            end = run(start, stop, ABSORB | WATCH | scoring)
            helper.wait()
            if end - start == len(rows) < room and len(rows) >= _WORTH_A_THREAD and not lacks_unit:
                # Until upkeep is due, the filter reads nothing that the bookkeeping writes.
                state.count += len(rows)
                helper.start(
                    partial(report, start, end), partial(self._keep, batch.learnt(start, end))
                )
                return
            if end > start:
                report(start, end)
            else:
                # The row is predicted as things stand, and learnt in the units that it reveals.
                end = run(start, start + 1, scoring)
                report(start, end)
                upkeep.reveal(state, span(rows, start, end))
                run(start, end, ABSORB)
            self._account(batch.learnt(start, end))
            start = end

    def _account(self, learnt: Learnt) -> None:
        """Do the bookkeeping for rows that the beliefs now hold, and any upkeep that is due."""
        state, upkeep = self.state, self.upkeep
        due, lacked_unit = upkeep.due(state), state.lacks_unit
        state.count += len(learnt.rows)
        self._keep(learnt)
        if state.count == due:
            upkeep.tune(state)
        if lacked_unit and not state.lacks_unit:
            upkeep.adopt_unit(state)

    def _keep(self, learnt: Learnt) -> None:
        self.state.log_evidence += float(learnt.records.log_probabilities[learnt.at].sum())
        self.state.wild_rows += int(np.count_nonzero(learnt.records.trusts[learnt.at] < 1))
        self._summarise(learnt.rows)
        self.upkeep.keep(self.state, learnt)

    def see(self, rows: Rows) -> None:
        """Count one or more rows and add them to the running statistics, without learning them."""
        self.state.count += len(rows)
        self._summarise(rows)
        for column in self.state.encoder.grouped_columns:
            has_level = ~np.isnan(rows.inputs[:, column])
            levels = rows.inputs[has_level, column].astype(np.int64)
            weights = 1.0 if rows.weights is None else rows.weights[has_level]
            np.add.at(self.state.grouped.table[:, FREQUENCY], levels, weights)

    def _summarise(self, rows: Rows) -> None:
        state, response = self.state, self.state.response
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        if len(state.stats):
            state.count_numbers(rows.inputs, weights)
        state.sightings = state.sightings.updated(state.encoder, rows.inputs, rows.weights)
        if state.encoder.levels or state.encoder.late or len(state.encoder.missing.columns):
            counts = state.encoder.counted(rows.inputs, weights)
            counts[: len(state.counts)] += state.counts
            state.counts = counts
        if response.labels:
            state.order = state.order.updated(rows.y)
        else:
            state.target = response.observed(state.target, rows.y, response.sizes(rows), weights)

    def predict(self, rows: Rows, expecting: bool, widened: bool = False) -> Iterator[Records]:
        """The kernel's records of validated rows, a chunk at a time. Nothing learnt is changed.

        They hold each member's predictor and share, and if `expecting`, E[y]. If `widened`, they
        are of the `reported` state.
        """
        state = self.reported if widened else self.state
        encoding = encoding_of(state)
        drift = self.upkeep.drift(state)
        if self.events:
            gaps = self.events.buffers.records.gaps[: self.events.count]
            drift = replace(drift, elapsed=drift.elapsed + gaps.sum())
        for chunk in self._chunks(rows) if len(rows) else [rows]:
            batch = Batch(state, chunk)
            batch.run(state, encoding, drift, 0, len(chunk), 0)
            if len(rows) == 1 and self._is_prompt(batch.records):
                batch.run(state, encoding, drift, 0, 1, NEAR)
            if expecting:
                batch.expect(state, 0, len(chunk))
            yield batch.records

    def _is_prompt(self, records: Records) -> bool:
        return self.state.options.members > 1 and self.feedback.is_prompt(records, self.upkeep.pace)

    def open_events(self) -> Events | None:
        """The `bound_events`, unless new keys come so often that tables are quicker.

        Binding takes time in proportion to the keys, and each new one undoes it. So it waits until
        the tables since the last new key have cost about as much.
        """
        wait = self.state.encoder.late // _KEYS_A_TABLE
        return self.bound_events() if not wait or self.count >= self._last_growth + wait else None

    def bound_events(self) -> Events:
        """Make ready for single events, unless that has been done."""
        if self.events is None:
            state, upkeep = self.state, self.upkeep
            spare = SpareLevels(state) if state.encoder.grouped_columns else None
            if not (self._buffers and self._buffers.suit(state, self._longest_row)):
                self._buffers = EventBuffers(state, self._longest_row)
            drift, room = upkeep.drift(state), upkeep.due(state) - state.count
            model = model_of(
                spare.roomy if spare else state, encoding_of(state, upkeep.limits(state)), drift
            )
            events = Events(state, model, drift, self._buffers, room, self._has_weights)
            events.follow(self.feedback, upkeep.pace)
            if spare:
                events.take_levels(spare)
            self.events = events
        return self.events
