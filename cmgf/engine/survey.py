"""A whole fit: one reading to survey the rows, then as many as it takes to settle."""

from dataclasses import replace
from functools import partial

import numpy as np

from cmgf.engine import rereading
from cmgf.engine.batches import joined
from cmgf.engine.rereading import Progress, Source
from cmgf.engine.spool import Spool, numbers_in
from cmgf.engine.static import StaticLearner
from refimpl import laplace
from refimpl.model.rows import Rows

_SAMPLE_ROWS, _SAMPLE_NUMBERS = 2**15, 2**23
# How close Newton's method and EP come on the sample, in posterior standard deviations.
NEAR, ROUGH = 0.3, 0.1
NEWTON_STEPS = 200


def sample_size(learner: StaticLearner) -> int:
    """The most rows that a fit starts from."""
    return min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // learner.size)


def begin(learner: StaticLearner) -> None:
    """Set the scaling, the prior and the noise from the statistics of all the rows."""
    learner.scaling = learner.scaling.updated(learner.vocabulary)
    if learner.lacks_unit:
        learner.prior = replace(learner.prior, level=learner.target.level(learner.options))
    learner.prior = learner.centred_prior()
    learner.beliefs = (learner.first_belief(),)
    if learner.options.family == "normal":
        learner.noises = np.array([learner.target.spread(learner.options) ** 2 or 1e-12])


class Survey:
    """Gathers the statistics of the rows, a sample, and all of them if there is `room`."""

    def __init__(self, learner: StaticLearner, store: Spool, room: int) -> None:
        self.learner, self.store, self.room = learner, store, room
        self.kept: list[int] = []
        self.sample: list[Rows] = []
        self.share, self.random = 1.0, np.random.default_rng(0)

    def see(self, rows: Rows) -> None:
        """Take in a batch whose terms the learner has."""
        for chunk in rereading.chunks([rows], rows.inputs.shape[1], 1):
            self.learner.see(chunk)
            self.sample.append(chunk[self.random.random(len(chunk)) < self.share])
            while sum(map(len, self.sample)) > sample_size(self.learner):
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
        learner = self.learner
        begin(learner)
        if learner.options.family != "normal":
            self._start(joined(self.sample))
        learner.schedule(0.0)
        if self.room >= 0:
            source = partial(map, self.store.get, self.kept)
        return rereading.settle_here(learner, source, learner.count, progress, rereading.TOLERANCE)

    def _start(self, sample: Rows) -> None:
        """Come close by Newton's method, which cannot diverge, and then by EP on the sample."""
        learner = self.learner
        rows = replace(sample, inputs=learner.units.design(learner.vocabulary, sample.inputs))
        prior = learner.prior.belief(learner.groups())
        mode = laplace.find_mode(learner.options.likelihood(), prior, rows, NEAR, NEWTON_STEPS)[0]
        learner.beliefs = (mode.over(prior),)
        if self.share < 1 / 2:
            rereading.settle_here(learner, lambda: [sample], len(sample), lambda *_: None, ROUGH)
