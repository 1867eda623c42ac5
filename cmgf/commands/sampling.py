"""A random sample of a table's rows, of bounded size, from one reading of each of its parts."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from cmgf.arrays import Vector
from cmgf.commands.cursor import as_numbers
from cmgf.tables.chunks import Chunk
from cmgf.tables.schema import Schema
from cmgf.tables.table import Table

ROWS = 1000
_TAIL = 5  # values


class Sample(NamedTuple):
    """Every row draws a random key, and these are the `values` of the rows with the least."""

    values: Chunk
    keys: Vector


def draw(schema: Schema, table: Table, seed: int = 0) -> Sample | None:
    """A sample of the rows that have a target and some weight, if there are any.

    Of a pipe that cannot be read again, it is a sample of the first part.
    """
    random, positions = np.random.default_rng(seed), schema.positions(table)
    sample: Sample | None = None
    for cells in table.ahead() if table.rereadable else table.head:
        keys = random.random(len(cells.rows))
        wanted = keys < (sample.keys.max() if sample and len(sample.keys) == ROWS else 1)
        if not wanted.any():
            continue
        values = schema.read(cells.part(wanted), positions)
        usable = values.columns[0].is_valid().to_numpy(zero_copy_only=False)
        usable = usable & (_weights(schema, values) > 0)
        if usable.any():
            sample = merged(sample, Sample(values.part(usable), keys[wanted][usable]))
    return sample


def merged(first: Sample | None, second: Sample | None) -> Sample | None:
    """The sample of all the rows that these two were drawn from."""
    both = first or second
    if first and second:
        both = Sample(first.values.joined(second.values), np.append(first.keys, second.keys))
    if both is None:
        return None
    least = np.argsort(both.keys)[:ROWS]
    return Sample(_taken(both.values, least), both.keys[least])


def shuffled(schema: Schema, values: Chunk) -> Chunk:
    """The rows in a random order, each about as often as its weight says."""
    # Sorted first, so that the order of a short file does not matter.
    pairs = zip(schema.columns, values.columns, strict=True)
    rows = np.lexsort([as_numbers(cells) for c, cells in pairs if c.role != "sample_weight"])
    totals = np.cumsum(_weights(schema, values)[rows])
    count = int(np.clip(totals[-1], len(rows), ROWS))
    rows = rows[np.searchsorted(totals, (np.arange(count) + 0.5) * totals[-1] / count)]
    return _taken(values, np.random.default_rng(0).permutation(rows))


def beyond(schema: Schema, values: Chunk) -> Chunk | None:
    """The rows at each end of each numeric column, with that cell moved out by its tail's length.

    A longer table is likely to have such rows. A column of two values has no tail.
    """
    moves: list[tuple[int, int, float]] = []
    for j, column in enumerate(schema.columns):
        if column.role == "X" and column.form:
            cells = values.columns[j].to_numpy(zero_copy_only=False)
            ordered = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
            if len(ordered) > _TAIL and len(np.unique(cells[ordered])) > 2:
                for inward in (ordered, ordered[::-1]):
                    moves.append((j, inward[0], 2 * cells[inward[0]] - cells[inward[_TAIL]]))
    if not moves:
        return None
    places, rows, moved = map(np.array, zip(*moves, strict=True))
    probes = _taken(values, rows)
    for j in set(places.tolist()):
        probes.columns[j] = pc.if_else(places == j, moved, probes.columns[j])
    return probes


def _taken(values: Chunk, rows: np.ndarray) -> Chunk:
    return Chunk([column.take(rows) for column in values.columns], values.rows[rows])


def _weights(schema: Schema, values: Chunk) -> Vector:
    if column := schema.column("sample_weight"):
        return values.columns[schema.columns.index(column)].to_numpy(zero_copy_only=False)
    return np.ones(len(values.rows))
