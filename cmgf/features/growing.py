"""Finds what a table brings that is new to an encoder: columns, levels and missing cells."""

from dataclasses import replace
from itertools import compress

import numpy as np

from cmgf.features.encoder import Encoder, NewWeights
from cmgf.features.frames import Table
from cmgf.features.terms import Hashed
from cmgf.kernel.layout import UNSEEN
from cmgf.limits import MAX_NAMED_LEVELS


def new_columns(encoder: Encoder, table: Table) -> dict[str, int]:
    """The first row with a value in each column that a model of frames lacks, earliest first."""
    if encoder.names is None or table.names in (None, encoder.names):
        return {}
    known, arrivals = encoder.columns, {}
    for column, name in enumerate(table.names or ()):
        if name not in known and len(rows := np.flatnonzero(~np.isnan(table.cells[:, column]))):
            arrivals[name] = int(rows[0])
    return dict(sorted(arrivals.items(), key=lambda arrival: arrival[1]))


def grown(encoder: Encoder, table: Table) -> Encoder:
    """The encoder with a weight for all that is in a table whose columns are its own."""
    if encoder.names is None:
        known, none = len(encoder.numbers.columns), np.zeros(0, np.int64)
        return encoder.extended(NewWeights(np.arange(known, encoder.width), {}, none))
    is_missing = np.isnan(table.cells)
    is_number = ~is_missing.all(axis=0) & (encoder.layout.number_places == UNSEEN)
    is_number[list(table.levels)] = False
    lacks_missing = is_missing.any(axis=0) & (encoder.layout.missing_places == UNSEEN)
    lacks_missing[encoder.first_late :] = False
    levels, hashed = _new_levels(encoder, table)
    longer = encoder.extended(
        NewWeights(np.flatnonzero(is_number), levels, np.flatnonzero(lacks_missing))
    )
    if hashed and longer.named > hashed.start:
        # Late columns have used up the room before the buckets. Doubling it makes that rare.
        hashed = replace(hashed, start=2 * longer.named)
    return longer if hashed is encoder.hashed else replace(longer, hashed=hashed)


def _new_levels(encoder: Encoder, table: Table) -> tuple[dict[int, list[str]], Hashed | None]:
    """The table's levels that are to have names, and the term for any others."""
    new = {}
    for column, names in table.levels.items():
        if encoder.groups and column in encoder.groups.counts:
            is_new = encoder.groups.rows(column, names) == UNSEEN
            new[column] = list(dict.fromkeys(compress(names, is_new.tolist())))
        elif not (encoder.hashed and column in encoder.levels):
            known = encoder.levels[column].by_name if column in encoder.levels else {}
            new[column] = [name for name in dict.fromkeys(names) if name not in known]
    known_levels = sum(len(term.by_name) for term in encoder.levels.values())
    room = max(MAX_NAMED_LEVELS - known_levels, 0)
    if not encoder.is_compact or sum(map(len, new.values())) <= room:
        return new, encoder.hashed
    # The names go to the levels that come first, however the rows are cut into batches.
    arrivals = sorted(
        (row, column, name)
        for column, names in new.items()
        for name, row in _first_rows(table, column, set(names), room + 1).items()
    )
    named: dict[int, list[str]] = {column: [] for column in new}
    for rank, (_, column, name) in enumerate(arrivals):
        # A column's first level is always named, which marks the column as a category.
        if rank < room or not (named[column] or column in encoder.levels):
            named[column].append(name)
    # Before the buckets there is room for every other weight that these columns can bring.
    start = 1 + known_levels + room + 2 * encoder.width
    return named, encoder.hashed or Hashed(start, encoder.buckets)


def _first_rows(table: Table, column: int, wanted: set[str], most: int) -> dict[str, int]:
    """The row in which each of the `wanted` levels first comes, for the earliest `most` of them."""
    rows, names = table.first_rows(column), table.levels[column]
    found: dict[str, int] = {}
    for at in np.argsort(rows):
        if rows[at] < len(table) and names[at] in wanted:
            found.setdefault(names[at], int(rows[at]))
        if len(found) == most:
            break
    return found
