"""A learner for each arm, and what they share: the encoder, the clock and the rewards' spread."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cmgf.arrays import Floats, Indices, Matrix, Vector
from cmgf.bandits.policies import Arm
from cmgf.features.aligning import aligned
from cmgf.features.encoder import Encoder
from cmgf.features.frames import Table, read_event
from cmgf.features.growing import new_columns
from cmgf.features.reading import Reading
from cmgf.features.stats import ColumnStats
from cmgf.learning import posterior, threads
from cmgf.learning.clock import Clock
from cmgf.learning.dropping import new_places, seen_once, without_levels
from cmgf.learning.events import DECLINED
from cmgf.learning.intake import dense_bytes, dense_encoder
from cmgf.learning.learner import Learner
from cmgf.learning.options import Options
from cmgf.learning.validation import checked_rows
from cmgf.responses.base import Response
from cmgf.storage import schema, states, statistics, targets
from cmgf.storage.archive import Document
from refimpl import Family, InputError, Status
from refimpl.model.inspector import Inspector
from refimpl.model.memory import check_fits
from refimpl.model.rows import Rows


@dataclass(eq=False)
class Arms:
    """Only `learn_one` changes the arms. The other steps return a draft, which can be dropped.

    A moment is the time elapsed since the first decision. Each learner's clock stands at the moment
    of the latest decision that it has learnt.
    """

    options: Options
    response: Response
    size: int
    learners: list[Learner] = field(default_factory=list)  # none until a context shows the columns
    clock: Clock = field(default_factory=Clock)
    elapsed: float = 0.0
    rewards: ColumnStats = field(default_factory=lambda: ColumnStats.empty(1))  # if Normal

    @property
    def encoder(self) -> Encoder:
        return self.learners[0].state.encoder

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.encoder.names if self.learners else None

    def draft(self) -> Self:
        """The arms, with a draft of each learner."""
        return replace(self, learners=[learner.draft() for learner in self.learners])

    def copy(self) -> Self:
        """A draft that shares no memory that either may write."""
        return replace(self, learners=[learner.copy() for learner in self.learners])

    def check_keys(self, x: object) -> None:
        """Refuse a context that has none of the known keys, as an estimator's prediction does."""
        if (
            self.names
            and isinstance(x, Mapping)
            and self.encoder.columns.keys().isdisjoint(map(str, x))
        ):
            self.encoder.reading.applied(read_event(x, self.names))

    def shown(self, table: Table, times: object) -> tuple[Self, Rows, Vector]:
        """The arms once they have seen these contexts, their rows, and the moment of each."""
        if table.is_sparse:
            raise InputError("a bandit's models are dense, so X cannot be sparse: use X.toarray()")
        reading = (self.encoder.reading if self.learners else Reading()).after(table)
        table = reading.applied(table)
        learners = self.learners or (
            [Learner.starting(self.options, self.response, table.cells.shape[1], table.names)]
            * self.size
        )
        old, members = learners[0].state.encoder, self.options.members
        old = old.with_reading(reading).with_columns(new_columns(old, table))
        table = aligned(old, table, "Bandit")
        encoder = dense_encoder(old, table, 1, members)
        rows = checked_rows(self.response, encoder.coded(table), None, {})
        if not len(rows):
            return self, rows, np.zeros(0)
        if not encoder.size:
            raise InputError("the context has no cells, and fit_intercept is False")
        what = f"a bandit of {self.size:,} arms with {encoder.size:,} weights each"
        needed = dense_bytes(encoder.size, self.size * members)
        check_fits(what, needed, "Use fewer arms, columns or levels")
        is_first = not self.learners
        arms = replace(
            self, learners=[_shown(each, encoder, rows.inputs, is_first) for each in learners]
        )
        if not self.options.drifts:
            return arms, rows, np.zeros(len(rows))
        arms.clock, gaps = self.clock.advanced(times, len(rows))
        moments = self.elapsed + np.cumsum(gaps)
        arms.elapsed = float(moments[-1])
        return arms, rows, moments

    def scores(self, rows: Rows, moments: Vector) -> tuple[Matrix, Matrix]:
        """The means and sds, (rows, arms), of the arms' predictors at those moments."""
        means, variances = np.empty((2, len(rows), self.size))
        with threads.suited(self.encoder.size):
            for arm, learner in enumerate(self.learners):
                time = learner.clock.time
                timed = rows if time is None else replace(rows, gaps=moments - time)
                parts = [
                    posterior.predictive(learner.state, r) for r in learner.predict(timed, False)
                ]
                means[:, arm] = np.concatenate([part.predictor_means for part in parts])
                variances[:, arm] = np.concatenate([part.predictor_variances for part in parts])
        return self._fair(means, variances)

    def scores_one(self, x: object) -> tuple[Vector, Vector, Vector] | None:
        """An event's coded cells and `scores`, or None if it has to be `shown` as a table."""
        if not self.learners or self.options.drifts:
            return None
        first, *others = [learner.events or learner.bound_events() for learner in self.learners]
        if (read := first.read(x)) is None:
            return None
        cells, predictor = read
        predictors = [predictor, *[events.predictor(cells) for events in others]]
        if None in predictors:
            return None
        return cells, *self._fair(*np.array(predictors).T)

    def _fair(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """Means and sds under which no arm is dropped for want of knowing the rewards' scale.

        A model takes that scale from its own rewards. Two that happen to agree would make it sure,
        and with none its prior is centred on 0, however much the other arms pay.
        """
        if self.response.is_gaussian:
            counts = np.array([learner.count for learner in self.learners])
            least = (self.rewards.variance[0] or 1) / (counts + 1)
            is_unknown = [learner.state.lacks_unit for learner in self.learners]
            variances = np.where(is_unknown, least, np.maximum(variances, least))
        tried = [learner.state.count > 0 for learner in self.learners]
        if self.options.is_automatic and not all(tried) and any(tried):
            means = np.where(tried, means, means[..., tried].max(axis=-1, keepdims=True))
        return means, np.sqrt(variances)

    def checked(self, cells: Matrix, y: Vector) -> Rows:
        """Rows whose rewards suit the family."""
        if self.response.labels:
            rule = "it must be 0 or 1; for other rewards give the bandit an OnlineRegressor"
            Inspector().require((y == 0) | (y == 1), Status.BAD_OBSERVATIONS, "rewards", y, rule)
        return checked_rows(self.response, self.learners[0].state.widened(cells), y, {})

    def after(self, chosen: Indices, rows: Rows, moments: Vector) -> Self:
        """The arms once each row's chosen one has learnt it."""
        arms = replace(self, learners=list(self.learners))
        for arm in np.unique(chosen):
            draft, own = arms.learners[arm].draft(), rows[chosen == arm]
            if self.options.drifts:
                # A decision from before the arm's clock counts as of the clock.
                times = np.maximum.accumulate(moments[chosen == arm]).clip(draft.clock.time)
                draft.state.clock, gaps = draft.clock.advanced(times, len(own))
                own = replace(own, gaps=gaps)
            draft.learn(own, predicting=False)
            arms.learners[arm] = draft
        if self.response.is_gaussian:
            arms.rewards = self.rewards.updated(rows.y[:, None])
        return arms

    def learn_one(self, arm: int, cells: Vector, reward: object) -> bool:
        """Have an arm learn one row of coded cells, and say whether it could without `after`."""
        if self.options.drifts or len(cells) < self.encoder.width:
            return False
        learner = self.learners[arm]
        room = learner.bound_events().learn_coded(cells, reward)
        if room == DECLINED:
            return False
        if self.response.is_gaussian:
            self.rewards = self.rewards.updated(np.array([[reward]], float))
        if not room:
            self.learners[arm] = learner.draft()
        return True

    def on_users_clock(self, arm: int) -> Learner:
        """A copy of an arm's learner, whose clock has the times that the contexts came with."""
        learner = self.learners[arm].copy()
        if (moment := learner.clock.time) is not None:
            time = None if self.clock.time is None else self.clock.time - (self.elapsed - moment)
            learner.state.clock = Clock(True, time)
        return learner

    def without_rare_levels(self, pending: Matrix) -> tuple[Self, Matrix]:
        """The arms without the levels that a file is not to name, and `pending` cells for them."""
        if not self.learners:
            return self, pending
        old, all_states = self.encoder, [learner.state for learner in self.learners]
        pending = all_states[0].widened(pending)
        dropped = seen_once(
            all_states, old.counted(pending, np.ones(len(pending))) if old.levels else 0.0
        )
        arms = replace(self, learners=[without_levels(each, dropped) for each in self.learners])
        return arms, old.recoded(pending, arms.encoder, new_places(old, dropped))

    def described(self) -> Document:
        """The part of a bandit's file that is about arms with no waiting events."""
        return {
            "parameters": schema.described_options(self.options),
            "response": targets.described(self.response),
            "learners": [schema.described(learner, with_rows=True) for learner in self.learners],
            **states.described_clock(self.clock),
            "elapsed": self.elapsed,
            "rewards": statistics.described_stats(self.rewards),
        }

    @classmethod
    def restored(cls, document: Document, size: int, family: Family | None) -> Self:
        options = Options.checked(document["parameters"])
        learners = [schema.restored(each, family) for each in document["learners"]]
        vocabularies = [each["vocabulary"] for each in document["learners"]]
        if len(learners) not in (0, size) or any(each != vocabularies[0] for each in vocabularies):
            raise ValueError("its arms do not share their columns")
        for learner in learners:
            learner.state.encoder = learners[0].state.encoder
        clock = states.clock(document, has_started=bool(learners) and options.drifts)
        response, rewards = targets.restored(document["response"], family), document["rewards"]
        elapsed = float(document["elapsed"])
        return cls(options, response, size, learners, clock, elapsed, statistics.stats(rewards, 1))


def checked_names(arms: object) -> tuple[Arm, ...]:
    """The arms' names, as plain Python values."""
    if isinstance(arms, str | set | frozenset) or not isinstance(arms, Iterable):
        raise InputError(f"arms must be a list of names, in a fixed order, not {arms!r}")
    arms = tuple(arm.item() if isinstance(arm, np.generic) else arm for arm in arms)
    if not all(isinstance(arm, str | int) for arm in arms) or len(set(arms)) < max(len(arms), 2):
        raise InputError(f"arms must be two or more different texts or whole numbers, not {arms}")
    return arms


def _shown(learner: Learner, encoder: Encoder, cells: Matrix, is_first: bool) -> Learner:
    """The learner with the terms and the units that some contexts show.

    An arm can then be in doubt of a column that has varied only where others were chosen.
    """
    if is_first or encoder is not learner.state.encoder:
        learner = learner.draft()
        learner.grow(encoder, cells)
    scaling, numbers = learner.state.scaling, encoder.number_cells(cells)
    varies = (abs(numbers - scaling.centre) > 0) & (scaling.scale == 0)
    if varies.any():
        learner = learner.draft()
        first_variations = numbers[varies.argmax(axis=0), np.arange(numbers.shape[1])]
        learner.state.scaling = learner.state.scaling.started(first_variations)
    return learner
