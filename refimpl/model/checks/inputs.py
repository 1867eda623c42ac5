"""Validation of a `StateSpaceModel`'s inputs, which reach its functions as they were given."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from refimpl.model.arrays import Array
from refimpl.model.errors import InputError, Status
from refimpl.model.inspector import Inspector
from refimpl.model.trees import InputTree


def checked_inputs(inspector: Inspector, inputs: object, count: int | None = None) -> Array:
    """The inputs of `count` rows, or of as many as there are. A tree passes for an array."""
    if isinstance(inputs, InputTree):
        return cast(Array, inputs)
    if type(inputs) is tuple and len(inputs) == count:
        # Unless each entry is an array over the rows, the tuple is the rows themselves.
        if any(getattr(entry, "shape", ())[:1] != (count,) for entry in inputs):
            inputs = list(inputs)
    elif type(inputs) is tuple and all(map(np.isscalar, inputs)):
        inputs = list(inputs)
    checked = _checked(inspector, inputs)
    leaves = checked.leaves if isinstance(checked, InputTree) else [checked]
    if len({leaf.shape[:1] for leaf in leaves}) > 1:
        shapes = ", ".join(str(leaf.shape) for leaf in leaves)
        raise InputError(f"the arrays in inputs have shapes {shapes}: each needs one entry a row")
    return cast(Array, checked)


def checked_row_input(inspector: Inspector, inputs: object) -> Array:
    """One row's input, as the inputs of one row."""
    if type(inputs) is tuple and not any(map(_is_part_of_a_tree, inputs)):
        inputs = list(inputs)
    return cast(Array, _checked(inspector, inputs)[None])


def _is_part_of_a_tree(entry: object) -> bool:
    return hasattr(entry, "shape") or isinstance(entry, Mapping)


def _checked(inspector: Inspector, inputs: object) -> Array | InputTree:
    leaves, rebuild = inspector.flattened(inputs)
    if not leaves:
        raise InputError("inputs holds no arrays; pass None if the model has none")
    arrays = tuple(_checked_array(inspector, leaf) for leaf in leaves)
    return arrays[0] if leaves[0] is inputs else InputTree(arrays, rebuild)


def _checked_array(inspector: Inspector, value: object) -> Array:
    whole = inspector.integers("inputs", value)
    return inspector.finite("inputs", value, Status.BAD_INPUTS) if whole is None else whole
