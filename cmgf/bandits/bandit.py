"""Decisions, and the rewards that follow them."""

import copy
import os
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from cmgf.arrays import Vector
from cmgf.bandits.arms import Arms
from cmgf.bandits.policies import Decision, Policy
from cmgf.estimators.building import Estimator, estimator_around
from cmgf.estimators.classifier import OnlineClassifier
from cmgf.features.frames import Table, read_event, read_table
from cmgf.learning.options import Options
from cmgf.locking import Lockable, locked
from cmgf.responses.table import BERNOULLI
from cmgf.storage import archive
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, places, whole
from refimpl import Family, InputError
from refimpl.model.inspector import Inspector, whole_number

_BLANK = "no context"


class Waiting(NamedTuple):
    """A decision that awaits its reward: its arm's number, the time elapsed, and its cells."""

    arm: int
    moment: float
    cells: Vector


class Bandit(Lockable):
    """Chooses among `arms`, which are text or whole numbers, to earn the greatest reward.

    estimator: its parameters are those of each arm's model. The default, `OnlineClassifier()`,
        is for rewards of 0 and 1; an `OnlineRegressor` is for amounts and counts.
    policy: "ucb" ranks the arms by their score's upper bound; "thompson" by a draw of it.
    exploration: multiplies each sd.

    Any number of threads may share a bandit.
    """

    def __init__(
        self,
        arms: Iterable[Any],
        estimator: Estimator | None = None,
        policy: str = "ucb",
        exploration: float = 1.0,
        seed: int | None = None,
    ) -> None:
        self.arms, self._policy = _checked_arms(arms), Policy.checked(policy, exploration)
        estimator = OnlineClassifier() if estimator is None else estimator
        if not isinstance(estimator, Estimator) or estimator.__sklearn_is_fitted__():
            raise InputError(
                "estimator must be an OnlineClassifier or OnlineRegressor that has learnt nothing; "
                "to start from old rewards, pass them to learn"
            )
        if estimator.covariance not in ("auto", "dense"):
            raise InputError("estimator must have a dense covariance: leave `covariance` as 'auto'")
        response = BERNOULLI if isinstance(estimator, OnlineClassifier) else estimator._response()
        self._models = Arms(Options.checked(vars(estimator)), response, len(self.arms))
        self._random = np.random.default_rng(
            seed if seed is None else whole_number("seed", seed, 0)
        )
        self._next_id = 0
        self._waiting: dict[int, Waiting] = {}
        self.notes_: Any = {}

    def decide_one(self, x: Any = None, time: Any = None) -> Decision:
        """Choose an arm for a dict or a 1-D array, or with no context."""
        with self._lock:
            x = {self._blank(): 0.0} if x is None else x
            if not (usual := self._models.scores_one(x)):
                return self._decide(read_event(x, self._models.names), time)[0]
            cells, means, sds = usual
            chosen = self._policy.choices(means, sds, self._random.standard_normal(len(means)))
            return self._decision(int(chosen), 0.0, cells, means, sds)

    @locked
    def decide(self, X: Any, times: Any = None) -> list[Decision]:
        """Choose an arm for each row of an array or a data frame, each by draws of its own.

        With no context, X is the number of decisions.
        """
        return self._decide(self._table(X), times)

    def _table(self, X: Any) -> Table:
        if isinstance(X, int | np.integer):
            return Table(np.zeros((whole_number("X", X, 0), 1)), (self._blank(),), {})
        return read_table(X)

    def _blank(self) -> str:
        """The name of the column of zeros that stands for no context."""
        if self._models.learners and self._models.names != (_BLANK,):
            raise InputError("the earlier decisions had a context, so this one needs it too")
        return _BLANK

    def _decide(self, table: Table, times: Any) -> list[Decision]:
        models, rows, moments = self._models.shown(table, times)
        if not len(rows):
            return []
        (means, sds), self._models = models.scores(rows, moments), models
        chosen = self._policy.choices(means, sds, self._random.standard_normal(means.shape))
        cells = map(np.copy, rows.inputs)
        return list(map(self._decision, chosen.tolist(), moments.tolist(), cells, means, sds))

    def _decision(
        self, k: int, moment: float, cells: Vector, means: Vector, sds: Vector
    ) -> Decision:
        id, self._next_id = self._next_id, self._next_id + 1
        self._waiting[id] = Waiting(k, moment, cells)
        return Decision(id, self.arms[k], means, sds, self.arms, self._policy)

    def reward_one(self, id: int, reward: float) -> None:
        """Learn the reward of one decision."""
        with self._lock:
            waiting = self._waiting.get(id) if type(id) is int else None
            if waiting and self._models.learn_one(waiting.arm, waiting.cells, reward):
                del self._waiting[id]
            else:
                self.reward([id], [reward])

    @locked
    def reward(self, ids: Iterable[int], rewards: Any) -> None:
        """Learn a reward for each decision, or one for all. An error changes nothing."""
        ids = self._checked_ids(ids)
        y = _checked_rewards(rewards, len(ids))
        if ids:
            chosen, moments, cells = map(np.array, zip(*map(self._waiting.get, ids), strict=True))
            rows = self._models.checked(cells, y)
            # Clicks come before silences do, and one pass over rows sorted by reward goes astray.
            order = np.argsort(ids)
            self._models = self._models.after(chosen[order], rows[order], moments[order])
            self.forget(ids)

    @locked
    def learn(self, X: Any, arms: Iterable[Any], rewards: Any, times: Any = None) -> Self:
        """Learn from decisions that were made elsewhere, such as those in an old log."""
        codes, arms = {arm: k for k, arm in enumerate(self.arms)}, list(arms)
        for row, arm in enumerate(arms):
            if arm not in codes:
                raise InputError(f"arms (row {row}) is {arm!r}, which is not among {self.arms}")
        models, rows, moments = self._models.shown(self._table(X), times)
        if len(arms) != len(rows):
            raise InputError(f"X has {len(rows)} rows but arms has {len(arms)}: they must match")
        if arms:
            rows = models.checked(rows.inputs, _checked_rewards(rewards, len(rows)))
            self._models = models.after(np.array([codes[arm] for arm in arms]), rows, moments)
        return self

    @property
    @locked
    def pending(self) -> list[int]:
        """The ids of the decisions that await a reward, oldest first."""
        return list(self._waiting)

    @locked
    def forget(self, ids: Iterable[int]) -> None:
        """Stop waiting for these decisions, and learn nothing from them."""
        for id in self._checked_ids(ids):
            del self._waiting[id]

    def _checked_ids(self, ids: Iterable[Any]) -> list[int]:
        found: dict[int, None] = {}
        if not isinstance(ids, Iterable):
            raise InputError(f"ids must be a list of decision ids, not {ids!r}")
        for id in ids:
            if not isinstance(id, int | float | np.integer) or isinstance(id, bool) or id % 1:
                raise InputError(f"{id!r} is no decision id: pass the `id` of a decision")
            if id in found:
                raise InputError(f"decision {id} is named twice, and can have only one reward")
            if id not in self._waiting:
                made = 0 <= id < self._next_id
                cause = "was already rewarded or forgotten" if made else "was never made"
                raise InputError(f"decision {id} {cause}")
            found[int(id)] = None
        return list(found)

    @locked
    def estimator(self, arm: Any) -> Estimator:
        """A copy of an arm's model, to predict with or to look at."""
        if arm not in self.arms or not self._models.learners:
            raise InputError(f"{arm!r} has no model: it must be an arm, after the first decision")
        return estimator_around(self._models.on_users_clock(self.arms.index(arm)))

    @locked
    def save(self, path: str | os.PathLike, notes: Document | None = None) -> None:
        """Write all that `cmgf.load` needs to go on exactly. Only its owner can read the file."""
        random, waiting = self._random.bit_generator.state["state"], self._waiting.values()
        state = {
            "arms": self.arms,
            "policy": self._policy.name,
            "exploration": self._policy.exploration,
            "random": [random["state"], random["inc"]],
            "next_id": self._next_id,
            "waiting": {
                "ids": np.array(list(self._waiting)),
                "arms": np.array([each.arm for each in waiting]),
                "moments": np.array([each.moment for each in waiting]),
                "cells": np.array([each.cells for each in waiting]),
            },
        }
        self._models = self._models.draft()
        notes = self.notes_ if notes is None else notes
        archive.write(path, "checkpoint", state | self._models.described(), notes)

    @classmethod
    def restored(cls, state: Document, notes: Document, family: Family | None) -> Self:
        """The bandit that `save` described. `cmgf.load` calls this."""
        bandit = cls(state["arms"], None, state["policy"], state["exploration"])
        bandit._models = Arms.restored(state, len(bandit.arms), family)
        bandit._next_id, bandit.notes_ = whole(state["next_id"]), notes
        generator = bandit._random.bit_generator
        position = dict(zip(("state", "inc"), state["random"], strict=True))
        generator.state = {**generator.state, "state": position}
        waiting = state["waiting"]
        if len(ids := places(waiting["ids"], bandit._next_id).tolist()):
            arms = places(waiting["arms"], len(bandit.arms)).tolist()
            cells = floats(waiting["cells"], len(ids), bandit._models.encoder.width)
            decisions = map(Waiting, arms, waiting["moments"].tolist(), cells)
            bandit._waiting = dict(zip(ids, decisions, strict=True))
        return bandit

    @locked
    def __getstate__(self) -> dict[str, object]:
        copies = {"_waiting": dict(self._waiting), "_random": copy.deepcopy(self._random)}
        state = vars(self) | copies | {"_models": self._models.copy()}
        del state["_lock"]
        return state


def _checked_arms(arms: Any) -> tuple[Any, ...]:
    if isinstance(arms, str | set | frozenset) or not isinstance(arms, Iterable):
        raise InputError(f"arms must be a list of names, in a fixed order, not {arms!r}")
    arms = tuple(arm.item() if isinstance(arm, np.generic) else arm for arm in arms)
    if not all(isinstance(arm, str | int) for arm in arms) or len(set(arms)) < max(len(arms), 2):
        raise InputError(f"arms must be two or more different texts or whole numbers, not {arms}")
    return arms


def _checked_rewards(rewards: object, count: int) -> Vector:
    y = Inspector().array("rewards", rewards)
    if y.shape not in ((), (count,)):
        raise InputError(f"rewards has shape {y.shape}, but there are {count} decisions")
    return np.broadcast_to(y, count)
