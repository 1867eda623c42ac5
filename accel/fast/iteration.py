"""A loop that stops when it has converged, and still has a gradient."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import lax

from refimpl.model.arrays import Array, Flags

Fixed = TypeVar("Fixed")
State = TypeVar("State")


def iterate(
    step: Callable[[Fixed, State], State],
    unfinished: Callable[[Fixed, State], Flags],
    limit: int,
    fixed: Fixed,
    state: State,
) -> State:
    """Repeat `state = step(fixed, state)` while `unfinished(fixed, state)`, which `limit` bounds.

    Reverse mode cannot pass through a while loop, so derivatives take a scan of `limit` steps
    that skips those not needed. All that is traced must come in through `fixed` and `state`.
    """

    def bounded(fixed: Fixed, state: State) -> State:
        @jax.checkpoint
        def maybe(index: Array, state: State) -> State:
            # A start that is already right still needs two steps to gain its derivatives.
            wanted = unfinished(fixed, state) | (index < 2)
            return lax.cond(wanted, lambda: step(fixed, state), lambda: state)

        return lax.fori_loop(0, limit, maybe, state)

    @jax.custom_jvp
    def loop(fixed: Fixed, state: State) -> State:
        return lax.while_loop(lambda s: unfinished(fixed, s), lambda s: step(fixed, s), state)

    loop.defjvp(lambda values, tangents: jax.jvp(bounded, values, tangents))
    return loop(fixed, state)
