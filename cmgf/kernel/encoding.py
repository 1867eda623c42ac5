"""From a row of coded cells to its inputs."""

import math

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.layout import (
    CATEGORY,
    COUNT,
    MAGNITUDE,
    UNSEEN,
    Cells,
    Encoding,
    Workspace,
)
from cmgf.kernel.linalg import clear
from cmgf.kernel.native import inlined, jitable
from cmgf.limits import MAX_MAGNITUDE

REFUSED = -1
_SETTLED = 16  # the non-zeros after which a magnitude is frozen, so that its weight can converge


@inlined
def _list_entries(encoding: Encoding, cells: Cells, work: Workspace, t: int, watching: int) -> int:
    """List the place and the value of each of row t's terms in the workspace.

    Returns how many of its non-zero values have no term. A cell that is not allowed, or when
    `watching` one with no term, has the row `REFUSED`.
    """
    is_compressed, is_named = len(cells.starts) > 0, len(encoding.number_places) > 0
    first = cells.starts[t] if is_compressed else t * cells.width
    last = cells.starts[t + 1] if is_compressed else first + cells.width
    places, values, sources = work.places, work.values, work.sources
    if last - first >= len(places):
        return REFUSED
    places[0], values[0], sources[0] = 0, 1.0, UNSEEN
    count, unseen = encoding.has_intercept, 0
    for cell in range(first, last):
        column = cells.columns[cell] if is_compressed else cell - first
        value, source = cells.values[cell], cell
        if not 0 <= column < cells.width:
            return REFUSED
        place = encoding.number_places[column] if is_named else encoding.has_intercept + column
        if not abs(value) <= MAX_MAGNITUDE:
            if not (is_named and math.isnan(value)):
                return REFUSED
            place, value, source = encoding.missing_places[column], 1.0, UNSEEN
        elif place == CATEGORY:
            place, value, source = int(value), 1.0, UNSEEN
        if 0 <= place < encoding.size:
            places[count], values[count], sources[count] = place, value, source
            count += 1
        elif watching:
            return REFUSED
        elif value:
            unseen += 1
    work.lengths[0] = count
    return unseen


@inlined
def _standardised(encoding: Encoding, index: int, value: float) -> float:
    return (value - encoding.centres[index]) * encoding.inverses[index]


@jitable
def encode_dense(
    encoding: Encoding, cells: Cells, work: Workspace, t: int, watching: int, inputs: Vector
) -> int:
    """Write all of row t's inputs. Returns the terms that the model lacks, or `REFUSED`."""
    unseen = _list_entries(encoding, cells, work, t, watching)
    if unseen == REFUSED:
        return REFUSED
    clear(inputs)
    is_unusual = False
    for entry in range(work.lengths[0]):
        place, value = work.places[entry], work.values[entry]
        inputs[place] = _standardised(encoding, place, value)
        is_unusual |= abs(value - encoding.origins[place]) > encoding.limits[place]
    return REFUSED if watching and is_unusual else unseen


def design_rows(encoding: Encoding, cells: Cells, work: Workspace, start: int, stop: int) -> int:
    """Write the inputs of rows from `start` into `work.design`. Returns the row it stopped at."""
    for t in range(start, stop):
        if encode_dense(encoding, cells, work, t, 0, work.design[t - start]) == REFUSED:
            return t
    return stop


@jitable
def encode_sparse(
    encoding: Encoding, table: Matrix, cells: Cells, work: Workspace, t: int, watching: int
) -> int:
    """List row t's non-zero inputs. Returns the terms that the model lacks, or `REFUSED`.

    A value counts toward its own magnitude, so a column's first values are never wild ones.
    """
    unseen = _list_entries(encoding, cells, work, t, watching)
    if unseen == REFUSED:
        return REFUSED
    count = len(encoding.centred)
    for index in range(count):
        work.input_places[index] = encoding.centred[index]
        work.inputs[index] = _standardised(encoding, index, 0.0)
    for entry in range(work.lengths[0]):
        place, value = work.places[entry], work.values[entry]
        if not value:
            continue
        magnitude, seen = table[place, MAGNITUDE], table[place, COUNT]
        if seen < _SETTLED:
            magnitude += (abs(value) - magnitude) / (seen + 1)
        work.magnitudes[entry] = magnitude
        if encoding.divides:
            value = work.values[entry] = value / magnitude
        index = _index_of(encoding, place)
        if index == UNSEEN:
            work.input_places[count], work.inputs[count] = place, value
            count += 1
        else:
            work.inputs[index] = _standardised(encoding, index, value)
    work.lengths[1] = count
    return unseen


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
    for entry in range(work.lengths[0] if encoding.counts else 0):
        place, source = work.places[entry], work.sources[entry]
        if work.values[entry]:
            table[place, MAGNITUDE] = work.magnitudes[entry]
            table[place, COUNT] += 1
        if len(cells.scaled) and source != UNSEEN:
            cells.scaled[source] = work.values[entry]
