"""All the arms' models, with what they share: the vocabulary, the clock and the rewards' spread."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from cmgf.bandits.arm import Arm
from cmgf.engine import batches
from cmgf.engine.options import Options
from cmgf.engine.starting import new_learner
from cmgf.estimators.labels import Labels
from cmgf.estimators.loading import rebuilt
from cmgf.features.frames import Table
from refimpl import InputError, Status
from refimpl.model.arrays import Array
from refimpl.model.inspector import Inspector
from refimpl.model.memory import check_fits
from refimpl.model.rows import Rows

_SAVED = ("options", "clock", "elapsed", "pooled")


@dataclass(eq=False)
class Team:
    """Only `learn_one` changes a team. The other steps return a draft, which can be dropped."""

    options: Options
    size: int
    arms: tuple[Arm, ...] = ()  # none until a context has shown the columns
    clock: float | None = None  # the last context's time, if the contexts have times
    elapsed: float = 0.0
    pooled: tuple[float, float, float] = (0, 0, 0)  # Normal rewards' count, mean and squares

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.arms[0].vocabulary.names if self.arms else None

    def shown(self, table: Table, times: Any) -> tuple[Self, Rows, Array]:
        """The team that has seen these contexts, their rows, and the time elapsed at each."""
        if table.is_sparse:
            raise InputError("a bandit's models are dense, so X cannot be sparse: use X.toarray()")
        arms = self.arms or (
            (Arm(new_learner(self.options, table.cells.shape[1], table.names)),) * self.size
        )
        vocabulary = arms[0].vocabulary
        table = vocabulary.aligned(table, "Bandit")
        vocabulary = vocabulary.grown(table, 1)
        rows = batches.checked_batch(self.options, vocabulary.coded(table), None, {})
        if not len(rows):
            return self, rows, np.zeros(0)
        if not vocabulary.terms:
            raise InputError("the context has no cells, and fit_intercept is False")
        what = f"a bandit of {self.size:,} arms with {vocabulary.size:,} weights each"
        needed = 8 * vocabulary.size**2 * (8 + 3 * self.size * len(arms[0].learner.beliefs))
        check_fits(what, needed, "Use fewer arms, columns or levels")
        team = replace(self, arms=tuple(arm.shown(vocabulary, rows.inputs) for arm in arms))
        if self.options.drift == 0:
            return team, rows, np.zeros(len(rows))
        timed, team.clock = batches.timed(rows, times, self.clock, not self.arms)
        moments = self.elapsed + np.cumsum(timed.gaps)
        team.elapsed = float(moments[-1])
        return team, rows, moments

    def scores(self, rows: Rows, moments: Array) -> tuple[Array, Array]:
        """The means and sds, (rows, arms), of the arms' predictors."""
        scores = np.stack([arm.scores(rows, moments) for arm in self.arms], axis=-1)
        return self._fair(*scores)

    def scores_one(self, x: Any) -> tuple[Array, Array, Array] | None:
        """An ordinary event's coded cells and `scores`, or None for any other event."""
        if not self.arms or self.options.drift != 0:
            return None
        if (cells := self.arms[0].shortcut.read(x)) is None:
            return None
        scores = [arm.shortcut.score(cells) for arm in self.arms]
        return None if None in scores else (cells.copy(), *self._fair(*np.array(scores).T))

    def _fair(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """Means and sds under which no arm is dropped for want of knowing the rewards' scale.

        A model takes that scale from its own rewards. Two that happen to agree would make it sure,
        and with none its prior is centred on 0, however much the other arms pay.
        """
        if self.options.family == "normal":
            count, _, squares = self.pooled
            least = [(squares / count if squares else 1) / (arm.count + 1) for arm in self.arms]
            unknown = [arm.lacks_unit for arm in self.arms]
            variances = np.where(unknown, least, np.maximum(variances, least))
        tried = [arm.count > 0 for arm in self.arms]
        if self.options.automatic and not all(tried) and any(tried):
            means = np.where(tried, means, means[..., tried].max(axis=-1, keepdims=True))
        return means, np.sqrt(variances)

    def checked(self, cells: Array, y: Array) -> Rows:
        """Rows whose rewards suit the family."""
        if self.options.family == "classes":
            rule = "it must be 0 or 1; for other rewards give the bandit an OnlineRegressor"
            Inspector().require((y == 0) | (y == 1), Status.BAD_OBSERVATIONS, "rewards", y, rule)
        return batches.checked_batch(self.options, cells, y, {})

    def taught(self, chosen: Array, rows: Rows, moments: Array) -> Self:
        """The team in which each row's chosen arm has learnt it."""
        arms = list(self.arms)
        for k in np.unique(chosen):
            arms[k] = arms[k].taught(rows[chosen == k], moments[chosen == k])
        team = replace(self, arms=tuple(arms))
        team._pool(rows.y)
        return team

    def learn_one(self, k: int, cells: Array, y: Any) -> bool:
        """Teach arm k an ordinary event, and say whether it was one."""
        number = isinstance(y, int | float | np.bool_ | Real)
        if not number or (self.options.family == "classes" and y != 0 and y != 1):
            return False
        if learnt := self.arms[k].learn_one(cells, float(y)):
            self._pool([y])
        return learnt

    def _pool(self, rewards: Any) -> None:
        if self.options.family == "normal":
            count, mean, squares = self.pooled
            for y in map(float, rewards):
                count, step = count + 1, y - mean
                mean += step / count
                squares += step * (y - mean)
            self.pooled = count, mean, squares

    def estimator(self, k: int) -> Any:
        """Arm k's model as an estimator, on the user's clock."""
        learner: Any = replace(self.arms[k].learner)
        if getattr(learner, "clock", None) is not None:
            idle = self.elapsed - learner.clock
            learner.clock = None if self.clock is None else self.clock - idle
        labels = Labels((0, 1), True) if self.options.family == "classes" else None
        return rebuilt("checkpoint", {"learner": learner, "labels": labels}, {})

    def state(self) -> dict[str, Any]:
        """What `storage` can write, and `restored` can read."""
        learners = tuple(arm.learner for arm in self.arms)
        shared = {name: getattr(self, name) for name in _SAVED}
        return {"learners": learners, **shared}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        arms = tuple(map(Arm, state["learners"]))
        return cls(size=len(state["arms"]), arms=arms, **{name: state[name] for name in _SAVED})
