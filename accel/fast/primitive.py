"""The JAX primitive behind `accel.fast.kernel`. It needs one of `accel.model.releases`.

An experimental attribute makes XLA compile a call whole, but compilation then fails on matrix
products, long reductions and library calls. So this primitive sets the attribute only when its
final program, after vmap and grad have rewritten it, holds nothing but operations that are known
to compile.

Setting the environment variable CMGF_PLAIN_LOOPS=1 turns the attribute off.
"""

import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.extend import core
from jax.extend.mlir.dialects import chlo
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import AbstractMesh, Mesh

from accel.fast import loops, pieces
from accel.fast.fusible import branches, fits, is_thin_product
from accel.linalg import outer
from accel.model.arrays import one_row
from refimpl.model.arrays import Array

Item = TypeVar("Item")
Output = TypeVar("Output")

_TOGETHER = 8  # members of a batch that run side by side


def call(function: Callable[..., Output], *arguments: object) -> Output:
    """`function(*arguments)`, traced and bound to the primitive."""
    return _staged(_bind, function, *arguments)


def piece_size(step: loops.Step, carry: object, rows: object) -> int | None:
    """How many rows of a counted scan to give each kernel, or None for all of them."""
    row = one_row(rows)
    closed, (_, output) = jax.make_jaxpr(step, return_shape=True)(carry, row)
    size = pieces.piece_size(carry, row, output)
    is_long = size and size < len(jax.tree.leaves(rows)[0])
    return size if is_long and _is_wanted(closed.jaxpr) else None


