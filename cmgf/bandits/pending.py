"""The decisions that await a reward."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Vector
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
        self.waiting[id] = decision
        return id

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
            "cells": np.array([each.cells for each in decisions]),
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
        cells = floats(waiting["cells"], len(ids), models.encoder.width)
        decisions = map(Waiting, arms, waiting["moments"].tolist(), cells)
        return cls(dict(zip(ids, decisions, strict=True)), next_id)
