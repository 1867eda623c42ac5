"""A whole fit: one reading to survey the rows, then as many as it takes to settle."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cmgf.engine import backends, rereading
from cmgf.engine.batches import joined
from cmgf.engine.rereading import Progress, Source
from cmgf.engine.static import StaticLearner
from refimpl.model.rows import Rows

_KEPT_NUMBERS = 2**22  # rows up to this size are kept, and not read again
_SAMPLE_ROWS = 2**15


class Survey:
    """Gathers the statistics of the rows, all the rows if they are few, and a sample of them."""

    def __init__(self, learner: StaticLearner) -> None:
        self.learner, self.numbers = learner, 0
        self.kept: list[Rows] = []
        self.sample: list[Rows] = []
        self.share, self.random = 1.0, np.random.default_rng(0)

    def see(self, rows: Rows) -> None:
        """Take in a batch whose terms the learner has."""
        size = backends.chunk_rows(rows.inputs.shape[1], 1)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            self.learner.see(chunk)
            self.sample.append(chunk[self.random.random(len(chunk)) < self.share])
            while sum(map(len, self.sample)) > _SAMPLE_ROWS:
                sample, self.share = joined(self.sample), self.share / 2
                self.sample = [sample[self.random.random(len(sample)) < 0.5]]
        self.numbers += rows.inputs.size + len(rows)
        # A source may fill the same arrays again for its next batch, so these are copied.
        self.kept = [*self.kept, joined([rows])] if self.numbers <= _KEPT_NUMBERS else []

    def fit(self, source: Source, progress: Progress) -> int:
        """Give the learner the posterior of all the rows. Returns the passes that it took."""
        learner = self.learner
        learner.scaling = learner.scaling.updated(learner.vocabulary)
        if learner.lacks_unit:
            learner.prior = replace(learner.prior, level=learner.target.level(learner.options))
        learner.prior = learner.centred_prior()
        learner.beliefs = (learner.first_belief(),)
        if learner.options.family == "normal":
            learner.noises = np.array([learner.target.spread(learner.options) ** 2 or 1e-12])
        elif self.share < 1 / 2:
            # The first passes only have to come close, which a sample does far sooner.
            sample = joined(self.sample)
            rereading.settle(learner, lambda: [sample], len(sample), lambda *_: None, 0.1)
        if self.kept:
            kept: Iterable[Rows] = [joined(self.kept)]
            source, self.kept = lambda: kept, []
        return rereading.settle(learner, source, learner.count, progress, rereading.TOLERANCE)
