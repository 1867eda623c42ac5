"""From a row of coded cells to its inputs."""

import math

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.layout import (
    CATEGORY,
    COUNT,
    MAGNITUDE,
    UNSEEN,
    Cells,
    Design,
    Encoding,
    Workspace,
)
from cmgf.kernel.linalg import clear
from cmgf.kernel.native import inlined, jitable, prefetch, tail
from cmgf.limits import MAX_MAGNITUDE

REFUSED = -3
_CELLS_AHEAD = 64
_SETTLED = 16  # the non-zeros after which a magnitude is frozen, so that its weight can converge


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
def encode_dense(encoding: Encoding, cells: Cells, t: int, watching: int, inputs: Vector) -> int:
    """Write all of row t's inputs. Returns how many of its non-zero values have no term.

    The row is `REFUSED` for a cell that is not allowed or, when `watching`, that is unusual.
    """
    row, unseen, is_unusual = tail(cells.values, t * cells.width), 0, False
    clear(inputs)
    if encoding.has_intercept:
        inputs[0], is_unusual = 1.0, encoding.limits[0] < 1
    for column in range(cells.width):
        place, value = _entry(encoding, column, row[column])
        if place >= 0:
            inputs[place] = _standardised(encoding, place, value)
            is_unusual |= abs(value - encoding.origins[place]) > encoding.limits[place]
        elif place == REFUSED or watching:
            return REFUSED
        elif value:
            unseen += 1
    return REFUSED if watching and is_unusual else unseen


def design_rows(encoding: Encoding, cells: Cells, design: Design) -> int:
    """Write the inputs of all the rows. Returns the first that is refused, or their number."""
    for t in range(len(design.inputs)):
        if encode_dense(encoding, cells, t, 0, design.inputs[t]) == REFUSED:
            return t
    return len(design.inputs)


@jitable
def encode_sparse(
    encoding: Encoding, table: Matrix, cells: Cells, work: Workspace, t: int, watching: int
) -> int:
    """List row t's non-zero inputs in the workspace. The result is that of `encode_dense`."""
    first, length = _span(cells, t)
    count, unseen = len(encoding.centred), 0
    if count + length >= len(work.places):
        return REFUSED
    for index in range(count):
        work.places[index], work.magnitudes[index] = encoding.centred[index], 0.0
        work.inputs[index] = _standardised(encoding, index, 0.0)
    if encoding.has_intercept:
        count = _list_input(encoding, table, work, count, 0, 1.0, UNSEEN)
    values, columns = tail(cells.values, first), tail(cells.columns, first)
    for cell in range(length):
        if cell + _CELLS_AHEAD < len(columns):
            # A million weights outgrow the cache, and waiting for each would be most of the cost.
            prefetch(table, encoding.has_intercept + columns[cell + _CELLS_AHEAD])
        column = columns[cell] if len(cells.starts) else cell
        if not 0 <= column < cells.width:
            return REFUSED
        place, value = _entry(encoding, column, values[cell])
        if place >= 0 and value:
            # An indicator's cell is not its value, and has to stay as it is.
            source = first + cell if value == values[cell] else UNSEEN
            count = _list_input(encoding, table, work, count, place, value, source)
        elif place == REFUSED or (place < 0 and watching):
            return REFUSED
        elif value:
            unseen += 1
    work.length[0] = count
    return unseen


@inlined
def _list_input(
    encoding: Encoding,
    table: Matrix,
    work: Workspace,
    count: int,
    place: int,
    value: float,
    source: int,
) -> int:
    """Add an input to the `count` that are listed, and return how many there then are.

    A value counts toward its own magnitude, so a column's first values are never wild ones.
    """
    magnitude, seen = table[place, MAGNITUDE], table[place, COUNT]
    if seen < _SETTLED:
        magnitude += (abs(value) - magnitude) / (seen + 1)
    if encoding.divides:
        value /= magnitude
    index = _index_of(encoding, place) if len(encoding.centred) else UNSEEN
    if index == UNSEEN:
        index, count = count, count + 1
    else:
        value = _standardised(encoding, index, value)
    work.places[index], work.inputs[index] = place, value
    work.magnitudes[index], work.sources[index] = magnitude, source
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
def count_entries(encoding: Encoding, table: Matrix, cells: Cells, work: Workspace) -> None:
    """Let the row that `encode_sparse` last listed count toward its magnitudes."""
    for index in range(work.length[0] if encoding.counts else 0):
        place, magnitude = work.places[index], work.magnitudes[index]
        if magnitude:
            table[place, MAGNITUDE] = magnitude
            table[place, COUNT] += 1
            if len(cells.scaled) and encoding.divides and work.sources[index] != UNSEEN:
                cells.scaled[work.sources[index]] /= magnitude
