"""A static grouped belief on sparse rows, at a cost that does not grow with the number of levels.

Every row moves every level's marginal mean. But given the ordinary weights, only the levels that it
names learn anything. So a table holds, for each weight, its mean given that the ordinary weights
are where they started, its variance given them, and its slopes on them. An ordinary weight is an
entry too, with no variance and a slope of 1 on itself, so a row's entries are all treated alike.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from accel import gaussian, methods
from accel.fast import kernel, loops, sparse
from accel.linalg import entry, outer, with_entry
from accel.model.settings import Settings
from accel.recording import row_record
from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.gaussian import Predictor
from refimpl.model.arrays import Array, Matrix, Vector
from refimpl.model.families.base import Family
from refimpl.model.records import Records
from refimpl.model.rows import Rows
from refimpl.models import GLM

# A kernel copies the table once for each chunk. Past this size that costs more than a plain loop.
_MOST_COPIED = 2**21


class _State(NamedTuple):
    table: Matrix  # (d + L, 2 + d)
    moved: Vector  # how far the ordinary weights' mean is from its start
    ordinary: Matrix


def forward(
    model: GLM, settings: Settings, belief: GroupedGaussian, rows: Rows
) -> tuple[GroupedGaussian, Records]:
    """The belief after rows whose inputs are a CSR matrix, and their records, in NumPy."""
    size, dtype = len(belief.ordinary), rows.y.dtype
    slopes = np.vstack([np.eye(size, dtype=dtype), belief.couplings])
    table = np.column_stack([belief.mean, np.pad(belief.diagonal, (size, 0)), slopes])
    start = _State(jnp.array(table), jnp.zeros(size, dtype), jnp.array(belief.ordinary))
    end, records = sparse.in_chunks(_absorb_chunk, start, model, settings, rows)
    table, moved, ordinary = map(np.asarray, end)
    mean = table[:, 0] + table[:, 2:] @ moved
    return GroupedGaussian(mean, ordinary, table[size:, 1], table[size:, 2:]), records


@partial(jax.jit, static_argnames="settings", donate_argnames="state")
def _absorb_chunk(
    state: _State,
    family: Family,
    settings: Settings,
    rows: tuple[Rows, Array],
    stored: tuple[Array, Array],
    count: int,
) -> tuple[_State, Records]:
    def step(state: _State, item: tuple[Rows, Array]) -> tuple[_State, Records]:
        (table, moved, ordinary), (row, span) = state, item
        is_variance = np.arange(table.shape[1]) == 1

        def add(at: Array, sums: Array) -> Array:
            column, x = (entry(array, at) for array in stored)
            return sums + entry(table, column) * jnp.where(is_variance, x * x, x)

        sums = lax.fori_loop(span[0], span[1], add, jnp.zeros_like(table[0]))
        own_mean = sums[0] + (0 if row.offsets is None else row.offsets)
        own_variance, z = sums[1], sums[2:]
        cross = jnp.sum(z[:, None] * ordinary, axis=0)
        variance = jnp.maximum(jnp.sum(z * cross), 0) + own_variance
        predictor = Predictor(own_mean + jnp.sum(z * moved), variance)
        site, log_z = methods.site(settings, family, row, predictor)
        alpha, beta, _, _ = gaussian.coefficients(site, predictor)
        own = gaussian.coefficients(site, Predictor(own_mean, own_variance))
        change = jnp.concatenate([own.alpha[None], jnp.zeros(1, z.dtype), -own.beta * z])

        def update(at: Array, table: Array) -> Array:
            column, x = (entry(array, at) for array in stored)
            cell = entry(table, column)
            rest = jnp.maximum(own_variance - cell[1] * (x * x), 0)
            shrunk = cell[1] * (1 + site.precision * rest) / own.spread
            new = jnp.where(is_variance, shrunk, cell + cell[1] * x * change)
            return with_entry(table, column, new)

        table = lax.fori_loop(span[0], span[1], update, table)
        state = _State(table, moved + alpha * cross, ordinary - beta * outer(cross, cross))
        return state, row_record(predictor, site, log_z)

    if state.table.size > _MOST_COPIED:
        return loops.counted_scan(step, state, rows, count)
    return kernel.scan(step, state, rows, count=count)
