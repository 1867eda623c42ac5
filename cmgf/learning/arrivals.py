"""Where a batch has to be cut, so that a model grows at the same rows however they are batched."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cmgf.arrays import Vector
from cmgf.features.frames import Table
from cmgf.learning.grouped.regrouping import Crowding
from cmgf.learning.learner import Learner
from cmgf.learning.new_classes import rows_to_start_again
from cmgf.responses.base import Response
from refimpl import InputError


class Late(NamedTuple):
    """All the late columns of some batches, and the response that has all their classes."""

    columns: tuple[str, ...]
    response: Response


class LateError(InputError):
    """Rows that wait to be shuffled or revisited lack a column or a class of later ones.

    A caller that can read the batches again starts afresh, and tells its intake what is `late`.
    """

    def __init__(self, late: Late) -> None:
        super().__init__(late)
        self.late = late

    def __str__(self) -> str:
        what = f"the columns {list(self.late.columns[:10])}" if self.late.columns else "a class"
        return f"a later batch has {what}, which the first lacks: give the first batch them all"


@dataclass(frozen=True, eq=False)
class Arrivals:
    """The rows of a batch that bring a late column, and those that bring a block for a class."""

    columns: list[int]
    classes: list[int]

    def columns_before(self, row: int) -> int:
        """How many of the late columns the rows before this one have."""
        return bisect_left(self.columns, row)

    def end_of_piece(self, learner: Learner, rest: Table, start: int) -> int:
        """The row up to which to code at once. `rest` has the batch's rows from `start` on."""
        state, end = learner.state, start + _rows_before_regrouping(learner, rest)
        # A single compact belief is the same whenever it gains a weight that no row has reached.
        minds_columns = not state.encoder.is_compact or state.options.members > 1
        if minds_columns and (known := self.columns_before(start + 1)) < len(self.columns):
            end = min(end, self.columns[known])
        coming = [row for row in self.classes if start <= row < end]
        # Starting again leaves no trace of the classes before, so it is done once for them all.
        if now := [row for row in coming if row < start + max(rows_to_start_again(learner), 1)]:
            return now[-1] + 1
        return coming[0] if coming else end


def rows_of_new_blocks(before: Response, after: Response, codes: Vector) -> list[int]:
    """The first row of each new class from the third on. `codes` are those of `after`."""
    if after.blocks == before.blocks:
        return []
    assert before.labels and after.labels
    if after.labels.declared:
        return [0]
    found, rows = np.unique(codes, return_index=True)
    rows = np.sort(rows[~np.isin(found, before.labels.codes_in(after.labels))])
    return rows[max(2 - len(before.labels.known), 0) :].tolist()


def _rows_before_regrouping(learner: Learner, table: Table) -> int:
    """How many of a table's rows to code at once. Only the first may need new groups."""
    state, upkeep = learner.state, learner.upkeep
    if state.encoder.is_compact or not table.levels or len(table) < 2:
        return len(table)
    cut = max(Crowding(state, table, state.response.blocks).first_row(), 1)
    if state.encoder.groups and upkeep.history is not None:
        # The first tunings are far quicker without the levels of all the rows to come.
        return min(cut, upkeep.next_tuning - state.count)
    return cut
