"""Decisions, and the rewards that follow them."""

import copy
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from cmgf.arrays import Vector
from cmgf.bandits.arms import Arms, checked_names
from cmgf.bandits.pending import Pending, Waiting
from cmgf.bandits.policies import Arm, Decision, Policy
from cmgf.estimators.building import Estimator, estimator_around
from cmgf.estimators.classifier import Classifier
from cmgf.features.frames import Table, read_event, read_table
from cmgf.learning.options import Options
from cmgf.locking import Lockable, locked
from cmgf.responses.table import BERNOULLI
from cmgf.storage import archive
from cmgf.storage.archive import Document
from refimpl import Family, InputError
from refimpl.model.inspector import Inspector, whole_number

if TYPE_CHECKING:
    from cmgf.estimators.scikit import PublicEstimator

_BLANK = "no context"


class Bandit(Lockable):
    """A contextual bandit, which chooses among arms so as to earn the greatest reward.

    Each arm has its own dense Bayesian GLM of the reward, and its score is that model's linear
    predictor. A call that raises `refimpl.InputError` changes nothing. Any number of threads may
    share a bandit.

    Parameters
    ----------
    arms : iterable of str or int
        The names of two or more different arms, in a fixed order.
    estimator : OnlineClassifier or OnlineRegressor, optional
        An unfitted estimator, whose parameters every arm's model takes. The default,
        `OnlineClassifier()`, is for rewards of 0 and 1. A regressor is for amounts and counts.
    policy : "ucb" or "thompson", default "ucb"
        "ucb" chooses the arm whose score has the greatest upper confidence bound. "thompson"
        draws each score from its posterior, and chooses the greatest.
    exploration : float, default 1.0
        A factor, zero or more, on the standard deviation of every score.
    seed : int, optional
        The seed of the random draws.

    Attributes
    ----------
    arms : tuple of str or int
        The names of the arms.
    pending : list of int
        The ids of the decisions that await a reward.
    notes_ : dict
        The notes in the file that the bandit was loaded from. A new bandit's are empty.

    Raises
    ------
    InputError
        If a parameter is invalid, or the estimator is fitted, diagonal or low-rank.
    """

    def __init__(
        self,
        arms: Iterable[Arm],
        estimator: Estimator | None = None,
        policy: str = "ucb",
        exploration: float = 1.0,
        seed: int | None = None,
    ) -> None:
        self.arms, self._policy = checked_names(arms), Policy.checked(policy, exploration)
        estimator = Classifier() if estimator is None else estimator
        if not isinstance(estimator, Estimator) or estimator._learner is not None:
            raise InputError(
                "estimator must be an OnlineClassifier or OnlineRegressor that has learnt nothing; "
                "to start from old rewards, pass them to learn"
            )
        if estimator.covariance not in ("auto", "dense"):
            raise InputError("estimator must have a dense covariance: leave `covariance` as 'auto'")
        response = BERNOULLI if isinstance(estimator, Classifier) else estimator._response()
        self._models = Arms(Options.checked(vars(estimator)), response, len(self.arms))
        self._random = np.random.default_rng(
            seed if seed is None else whole_number("seed", seed, 0)
        )
        self._pending = Pending()
        self.notes_: Document = {}

    def decide_one(self, x: object = None, time: object = None) -> Decision:
        """Choose an arm for one context.

        Parameters
        ----------
        x : dict or array-like of shape (columns,), optional
            The context, as in an estimator's `learn_one`. Give one for every decision or for none.
        time : float or date, optional
            The time of the decision; see `decide`.

        Returns
        -------
        Decision
            The choice, which is pending until it is rewarded or forgotten.

        Raises
        ------
        InputError, LimitError
            As in `decide`.
        """
        with self._lock:
            x = {self._blank(): 0.0} if x is None else x
            if not (usual := self._models.scores_one(x)):
                self._models.check_keys(x)
                return self._decide(read_event(x), time)[0]
            cells, means, sds = usual
            chosen = self._policy.choices(means, sds, self._random.standard_normal(len(means)))
            return self._decision(int(chosen), 0.0, cells, means, sds)

    @locked
    def decide(self, X: object, times: object = None) -> list[Decision]:
        """Choose an arm for each of several contexts, with independent random draws.

        Parameters
        ----------
        X : array-like or data frame of shape (rows, columns), or int
            The contexts, as in an estimator's `fit`, but not sparse. If there are no contexts, it
            is the number of decisions.
        times : array-like of shape (rows,), optional
            Numbers or dates (counted in days) that are in order. They are ignored without
            drift. Give them in every call or in none; by default, time counts decisions.

        Returns
        -------
        list of Decision
            A choice for each row, which is pending until it is rewarded or forgotten.

        Raises
        ------
        InputError
            If `X` or `times` is invalid, or the columns do not match the earlier ones.
        LimitError
            If an arm would have over 4,096 weights, or the models would not fit in memory.
        """
        return self._decide(self._table(X), times)

    def _table(self, X: object) -> Table:
        if isinstance(X, int | np.integer):
            return Table(np.zeros((whole_number("X", X, 0), 1)), (self._blank(),), {})
        return read_table(X)

    def _blank(self) -> str:
        """The name of the column of zeros that stands for no context."""
        if self._models.learners and self._models.names != (_BLANK,):
            raise InputError("the earlier decisions had a context, so this one needs it too")
        return _BLANK

    def _decide(self, table: Table, times: object) -> list[Decision]:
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
        id = self._pending.add(Waiting(k, moment, cells))
        return Decision(id, self.arms[k], means, sds, self.arms, self._policy)

    def reward_one(self, id: int, reward: float) -> None:
        """Learn the reward of one pending decision.

        Parameters
        ----------
        id : int
            The decision's `id`.
        reward : float
            Its reward, as in `reward`.

        Raises
        ------
        InputError
            If the decision is not pending, or the reward is invalid.
        """
        with self._lock:
            waiting = self._pending.waiting.get(id) if type(id) is int else None
            if waiting and self._models.learn_one(waiting.arm, waiting.cells, reward):
                del self._pending.waiting[id]
            else:
                self.reward([id], [reward])

    @locked
    def reward(self, ids: Iterable[int], rewards: ArrayLike) -> None:
        """Learn the rewards of pending decisions, in the order in which the decisions were made.

        Parameters
        ----------
        ids : iterable of int
            The `id` of each decision, in any order.
        rewards : float or array-like of shape (decisions,)
            One reward for all the decisions, or one for each. A reward is 0 or 1 if the estimator
            is a classifier, and otherwise a value that the regressor's family allows.

        Raises
        ------
        InputError
            If a decision is not pending or is named twice, or the rewards are invalid.
        """
        ids = self._pending.checked_ids(ids)
        y = _checked_rewards(rewards, len(ids))
        if ids:
            decisions = [self._pending.waiting[id] for id in ids]
            chosen, moments, cells = map(np.array, zip(*decisions, strict=True))
            rows = self._models.checked(cells, y)
            # Clicks come before silences do, and one pass over rows sorted by reward goes astray.
            order = np.argsort(ids)
            self._models = self._models.after(chosen[order], rows[order], moments[order])
            self.forget(ids)

    @locked
    def learn(
        self, X: object, arms: Iterable[Arm], rewards: ArrayLike, times: object = None
    ) -> Self:
        """Learn from decisions that were made elsewhere, such as those in an old log.

        Parameters
        ----------
        X, times : shapes (rows, columns) and (rows,)
            The contexts and their times, as in `decide`.
        arms : iterable of str or int, of length rows
            The arm that was chosen for each row.
        rewards : float or array-like of shape (rows,)
            The rewards, as in `reward`.

        Returns
        -------
        self
            The bandit.

        Raises
        ------
        InputError, LimitError
            As in `decide`, or if an arm is unknown, a reward is invalid or the lengths differ.
        """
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
        """A list of the ids of the decisions that await a reward, oldest first."""
        return list(self._pending.waiting)

    @locked
    def forget(self, ids: Iterable[int]) -> None:
        """Stop waiting for the rewards of some decisions, and learn nothing from them.

        Parameters
        ----------
        ids : iterable of int
            The `id` of each decision.

        Raises
        ------
        InputError
            If a decision is not pending, or is named twice.
        """
        for id in self._pending.checked_ids(ids):
            del self._pending.waiting[id]

    @locked
    def estimator(self, arm: Arm) -> "PublicEstimator":
        """Copy an arm's model, to inspect it or to predict with it.

        Parameters
        ----------
        arm : str or int
            The arm's name.

        Returns
        -------
        OnlineClassifier or OnlineRegressor
            A fitted estimator that is independent of the bandit.

        Raises
        ------
        InputError
            If the arm is unknown, or the bandit has yet to make or learn from any decision.
        """
        if arm not in self.arms or not self._models.learners:
            raise InputError(f"{arm!r} has no model: it must be an arm, after the first decision")
        return estimator_around(self._models.on_users_clock(self.arms.index(arm)))

    @locked
    def save(self, path: str | os.PathLike, notes: Document | None = None) -> None:
        """Write a file from which `cmgf.load` gives a bandit that continues exactly as this would.

        The file holds contexts, so only its owner can read it. Of a column with over 64 levels it
        drops those of only one context, which the loaded bandit then takes as unseen.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        notes : dict, optional
            Any JSON data, which the loaded bandit has as `notes_`. The default is its own `notes_`.

        Raises
        ------
        InputError
            If `notes` is not JSON data.
        OSError
            If the file cannot be written.
        """
        random = self._random.bit_generator.state["state"]
        state = {
            "arms": self.arms,
            "policy": self._policy.name,
            "exploration": self._policy.exploration,
            "random": [random["state"], random["inc"]],
        }
        self._models = self._models.draft()
        notes = self.notes_ if notes is None else notes
        archive.write(path, "checkpoint", state | self._pending.saved_with(self._models), notes)

    @classmethod
    def _restored(cls, state: Document, notes: Document, family: Family | None) -> Self:
        """The bandit that `save` described. `cmgf.load` calls this."""
        bandit = cls(state["arms"], None, state["policy"], state["exploration"])
        bandit._models = Arms.restored(state, len(bandit.arms), family)
        bandit._pending, bandit.notes_ = Pending.restored(state, bandit._models), notes
        generator = bandit._random.bit_generator
        position = dict(zip(("state", "inc"), state["random"], strict=True))
        generator.state = {**generator.state, "state": position}
        return bandit

    @locked
    def __getstate__(self) -> dict[str, object]:
        copies = {"_pending": self._pending.copy(), "_random": copy.deepcopy(self._random)}
        state = vars(self) | copies | {"_models": self._models.copy()}
        del state["_lock"]
        return state


def _checked_rewards(rewards: object, count: int) -> Vector:
    y = Inspector().array("rewards", rewards)
    if y.shape not in ((), (count,)):
        raise InputError(f"rewards has shape {y.shape}, but there are {count} decisions")
    return np.broadcast_to(y, count)
