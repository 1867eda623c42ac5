"""The JAX twin of each `Integrator`, and the key under which a method is compiled."""

import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Self, TypeVar

import jax
import numpy as np

from accel.model.programs import fingerprint
from refimpl.gaussian import Belief, Gaussian, Linearisation
from refimpl.integrators import Integrator
from refimpl.methods import IndependentClasses, Method, MomentMatching
from refimpl.model.errors import InputError
from refimpl.model.functions import ConditionalMoments

Kind = TypeVar("Kind", bound=Integrator)
Twin = Callable[..., Linearisation]

_TWINS: dict[type, Twin] = {}


def register_twin(
    kind: type[Kind], linearise: Callable[[Kind, ConditionalMoments, Belief], Linearisation]
) -> None:
    """Let an `Integrator` of your own run in `accel`. A `SigmaPoints` rule needs no twin.

    Parameters
    ----------
    kind
        Your subclass of `Integrator`. Its own subclasses share the twin, unless they override
        `linearise`. Registering again replaces the twin.
    linearise : (integrator, moments, belief) -> Linearisation
        `kind.linearise` restated in JAX, with the same shapes. It is traced, so it chooses by
        `jnp.where` and never by `if` on an array. It may read the integrator's attributes, and
        the belief's `mean` (d,) and `covariance` (d, d). The belief's methods are NumPy's.

    Raises
    ------
    InputError
        If `kind` is not a subclass of `Integrator`, or `linearise` is not a function.
    """
    if not (isinstance(kind, type) and issubclass(kind, Integrator) and callable(linearise)):
        raise InputError(
            "register_twin takes a subclass of Integrator and a function, "
            f"not {kind!r} and {linearise!r}"
        )
    _TWINS[kind] = linearise


def twin_of(integrator: Method) -> Twin:
    """The twin of the `linearise` that this integrator runs."""
    twin = _registered(type(integrator))
    if twin is None:
        name = type(integrator).__name__
        raise InputError(
            f"{name} has no JAX twin: give it one with accel.register_twin({name}, linearise), "
            "or run it in refimpl.ConditionalMomentsFilter"
        )
    return twin


def check_mirrored(method: Method) -> None:
    """Refuse a method that would do something in `refimpl` which it would not do here."""
    kind = type(method)
    if kind.site in (MomentMatching.site, IndependentClasses.site):
        return
    for name in ("site", "relinearise"):
        if getattr(kind, name, None) is not getattr(Integrator, name):
            raise InputError(
                f"accel has no mirror of {kind.__name__}.{name}, and only `linearise` can have a "
                "twin; run it in refimpl.ConditionalMomentsFilter"
            )
    twin_of(method)


def _registered(kind: type) -> Twin | None:
    for ancestor in kind.__mro__:
        if ancestor in _TWINS or "linearise" in vars(ancestor):
            return _TWINS.get(ancestor)
    return None


@dataclass(frozen=True)
class Keyed:
    """A method as a static argument of `jax.jit`, whether or not it can be hashed or changed.

    Two are equal, and share a compilation, if they have one class, one twin and equal attributes.
    """

    method: Method | None = field(compare=False)
    key: tuple[object, ...]

    @classmethod
    def of(cls, method: Method | None, size: int | None = None) -> Self:
        """The method under its present key. With the `size` of z, that has what it reads too."""
        leaves, structure = jax.tree.flatten(object.__getstate__(method))
        kind = type(method)
        key = (kind, _registered(kind), structure, *map(_key_of, leaves))
        if size and isinstance(method, Integrator) and not kind.__module__.startswith("refimpl."):
            key = (*key, _fingerprint_of(method, size))
        return cls(method, key)


def _fingerprint_of(integrator: Integrator, size: int) -> str:
    moments = ConditionalMoments(lambda z: z, lambda z: z[:, None] * z)
    belief = Gaussian(np.zeros(size), np.eye(size))
    return fingerprint(partial(twin_of(integrator), integrator, moments), belief)


def _key_of(attribute: object) -> Hashable:
    if isinstance(attribute, FunctionType):
        return attribute
    try:
        return pickle.dumps(attribute)
    except (pickle.PicklingError, AttributeError, TypeError):
        return object()  # equal to nothing, so it is compiled at every call
