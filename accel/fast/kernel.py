"""Loops that XLA compiles for the CPU as one kernel.

XLA's CPU runtime dispatches each operation of a loop body on its own, which costs several times
the arithmetic of a filter step. `accel.fast.primitive` avoids that, by way of JAX's internals. So
it is imported only on the releases that it was tested on, and on any other these are plain loops.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
from jax import lax

from accel.fast import loops
from accel.model import releases

if releases.IS_TESTED:
    from accel.fast import primitive

Carry = TypeVar("Carry")
Item = TypeVar("Item")
Output = TypeVar("Output")


def scan(
    step: Callable[[Carry, Item], tuple[Carry, Output]],
    carry: Carry,
    rows: Item,
    reverse: bool = False,
    count: int | None = None,
) -> tuple[Carry, Output]:
    """`lax.scan` as one kernel.

    With a `count`, only that many rows are visited, so one compilation serves every length. The
    other outputs are zero, and the loop has no reverse-mode gradient.
    """
    if count is None:
        # For a gradient, running a step again is cheaper than storing all that it computed.
        step = jax.checkpoint(step, prevent_cse=False)
        return call(partial(lax.scan, step, reverse=reverse), carry, rows)
    step = jax.jit(step, inline=True)  # traced once, for the shapes and for the loop
    size = primitive.piece_size(step, carry, rows) if releases.IS_TESTED else None
    if size:
        return loops.scan_in_pieces(call, size, step, carry, rows, count)
    return call(partial(loops.counted_scan, step), carry, rows, count)


def map_rows(function: Callable[..., Output], *rows: object) -> Output:
    """`jax.vmap` for a function with branches, which on the CPU are taken one row at a time."""
    return jax.vmap(partial(call, function))(*rows)


def call(function: Callable[..., Output], *arguments: object) -> Output:
    """`function(*arguments)`, as one kernel if it can be."""
    if releases.IS_TESTED:
        return primitive.call(function, *arguments)
    # As the primitive does, this hands the function JAX's arrays in place of NumPy's.
    return jax.jit(function, inline=True)(*arguments)
