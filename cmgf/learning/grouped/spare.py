"""Spare rows in a grouped belief's table, so that an event may bring a level and stay quick.

In a column of users or ids many events do. The levels join the encoder with the rest of the events'
bookkeeping.
"""

from dataclasses import replace

import numpy as np

from cmgf.features.events import EventReader
from cmgf.features.groups import Groups
from cmgf.features.kinds import recognised
from cmgf.learning.state import State

_SPARE_ROWS = 1024


class SpareLevels:
    """`roomy` is the state as the kernel is to see it. Its table is the state's own, and more.

    A level is named in the dicts of the state's groups, past their counts, where they ignore it.
    """

    def __init__(self, state: State) -> None:
        groups, beliefs = state.encoder.groups, state.grouped
        assert groups
        if not groups.is_latest:  # a batch that failed has left its names behind
            groups = groups.copy()
            state.encoder = replace(state.encoder, groups=groups)
        self._groups, columns = groups, np.array(list(groups.counts))
        variances = np.resize(state.prior.of_new_levels(columns), _SPARE_ROWS + len(columns))
        roomy = beliefs.with_levels(variances)
        beliefs.store, self._table = roomy.store, roomy.table
        self._priors = dict(zip(groups.counts, roomy.table[groups.size :].copy(), strict=False))
        self.roomy = replace(state, beliefs=roomy)

    @property
    def count(self) -> int:
        """How many levels have been named."""
        return self._groups.named - self._groups.size

    def new_levels(self, reader: EventReader, x: object) -> dict[int, str]:
        """By column, the levels of an event that need nothing but a spare row."""
        if not isinstance(x, dict) or self.count >= _SPARE_ROWS:
            return {}
        found, encoder = {}, reader.encoder
        for column, known in self._groups.by_name.items():
            name = encoder.column_name(column)
            level = reader.cell(x, name)
            if not isinstance(level, str) or level in known:
                continue
            is_exact = encoder.reading.columns[name].spellings is None
            if is_exact and recognised(name, [level], known) == [level]:
                found[column] = str(level)
        return found

    def name(self, levels: dict[int, str]) -> None:
        """Give each level the next spare row, at its column's prior."""
        for column, level in levels.items():
            row = self._groups.named
            self._table[row] = self._priors[column]
            self._groups.by_name[column][level] = row

    def forget(self, levels: dict[int, str]) -> None:
        """Take back the levels that were named last, which no row has reached."""
        for column, level in reversed(levels.items()):
            self._groups.by_name[column].pop(level, None)

    def hand_to(self, draft: State) -> None:
        """Make the named levels a draft's own."""
        if self.count:
            by_name = self._groups.by_name
            groups = Groups(by_name, {column: len(rows) for column, rows in by_name.items()})
            draft.encoder = replace(draft.encoder, groups=groups)
            draft.beliefs = replace(draft.grouped, levels=groups.size)
