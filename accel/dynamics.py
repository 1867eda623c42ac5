"""The mirror of `refimpl.dynamics`."""

from functools import singledispatch
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax

from accel.linalg import identity_like, product
from accel.model.arrays import JAX
from refimpl.dynamics import Dynamics, Forgetting, LinearDynamics, RandomWalk
from refimpl.gaussian import Belief, Linearisation
from refimpl.model.arrays import Array, Matrix, as_array, as_matrix
from refimpl.model.constants import GAP_BITS
from refimpl.model.rows import Rows

# Plain numbers, by which a random walk is still known for one when all its arrays are traced.
_ONE, _ZERO = cast(Array, 1.0), cast(Array, 0.0)
_Step = tuple[Matrix, Matrix]  # a slope and a noise


@singledispatch
def transition(dynamics: Dynamics, row: Rows, prior: Belief) -> Linearisation:
    """`Dynamics.transition`, over the time `row.gaps`. `Static` weights never come here."""
    raise NotImplementedError(type(dynamics))


@transition.register
def _walk(dynamics: RandomWalk, row: Rows, prior: Belief) -> Linearisation:
    covariance = as_array(dynamics.covariance) if row.noise is None else row.noise
    return random_walk(row.gaps * covariance)


@transition.register
def _forget(dynamics: Forgetting, row: Rows, prior: Belief) -> Linearisation:
    slope = jnp.exp(row.gaps * jnp.log(dynamics.retention) / 2)
    return Linearisation(slope, (1 - slope) * prior.mean, (1 - slope**2) * prior.covariance)


@transition.register
def _multiply(dynamics: LinearDynamics, row: Rows, prior: Belief) -> Linearisation:
    covariance = as_array(dynamics.covariance) if row.noise is None else row.noise
    step = dynamics.matrix, as_matrix(JAX, covariance)
    slope, noise = lax.cond(row.gaps == 1, lambda: step, lambda: _repeated(step, row.gaps))
    return Linearisation(slope, _ZERO, noise)


def random_walk(noise: Array) -> Linearisation:
    """The transition that only adds `noise`, a matrix or its diagonal."""
    return Linearisation(_ONE, _ZERO, noise)


def _repeated(step: _Step, count: Array) -> _Step:
    """`count` steps as one, from the powers of two that make it up."""

    def use_bit(state: tuple[_Step, _Step, Array]) -> tuple[_Step, _Step, Array]:
        total, power, left = state
        total = lax.cond(left % 2 == 1, lambda: _then(total, power), lambda: total)
        return total, _then(power, power), jnp.floor(left / 2)

    # Checkpointed so that a gradient stores one step for each row, not every power of it.
    @jax.checkpoint
    def repeat(step: _Step) -> _Step:
        nothing = identity_like(step[1]), jnp.zeros_like(step[1])
        return lax.fori_loop(
            0,
            GAP_BITS,
            lambda _, state: lax.cond(state[2] > 0, use_bit, lambda same: same, state),
            (nothing, step, count),
        )[0]

    return repeat(step)


def _then(first: _Step, second: _Step) -> _Step:
    slope, noise = second
    return product(slope, first[0]), product(product(slope, first[1]), slope.T) + noise
