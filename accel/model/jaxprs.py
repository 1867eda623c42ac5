"""JAX's traced programs, read and run by way of its internals, on the releases that were tested."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_jaxpr
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from refimpl.model.arrays import Array


def evaluate(closed: ClosedJaxpr, constants: list[Array], arguments: tuple) -> Array:
    """The one result of a program, with these constants in place of its own."""
    return eval_jaxpr(closed.jaxpr, constants, *jax.tree.leaves(arguments))[0]


def text_of(closed: ClosedJaxpr, with_constants: bool = True) -> str:
    """Text that is the same for two programs only if they compute the same."""
    return "|".join(_words(closed) if with_constants else _program_words(closed.jaxpr))


def _words(part: object) -> Iterator[str]:
    """All that decides what a part of a program computes, without the names of its variables."""
    if hasattr(part, "eqns"):
        yield from _words(list(getattr(part, "consts", ())))
        yield from _program_words(cast(Jaxpr, getattr(part, "jaxpr", None) or part))
    elif isinstance(part, jax.Array) and jnp.issubdtype(part.dtype, jax.dtypes.prng_key):
        yield from _words(jax.random.key_data(part))
    elif hasattr(part, "__array__") and not isinstance(part, type):
        array = np.asarray(part)
        yield f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
    elif type(part) in (list, tuple):
        for entry in part:  # type: ignore[attr-defined]
            yield from _words(entry)
        yield ")"
    else:
        yield repr(part)


def _program_words(program: Jaxpr) -> Iterator[str]:
    numbers: dict[object, int] = {}

    def variables(atoms: Collection) -> Iterator[str]:
        for atom in atoms:
            yield str(atom.aval)
            if isinstance(atom, Literal):
                yield from _words(atom.val)
            else:
                yield str(numbers.setdefault(atom, len(numbers)))

    yield from variables([*program.constvars, *program.invars])
    for equation in program.eqns:
        yield equation.primitive.name
        yield from variables([*equation.invars, *equation.outvars])
        yield from _words(list(_parameters(equation).items()))
    yield from variables(program.outvars)


def _parameters(equation: JaxprEqn) -> Mapping[str, object]:
    if not equation.primitive.name.startswith("custom_"):
        return equation.params
    # A custom derivative is wrapped anew at each trace, so it is known by where it was written.
    return {
        name: getattr(getattr(value, "debug_info", None), "func_src_info", None)
        if callable(value) or hasattr(value, "call_wrapped")
        else value
        for name, value in equation.params.items()
    }
