"""A diagonal belief on sparse rows, at a cost that follows their entries and not their width.

Each weight's mean, variance and drift rate lie side by side in one table, so that an entry of a
row costs one visit to memory, and the table is updated in place. A weight's drift is added only
when a row names it: the table holds its variance less clock x rate. Rows go in chunks of one size.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike, NDArray

from accel import methods
from accel.beliefs import compact
from accel.fast import kernel
from accel.linalg import diagonal, entry, with_entry
from accel.model.settings import Settings
from accel.recording import row_record
from refimpl.beliefs.compact import DiagonalGaussian
from refimpl.gaussian import Predictor
from refimpl.model.arrays import Array
from refimpl.model.families.base import Family
from refimpl.model.records import Records, record_shapes
from refimpl.model.rows import Rows
from refimpl.models import GLM

State = TypeVar("State")
_State = tuple[Array, Array]  # the table and the clock
_CHUNK_ROWS, _CHUNK_ENTRIES = 2**12, 2**17


def forward(
    model: GLM, settings: Settings, belief: DiagonalGaussian, rows: Rows
) -> tuple[DiagonalGaussian, Records]:
    """The belief after rows whose inputs are a CSR matrix, and their records, in NumPy."""
    parts = [belief.mean, belief.diagonal, *([] if model.noise is None else [model.noise])]
    table = np.stack([np.asarray(x).reshape(model.integrated_size, -1).T for x in parts], axis=1)
    start = jnp.array(table), np.zeros((), rows.y.dtype)
    end, records = in_chunks(_absorb_chunk, start, model, settings, rows)
    table, clock = map(np.asarray, end)
    variances = table[:, 1] if model.noise is None else abs(table[:, 1] + clock * table[:, 2])
    return DiagonalGaussian(table[:, 0].T.ravel(), variances.T.ravel()), records


def in_chunks(
    absorb: Callable[..., tuple[State, Records]],
    state: State,
    model: GLM,
    settings: Settings,
    rows: Rows,
) -> tuple[State, Records]:
    """Feed sparse rows to a function like `_absorb_chunk`, and join its records."""
    inputs, labels, dtype = rows.compressed, rows.without_inputs(), rows.y.dtype
    shapes = record_shapes(model, settings.names, settings.evidence, rows)
    room = max(_CHUNK_ENTRIES, 1 << int(np.diff(inputs.indptr).max(initial=0)).bit_length())
    start = 0
    pieces: list[tuple[int, Records]] = []
    while start < len(rows):
        first = int(inputs.indptr[start])
        bounds = inputs.indptr[start : start + _CHUNK_ROWS + 1] - first
        count = int(np.searchsorted(bounds, room, side="right")) - 1
        entries = slice(first, first + int(bounds[count]))
        spans = _filled(
            np.column_stack([bounds[:count], bounds[1 : count + 1]]), _CHUNK_ROWS, np.int32
        )
        stored = (
            _filled(inputs.indices[entries], room, np.int32),
            _filled(inputs.data[entries], room, dtype),
        )
        chunk = labels[start : start + count].padded(np, _CHUNK_ROWS)
        state, piece = absorb(state, model.family, settings, (chunk, spans), stored, count)
        if pieces:  # so that only two chunks are ever in flight
            jax.block_until_ready(pieces[-1])
        pieces.append((count, piece))
        start += count

    records = {
        name: np.concatenate(
            [np.empty((0, *shape), dtype), *(np.asarray(p[name])[:n] for n, p in pieces)]
        )
        for name, shape in shapes.items()
    }
    return state, records


def _filled(array: NDArray[np.number], length: int, dtype: DTypeLike) -> Array:
    whole = np.zeros((length, *array.shape[1:]), dtype)
    whole[: len(array)] = array
    return whole


@partial(jax.jit, static_argnames="settings", donate_argnames="state")
def _absorb_chunk(
    state: _State,
    family: Family,
    settings: Settings,
    rows: tuple[Rows, Array],
    stored: tuple[Array, Array],
    count: int,
) -> tuple[_State, Records]:
    shape = family.predictor_shape

    def step(state: _State, item: tuple[Rows, Array]) -> tuple[_State, Records]:
        (table, clock), (row, span) = state, item
        clock += 0 if row.gaps is None else row.gaps

        def look_up(table: Array, at: Array) -> tuple[Array, ...]:
            column, x = (entry(array, at) for array in stored)
            cell = entry(table, column)
            return column, x, cell, cell[1] if row.gaps is None else cell[1] + clock * cell[2]

        def add(at: Array, sums: Array) -> Array:
            _, x, cell, current = look_up(table, at)
            return sums + jnp.stack([x * cell[0], x * x * current])

        mean, variances = lax.fori_loop(span[0], span[1], add, jnp.zeros_like(table[0, :2]))
        mean = mean.reshape(shape) + (0 if row.offsets is None else row.offsets)
        variance = (variances * np.eye(len(variances), dtype=mean.dtype)).reshape(shape * 2)
        predictor = Predictor(mean, variance)
        site, log_z = methods.site(settings, family, row, predictor)
        alpha, beta = compact.coefficients(site, predictor)

        def update(at: Array, table: Array) -> Array:
            column, x, cell, current = look_up(table, at)
            new = compact.floored(current - diagonal(beta) * (current * x) ** 2, current)
            rest = [new] if row.gaps is None else [new - clock * cell[2], cell[2]]
            return with_entry(table, column, jnp.stack([cell[0] + alpha * current * x, *rest]))

        table = lax.fori_loop(span[0], span[1], update, table)
        return (table, clock), row_record(predictor, site, log_z)

    return kernel.scan(step, state, rows, count=count)
