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
from scipy.special import softmax

from cmgf.engine import threads
from cmgf.engine.batches import checked_batch
from cmgf.engine.learner import Learner
from cmgf.engine.mixture import averaged, tamed
from cmgf.features.scaling import LEAP
from cmgf.features.vocabulary import INTERCEPT
from cmgf.limits import MAX_MAGNITUDE
from refimpl import Bernoulli, Linearisation, Predictive, beliefs, sites, tilted
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.rates import RETENTION
from refimpl.model.rows import Likelihood, Rows

_MOST_PENDING = 1024
_RECORDS = (
    *("predictor_means", "predictor_variances"),
    *("site_precisions", "site_shifts", "log_predictives"),
)


class Shortcut:
    """A learner's belief, ahead of its bookkeeping by the `pending` rows."""

    def __init__(self, learner: Learner, member: int = 0) -> None:
        vocabulary, self.learner = learner.vocabulary, learner
        self.vocabulary = vocabulary
        self.belief: Any = learner.beliefs[member]
        self.family = learner.options.likelihood(learner.noises[member])
        self.classes = np.eye(learner.options.blocks) if self.family.predictor_shape else None
        self.binary = isinstance(self.family, Bernoulli)
        self.drift = drift = learner.drifts()[member]
        if drift is not None:
            matrix = drift if drift.ndim == 2 else np.diag(drift)
            self.drift = np.kron(np.eye(learner.options.blocks), matrix)
        self.centre, self.inverse = learner.units.centre, learner.units.inverse
        self.still = np.flatnonzero(learner.scaling.scale == 0)
        self.blank = np.array([1.0 * (term == INTERCEPT) for term in vocabulary.terms])
        self.levels: dict[int, dict[str, int]] = {}
        for t, term in enumerate(vocabulary.terms):
            if term.kind == "level":
                self.levels.setdefault(term.column, {})[term.level] = t
        self.may_leap = learner.options.automatic and drift is None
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
        if self.classes is not None:
            # One call for every label, where `Predictive` makes one call a label.
            labels = Likelihood(NUMPY, self.family, Rows(np.arange(len(mean), dtype=float)))
            tiled = (np.broadcast_to(x, (len(mean), *x.shape)) for x in (mean, variance))
            return self.family.mean(NUMPY, sites.match_moments(labels, *tiled)[1])
        mean, variance = tamed(self.learner.options, self.learner.prior.level, mean, variance)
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
        if not math.isfinite(log_z):
            return False
        self.belief = beliefs.absorb(belief, projection, site)
        self.pending.append((self.key, y, mean, variance, *site, log_z))
        self.key, self.room = b"", self.room - 1
        return True

    def closed(self) -> Learner:
        """A learner that has caught up with the pending rows."""
        return _caught_up([self])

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
        if inputs is None or (self.may_leap and inputs.dot(inputs) > LEAP**2):
            return None
        if self.drift is not None:
            belief = beliefs.drift(belief, Linearisation(1.0, 0.0, self.drift))
        if self.classes is not None:
            inputs = (self.classes[:, :, None] * inputs).reshape(len(self.classes), -1)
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
        try:
            x = np.asarray(x)
        except ValueError:
            return None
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


class BankShortcut:
    """A `Shortcut` for each rate of drift, and the scores that mix them."""

    def __init__(self, learner: Learner) -> None:
        self.members = [Shortcut(learner, m) for m in range(len(learner.beliefs))]
        self.scores, self.pending = learner.scores, self.members[0].pending

    @property
    def room(self) -> int:
        return self.members[0].room

    def expected(self, x: Any) -> Any:
        means = [member.expected(x) for member in self.members]
        return None if means[0] is None else averaged(softmax(self.scores), np.array(means))

    def learn(self, x: Any, y: float) -> bool:
        before = [dict(vars(member)) for member in self.members], len(self.pending)
        if all(member.learn(x, y) for member in self.members):
            self.scores = RETENTION * self.scores + [each.pending[-1][-1] for each in self.members]
            return True
        for member, state in zip(self.members, before[0], strict=True):
            vars(member).update(state)
            del member.pending[before[1] :]
        return False

    def closed(self) -> Learner:
        return _caught_up(self.members)


def opened(learner: Learner) -> Shortcut | BankShortcut | None:
    """A shortcut for the learner, unless its next event cannot be an ordinary one."""
    timed = getattr(learner, "clock", None) is not None
    if learner.covariance != "dense":
        return None
    if timed or learner.lacks_unit or not (learner.count and learner.vocabulary.width):
        return None
    return Shortcut(learner) if len(learner.beliefs) == 1 else BankShortcut(learner)


def _caught_up(members: list[Shortcut]) -> Learner:
    learner = copy.copy(members[0].learner)
    columns = [list(zip(*member.pending, strict=True)) for member in members]
    keys, y = columns[0][:2]
    cells = np.frombuffer(b"".join(keys)).reshape(len(keys), -1)
    rows = checked_batch(learner.options, cells, np.array(y, float), {})
    if members[0].drift is not None:
        rows = replace(rows, gaps=np.ones(len(rows)))
    records = {name: np.array([x[i] for x in columns]) for i, name in enumerate(_RECORDS, 2)}
    learner.beliefs = tuple(member.belief for member in members)
    with threads.suited(learner.size):
        learner.absorbed(rows, learner.units.design(learner.vocabulary, cells), records, records)
    return learner
