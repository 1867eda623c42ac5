"""Long scans, cut into pieces that XLA will still compile as one kernel.

From jaxlib 0.12.2, XLA declines to make a kernel of a loop in which two operations that could run
side by side each touch 256 KiB. It counts the whole of an array from which a step takes one row.
So there a plain loop copies out a piece of the rows at a time, and the kernel loops over that.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
from jax import lax
from jax.extend import core

from accel.fast import loops
from accel.model import releases
from accel.model.arrays import one_row
from refimpl.model.arrays import Array

# An operation that updates an array in place is charged for it twice, and has other operands.
_PIECE_BYTES = 96 * 1024


def piece_size(carry: object, row: object, output: object) -> int | None:
    """How many rows of a scan one kernel can hold, or None if cutting it would not help."""
    if not releases.LIMITS_KERNELS or max(_bytes(carry), _bytes((row, output))) > _PIECE_BYTES:
        return None
    return _PIECE_BYTES // max(_bytes((row, output)), 1)


def are_needed(program: core.Jaxpr) -> bool:
    """Whether a program holds a scan that is too long for one kernel."""
    return releases.LIMITS_KERNELS and any(
        _is_long_scan(equation) or any(map(are_needed, core.jaxprs_in_params(equation.params)))
        for equation in program.eqns
    )


def evaluate(whole: Callable, program: core.Jaxpr, *operands: Array) -> list[Array]:
    """A program's outputs, with each piece of its scans run by `whole(function, *arguments)`."""
    values = dict(zip(program.invars, operands, strict=True))

    def read(atom: core.Var | core.Literal) -> Array:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in program.eqns:
        primitive, inputs = equation.primitive, list(map(read, equation.invars))
        if primitive.name == "scan":
            outputs = _scan(whole, equation, inputs)
        else:
            outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
        values.update(zip(equation.outvars, jax.tree.leaves(outputs), strict=True))
    return list(map(read, program.outvars))


def _scan(whole: Callable, equation: core.JaxprEqn, inputs: list[Array]) -> list[Array]:
    """A scan's outputs. If its step has a long scan of its own, that is the one to cut."""
    body, length, reverse = (equation.params[name] for name in ("jaxpr", "length", "reverse"))
    fixed, carry, rows = map(list, equation.params["ft_in"].update(inputs).unpack())
    is_nested = are_needed(body)
    run = partial(evaluate, whole, body) if is_nested else core.jaxpr_as_fun(body)

    def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        outputs = run(*fixed, *carry, *row)
        return outputs[: len(carry)], outputs[len(carry) :]

    plain = partial(lax.scan, step, length=length, reverse=reverse)
    size = piece_size(carry, one_row(rows), body.out_avals[len(carry) :])
    if is_nested:
        carry, outputs = plain(carry, rows)
    elif rows and size and size < length:
        carry, outputs = loops.scan_in_pieces(whole, size, step, carry, rows, length, reverse)
    else:
        carry, outputs = whole(plain, carry, rows)
    return [*carry, *outputs]


def _is_long_scan(equation: core.JaxprEqn) -> bool:
    if equation.primitive.name != "scan":
        return False
    _, carry, rows = map(list, equation.params["ft_in"].update(equation.invars).unpack())
    return _bytes([var.aval for var in (*rows, *equation.outvars[len(carry) :])]) > _PIECE_BYTES


def _bytes(tree: object) -> int:
    types = (x if hasattr(x, "dtype") else jax.typeof(x) for x in jax.tree.leaves(tree))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in types)
