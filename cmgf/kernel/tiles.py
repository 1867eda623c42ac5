"""The product of two small matrices, a tile at a time, with each tile's sums held in registers.

BLAS first copies both matrices into an order of its own. For those that fit in the cache, and a few
rows at a time, that takes longer than the arithmetic.
"""

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.core.base import BaseContext
from numba.core.typing import Context
from numba.core.typing.templates import Signature
from numba.extending import intrinsic

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.native import inlined, jitable, keep_small, tail

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_FUSED = ("contract",)
# The widest tile's sums fill three quarters of the registers.
_ROWS, _NARROW = 6, 8
_WIDE = 32 if "+avx512f" in codegen.get_host_cpu_features() else _NARROW


class Strided(NamedTuple):
    """A matrix that starts where `data` does. Its element (i, j) is at i `down` + j `across`."""

    data: Vector
    down: int
    across: int


@inlined
def rows_of(matrix: Matrix, row: int, column: int) -> Strided:
    """The matrix from this row and column on."""
    return Strided(tail(matrix[row], column), matrix.shape[1], 1)


@inlined
def columns_of(matrix: Matrix, row: int, column: int) -> Strided:
    """The transpose of `rows_of`."""
    return Strided(tail(matrix[row], column), 1, matrix.shape[1])


class Sizes(NamedTuple):
    """Those of a product of a (rows, inner) matrix and an (inner, columns) one."""

    rows: int
    inner: int
    columns: int


class _Tile:
    """Builds instructions on `width` columns from `column` on, of which only some may exist."""

    def __init__(
        self, builder: ir.IRBuilder, width: int, column: ir.Value, columns: ir.Value | None
    ) -> None:
        self.builder, self.column, self.kind = builder, column, ir.VectorType(_DOUBLE, width)
        self.mask = None
        if columns is not None:
            lanes = ir.VectorType(_INT64, width)(list(range(width)))
            self.mask = builder.icmp_signed("<", lanes, self.repeated(builder.sub(columns, column)))

    def repeated(self, number: ir.Value) -> ir.Value:
        kind = ir.VectorType(number.type, self.kind.count)
        first = self.builder.insert_element(kind(None), number, _INT32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT32, kind.count)(None))

    def _pointer(self, matrix: Strided, row: ir.Value) -> ir.Value:
        offset = self.builder.add(self.builder.mul(row, matrix.down), self.column)
        return self.builder.bitcast(self.builder.gep(matrix.data, [offset]), self.kind.as_pointer())

    def _masked(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        name = f"llvm.masked.{name}.v{self.kind.count}f64.p0"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def load(self, matrix: Strided, row: ir.Value) -> ir.Value:
        pointer = self._pointer(matrix, row)
        if self.mask is None:
            return self.builder.load(pointer, align=8)
        return self._masked("load", self.kind, pointer, _INT32(8), self.mask, self.kind(None))

    def store(self, value: ir.Value, matrix: Strided, row: ir.Value) -> None:
        pointer = self._pointer(matrix, row)
        if self.mask is None:
            self.builder.store(value, pointer, align=8)
        else:
            self._masked("store", ir.VoidType(), value, pointer, _INT32(8), self.mask)

    def multiply_add(self, number: ir.Value, lanes: ir.Value, total: ir.Value) -> ir.Value:
        product = self.builder.fmul(self.repeated(number), lanes, flags=_FUSED)
        return self.builder.fadd(product, total, flags=_FUSED)


def _strided(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: ir.Value
) -> Strided:
    array, down, across = cgutils.unpack_tuple(builder, value)
    return Strided(context.make_array(kind[0])(context, builder, array).data, down, across)


def _tile_of(width: int, is_masked: bool) -> Callable[..., None]:
    """tile(out, adds, factor, a, b, sizes, row, column) does `multiply_tiles` for one tile."""

    @intrinsic
    def tile(typing: Context, *arguments: types.Type) -> tuple:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
        ) -> ir.Value:
            keep_small(builder)
            given = cgutils.unpack_tuple(builder, values[0])
            out, a, b = (_strided(context, builder, arguments[i], given[i]) for i in (0, 3, 4))
            _, adds, factor, _, _, sizes, first, column = given
            count, inner, columns = cgutils.unpack_tuple(builder, sizes)
            lanes = _Tile(builder, width, column, columns if is_masked else None)

            # Past the last row, the tile repeats that one.
            last = builder.sub(count, _INT64(1))
            rows = [builder.add(first, _INT64(i)) for i in range(_ROWS)]
            rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
            starts = [builder.gep(a.data, [builder.mul(row, a.down)]) for row in rows]
            sums = [cgutils.alloca_once_value(builder, lanes.kind(None)) for _ in rows]
            with cgutils.for_range(builder, inner) as loop:
                line, offset = lanes.load(b, loop.index), builder.mul(loop.index, a.across)
                for start, total in zip(starts, sums, strict=True):
                    number = builder.load(builder.gep(start, [offset]))
                    builder.store(lanes.multiply_add(number, line, builder.load(total)), total)

            for total in sums:
                builder.store(builder.fmul(lanes.repeated(factor), builder.load(total)), total)
            with builder.if_then(adds):
                for row, total in zip(rows, sums, strict=True):
                    builder.store(builder.fadd(lanes.load(out, row), builder.load(total)), total)
            for row, total in zip(rows, sums, strict=True):
                lanes.store(builder.load(total), out, row)
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(arguments)), generate

    return tile


