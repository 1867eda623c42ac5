"""Single events at the cost of the filter's own step.

An ordinary event brings no new term or unit, so it needs just that step. The running statistics
and replay's memory wait until a tuning is due or the model is looked at, and are then brought up
to date for all the waiting rows at once.
"""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from cmgf.engine import threads
from cmgf.engine.batches import checked_batch
from cmgf.engine.learner import Learner
from cmgf.features.vocabulary import INTERCEPT
from cmgf.limits import MAX_MAGNITUDE
from refimpl import Bernoulli, Linearisation, Predictive, beliefs, sites, tilted
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.rows import Likelihood, Rows

_MOST_PENDING = 1024
_RECORDS = (
    *("predictor_means", "predictor_variances"),
    *("site_precisions", "site_shifts", "log_predictives"),
)


class Shortcut:
    """A learner's belief, ahead of its bookkeeping by the `pending` rows."""

    @staticmethod
    def suits(learner: Learner) -> bool:
        single = len(learner.beliefs) == 1 and learner.options.blocks == 1
        timed = getattr(learner, "clock", None) is not None
        begun = learner.count > 0 and learner.vocabulary.width > 0 and not learner.lacks_unit
        return single and begun and not timed

    def __init__(self, learner: Learner) -> None:
        vocabulary, self.learner = learner.vocabulary, learner
        self.vocabulary, self.belief = vocabulary, learner.beliefs[0]
        self.family = learner.options.likelihood(learner.noises[0])
        self.binary = isinstance(self.family, Bernoulli)
        drift = learner.drifts()[0]
        self.drift = drift if drift is None or drift.ndim == 2 else np.diag(drift)
        self.centre, self.inverse = learner.units.centre, learner.units.inverse
        self.still = np.flatnonzero(learner.scaling.scale == 0)
        self.blank = np.array([1.0 * (term == INTERCEPT) for term in vocabulary.terms])
        self.levels: dict[int, dict[str, int]] = {}
        for t, term in enumerate(vocabulary.terms):
            if term.kind == "level":
                self.levels.setdefault(term.column, {})[term.level] = t
        self.room = min(learner.next_tuning() - learner.count, _MOST_PENDING)
        self.pending: list[tuple] = []
        # The event last seen, since one that is predicted is usually learnt next.
        self.key, self.step = b"", None

    def expected(self, x: Any) -> Any:
        """E[y], or None if the event is no ordinary one."""
        if (step := self._projected(x)) is None:
            return None
        _, mean, variance, _ = step[1]
        if self.binary:
            return tilted.probability_of_one(mean, variance)
        return Predictive(self.family, np.array([mean]), np.array([variance])).mean()[0]

    def learn(self, x: Any, y: float) -> bool:
        """Absorb the event if it is an ordinary one, and say whether it was."""
        if not self.binary and not (abs(y) <= MAX_MAGNITUDE and self.family.supports(NUMPY, y)):
            return False
        if (step := self._projected(x)) is None:
            return False
        belief, projection = step
        _, mean, variance, _ = projection
        if self.binary:
            site, log_z = tilted.match_one_label(y, mean, variance)
        else:
            likelihood = Likelihood(NUMPY, self.family, Rows(np.float64(y)))
            site, log_z = sites.match_moments(likelihood, mean, variance)
        if not math.isfinite(log_z + site.shift):
            return False
        self.belief = beliefs.absorb(belief, projection, site)
        self.pending.append((self.key, y, mean, variance, *site, log_z))
        self.key, self.room = b"", self.room - 1
        return True

    def closed(self) -> Learner:
        """A learner that has caught up with the pending rows."""
        learner, (keys, y, *columns) = copy.copy(self.learner), zip(*self.pending, strict=True)
        cells = np.frombuffer(b"".join(keys)).reshape(len(keys), -1)
        rows = checked_batch(learner.options, cells, np.array(y, float), {})
        if self.drift is not None:
            rows = replace(rows, gaps=np.ones(len(rows)))
        records = {name: np.array([x]) for name, x in zip(_RECORDS, columns, strict=True)}
        learner.beliefs = (self.belief,)
        with threads.suited(learner.size):
            learner.absorbed(rows, learner.units.design(self.vocabulary, cells), records, records)
        return learner

    def _projected(self, x: Any) -> Any:
        """The belief at the event, and its view of the event's predictor."""
        cells = self._cells(x)
        if cells is None:
            return None
        if (key := cells.tobytes()) == self.key:
            return self.step
        if not math.sqrt(cells.dot(cells)) <= MAX_MAGNITUDE:
            return None
        inputs, belief = self._inputs(cells), self.belief
        if inputs is None:
            return None
        if self.drift is not None:
            belief = beliefs.drift(belief, Linearisation(1.0, 0.0, self.drift))
        step: Any = belief, beliefs.project(belief, inputs)
        self.key, self.step = key, step
        return step

    def _cells(self, x: Any) -> Array:
        """The event's coded cells."""
        vocabulary = self.vocabulary
        if type(x) is dict:
            if not vocabulary.names or len(x) != vocabulary.width:
                return None
            try:
                x = list(map(x.__getitem__, vocabulary.names))
            except KeyError:
                return None
            for j, terms in self.levels.items():
                x[j] = terms.get(x[j]) if type(x[j]) is str else None
        elif type(x) not in (np.ndarray, list, tuple) or not vocabulary.plain:
            return None
        x = np.asarray(x)
        if x.shape != (vocabulary.width,) or x.dtype.kind not in "fiub":
            return None
        return x.astype(float, copy=False)

    def _inputs(self, cells: Array) -> Array:
        """`Scaling.design` for one row with no missing cell, unless a column first varies in it."""
        vocabulary, inputs = self.vocabulary, self.blank.copy()
        numbers = cells
        if not vocabulary.plain:
            numbers = cells[vocabulary.number_columns]
            if len(numbers) + len(vocabulary.category_columns) < len(cells):
                return None
            inputs[cells[vocabulary.category_columns].astype(int)] = 1
        if len(self.still) and (numbers != self.learner.scaling.centre)[self.still].any():
            return None
        inputs[vocabulary.number_terms] = (numbers - self.centre) * self.inverse
        return inputs
