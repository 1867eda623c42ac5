"""Users' functions as programs, so that compiled code never reuses a value that has changed.

JAX caches a compilation under the identity of a function, which freezes whatever the function read
from outside at its first call. So users' functions are traced again at every call. The compilation
is cached under the program that results, and the arrays that it read are passed in as operands.
"""

import copy
import hashlib
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from accel.model import releases
from accel.model.arrays import JAX, Draws, as_key, like, one_row
from accel.model.tracing import is_traced
from refimpl.model.arrays import Array, Node
from refimpl.model.errors import InputError
from refimpl.model.families.base import Family
from refimpl.model.functions import arguments_of
from refimpl.model.rows import Rows
from refimpl.models import Model, StateSpaceModel

if releases.IS_TESTED:
    from accel.model import jaxprs

Formulas = TypeVar("Formulas", bound=Family)

DYNAMICS = ("dynamics_function", "dynamics_covariance", "dynamics_jacobian")
EMISSION = ("emission_mean_function", "emission_cov_function", "emission_jacobian")
DENSITY = ("emission_log_density",)


@dataclass(frozen=True)
class Program:
    """Two programs are equal if they compute the same from the same constants and arguments."""

    run: Callable[[list[Array], tuple], Array] = field(compare=False, repr=False)
    digest: str


@dataclass(frozen=True, eq=False)
class Traced(Node):
    """A function as a pytree: its program, and the arrays that it read from outside."""

    program: Program
    constants: list[Array]
    static = ("program",)

    def __call__(self, *arguments: object) -> Array:
        return self.program.run(self.constants, arguments)


def traced(name: str, function: Callable[..., object], *examples: object) -> Traced:
    """`function`, as it is now, for arguments like the `examples`."""

    def anew(*arguments: object) -> Array:
        return jnp.asarray(function(*arguments))

    try:
        closed = jax.make_jaxpr(anew)(*examples)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            f"accel cannot trace {name}: compute with jax.numpy, and choose by jnp.where, not `if`"
        ) from error
    if not releases.IS_TESTED:
        # Only what is differentiated can be taken out, so other new constants compile again.
        blanks = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), examples)
        converted, moving = jax.closure_convert(anew, *blanks)
        digest = fingerprint(converted, *examples, *moving)
        return Traced(Program(lambda given, rest: converted(*rest, *given), digest), list(moving))
    digest = _digest(jaxprs.text_of(closed, with_constants=False))
    return Traced(Program(partial(jaxprs.evaluate, closed), digest), list(closed.consts))


def fingerprint(function: Callable[..., object], *examples: object) -> str:
    """Text that changes whenever `function` would, with the values that it reads from outside."""

    def anew(*arguments: object) -> object:  # which JAX has no trace of in its cache
        return function(*arguments)

    program, result = jax.make_jaxpr(anew, return_shape=True)(*examples)
    if is_traced(*program.consts):
        return uuid.uuid4().hex  # it reads from the caller's own trace, which never comes again
    code = (
        jaxprs.text_of(program) if releases.IS_TESTED else jax.jit(anew).lower(*examples).as_text()
    )
    return _digest(code + repr(jax.tree.structure(result)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def pinned_model(
    model: Model, rows: Rows, needed: Collection[str] = (*DYNAMICS, *EMISSION, *DENSITY)
) -> Model:
    """A checked model whose `needed` functions are `Traced` for these rows. The others go."""
    if not isinstance(model, StateSpaceModel):
        return model
    state = like(model.initial_mean)
    inputs = arguments_of(one_row(rows.inputs))
    outputs = rows.y.shape[1:] if rows.y.shape[1:] != (1,) else ()
    functions = {}
    for name in (*DYNAMICS, *EMISSION, *DENSITY):
        function = getattr(model, name)
        if callable(function):
            y = [jax.ShapeDtypeStruct(outputs, state.dtype)] if name in DENSITY else []
            is_needed = name in needed
            functions[name] = traced(name, function, *y, state, *inputs) if is_needed else None
    return replace(model, **functions)  # type: ignore[arg-type]


def pinned_family(family: Formulas) -> Formulas:
    """A user's family, marked with the `fingerprint` of its formulas. Ours read nothing outside."""
    if type(family).__module__.startswith("refimpl."):
        return family

    def formulas(family: Family, a: Array) -> list[object]:
        y = a.reshape(-1)[0]
        arguments: dict[str, tuple] = dict.fromkeys(
            ["mean", "variance", "mean_slope", "bend"], (a,)
        )
        arguments |= dict.fromkeys(["log_density", "score", "curvature", "cdf"], (y, a))
        arguments |= {"marginal_moments": (a, a), "sample": (Draws(as_key(0), a.dtype), a)}
        return [
            getattr(family, name)(JAX, *given)
            for name, given in arguments.items()
            if getattr(type(family), name) is not getattr(Family, name)
        ]

    marked = copy.copy(family)
    vars(marked).pop("_fingerprint", None)
    vars(marked)["_fingerprint"] = fingerprint(formulas, marked, np.ones(family.predictor_shape))
    return marked
