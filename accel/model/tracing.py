"""Whether values can be seen, or the caller is inside jit, vmap, grad or the like.

JAX's internals answer at once. On a release where they are not trusted, its public behaviour gives
the same answers more slowly.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import jax
import numpy as np
from jax.errors import ConcretizationTypeError, TracerArrayConversionError

from accel.model import releases

Output = TypeVar("Output")

if releases.IS_TESTED:
    from jax.core import Tracer, eval_context
    from jax.extend.core import get_opaque_trace_state

    with eval_context():
        _TOP_LEVEL = get_opaque_trace_state()

_has_met_tracers = ContextVar("has_met_tracers", default=False)


def is_tracing() -> bool:
    """Whether the caller is inside a transformation."""
    if releases.IS_TESTED:
        return get_opaque_trace_state() != _TOP_LEVEL
    # Under jit even a constant is traced. Under vmap and grad it is not, so `watched` looks out.
    return _has_met_tracers.get() or is_traced(jax.device_put(0))


def is_traced(*values: object) -> bool:
    """Whether any of these is an array whose numbers cannot be seen."""
    if releases.IS_TESTED:
        return any(type(x) is not np.ndarray and isinstance(x, Tracer) for x in values)
    return any(isinstance(x, jax.Array) and _is_hidden(x) for x in values)


def watched(call: Callable[[], Output], arguments: object) -> Output:
    """`call()`, during which `is_tracing` knows of a vmap or grad that reaches it."""
    if releases.IS_TESTED or is_tracing():
        return call()
    if not is_traced(*jax.tree.leaves(arguments)):
        try:
            return call()
        except (ConcretizationTypeError, TracerArrayConversionError):
            pass  # a model's function may have closed over a traced value; if not, this recurs
    token = _has_met_tracers.set(True)
    try:
        return call()
    finally:
        _has_met_tracers.reset(token)


def _is_hidden(array: jax.Array) -> bool:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    try:
        np.asarray(array)
    except TracerArrayConversionError:
        return True
    return False
