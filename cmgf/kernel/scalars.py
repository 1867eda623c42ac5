"""The namespace `xp` of `refimpl.model`'s formulas, over plain numbers."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from cmgf.kernel.native import inlined, special
from refimpl.model.arrays import Namespace

exp, expm1, log, log1p, sqrt = math.exp, math.expm1, math.log, math.log1p, math.sqrt
floor, isfinite, maximum, minimum = np.floor, math.isfinite, max, min
gammaln = special("gammaln")

_softplus = cast(Callable[[None, float], float], inlined(Namespace.softplus))


@inlined
def softplus(a: float) -> float:
    return _softplus(None, a)


@inlined
def expit(a: float) -> float:
    return 1 / (1 + math.exp(-a))


@inlined
def where(condition: bool, chosen: float, other: float) -> float:
    return chosen if condition else other


@inlined
def ones_like(a: float) -> float:
    return 1.0


@inlined
def limits(a: float) -> np.finfo:
    return np.finfo(np.float64)
