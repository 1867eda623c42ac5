"""What Numba has to be taught: to read a `Struct`, and to call code at an address."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from llvmlite import binding, ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.pythonapi import _UnboxContext
from numba.core.typing import Context
from numba.core.typing.templates import AttributeTemplate, Signature, infer_getattr
from numba.extending import (
    NativeValue,
    get_cython_function_address,
    intrinsic,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array

from cmgf.kernel.structs import WORD, Field, Struct, fields_of

Function = TypeVar("Function", bound=Callable)
Generator = Callable[[BaseContext, ir.IRBuilder, Signature, list[ir.Value]], ir.Value]

# The loops allocate nothing, so they need no reference counts. They divide as NumPy does.
OPTIONS = {"_nrt": False, "error_model": "numpy"}
_BYTES, _INT32, _INT64 = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)


def jitable(function: Function) -> Function:
    """Let compiled code call `function`, which is compiled when something first does."""
    return register_jitable(**OPTIONS)(function)


def inlined(function: Function) -> Function:
    """`jitable`, for a function that is so small or so hot that its callers should hold a copy."""
    return register_jitable(forceinline=True, **OPTIONS)(function)


def summing(function: Function) -> Function:
    """`jitable`, for a function whose terms LLVM may add in any order, and so several at a time."""
    return register_jitable(fastmath={"reassoc", "contract"}, **OPTIONS)(function)


def keep_small(builder: ir.IRBuilder) -> None:
    """Keep LLVM from unrolling the loops of the function that is being built.

    Functions that read structs or use `vectors` loop over a few members or classes. Unrolling those
    loops gains nothing, and doubles the time to compile.
    """
    builder.function.attributes.add("optsize")


class StructType(types.Type):
    """The address of a `Struct`, whose fields compiled code reads as attributes."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        super().__init__(kind.__name__)


register_model(StructType)(models.OpaqueModel)


def _numba_type(field: Field) -> types.Type:
    if issubclass(field.kind, Struct):
        return StructType(field.kind)
    number = from_dtype(np.dtype(field.kind))
    return types.Array(number, field.axes, "C") if field.axes else number


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> types.Type | None:
        field = fields_of(owner.kind).get(name)
        return _numba_type(field) if field else None


