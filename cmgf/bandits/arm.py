"""One arm's model. Its rows hold coded cells, in a vocabulary that all the arms share."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from cmgf.engine import backends, stream
from cmgf.engine.dense_shortcut import DenseShortcut
from cmgf.engine.drifting import DriftingLearner
from cmgf.engine.learner import Learner
from cmgf.engine.mixture import Mixture
from cmgf.engine.shortcut import PLAIN
from cmgf.features.vocabulary import Vocabulary
from refimpl.model.arrays import Array
from refimpl.model.rows import Rows


class CodedShortcut(DenseShortcut):
    """A shortcut for events that are read once for all the arms."""

    def read(self, x: object) -> Array:
        return super().cells(x)

    def cells(self, x: Array) -> Array:
        return x

    def score(self, cells: Array) -> tuple[float, float] | None:
        """The predictor's mean and variance, if the event is an ordinary one."""
        step = self.projected(cells, PLAIN)
        return step and step.projection[1:3]


class Arm:
    """A learner, whose clock is the bandit's elapsed time at the latest decision it has learnt."""

    def __init__(self, learner: Learner) -> None:
        self._adopt(learner)

    def _adopt(self, learner: Learner) -> None:
        self._learner, self.vocabulary = learner, learner.vocabulary
        self.count, self.lacks_unit = learner.count, learner.lacks_unit
        self._shortcut: CodedShortcut | None = None

    @property
    def shortcut(self) -> CodedShortcut:
        self._shortcut = self._shortcut or CodedShortcut(self._learner)
        return self._shortcut

    @property
    def learner(self) -> Learner:
        if self._shortcut and self._shortcut.pending:
            self._adopt(self._shortcut.closed())
        return self._learner

    def shown(self, vocabulary: Vocabulary, cells: Array) -> Self:
        """The arm with the terms and units that contexts reveal, so that it can be in doubt of
        a column that has varied only where other arms were chosen."""
        learner, numbers = copy.copy(self.learner), vocabulary.numbers(cells)
        learner.grow(vocabulary, cells)
        while (row := learner.scaling.first_variation(numbers)) < len(numbers):
            learner.scaling, numbers = learner.scaling.woken(numbers[row]), numbers[row + 1 :]
        return type(self)(learner)

    def scores(self, rows: Rows, moments: Array) -> Array:
        """The mean and variance, (2, rows), of the predictor at those moments."""
        learner = self.learner
        if isinstance(learner, DriftingLearner):
            clock = learner.clock
            rows = replace(rows, gaps=0 * moments if clock is None else moments - clock)
        size = backends.chunk_rows(learner.size, 1)
        parts = (learner.predict(rows[at : at + size]) for at in range(0, len(rows), size))
        pairs = [(p.predictor_means, p.predictor_variances) for p in map(Mixture.collapsed, parts)]
        return np.concatenate(pairs, axis=1)

    def taught(self, rows: Rows, moments: Array) -> Self:
        """The arm after these rows. One that is older than the clock counts as of the clock."""
        learner = copy.copy(self.learner)
        if isinstance(learner, DriftingLearner):
            start = moments[0] if learner.clock is None else learner.clock
            clocks = np.maximum.accumulate(np.append(start, moments))
            rows, learner.clock = replace(rows, gaps=np.diff(clocks)), float(clocks[-1])
        stream.learn(learner, rows, False)
        return type(self)(learner)

    def learn_one(self, cells: Array, y: float) -> bool:
        """Learn the event if it is an ordinary one, and say whether it was."""
        if not self.count or self.lacks_unit or self._learner.options.drift != 0:
            return False
        if not (shortcut := self.shortcut).learn(cells, y, {}):
            return False
        self.count += 1
        if not shortcut.room:
            self._adopt(shortcut.closed())
        return True
