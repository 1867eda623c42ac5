"""Reads a dict's cells where they lie, through Python's own C interface.

Taking them out in Python would cost more than all the rest of an event. Every object here is a
borrowed address, which is good because the event's loop never gives up the interpreter's lock.
"""

import math

from cmgf.arrays import Indices
from cmgf.kernel.layout import Reader
from cmgf.kernel.native import float_of, inlined, jitable, python_function, tail, type_of

_next_item = python_function("PyDict_Next", bool)
_look_up = python_function("PyDict_GetItem", int)  # 0 if the key is absent
# Neither of these can raise an exception for the types that they are given.
_as_int = python_function("PyLong_AsLongLongAndOverflow", int)
_as_float = python_function("PyFloat_AsDouble", float)


@jitable
def read_dict(reader: Reader, x: int, ignoring_others: int) -> bool:
    """Write the coded cells of the dict at address x, and say whether that could be done.

    A key that the dict lacks is a missing cell. It may have others only when `ignoring_others`,
    and then only if it lacks none, since they could be those keys misspelt.
    """
    values, cursor = reader.cells.values, reader.cursor
    for column in range(len(reader.keys)):
        values[column] = math.nan
    overflow, has_others = tail(cursor, 3), False
    cursor[0], overflow[0], column, found = 0, 0, -1, 0
    while _next_item(x, cursor, tail(cursor, 1), tail(cursor, 2)):
        key, cell = cursor[1], cursor[2]
        # Events usually have the very same keys as each other, in the same order.
        if column + 1 < len(reader.keys) and key == reader.keys[column + 1]:
            column += 1
        elif _is_among(key, reader.key_types):
            number = _look_up(reader.columns, key)
            if not number and ignoring_others:
                has_others = True
                continue
            if not number:
                return False
            column = _as_int(number, overflow)
        else:
            return False
        levels, found = reader.levels[column], found + 1
        if type_of(cell) == reader.float_type and not levels:
            values[column] = float_of(cell)
        elif levels and _is_among(cell, reader.text_types):
            place = _look_up(levels, cell)
            if not place:
                return False
            values[column] = _as_int(place, overflow)
        elif _is_among(cell, reader.number_types):
            is_int = type_of(cell) == reader.int_type
            value = float(_as_int(cell, overflow)) if is_int else _as_float(cell)
            if overflow[0] or (levels and not math.isnan(value)):
                return False
            values[column] = value
        elif cell != reader.none:
            return False
    return len(reader.keys) > 0 and not (has_others and found < len(reader.keys))


@inlined
def _is_among(thing: int, kinds: Indices) -> bool:
    """Whether an object is of one of these types, none of which runs Python to hash or convert."""
    i = 0
    while i < len(kinds) and kinds[i] != type_of(thing):
        i += 1
    return i < len(kinds)
