"""Single events against a dense covariance."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cmgf.engine.extras import Extras
from cmgf.engine.learner import Learner
from cmgf.engine.shortcut import Shortcut, Step
from cmgf.features.events import coded_event, has_terms
from cmgf.features.scaling import LEAP
from cmgf.features.vocabulary import INTERCEPT
from cmgf.limits import MAX_MAGNITUDE
from refimpl import Linearisation, beliefs
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.moments import as_matrix
from refimpl.model.rows import Rows, Site


class DenseShortcut(Shortcut):
    """An event is kept as the bytes of its coded cells."""

    def __init__(self, learner: Learner, member: int = 0) -> None:
        super().__init__(learner, member)
        self.drift = drift = learner.drifts()[member]
        if drift is not None:
            self.drift = np.kron(np.eye(learner.options.blocks), as_matrix(NUMPY, drift))
        self.centre, self.inverse = learner.units.centre, learner.units.inverse
        self.still = np.flatnonzero(learner.scaling.scale == 0)
        self.blank = np.zeros(self.vocabulary.size)
        self.blank[: INTERCEPT in self.vocabulary.index] = 1
        self.may_leap = learner.options.automatic and drift is None

    def cells(self, x: Any) -> Array:
        return coded_event(self.vocabulary, x)

    def projected(self, x: Any, extras: Extras) -> Step | None:
        if (cells := self.cells(x)) is None:
            return None
        if (key := (cells.tobytes(), extras.offset, extras.gap)) == self.key:
            return self.step
        whole = math.sqrt(cells.dot(cells)) <= MAX_MAGNITUDE
        inputs, belief = self._inputs(cells) if whole else self._with_gaps(cells), self.belief
        if inputs is None or (self.may_leap and inputs.dot(inputs) > LEAP**2):
            return None
        if self.drift is not None and extras.gap:
            noise = self.drift if extras.gap == 1 else extras.gap * self.drift
            belief = beliefs.drift(belief, Linearisation(1.0, 0.0, noise))
        projection = beliefs.project(belief, self.design(inputs), extras.offset)
        self.key, self.step = key, Step(belief, projection, key[0])
        return self.step

    def _inputs(self, cells: Array) -> Array:
        """`Scaling.design` for one row with no missing cell, unless a column first varies in it."""
        vocabulary, inputs, numbers = self.vocabulary, self.blank.copy(), cells
        if not vocabulary.plain:
            numbers = cells[vocabulary.number_columns]
            inputs[cells[vocabulary.category_columns].astype(int)] = 1
        if len(self.still) and (numbers != self.learner.scaling.centre)[self.still].any():
            return None
        inputs[vocabulary.number_terms] = (numbers - self.centre) * self.inverse
        return inputs

    def _with_gaps(self, cells: Array) -> Array:
        learner, vocabulary, row = self.learner, self.vocabulary, cells[None]
        if (abs(cells) > MAX_MAGNITUDE).any() or not has_terms(vocabulary, np.isnan(cells)):
            return None
        familiar = learner.scaling.first_variation(vocabulary.numbers(row))
        return learner.units.design(vocabulary, row)[0] if familiar else None

    def absorb(self, step: Step, site: Site) -> None:
        self.belief = beliefs.absorb(step.belief, step.projection, site)

    def restored(self, learner: Any, rows: Rows, events: tuple) -> tuple[Rows, Array]:
        cells = np.frombuffer(b"".join(events)).reshape(len(events), -1)
        return replace(rows, inputs=cells), learner.units.design(learner.vocabulary, cells)