_whole_tile, _last_tile = _tile_of(_WIDE, is_masked=False), _tile_of(_NARROW, is_masked=True)


@intrinsic
def _transpose_square(typing: Context, out: types.Type, source: types.Type) -> tuple:
    """_transpose_square(out, source) writes the transpose of a square of `_NARROW` rows."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
    ) -> ir.Value:
        written, read = (_strided(context, builder, out, value) for value in values)
        lanes, half = _Tile(builder, _NARROW, _INT64(0), None), _NARROW // 2
        lines = [lanes.load(read, _INT64(i)) for i in range(_NARROW)]
        zipped = [lane + other for lane in range(_NARROW) for other in (0, _NARROW)]
        masks = [
            ir.VectorType(_INT32, _NARROW)(part) for part in (zipped[:_NARROW], zipped[_NARROW:])
        ]
        # A perfect shuffle rotates the bits of each element's place, so these swap row and column.
        for _round in range(half.bit_length()):
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for i, line in enumerate(lines):
            lanes.store(line, written, _INT64(i))
        return context.get_dummy_value()

    return types.void(out, source), generate


@inlined
def mirror(matrix: Matrix, first: int, last: int) -> None:
    """Copy the rows from `first` to `last`, up to column `first`, across the diagonal.

    `first` is a multiple of 8.
    """
    whole = last - (last - first) % _NARROW
    for j in range(0, first, _NARROW):
        for i in range(first, whole, _NARROW):
            _transpose_square(rows_of(matrix, j, i), rows_of(matrix, i, j))
    for i in range(whole, last):
        for j in range(first):
            matrix[j, i] = matrix[i, j]


@jitable
def multiply_tiles(
    out: Strided, adds: bool, factor: float, a: Strided, b: Strided, sizes: Sizes
) -> None:
    """Write factor a b to `out`, or add it. Only a may have a step `across` other than 1."""
    whole = sizes.columns - sizes.columns % _WIDE
    for column in range(0, whole, _WIDE):
        for row in range(0, sizes.rows, _ROWS):
            _whole_tile(out, adds, factor, a, b, sizes, row, column)
    for column in range(whole, sizes.columns, _NARROW):
        for row in range(0, sizes.rows, _ROWS):
            _last_tile(out, adds, factor, a, b, sizes, row, column)
