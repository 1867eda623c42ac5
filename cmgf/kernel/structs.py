"""Records of numbers and arrays that compiled code reaches through one address.

Numba takes tens of nanoseconds over each array argument of each call, which for a single event is
more than the arithmetic. So the arrays are described once, in a block of memory that `native`
teaches Numba to read.
"""

import ctypes
import struct
from functools import cache
from typing import NamedTuple, get_args, get_type_hints

import numpy as np

WORD = 8  # bytes
# NumPy's C interface puts the address of an array's data just after its header. Reading it there
# takes a tenth of the time of `array.ctypes.data`.
_DATA, _read_word = object.__basicsize__, ctypes.c_int64.from_address


class Field(NamedTuple):
    """Where a field starts in the block, and its type: a number, a `Struct` or an array's dtype.

    An array takes one word for the address of its data, and then one for each of its `axes`.
    """

    offset: int
    kind: type
    axes: int = 0


@cache
def fields_of(kind: type) -> dict[str, Field]:
    """The layout of a `Struct` subclass, from its annotations."""
    fields, offset = {}, 0
    for name, hint in get_type_hints(kind, include_extras=True).items():
        fields[name] = Field(offset, *(get_args(hint)[1:] or [hint]))
        offset += WORD * (1 + fields[name].axes)
    return fields


@cache
def _packer(kind: type) -> struct.Struct:
    codes = (
        "d" if field.kind is float else "q" * (1 + field.axes) for field in fields_of(kind).values()
    )
    return struct.Struct("".join(codes))


class Struct:
    """A base for dataclasses whose fields are numbers, C-ordered arrays and other structs.

    The fields are never reassigned, though the kernel may write into the arrays. A struct keeps
    its arrays alive, so its `address` is good for as long as the struct itself is held.
    """

    def __post_init__(self) -> None:
        layout: type = type(self)
        words: list[float] = []
        values = vars(self)
        for name, (_, kind, axes) in fields_of(layout).items():
            value = values[name]
            if not axes:
                words.append(value.address if isinstance(value, Struct) else value)
            elif value.dtype.type is kind and value.ndim == axes and value.flags.c_contiguous:
                words += (_read_word(id(value) + _DATA).value, *value.shape)
            else:
                raise TypeError(f"{name} must be a C-ordered {np.dtype(kind)} array of {axes} axes")
        self._block = np.frombuffer(_packer(layout).pack(*words), np.int64)
        self.address: int = _read_word(id(self._block) + _DATA).value

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy describes its own arrays, never the addresses of the original's."""
        layout: type = type(self)
        return layout, tuple(getattr(self, name) for name in fields_of(layout))
