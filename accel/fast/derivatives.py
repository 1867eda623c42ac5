"""Functions whose derivatives are taken another way than by differentiating their code."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from refimpl.model.arrays import Array, Flags

Output = TypeVar("Output")
# Given a way to fill in the arguments, and their moving arrays and tangents, it gives a JVP.
_Rule = Callable[[Callable[[list[Array]], tuple], list[Array], list[Array]], tuple[Output, Output]]


def with_fallback(
    quick: Callable[..., Output],
    careful: Callable[..., Output],
    is_sound: Callable[..., Flags],
    *arguments: object,
) -> Output:
    """`quick(*arguments)` if `is_sound(that, *arguments)`, or else `careful(*arguments)`.

    It is for compiled code. Under vmap, every member takes the careful way if any needs it.
    """

    def run(*arguments: object) -> Output:
        result = quick(*arguments)
        sound = _every(is_sound(result, *arguments))
        return lax.cond(sound, lambda: result, lambda: careful(*arguments))

    def rule(filled: Callable, values: list[Array], tangents: list[Array]) -> tuple[Output, Output]:
        # The choice comes first here, since the NaN of a discarded result would spoil a gradient.
        frozen = lax.stop_gradient(filled(values))
        sound = _every(is_sound(quick(*frozen), *frozen))
        return jax.jvp(lambda x: lax.cond(sound, quick, careful, *filled(x)), [values], [tangents])

    return _with_rule(run, rule, arguments)


def in_forward_mode(function: Callable[..., Array], *arguments: object) -> Array:
    """A scalar function whose gradient is found one variable at a time.

    Where a function discards a NaN, as `nansum` does, reverse mode multiplies it by zero instead.
    """

    def rule(filled: Callable, values: list[Array], tangents: list[Array]) -> tuple[Array, Array]:
        point, unravel = ravel_pytree(values)

        def slope(index: Array) -> Array:
            axis = (jnp.arange(len(point)) == index).astype(point.dtype)
            return jax.jvp(lambda x: function(*filled(unravel(x))), [point], [axis])[1]

        value, gradient = function(*filled(values)), lax.map(slope, jnp.arange(len(point)))
        return value, jnp.sum(gradient * ravel_pytree(tangents)[0]).astype(value.dtype)

    return _with_rule(function, rule, arguments)


def _with_rule(function: Callable[..., Output], rule: _Rule[Output], arguments: tuple) -> Output:
    """`function(*arguments)`, whose JVP `rule` sees only the arrays that are differentiated."""
    leaves, structure = jax.tree.flatten(arguments)

    @jax.custom_jvp
    def run(*leaves: Array) -> Output:
        return function(*jax.tree.unflatten(structure, leaves))

    def jvp(leaves: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Output, Output]:
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def filled(values: list[Array]) -> tuple:
            given = dict(enumerate(leaves)) | dict(zip(moving, values, strict=True))
            return jax.tree.unflatten(structure, given.values())

        return rule(filled, [leaves[i] for i in moving], [tangents[i] for i in moving])

    run.defjvp(jvp, symbolic_zeros=True)
    return run(*leaves)


@jax.custom_batching.custom_vmap
def _every(flag: Flags) -> Flags:
    """The flag. Under vmap, whether it holds for all, so that a branch on it stays a branch."""
    return flag


@_every.def_vmap
def _every_member(size: int, is_batched: list[bool], flags: Flags) -> tuple[Flags, bool]:
    return _every(jnp.all(flags)), False
