"""Validation under JAX: raise where values can be seen, and record a status where they cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from accel.model.arrays import JAX, Tree, is_list
from accel.model.programs import pinned_family, pinned_model
from accel.model.tracing import is_traced, is_tracing
from refimpl.model.arrays import NUMPY, Array, Flags, Namespace
from refimpl.model.checks.models import checked_model
from refimpl.model.checks.rows import checked_rows
from refimpl.model.errors import InputError, Status
from refimpl.model.families.base import Family
from refimpl.model.inspector import Formulas, Inspector
from refimpl.model.results import Forecast, Result
from refimpl.model.rows import Rows
from refimpl.model.trees import Rebuild
from refimpl.models import GLM, Model

Fit = TypeVar("Fit", bound=Result)
Outcome = TypeVar("Outcome", bound=Result | Forecast)


@dataclass(frozen=True)
class _Unflatten:
    """A tree's `unflatten`, which unlike the bound method is equal for equal trees."""

    structure: jax.tree_util.PyTreeDef

    def __call__(self, leaves: Sequence[Array]) -> object:
        return self.structure.unflatten(leaves)


class JaxInspector(Inspector):
    """Works in the caller's precision: float32 unless JAX has float64 on and an array uses it."""

    def __init__(self, *arrays: object) -> None:
        dtypes = [getattr(array, "dtype", np.dtype(float)) for array in arrays if array is not None]
        single = bool(dtypes) and all(dtype == np.float32 for dtype in dtypes)
        self.dtype = np.float32 if single else jax.dtypes.canonicalize_dtype(float)
        self.status = cast(Array, np.int32(Status.OK))

    @classmethod
    def of(cls, model: object, inputs: object) -> Self:
        """The inspector for a model and its inputs."""
        return cls.of_belief(getattr(model, "prior", None), inputs, isinstance(model, GLM))

    @classmethod
    def of_belief(cls, belief: object, inputs: object = None, is_glm: bool = True) -> Self:
        """The inspector for a belief, which has yet to be validated, and some inputs."""
        arrays = [inputs]
        if not is_glm:  # integers stay so, and say nothing of the precision
            leaves = jax.tree.leaves(inputs, is_leaf=is_list)
            arrays = [x for x in leaves if getattr(getattr(x, "dtype", 0), "kind", "f") == "f"]
        return cls(getattr(belief, "mean", None), *arrays)

    def namespace(self, *values: object) -> Namespace:
        return JAX if is_traced(*values) else NUMPY

    def array(self, name: str, value: object, dtype: DTypeLike | None = None) -> Array:
        if is_traced(value) or (
            isinstance(value, list | tuple) and is_tracing() and is_traced(*jax.tree.leaves(value))
        ):
            return jnp.asarray(value, jax.dtypes.canonicalize_dtype(dtype or self.dtype))
        return super().array(name, value, dtype)

    def integers(self, name: str, value: object) -> Array | None:
        if is_traced(*(jax.tree.leaves(value) if is_tracing() else [])):
            array = jnp.asarray(value)
            return array if array.dtype.kind in "biu" else None
        whole = super().integers(name, value)
        if whole is None:
            return None
        narrowed = whole.astype(jax.dtypes.canonicalize_dtype(whole.dtype), copy=False)
        if narrowed is not whole and np.any(narrowed != whole):
            raise InputError(
                f"{name} holds integers too large for {narrowed.dtype}: pass them as floats, or "
                'call jax.config.update("jax_enable_x64", True)'
            )
        return narrowed

    def flattened(self, tree: object) -> tuple[list[object], Rebuild]:
        leaves, structure = jax.tree.flatten(tree, is_leaf=is_list)
        return leaves, _Unflatten(structure)

    def pinned(self, family: Formulas) -> Formulas:
        return cast(Formulas, pinned_family(cast(Family, family)))

    def require(
        self, good: bool | Flags, status: Status, name: str, value: ArrayLike, rule: str
    ) -> None:
        if is_traced(good):
            self.status = first_fault(self.status, jnp.all(good), status)
        else:
            super().require(good, status, name, value, rule)


def prepared(
    model: Model, y: object, inputs: object, options: Mapping[str, object], sparse: bool = False
) -> tuple[Model, Rows, Array]:
    """The model and its rows, validated, and the status of what could not be seen."""
    inspector = JaxInspector.of(model, inputs)
    model = checked_model(inspector, model)
    rows = checked_rows(inspector, model, y, inputs, options, sparse)
    return pinned_model(model, rows), rows, inspector.status


def first_fault(status: Array, good: Flags, fault: Status) -> Array:
    """`status`, or `fault` if there was none so far and `good` is false."""
    return jnp.where((status == 0) & ~good, np.int32(fault), status)


def spoiled(status: Array, tree: Tree) -> Tree:
    """`tree`, with NaN for every float if `status` is a fault."""

    def spoil(leaf: Array) -> Array:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.where(status == 0, leaf, jnp.nan) if is_float else leaf

    return jax.tree.map(spoil, tree)


def concluded(result: Fit, status: Array) -> Fit:
    """`result` with its status, which includes whether its own numbers are finite."""
    headline = {name: getattr(result, name) for name in ("posterior", "marginal_loglik")}
    finite = reduce(jnp.logical_and, [jnp.isfinite(x).all() for x in jax.tree.leaves(headline)])
    status = first_fault(status, finite, Status.BREAKDOWN)
    return replace(result, status=status, **spoiled(status, headline))


def reported(result: Outcome) -> Outcome:
    """`result`, unless it is a fault that can be raised."""
    if not is_traced(result.status) and result.status:
        raise Status(int(result.status)).error()
    return result
