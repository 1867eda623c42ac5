"""The mirror of `refimpl.motion`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from accel.arrays import JAX
from accel.linalg import identity_like, product
from refimpl.model.arrays import Array
from refimpl.model.dynamics import GAP_BITS, Forgetting, RandomWalk
from refimpl.model.moments import Linearisation, as_matrix
from refimpl.model.rows import Rows
from refimpl.model.specs import GLM


def transition(model: GLM, row: Rows) -> Linearisation:
    """How the weights move in the time `row.gaps`. A random walk's diagonal stays a vector."""
    dynamics: Any = model.dynamics
    if isinstance(dynamics, Forgetting):
        slope, prior = jnp.exp(row.gaps * jnp.log(dynamics.retention) / 2), model.prior
        return Linearisation(slope, (1 - slope) * prior.mean, (1 - slope**2) * prior.covariance)
    noise = dynamics.covariance if row.noise is None else row.noise
    if isinstance(dynamics, RandomWalk):
        return Linearisation(1.0, 0.0, row.gaps * noise)
    step = dynamics.matrix, as_matrix(JAX, noise)
    slope, noise = lax.cond(row.gaps == 1, lambda: step, lambda: _repeated(step, row.gaps))
    return Linearisation(slope, 0.0, noise)


def _repeated(step: tuple[Array, Array], count: Array) -> tuple[Array, Array]:
    """`count` steps as one, from the powers of two that make it up."""

    def use_bit(state: Any) -> Any:
        total, power, left = state
        total = lax.cond(left % 2 == 1, lambda: _then(total, power), lambda: total)
        return total, _then(power, power), jnp.floor(left / 2)

    # Checkpointed so that a gradient stores one step for each row, not every power of it.
    @jax.checkpoint
    def repeat(step: tuple[Array, Array]) -> tuple[Array, Array]:
        nothing = identity_like(step[1]), jnp.zeros_like(step[1])
        return lax.fori_loop(
            0,
            GAP_BITS,
            lambda _, state: lax.cond(state[2] > 0, use_bit, lambda same: same, state),
            (nothing, step, count),
        )[0]

    return repeat(step)


def _then(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    slope, noise = second
    return product(slope, first[0]), product(product(slope, first[1]), slope.T) + noise
