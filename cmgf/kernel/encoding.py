"""From a row of coded cells to its inputs."""

import math

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.layout import (
    CATEGORY,
    COUNT,
    GROUPED,
    MAGNITUDE,
    UNSEEN,
    Cells,
    Design,
    Encoding,
    SparseDesign,
    Workspace,
)
from cmgf.kernel.linalg import clear
from cmgf.kernel.native import inlined, jitable, prefetch, tail
from cmgf.kernel.wildness import trust_at
from cmgf.limits import MAX_MAGNITUDE

REFUSED = -4
_CELLS_AHEAD = 64
# A magnitude is the mean size of its first non-zeros. After those it takes a step toward any value
# that is far larger or smaller, and a value is wild from so many magnitudes up.
_SETTLED, _FAR, _STEP, _REACH = 16, 8.0, 2**0.25, 32.0
_trust_at = inlined(trust_at)


@inlined
def _span(cells: Cells, t: int) -> tuple[int, int]:
    """Where row t's cells start, and how many they are."""
    if len(cells.starts):
        return cells.starts[t], cells.starts[t + 1] - cells.starts[t]
    return t * cells.width, cells.width


@inlined
def _entry(encoding: Encoding, column: int, cell: float) -> tuple[int, float]:
    """The place that a cell gives a value to, and that value.

    The place is `UNSEEN` if the model lacks the term, and `REFUSED` if the cell is not allowed.
    """
    is_named = len(encoding.number_places) > 0
    if not abs(cell) <= MAX_MAGNITUDE:
        return encoding.missing_places[column] if is_named and math.isnan(cell) else REFUSED, 1.0
    if not is_named:
        return encoding.has_intercept + column, cell
    if encoding.number_places[column] != CATEGORY:
        return encoding.number_places[column], cell
    return int(cell) if 0 <= cell < encoding.size else UNSEEN, 1.0


@inlined
def _standardised(encoding: Encoding, index: int, value: float) -> float:
    return (value - encoding.centres[index]) * encoding.inverses[index]


@jitable
def encode_dense(
    encoding: Encoding, cells: Cells, t: int, watching: int, inputs: Vector
) -> tuple[float, float]:
    """Write all of row t's inputs. Returns its `Workspace.unseen`, and its trust.

    The first is `REFUSED` for a cell that is not allowed or, when `watching`, that is unusual.
    """
    row, unseen, is_unusual, furthest = tail(cells.values, t * cells.width), 0.0, False, 0.0
    clear(inputs)
    if encoding.has_intercept:
        inputs[0], is_unusual = 1.0, encoding.limits[0] < 1
    for column in range(cells.width):
        if column >= encoding.first_late:
            if math.isnan(row[column]):
                continue
            place = encoding.missing_places[column]
            if place >= 0:
                inputs[place] = 1.0
                is_unusual |= encoding.limits[place] < 1
        place, value = _entry(encoding, column, row[column])
        if place >= 0:
            inputs[place] = _standardised(encoding, place, value)
            distance = abs(value - encoding.origins[place])
            is_unusual |= distance > encoding.limits[place]
            reaches = distance * encoding.inverse_reaches[place]
            if reaches > 1:
                furthest = max(furthest, reaches)
                inputs[place] *= value != encoding.sentinels[place]
        elif place == GROUPED:
            continue
        elif place == REFUSED or watching:
            return REFUSED, 1.0
        elif value:
            unseen += 1.0 if math.isnan(row[column]) else encoding.unseen[column]
    return REFUSED if watching and is_unusual else unseen, _trust_at(furthest)


def design_rows(encoding: Encoding, cells: Cells, design: Design) -> int:
    """Write the inputs of all the rows. Returns the first that is refused, or their number."""
    for t in range(len(design.inputs)):
        unseen, design.trusts[t] = encode_dense(encoding, cells, t, 0, design.inputs[t])
        if unseen == REFUSED:
            return t
    return len(design.inputs)


