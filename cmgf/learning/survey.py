"""A whole fit: one reading to survey the rows, then as many as it takes to settle."""

from dataclasses import replace
from functools import partial

import numpy as np

from cmgf.kernel.batches import design_for
from cmgf.kernel.layout import FREQUENCY
from cmgf.learning import rereading
from cmgf.learning.beliefs import DenseBeliefs
from cmgf.learning.binding import tame
from cmgf.learning.factors import mapped
from cmgf.learning.grouped.retuning import GroupedRetuning
from cmgf.learning.learner import Learner
from cmgf.learning.prior import NOISE_FLOOR
from cmgf.learning.replay import Replay
from cmgf.learning.rereading import Progress, Source
from cmgf.learning.retuning import Retuning
from cmgf.learning.rows import chunks, joined
from cmgf.learning.spool import Spool, numbers_in
from cmgf.learning.state import State
from refimpl import SquareRootGaussian
from refimpl.laplace import NewtonBatch, NewtonSource, find_mode
from refimpl.model.constants import START_STEPS
from refimpl.model.rows import Rows

_SAMPLE_ROWS, _SAMPLE_NUMBERS = 2**15, 2**23
# How close Newton's method and EP come on the sample, in posterior standard deviations.
NEAR, ROUGH = 0.3, 0.1
# EP on a sample of a larger share of the rows would cost about what it saves.
SMALL_SHARE = 1 / 2


def sample_size(state: State) -> int:
    """The most rows that a fit starts from."""
    return min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // max(state.size, 1))


def begin(learner: Learner) -> Replay | GroupedRetuning:
    """Set the scaling, the prior and the noise from the statistics of all the rows.

    Returns the learner's upkeep, for the passes to fill.
    """
    state, frequencies = learner.state, learner.state.frequencies()
    upkeep = (GroupedRetuning if state.encoder.groups else Replay)(rescaled=state.count)
    state.rescale(state.following_scaling())
    if state.lacks_unit:
        state.prior = replace(state.prior, level=state.target_level())
    state.prior = state.centred_prior()
    state.restart()
    if state.encoder.groups:
        state.grouped.table[:, FREQUENCY] = frequencies[state.encoder.size :]
    if state.response.is_gaussian:
        state.noises = np.array([state.target_unit() ** 2 or NOISE_FLOOR])
    learner.upkeep = upkeep
    return upkeep


def can_go_on(learner: Learner) -> bool:
    """Whether a learner that has streamed all the rows is a better start than a survey of them.

    In a short table the survey costs little, and makes the result that of any other fit.
    """
    state = learner.state
    if not isinstance(learner.upkeep, Replay) or state.lacks_unit or state.encoder.late:
        return False
    # Saving a model drops its columns' outer values, and the levels that only one row had.
    was_saved = state.stats.least_ranges.any() or state.sightings.dropped
    return not was_saved and sample_size(state) < SMALL_SHARE * state.count


def go_on(learner: Learner, source: Source, progress: Progress) -> int:
    """What `Survey.fit` does, from the statistics and the posterior of a stream of the rows."""
    state = learner.state
    learner.upkeep.tune(state)  # the last tuning may have been half the rows ago
    belief, units, noises = SquareRootGaussian.of(state.dense.members[0]), state.units, state.noises
    upkeep = begin(learner)
    belief = mapped(belief, state.encoder.change_of_scale(state.units, units).T)
    state.beliefs, state.noises = DenseBeliefs.of(state.response.blocks, [belief]), noises
    return _settle(state, upkeep, source, progress)


def _settle(
    state: State, upkeep: Replay | GroupedRetuning, source: Source, progress: Progress
) -> int:
    upkeep.schedule(state, 0.0)
    tolerance = rereading.tolerance_of(state)
    return rereading.fit_here(state, upkeep, source, state.count, progress, tolerance)


def needs_start(state: State) -> bool:
    """Whether the passes are to start from the mode of a sample."""
    return not (state.response.is_gaussian or state.encoder.groups)


def newton_batch(state: State, rows: Rows) -> NewtonBatch:
    """Rows of coded cells, as Newton's method takes them."""
    rows = tame(state, rows)
    batch = NewtonBatch(state.family, rows)
    batch.design = design_for(rows, state.family.predictor_shape)
    return batch


def start_at_mode(state: State, sample: NewtonSource) -> None:
    """Give the state the Laplace posterior of the sample, under its present prior."""
    prior = state.law().belief()
    mode = find_mode(sample, prior, NEAR, START_STEPS)
    state.beliefs = DenseBeliefs.of(state.response.blocks, [mode.fit.over(prior)])


class Survey:
    """Gathers the statistics of the rows, a sample, and all of them if there is `room`."""

    def __init__(self, learner: Learner, store: Spool[Rows], room: int) -> None:
        self.learner, self.store, self.room = learner, store, room
        self.kept: list[int] = []
        self.sample: list[Rows] = []
        self.share, self.random = 1.0, np.random.default_rng(0)

    def see(self, rows: Rows) -> None:
        """Take in a batch whose terms the learner has."""
        for chunk in chunks(rows, 0):
            self.learner.see(chunk)
            self.sample.append(chunk[self.random.random(len(chunk)) < self.share])
            while sum(map(len, self.sample)) > sample_size(self.learner.state):
                sample, self.share = joined(self.sample), self.share / 2
                self.sample = [sample[self.random.random(len(sample)) < 0.5]]
        self.room -= numbers_in(rows)
        try:
            if self.room >= 0:
                self.kept.append(self.store.put(rows))
        except OSError:  # the disk is full
            self.room = -1
        if self.room < 0:
            self.store.close()

    def fit(self, source: Source, progress: Progress) -> int:
        """Give the learner the posterior of all the rows. Returns the passes that it took."""
        state, upkeep = self.learner.state, begin(self.learner)
        if needs_start(state):
            self._start(upkeep, joined(self.sample))
        if self.room >= 0:
            source = partial(map, self.store.get, self.kept)
        return _settle(state, upkeep, source, progress)

    def _start(self, upkeep: Retuning, sample: Rows) -> None:
        """Come close by Newton's method, which cannot diverge, and then by EP on the sample."""
        state = self.learner.state
        start_at_mode(state, newton_batch(state, sample))
        if self.share < SMALL_SHARE:
            rereading.fit_here(state, upkeep, lambda: [sample], len(sample), lambda *_: None, ROUGH)
