"""Single events at the cost of the filter's own step.

An ordinary event brings no new term or unit, so it needs just that step. The running statistics
and replay's memory wait until a tuning is due or the model is looked at, and are then brought up
to date for all the waiting rows at once.
"""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from cmgf.engine import threads
from cmgf.engine.extras import Extras, extras_of, rows_of
from cmgf.engine.learner import Learner
from cmgf.engine.mixture import averaged, tamed
from cmgf.limits import MAX_MAGNITUDE
from refimpl import Bernoulli, Predictive, labels, sites
from refimpl.beliefs import Projection
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.rates import RETENTION
from refimpl.model.results import row_record
from refimpl.model.rows import Likelihood, Rows, Site

_MOST_PENDING = 1024
PLAIN = Extras()


class Step(NamedTuple):
    """The belief at an event, its view of the event's predictor, and the event as it is kept."""

    belief: Any
    projection: Projection
    event: Any


class Shortcut(ABC):
    """One member's belief, ahead of the learner's bookkeeping by the `pending` rows."""

    def __init__(self, learner: Learner, member: int = 0) -> None:
        self.learner, self.options, self.vocabulary = learner, learner.options, learner.vocabulary
        self.belief: Any = learner.beliefs[member]
        self.family = learner.options.likelihood(learner.noises[member])
        self.classes = np.eye(learner.options.blocks) if self.family.predictor_shape else None
        self.binary = isinstance(self.family, Bernoulli)
        self.clock = getattr(learner, "clock", None)
        self.room = min(learner.next_tuning() - learner.count, _MOST_PENDING)
        self.pending: list[tuple] = []
        # An event that is predicted is usually learnt next, so its step and its sites are kept.
        self.key: Any = None
        self.step: Any = None
        self.by_label: tuple[Step, Site, Array] | None = None

    @abstractmethod
    def projected(self, x: Any, extras: Extras) -> Step | None:
        """The step of an ordinary event, or None. It is `step` again if the `key` is the same."""

    @abstractmethod
    def absorb(self, step: Step, site: Site) -> None:
        """Multiply the belief by the event's site."""

    @abstractmethod
    def restored(self, learner: Any, rows: Rows, events: tuple) -> tuple[Rows, Array]:
        """Give a copy of the learner what else has changed. Returns the rows and their inputs."""

    def design(self, inputs: Array) -> Array:
        """With k classes, each has its own weights for the same inputs."""
        classes = self.classes
        return (
            inputs if classes is None else (classes[:, :, None] * inputs).reshape(len(classes), -1)
        )

    def expected(self, x: Any, given: dict[str, Any]) -> Any:
        """E[y], or None if the event is no ordinary one."""
        plain = not given and self.clock is None
        extras = PLAIN if plain else extras_of(self.options, given, self.clock, False)
        if extras is None or (step := self.projected(x, extras)) is None:
            return None
        _, mean, variance, _ = step.projection
        if self.binary or self.options.family == "binomial":
            return extras.trials * min(math.exp(labels.match_one(1, mean, variance)[1]), 1.0)
        if self.classes is not None:
            every = Likelihood(NUMPY, self.family, Rows(np.arange(len(mean), dtype=float)))
            tiled = (np.broadcast_to(x, (len(mean), *x.shape)) for x in (mean, variance))
            self.by_label = step, *sites.match_moments(every, *tiled)
            return self.family.mean(NUMPY, self.by_label[2])
        usual = self.learner.prior.level + extras.offset
        return Predictive(self.family, *tamed(self.options, usual, mean, variance)).mean()

    def learn(self, x: Any, y: float, given: dict[str, Any]) -> bool:
        """Absorb the event if it is an ordinary one, and say whether it was."""
        plain = not given and self.clock is None
        extras = PLAIN if plain else extras_of(self.options, given, self.clock, True)
        if extras is None or (step := self.projected(x, extras)) is None:
            return False
        _, mean, variance, _ = step.projection
        if self.binary and extras.weight is None:
            site, log_z = labels.match_one(y, mean, variance)
        else:
            site, log_z = self._matched(step, y, extras)
        if not math.isfinite(log_z):
            return False
        self.absorb(step, site)
        self.pending.append((step.event, y, extras, mean, variance, *site, log_z))
        self.key, self.room, self.clock = None, self.room - 1, extras.clock
        return True

    def _matched(self, step: Step, y: float, extras: Extras) -> tuple[Any, float]:
        if self.by_label and self.by_label[0] is step and extras.weight is None:
            _, all_sites, log_z = self.by_label
            return Site(all_sites.precision[int(y)], all_sites.shift[int(y)]), log_z[int(y)]
        trials = np.float64(extras.trials) if self.options.family == "binomial" else None
        if not (abs(y) <= MAX_MAGNITUDE and self.family.for_rows(trials).supports(NUMPY, y)):
            return None, math.nan
        weight = None if extras.weight is None else np.float64(extras.weight)
        row = Rows(np.float64(y), weights=weight, trials=trials)
        return sites.match_moments(Likelihood(NUMPY, self.family, row), *step.projection[1:3])

    def closed(self) -> Learner:
        """A learner that has caught up with the pending rows."""
        return _caught_up([self])


class BankShortcut:
    """A `Shortcut` for each rate of drift, and the scores that mix them."""

    def __init__(self, members: list[Shortcut]) -> None:
        self.members = members
        self.scores, self.pending = members[0].learner.scores, members[0].pending

    @property
    def room(self) -> int:
        return self.members[0].room

    def expected(self, x: Any, given: dict[str, Any]) -> Any:
        means = [member.expected(x, given) for member in self.members]
        return None if means[0] is None else averaged(softmax(self.scores), np.array(means))

    def learn(self, x: Any, y: float, given: dict[str, Any]) -> bool:
        before = [dict(vars(member)) for member in self.members], len(self.pending)
        if all(member.learn(x, y, given) for member in self.members):
            self.scores = RETENTION * self.scores + [each.pending[-1][-1] for each in self.members]
            return True
        for member, state in zip(self.members, before[0], strict=True):
            vars(member).update(state)
            del member.pending[before[1] :]
        return False

    def closed(self) -> Learner:
        return _caught_up(self.members)


def _caught_up(members: list[Shortcut]) -> Learner:
    first = members[0]
    learner: Any = copy.copy(first.learner)
    columns = [list(zip(*member.pending, strict=True)) for member in members]
    events, y, extras = columns[0][:3]
    mean, variance, *site, log_z = (np.array([x[i] for x in columns]) for i in range(3, 8))
    records = row_record(mean, variance, Site(*site), log_z)
    learner.beliefs = tuple(member.belief for member in members)
    if first.clock is not None:
        learner.clock = first.clock
    with threads.suited(learner.size):
        rows, inputs = first.restored(learner, rows_of(learner.options, y, extras), events)
        learner.absorbed(rows, inputs, records, records)
    return learner
