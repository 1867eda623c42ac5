"""Compiles the methods of `refimpl.model`'s families, unchanged.

Numba cannot hold one of those objects. So `self` is a named tuple with the same attributes, whose
methods are looked up on the real class, and `xp` is the module `scalars`.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

from numba import types
from numba.extending import overload_method

from cmgf.kernel import scalars
from cmgf.kernel.native import OPTIONS, inlined
from refimpl import Bernoulli, Binomial, NegativeBinomial, Normal, Poisson
from refimpl.model.arrays import Namespace
from refimpl.model.families.binary import Logit

xp = cast(Namespace, scalars)


class LogitLink(NamedTuple):
    """Stands for `Logit`."""

    steepest: float


LOGIT = LogitLink(Logit.steepest)


class Parameters(NamedTuple):
    """Every attribute that a built-in family's formulas read."""

    noise: float
    dispersion: float
    trials: float
    curve: LogitLink


class BernoulliParameters(Parameters): ...


class BinomialParameters(Parameters): ...


class NormalParameters(Parameters): ...


class PoissonParameters(Parameters): ...


class NegativeBinomialParameters(Parameters): ...


ORIGINALS: dict[type, type] = {
    LogitLink: Logit,
    BernoulliParameters: Bernoulli,
    BinomialParameters: Binomial,
    NormalParameters: Normal,
    PoissonParameters: Poisson,
    NegativeBinomialParameters: NegativeBinomial,
}


def _borrow(kind: type[types.Type], name: str, example: Callable) -> None:
    """Give each stand-in of a kind its original's method, whose parameters `example` shows."""

    def method(owner: types.BaseNamedTuple, *arguments: types.Type) -> Callable | None:
        return getattr(ORIGINALS.get(owner.instance_class), name, None)

    method.__signature__ = inspect.signature(example)  # type: ignore[attr-defined]
    overload_method(kind, name, strict=False, jit_options={"forceinline": True, **OPTIONS})(method)


# Numba allows one method of a name for each kind of tuple. The link's is the uniform kind.
_FORMULAS = {
    (types.NamedUniTuple if original is Logit else types.NamedTuple, name): method
    for original in ORIGINALS.values()
    for name, method in inspect.getmembers(original, inspect.isfunction)
    if "xp" in inspect.signature(method).parameters
}
for (_kind, _name), _method in _FORMULAS.items():
    _borrow(_kind, _name, _method)


class ScalarFamily(Protocol):
    """A `Family` as compiled code sees it: its formulas take and give plain numbers."""

    trials: float

    def log_density(self, xp: Namespace, y: float, a: float) -> float: ...

    def score(self, xp: Namespace, y: float, a: float) -> float: ...

    def curvature(self, xp: Namespace, y: float, a: float) -> float: ...

    def bend(self, xp: Namespace, y: float) -> float: ...

    def marginal_moments(
        self, xp: Namespace, mean: float, variance: float
    ) -> tuple[float, float]: ...


class Likelihood(NamedTuple):
    """The factor p(y | a)^weight of one row, as `refimpl.model.rows.Likelihood` is of many."""

    family: ScalarFamily
    y: float
    weight: float


@inlined
def log_density(likelihood: Likelihood, a: float) -> float:
    return likelihood.weight * likelihood.family.log_density(xp, likelihood.y, a)


@inlined
def score(likelihood: Likelihood, a: float) -> float:
    return likelihood.weight * likelihood.family.score(xp, likelihood.y, a)


@inlined
def curvature(likelihood: Likelihood, a: float) -> float:
    return likelihood.weight * likelihood.family.curvature(xp, likelihood.y, a)
