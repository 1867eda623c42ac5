"""The three loops over vectors in which the kernel spends its time, as LLVM's vector instructions.

LLVM can vectorise plain loops itself, but it plans for long ones. On the ten or thirty numbers of a
row its code is several times slower than this, and takes longer to compile than all the rest.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context
from numba.core.typing.templates import Signature
from numba.extending import intrinsic

from cmgf.kernel.native import keep_small

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_WIDTHS = (8, 4, 2, 1)  # the first is repeated, and the others take what it leaves
_FUSED = ("contract",)


class _Lanes:
    """Builds instructions on `width` neighbouring elements, from `index` on."""

    def __init__(self, builder: ir.IRBuilder, index: ir.Value, width: int) -> None:
        self.builder, self.index, self.kind = builder, index, ir.VectorType(_DOUBLE, width)

    def _pointer(self, data: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(data, [self.index]), self.kind.as_pointer())

    def load(self, data: ir.Value) -> ir.Value:
        return self.builder.load(self._pointer(data), align=8)

    def store(self, value: ir.Value, data: ir.Value) -> None:
        self.builder.store(value, self._pointer(data), align=8)

    def repeated(self, number: ir.Value) -> ir.Value:
        first = self.builder.insert_element(self.kind(None), number, _INT32(0))
        return self.builder.shuffle_vector(
            first, first, ir.VectorType(_INT32, self.kind.count)(None)
        )

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(a, b, flags=_FUSED), c, flags=_FUSED)


def _over_lanes(builder: ir.IRBuilder, length: ir.Value, step: Callable[[_Lanes], None]) -> None:
    """Build a `step` for every group of elements up to `length`."""
    keep_small(builder)
    widest = _WIDTHS[0]
    with cgutils.for_range(builder, builder.sdiv(length, _INT64(widest))) as loop:
        step(_Lanes(builder, builder.mul(loop.index, _INT64(widest)), widest))
    for width in _WIDTHS[1:]:
        with builder.if_then(cgutils.is_true(builder, builder.and_(length, _INT64(width)))):
            step(_Lanes(builder, builder.and_(length, _INT64(-2 * width)), width))


@intrinsic
def dot(typing: Context, short: types.Array, long: types.Array) -> tuple:
    """dot(short, long) is the sum of `short` times as many of `long`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
    ) -> ir.Value:
        first = context.make_array(short)(context, builder, values[0])
        second = context.make_array(long)(context, builder, values[1])
        kinds = (ir.VectorType(_DOUBLE, width) for width in _WIDTHS)
        sums = {kind.count: cgutils.alloca_once_value(builder, kind(None)) for kind in kinds}

        def step(lanes: _Lanes) -> None:
            total = sums[lanes.kind.count]
            factors = lanes.load(first.data), lanes.load(second.data)
            builder.store(lanes.multiply_add(*factors, builder.load(total)), total)

        _over_lanes(builder, first.nitems, step)
        total = builder.load(sums[_WIDTHS[0]])
        for width in _WIDTHS[1:]:
            masks = (ir.VectorType(_INT32, width)(list(range(i, i + width))) for i in (0, width))
            low, high = (builder.shuffle_vector(total, total, mask) for mask in masks)
            total = builder.fadd(builder.fadd(low, builder.load(sums[width])), high)
        return builder.extract_element(total, _INT32(0))

    return types.float64(short, long), generate


def _scaling(adds: bool) -> Callable[..., None]:
    @intrinsic
    def scale(
        typing: Context, target: types.Array, factor: types.Float, source: types.Array
    ) -> tuple:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
        ) -> ir.Value:
            written = context.make_array(target)(context, builder, values[0])
            read = context.make_array(source)(context, builder, values[2])

            def step(lanes: _Lanes) -> None:
                factors = lanes.repeated(values[1]), lanes.load(read.data)
                if adds:
                    lanes.store(
                        lanes.multiply_add(*factors, lanes.load(written.data)), written.data
                    )
                else:
                    lanes.store(builder.fmul(*factors), written.data)

            _over_lanes(builder, read.nitems, step)
            return context.get_dummy_value()

        return types.void(target, types.float64, source), generate

    return scale


# add_scaled(target, factor, source) adds `factor` times `source` to as many of `target`, and
# set_scaled writes it over them.
add_scaled, set_scaled = _scaling(adds=True), _scaling(adds=False)
