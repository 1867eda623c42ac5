"""A scan over a number of rows that is not known until it runs, whole or a piece at a time."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from accel.linalg import entry, with_entry
from accel.model.arrays import one_row
from refimpl.model.arrays import Array

Carry = TypeVar("Carry")
Item = TypeVar("Item")
Output = TypeVar("Output")
Step = Callable[[Carry, Item], tuple[Carry, Output]]


def counted_scan(
    step: Step[Carry, Item, Output], carry: Carry, rows: Item, count: int
) -> tuple[Carry, Output]:
    """`lax.scan` over the first `count` rows. The other outputs are zero."""
    return _visit(step, False, (carry, _blank_outputs(step, carry, rows)), rows, 0, count)


def scan_in_pieces(
    call: Callable[..., tuple[Carry, Output]],
    size: int,
    step: Step[Carry, Item, Output],
    carry: Carry,
    rows: Item,
    count: int,
    reverse: bool = False,
) -> tuple[Carry, Output]:
    """`counted_scan`, with the loop over each `size` rows run by `call(loop, *arguments)`."""
    last_start, pieces = _length(rows) - size, -(-count // size)

    def visit_piece(turn: int, state: tuple[Carry, Output]) -> tuple[Carry, Output]:
        carry, outputs = state
        first = size * (pieces - 1 - turn if reverse else turn)
        # The last piece overlaps the one before, so that all have one shape and one compilation.
        start = jnp.minimum(first, last_start)
        cut = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        paste = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        own_rows, own_outputs = jax.tree.map(cut, (rows, outputs))
        span = first - start, jnp.minimum(count - start, size)
        visit = partial(_visit, step, reverse)
        carry, own_outputs = call(visit, (carry, own_outputs), own_rows, *span)
        return carry, jax.tree.map(paste, outputs, own_outputs)

    return lax.fori_loop(0, pieces, visit_piece, (carry, _blank_outputs(step, carry, rows)))


def _visit(
    step: Step[Carry, Item, Output],
    reverse: bool,
    state: tuple[Carry, Output],
    rows: Item,
    start: int,
    stop: int,
) -> tuple[Carry, Output]:
    """The carry after the rows from `start` to `stop`, and the outputs with theirs filled in."""

    def visit_row(turn: Array, state: tuple[Carry, Output]) -> tuple[Carry, Output]:
        index = start + stop - 1 - turn if reverse else turn
        carry, outputs = step(state[0], jax.tree.map(lambda x: entry(x, index), rows))
        return carry, jax.tree.map(lambda x, new: with_entry(x, index, new), state[1], outputs)

    return lax.fori_loop(start, stop, visit_row, state)


def _blank_outputs(step: Step[Carry, Item, Output], carry: Carry, rows: Item) -> Output:
    shapes = jax.eval_shape(step, carry, one_row(rows))[1]
    return jax.tree.map(lambda x: jnp.zeros((_length(rows), *x.shape), x.dtype), shapes)


def _length(rows: object) -> int:
    return len(jax.tree.leaves(rows)[0])
