"""An event is a batch of one row. These put its options in place, and call the same loops.

`x` is the address of the event if that is a dict, and 0 if the reader's cells hold it already.
"""

import math

from cmgf.kernel.dicts import read_dict
from cmgf.kernel.layout import ABSORB, SCORE, WATCH, Events
from cmgf.kernel.native import call


def predict_event(
    events: Events, x: int, ignoring_others: int, offset: float, trials: float, gap: float
) -> float:
    """E[y] for the event, or NaN if it is declined. `events.foreseen` has the rest."""
    if x and not read_dict(events.reader, x, ignoring_others):
        return math.nan
    records, cells = events.foreseen, events.reader.cells
    records.offsets[0], records.trials[0], records.gaps[0] = offset, trials, gap
    mode = WATCH | events.horizon[0]
    if not call(events.filter_rows, events.model, cells, records, events.workspace, 0, 0, 1, mode):
        return math.nan
    if not events.expect_rows:
        return 0.0
    call(events.expect_rows, records, 0, 1, events.usual)
    return records.expected[0, 0]


def learn_event(
    events: Events,
    x: int,
    y: float,
    offset: float,
    weight: float,
    trials: float,
    gap: float,
    time: float,
) -> int:
    """Learn the event. Returns the room that is left, or -1 if it is declined."""
    if x and not read_dict(events.reader, x, 0):
        return -1
    cells, kept, records, t = events.reader.cells, events.cells, events.records, events.count[0]
    is_compressed = len(cells.starts) > 0
    first = kept.starts[t] if is_compressed else t * cells.width
    length = cells.starts[1] if is_compressed else cells.width
    if t >= events.room or first + length > len(kept.values):
        return -1
    for cell in range(length):
        kept.values[first + cell] = cells.values[cell]
    if is_compressed:
        kept.starts[t + 1] = first + length
        for cell in range(length):
            kept.columns[first + cell] = cells.columns[cell]
    records.y[t], records.offsets[t], records.weights[t] = y, offset, weight
    records.trials[t], records.gaps[t], events.times[t] = trials, gap, time
    model, work, mode = events.model, events.workspace, ABSORB | SCORE | WATCH
    if call(events.filter_rows, model, kept, records, work, events.match_rows, t, t + 1, mode) == t:
        return -1
    events.count[0] = t + 1
    return events.room - t - 1