def _staged(run: Callable, function: Callable[..., Output], *arguments: object) -> Output:
    """`function(*arguments)`, by `run(*operands, program=...)`."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    jaxpr = closed.jaxpr
    # What the function closed over becomes an operand, to be batched and differentiated.
    program = jaxpr.replace(
        constvars=[],
        invars=[*jaxpr.constvars, *jaxpr.invars],
        debug_info=jaxpr.debug_info._replace(arg_names=None),
    )
    outputs = run(*closed.consts, *jax.tree.leaves(arguments), program=program)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _bind(*operands: Array, program: core.Jaxpr) -> list[Array]:
    # Members of a batch that lie on several devices must run side by side, and not in one loop.
    if any(_is_shared_out(jax.typeof(operand).sharding.mesh) for operand in operands):
        return _evaluate(*operands, program=program)
    return _kernel.bind(*operands, program=program)


def _is_shared_out(mesh: Mesh | AbstractMesh) -> bool:
    """Whether XLA divides the work among devices. Under `shard_map`, the caller has done so."""
    return mesh.size > 1 and not mesh.are_all_axes_manual


def _evaluate(*operands: Array, program: core.Jaxpr) -> list[Array]:
    return jax.core.eval_jaxpr(program, [], *operands)


def _is_wanted(program: core.Jaxpr) -> bool:
    return not os.environ.get("CMGF_PLAIN_LOOPS") and fits(program)


def _evaluate_whole(*operands: Array, program: core.Jaxpr) -> list[Array]:
    """The program under the attribute, inside a condition that always holds.

    Outside a condition, XLA would split large operations among threads, which a kernel cannot
    start. And it aborts on a kernel with an unused parameter, so the branch not taken reads every
    operand, and a barrier stops constants from being folded in.
    """
    filled = [operand.size > 0 for operand in operands]
    empty = [None if x.size else np.zeros(x.shape, x.dtype) for x in operands]
    run = _with_rest(partial(_evaluate, program=program), empty, filled)
    shapes = _output_types(program)

    def touch(values: list[Array]) -> list[Array]:
        firsts = [lax.slice(x, (0,) * x.ndim, (1,) * x.ndim).reshape(()) for x in values]
        total = sum(x.astype(np.float32) for x in firsts)
        return [lax.full(shape.shape, total, shape.dtype) for shape in shapes]

    @xla_metadata_call(xla_cpu_small_call="true", inlineable="false")
    def guarded(always: Array, values: list[Array]) -> list[Array]:
        return lax.cond(always, run, touch, values)

    return guarded(*lax.optimization_barrier((np.True_, _chosen(operands, filled))))


def _lower_for_cpu(
    context: mlir.LoweringRuleContext, *operands: object, program: core.Jaxpr
) -> Sequence:
    """XLA shares a program among devices by adding communication, which a kernel cannot hold."""
    is_partitioned = _is_partitioned(context.module_context.axis_context)
    if is_partitioned or not _is_wanted(program):
        return mlir.lower_fun(_evaluate)(context, *operands, program=program)
    if pieces.are_needed(program):
        evaluate = partial(pieces.evaluate, partial(_staged, _evaluate_whole), program)
    else:
        evaluate = partial(_evaluate_whole, program=program)
    return mlir.lower_fun(evaluate)(_with_inline_calls(context), *operands)


def _is_partitioned(axes: mlir.ShardingContext | mlir.SPMDAxisContext) -> bool:
    if isinstance(axes, mlir.SPMDAxisContext):
        return axes.manual_axes != set(axes.mesh.axis_names)
    return axes.num_devices > 1


def _with_inline_calls(context: mlir.LoweringRuleContext) -> mlir.LoweringRuleContext:
    """Has XLA expand the gamma functions and thin products, for which it might call a library."""

    def lower_product(
        inner: mlir.LoweringRuleContext, *operands: object, **params: object
    ) -> Sequence:
        shapes = [cast(ShapedArray, operand).shape for operand in inner.avals_in]
        axes = cast(tuple, params["dimension_numbers"])
        if is_thin_product(shapes, axes):
            dtype = cast(ShapedArray, inner.avals_out[0]).dtype
            written_out = partial(_sum_of_outer_products, axes, dtype)
            return mlir.lower_fun(written_out, multiple_results=False)(inner, *operands)
        usual = mlir.lower_fun(partial(lax.dot_general_p.bind, **params), multiple_results=False)
        return usual(inner.replace(module_context=context.module_context), *operands)

    rules: tuple = (
        (lax.dot_general_p, lower_product),
        (lax.lgamma_p, lambda _, x: [chlo.lgamma(x)]),
        (lax.digamma_p, lambda _, x: [chlo.digamma(x)]),
    )
    module = context.module_context
    module = module.replace(
        lowering_parameters=replace(module.lowering_parameters, override_lowering_rules=rules),
        # What was lowered outside the kernel may hold those calls.
        lowering_cache={},
        cached_primitive_lowerings={},
    )
    return context.replace(module_context=module)


def _sum_of_outer_products(axes: tuple, dtype: np.dtype, left: Array, right: Array) -> Array:
    (left_axis,), (right_axis,) = axes[0]
    columns, rows = jnp.unstack(left, axis=left_axis), jnp.unstack(right, axis=right_axis)
    terms = (outer(*pair).astype(dtype) for pair in zip(columns, rows, strict=True))
    return reduce(operator.add, terms)


def _prune(used: list[bool], *rest: object) -> tuple[list[bool], core.JaxprEqn | None]:
    """Drop the outputs that nobody reads, and the work behind them."""
    equation = cast(core.JaxprEqn, rest[-1])  # later releases pass another argument before it
    if not any(used) and not equation.effects:
        return [False] * len(equation.invars), None
    program, needed = partial_eval.dce_jaxpr(equation.params["program"], used)
    return needed, equation.replace(
        invars=_chosen(equation.invars, needed),
        outvars=_chosen(equation.outvars, used),
        params={"program": program},
    )


def _batch(
    operands: list[Array], axes: list[int | None], *, program: core.Jaxpr
) -> tuple[list[Array], list[int]]:
    function = partial(_evaluate, program=program)
    if jax.default_backend() != "cpu" or not _is_wanted(program):
        outputs = jax.vmap(function, in_axes=tuple(axes))(*operands)
    else:
        mapped = [axis is not None for axis in axes]
        members = [
            jnp.moveaxis(x, a, 0) for x, a in zip(operands, axes, strict=True) if a is not None
        ]
        outputs = _map_members(_with_rest(function, operands, mapped), members, program)
    return outputs, [0] * len(outputs)


def _map_members(function: Callable, members: list[Array], program: core.Jaxpr) -> list[Array]:
    """A few members at a time, which keeps the operations small and hides their latency.

    Members that run together would all take every branch, so those with branches go alone.
    """
    together = [jax.ShapeDtypeStruct((_TOGETHER, *x.shape[1:]), x.dtype) for x in members]
    worthwhile = len(members[0]) >= 32 * _TOGETHER and not branches(program)
    if worthwhile and fits(jax.make_jaxpr(jax.vmap(function))(together).jaxpr):
        return call(partial(lax.map, function, batch_size=_TOGETHER), members)
    return call(partial(lax.map, function), members)


def _differentiate(
    operands: list[Array], tangents: list[Array | ad.Zero], *, program: core.Jaxpr
) -> tuple[list[Array], list[Array | ad.Zero]]:
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents]
    inexact = [jnp.issubdtype(output.dtype, jnp.inexact) for output in _output_types(program)]
    function = _with_rest(partial(_evaluate, program=program), operands, moving)

    def floats_first(values: list[Array]) -> tuple[list[Array], list[Array]]:
        outputs = function(values)
        return _chosen(outputs, inexact), outputs

    def linearise(values: list[Array]) -> tuple[Callable, list[Array]]:
        return jax.linearize(floats_first, values, has_aux=True)[1:]

    linear, outputs = call(linearise, _chosen(operands, moving))
    pushed = iter(call(linear, _chosen(tangents, moving)))
    zeros = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    return outputs, [
        next(pushed) if flag else zero for flag, zero in zip(inexact, zeros, strict=True)
    ]


def _transpose(
    cotangents: list[Array | ad.Zero], *operands: Array | ad.UndefinedPrimal, program: core.Jaxpr
) -> list[Array | None]:
    linear = [ad.is_undefined_primal(operand) for operand in operands]
    used = [not isinstance(cotangent, ad.Zero) for cotangent in cotangents]
    function = _with_rest(partial(_evaluate, program=program), operands, linear)
    unknown = [operand.aval for operand in operands if isinstance(operand, ad.UndefinedPrimal)]
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in cast(list[ShapedArray], unknown)]
    transposed = jax.linear_transpose(lambda values: _chosen(function(values), used), shapes)
    pulled = iter(call(transposed, _chosen(cotangents, used))[0])
    return [next(pulled) if flag else None for flag in linear]


def _output_types(program: core.Jaxpr) -> list[ShapedArray]:
    return [cast(ShapedArray, var.aval) for var in program.outvars]


def _chosen(values: Sequence[Item], flags: list[bool]) -> list[Item]:
    return [value for value, flag in zip(values, flags, strict=True) if flag]


def _with_rest(function: Callable, operands: Sequence[object], flags: list[bool]) -> Callable:
    """`function` of the flagged operands alone, with the rest held at their values."""

    def partly(values: list[Array]) -> list[Array]:
        fresh = iter(values)
        return function(*(next(fresh) if f else x for x, f in zip(operands, flags, strict=True)))

    return partly


_kernel = core.Primitive("kernel")
_kernel.multiple_results = True
_kernel.def_impl(_evaluate)
_kernel.def_effectful_abstract_eval(
    lambda *_, program: ([var.aval for var in program.outvars], program.effects)
)
mlir.register_lowering(_kernel, mlir.lower_fun(_evaluate))
mlir.register_lowering(_kernel, _lower_for_cpu, platform="cpu")
batching.primitive_batchers[_kernel] = _batch
partial_eval.dce_rules[_kernel] = _prune
ad.primitive_jvps[_kernel] = _differentiate
ad.primitive_transposes[_kernel] = _transpose