@lower_getattr_generic(StructType)
def _read_field(
    context: BaseContext, builder: ir.IRBuilder, owner: StructType, address: ir.Value, name: str
) -> ir.Value:
    field = fields_of(owner.kind)[name]
    found = _numba_type(field)
    keep_small(builder)

    def word(number: int, kind: types.Type) -> ir.Value:
        start = builder.gep(address, [_INT64(field.offset + WORD * number)])
        value = builder.load(builder.bitcast(start, context.get_value_type(kind).as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if not field.axes:
        return word(0, found)
    shape = [word(1 + axis, types.intp) for axis in range(field.axes)]
    strides = [_INT64(WORD)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(found)(context, builder)
    populate_array(array, word(0, types.CPointer(found.dtype)), shape, strides, WORD, None)
    return array._getvalue()


@unbox(StructType)
def _from_address(kind: StructType, address: ir.Value, unboxing: _UnboxContext) -> NativeValue:
    return NativeValue(unboxing.pyapi.long_as_voidptr(address))


@intrinsic
def call(typing: Context, address: types.Type, *arguments: types.Type) -> tuple:
    """call(address, ...) runs another of the kernel's loops, and gives the integer it returns."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
    ) -> ir.Value:
        given = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(_INT64, [value.type for value in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.int64(address, types.StarArgTuple.from_types(arguments)), generate


def _view(
    context: BaseContext,
    builder: ir.IRBuilder,
    vector: types.Array,
    data: ir.Value,
    length: ir.Value,
) -> ir.Value:
    """A vector of this `length` that begins at `data`."""
    part = context.make_array(vector)(context, builder)
    populate_array(part, data, [length], [_INT64(WORD)], WORD, None)
    return part._getvalue()


@intrinsic
def head(typing: Context, vector: types.Array, stop: types.Integer) -> tuple:
    """head(vector, stop) is vector[:stop], for a vector that is at least so long."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
    ) -> ir.Value:
        whole = context.make_array(vector)(context, builder, values[0])
        return _view(context, builder, vector, whole.data, values[1])

    return vector(vector, types.intp), generate


@intrinsic
def tail(typing: Context, vector: types.Array, start: types.Integer) -> tuple:
    """tail(vector, start) is vector[start:], without the many cases that a slice allows for."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
    ) -> ir.Value:
        whole = context.make_array(vector)(context, builder, values[0])
        length = builder.sub(whole.nitems, values[1])
        return _view(context, builder, vector, builder.gep(whole.data, [values[1]]), length)

    return vector(vector, types.intp), generate


@intrinsic
def power_of_two(typing: Context, exponent: types.Float) -> tuple:
    """power_of_two(n) is 2^n, for a whole number from -1022 to 1023 that is given as a float."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
    ) -> ir.Value:
        # Adding 2^52 leaves the biased exponent in the lowest bits.
        bits = builder.bitcast(builder.fadd(values[0], ir.DoubleType()(2.0**52 + 1023)), _INT64)
        return builder.bitcast(builder.shl(bits, _INT64(52)), ir.DoubleType())

    return types.float64(types.float64), generate


@intrinsic
def prefetch(typing: Context, table: types.Array, row: types.Integer) -> tuple:
    """prefetch(table, row) starts to bring that row into the cache. Any row is harmless."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
    ) -> ir.Value:
        array = context.make_array(table)(context, builder, values[0])
        offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = builder.gep(builder.bitcast(array.data, _BYTES), [offset])
        builder.call(function, [start, _INT32(0), _INT32(3), _INT32(1)])  # read, keep, data
        return context.get_dummy_value()

    return types.void(table, types.intp), generate


def _declared(module: str, name: str) -> str:
    """Give one of SciPy's compiled functions a symbol, so that cached code holds no address."""
    symbol = f"cmgf_{name}"
    binding.add_symbol(symbol, get_cython_function_address(module, name))
    return symbol


def fortran(module: str, name: str) -> Callable[..., None]:
    """A routine of SciPy's BLAS or LAPACK. Its arguments are arrays, floats and integers.

    A letter is passed as its code. Every argument goes by reference, as Fortran expects.
    """
    symbol = _declared(f"scipy.linalg.cython_{module}", name)

    @intrinsic
    def routine(typing: Context, *arguments: types.Type) -> tuple:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
        ) -> ir.Value:
            pointers = []
            for kind, value in zip(
                arguments, cgutils.unpack_tuple(builder, values[0]), strict=True
            ):
                if isinstance(kind, types.Array):
                    pointer = context.make_array(kind)(context, builder, value).data
                elif isinstance(kind, types.Integer):
                    pointer = cgutils.alloca_once_value(builder, builder.trunc(value, _INT32))
                else:
                    pointer = cgutils.alloca_once_value(builder, value)
                pointers.append(builder.bitcast(pointer, _BYTES))
            signature = ir.FunctionType(ir.VoidType(), [_BYTES] * len(pointers))
            builder.call(
                cgutils.get_or_insert_function(builder.module, signature, symbol), pointers
            )
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(arguments)), generate

    return routine


def special(name: str) -> Callable[[float], float]:
    """A real function of `scipy.special`, which LLVM may move out of a loop."""
    symbol = _declared("scipy.special.cython_special", name)

    @intrinsic
    def function(typing: Context, argument: types.Type) -> tuple:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
        ) -> ir.Value:
            # Cython gives such a function a last argument, which a module's function ignores.
            signature = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _INT32])
            callee = cgutils.get_or_insert_function(builder.module, signature, symbol)
            callee.attributes.add("readnone")
            callee.attributes.add("nounwind")
            return builder.call(callee, [values[0], _INT32(0)])

        return types.float64(types.float64), generate

    return function


def python_function(name: str, result: type) -> Callable[..., int]:
    """A function of Python's C interface, whose arguments are addresses or arrays to write to."""
    kind = {bool: types.int32, int: types.int64, float: types.float64}[result]

    @intrinsic
    def function(typing: Context, *arguments: types.Type) -> tuple:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
        ) -> ir.Value:
            given = cgutils.unpack_tuple(builder, values[0])
            pointers = [
                builder.bitcast(context.make_array(each)(context, builder, value).data, _BYTES)
                if isinstance(each, types.Array)
                else builder.inttoptr(value, _BYTES)
                for each, value in zip(arguments, given, strict=True)
            ]
            signature = ir.FunctionType(context.get_value_type(kind), [_BYTES] * len(pointers))
            return builder.call(
                cgutils.get_or_insert_function(builder.module, signature, name), pointers
            )

        return kind(types.StarArgTuple.from_types(arguments)), generate

    return function


def _object_word(offset: int, kind: types.Type) -> Callable[[int], int]:
    @intrinsic
    def read(typing: Context, thing: types.Integer) -> tuple:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]
        ) -> ir.Value:
            address = builder.add(values[0], _INT64(object.__basicsize__ + offset))
            return builder.load(
                builder.inttoptr(address, context.get_value_type(kind).as_pointer())
            )

        return kind(types.int64), generate

    return read


# Given an object's address: that of its type, which ends its header, and a float's value, which
# follows the header.
type_of, float_of = _object_word(-WORD, types.int64), _object_word(0, types.float64)