@jitable
def encode_sparse(
    encoding: Encoding, table: Matrix, cells: Cells, work: Workspace, t: int, watching: int
) -> int:
    """List row t's non-zero inputs in the workspace. Returns what `encode_dense` does first."""
    first, length = _span(cells, t)
    count, unseen = len(encoding.centred), 0
    if count + length + len(encoding.late_origins) >= len(work.places):
        return REFUSED
    for index in range(count):
        work.places[index], work.magnitudes[index] = encoding.centred[index], 0.0
        work.inputs[index] = _standardised(encoding, index, 0.0)
    work.trusts[0] = 1.0
    if encoding.has_intercept:
        count = _list_input(encoding, table, work, count, 0, 1.0)
    values, columns = tail(cells.values, first), tail(cells.columns, first)
    for cell in range(length):
        if cell + _CELLS_AHEAD < len(columns):
            # A million weights outgrow the cache, and waiting for each would be most of the cost.
            prefetch(table, encoding.has_intercept + columns[cell + _CELLS_AHEAD])
        column = columns[cell] if len(cells.starts) else cell
        if not 0 <= column < cells.width:
            return REFUSED
        is_late = column >= encoding.first_late
        if is_late and math.isnan(values[cell]):
            continue
        place, value = _entry(encoding, column, values[cell])
        if is_late and encoding.missing_places[column] >= 0:
            count = _list_input(encoding, table, work, count, encoding.missing_places[column], 1.0)
            value -= encoding.late_origins[column - encoding.first_late]
        if place >= 0 and value:
            count = _list_input(encoding, table, work, count, place, value)
        elif place == REFUSED or (place < 0 and watching):
            return REFUSED
        elif value:
            unseen += 1
    work.length[0] = count
    return unseen


def design_sparse_rows(
    encoding: Encoding, cells: Cells, design: SparseDesign, work: Workspace
) -> int:
    """`design_rows`, for a compact belief."""
    inputs = design.inputs
    for t in range(len(design.trusts)):
        if encode_sparse(encoding, design.table, cells, work, t, 0) == REFUSED:
            return t
        first, length = inputs.starts[t], work.length[0]
        for entry in range(length):
            inputs.columns[first + entry] = work.places[entry]
            inputs.values[first + entry] = work.inputs[entry]
        inputs.starts[t + 1], design.trusts[t] = first + length, work.trusts[0]
    return len(design.trusts)


@inlined
def _list_input(
    encoding: Encoding, table: Matrix, work: Workspace, count: int, place: int, value: float
) -> int:
    """Add an input to the `count` that are listed, and return how many there then are.

    A value counts toward its own magnitude, so a column's first values are never wild ones.
    """
    magnitude, seen = table[place, MAGNITUDE], table[place, COUNT]
    if seen < _SETTLED and (encoding.counts or not seen):
        magnitude += (abs(value) - magnitude) / (seen + 1)
    distance, growth = 0.0, 1.0
    if encoding.divides:
        value /= magnitude
        distance = abs(value) / _REACH
        if seen >= _SETTLED and not 1 / _FAR <= abs(value) <= _FAR:
            growth = _STEP if abs(value) > 1 else 1 / _STEP
    index = _index_of(encoding, place) if len(encoding.centred) else UNSEEN
    if index == UNSEEN:
        index, count = count, count + 1
    else:
        # The learner's upkeep follows the scale of a centred column.
        distance = abs(value - encoding.origins[index]) * encoding.inverse_reaches[index]
        value, growth = _standardised(encoding, index, value), 1.0
    if distance > 1:
        work.trusts[0] = min(work.trusts[0], _trust_at(distance))
    work.places[index], work.inputs[index] = place, value
    work.magnitudes[index], work.growths[index] = magnitude, growth
    return count


@inlined
def _index_of(encoding: Encoding, place: int) -> int:
    """Where a place is among the centred ones, by bisection."""
    low, high = 0, len(encoding.centred)
    while low < high:
        middle = (low + high) // 2
        if encoding.centred[middle] == place:
            return middle
        if encoding.centred[middle] < place:
            low = middle + 1
        else:
            high = middle
    return UNSEEN


@inlined
def count_entry(table: Matrix, work: Workspace, index: int) -> float:
    """Count a listed input toward its magnitude. Returns the factor by which that has followed."""
    place, magnitude = work.places[index], work.magnitudes[index]
    if not magnitude:
        return 1.0
    table[place, MAGNITUDE] = magnitude * work.growths[index]
    table[place, COUNT] += 1
    return work.growths[index]
