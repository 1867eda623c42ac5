"""The decisions that await a reward."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.bandits.arms import Arms
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, places, whole
from refimpl import InputError


class Waiting(NamedTuple):
    """A decision that awaits its reward: its arm's number, the time elapsed, and its cells."""

    arm: int
    moment: float
    cells: Vector


@dataclass(eq=False)
class Pending:
    """The waiting decisions by their ids, oldest first. No id is used twice."""

    waiting: dict[int, Waiting] = field(default_factory=dict)
    next_id: int = 0

    def add(self, decision: Waiting) -> int:
        """Wait for a decision's reward, and return its id."""
        id, self.next_id = self.next_id, self.next_id + 1
        if self.waiting and (new := len(decision.cells) - self._width):
            # The earlier contexts lacked the columns that this one is the first to have.
            self.waiting = self._holding(
                np.pad(self._cells, ((0, 0), (0, new)), constant_values=np.nan)
            )
        self.waiting[id] = decision
        return id

    @property
    def _width(self) -> int:
        """The number of cells of each waiting decision, or 0 if there is none."""
        return len(next(reversed(self.waiting.values())).cells) if self.waiting else 0

    @property
    def _cells(self) -> Matrix:
        cells = [each.cells for each in self.waiting.values()]
        return np.reshape(cells, (len(cells), self._width))

    def _holding(self, cells: Matrix) -> dict[int, Waiting]:
        """The waiting decisions with other cells."""
        pairs = zip(self.waiting.items(), cells, strict=True)
        return {id: decision._replace(cells=row) for (id, decision), row in pairs}

    def saved_with(self, models: Arms) -> Document:
        """The part of a bandit's file that is about these decisions and arms with no events."""
        models, cells = models.without_rare_levels(self._cells)
        return replace(self, waiting=self._holding(cells)).described() | models.described()

    def copy(self) -> Self:
        return replace(self, waiting=dict(self.waiting))

    def checked_ids(self, ids: object) -> list[int]:
        """The ids as ints, if each names a different decision that is still waiting."""
        found: dict[int, None] = {}
        if not isinstance(ids, Iterable):
            raise InputError(f"ids must be a list of decision ids, not {ids!r}")
        for id in ids:
            if not isinstance(id, int | float | np.integer) or isinstance(id, bool) or id % 1:
                raise InputError(f"{id!r} is no decision id: pass the `id` of a decision")
            if id in found:
                raise InputError(f"decision {id} is named twice, and can have only one reward")
            if id not in self.waiting:
                made = 0 <= id < self.next_id
                cause = "was already rewarded or forgotten" if made else "was never made"
                raise InputError(f"decision {id} {cause}")
            found[int(id)] = None
        return list(found)

    def described(self) -> Document:
        """The part of a bandit's file that is about these decisions."""
        decisions = self.waiting.values()
        waiting = {
            "ids": np.array(list(self.waiting)),
            "arms": np.array([each.arm for each in decisions]),
            "moments": np.array([each.moment for each in decisions]),
            "cells": self._cells,
        }
        return {"next_id": self.next_id, "waiting": waiting}

    @classmethod
    def restored(cls, document: Document, models: Arms) -> Self:
        """The inverse of `described`, checked against the arms that were saved with it."""
        next_id, waiting = whole(document["next_id"]), document["waiting"]
        ids = places(waiting["ids"], next_id).tolist()
        if not ids:
            return cls({}, next_id)
        arms = places(waiting["arms"], models.size).tolist()
        cells = models.learners[0].state.widened(waiting["cells"])
        cells = floats(cells, len(ids), models.encoder.width)
        decisions = map(Waiting, arms, waiting["moments"].tolist(), cells)
        return cls(dict(zip(ids, decisions, strict=True)), next_id)
