"""Validation under JAX: raise where values can be seen, and record a status where they cannot."""

from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from accel.arrays import JAX
from refimpl.model.arrays import NUMPY, Array, Namespace
from refimpl.model.checks import checked_model, checked_rows
from refimpl.model.errors import Status
from refimpl.model.inspector import Inspector
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.specs import Model

with jax.core.eval_context():
    _TOP_LEVEL = jax.extend.core.get_opaque_trace_state()


def is_tracing() -> bool:
    """Whether the caller is inside jit, vmap, grad or another transformation."""
    return jax.extend.core.get_opaque_trace_state() != _TOP_LEVEL


def _is_traced(*values: Any) -> bool:
    return any(type(x) is not np.ndarray and isinstance(x, jax.core.Tracer) for x in values)


class JaxInspector(Inspector):
    """Works in the caller's precision: float32 unless JAX has float64 on and an array uses it."""

    def __init__(self, *arrays: Any) -> None:
        dtypes = [getattr(array, "dtype", np.dtype(float)) for array in arrays if array is not None]
        single = bool(dtypes) and all(dtype == np.float32 for dtype in dtypes)
        self.dtype = np.float32 if single else jax.dtypes.canonicalize_dtype(float)
        self.status: Array = np.int32(Status.OK)

    @classmethod
    def of(cls, model: Any, inputs: Any) -> "JaxInspector":
        """The inspector for a model and its inputs."""
        return cls.of_belief(getattr(model, "prior", None), inputs)

    @classmethod
    def of_belief(cls, belief: Any, inputs: Any = None) -> "JaxInspector":
        """The inspector for a belief, which has yet to be validated, and some inputs."""
        return cls(getattr(belief, "mean", None), inputs)

    def namespace(self, *values: Array) -> Namespace:
        return JAX if _is_traced(*values) else NUMPY

    def array(self, name: str, value: Any, dtype: Any = None) -> Array:
        if _is_traced(value) or (
            isinstance(value, list | tuple) and is_tracing() and _is_traced(*jax.tree.leaves(value))
        ):
            return jnp.asarray(value, jax.dtypes.canonicalize_dtype(dtype or self.dtype))
        return super().array(name, value, dtype)

    def require(self, good: Array, status: Status, name: str, value: Array, rule: str) -> None:
        if _is_traced(good):
            self.status = first_fault(self.status, jnp.all(good), status)
        else:
            super().require(good, status, name, value, rule)


def prepared(
    model: Model, y: Any, inputs: Any, options: RowOptions, sparse: bool = False
) -> tuple[Any, Rows, Array]:
    """The model and its rows, validated, and the status of what could not be seen."""
    inspector = JaxInspector.of(model, inputs)
    model = checked_model(inspector, model)
    return model, checked_rows(inspector, model, y, inputs, options, sparse), inspector.status


def first_fault(status: Array, good: Array, fault: Status) -> Array:
    """`status`, or `fault` if there was none so far and `good` is false."""
    return jnp.where((status == 0) & ~good, np.int32(fault), status)


def spoiled(status: Array, tree: Any) -> Any:
    """`tree`, with NaN for every float if `status` is a fault."""

    def spoil(leaf: Array) -> Array:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.where(status == 0, leaf, jnp.nan) if is_float else leaf

    return jax.tree.map(spoil, tree)


def concluded(result: Any, status: Array) -> Any:
    """`result` with its status, which includes whether its own numbers are finite."""
    headline = {name: getattr(result, name) for name in ("posterior", "marginal_loglik")}
    finite = reduce(jnp.logical_and, [jnp.isfinite(x).all() for x in jax.tree.leaves(headline)])
    status = first_fault(status, finite, Status.BREAKDOWN)
    return replace(result, status=status, **spoiled(status, headline))


def reported(result: Any) -> Any:
    """`result`, unless it is a fault that can be raised."""
    if not _is_traced(result.status) and result.status:
        raise Status(int(result.status)).error()
    return result
