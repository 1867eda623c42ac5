"""exp and erfcx without calls or branches, so that LLVM takes a rule's nodes four at a time."""

import math

import numpy as np
from numba.extending import register_jitable
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from cmgf.kernel.native import OPTIONS, power_of_two

_fused = register_jitable(forceinline=True, fastmath={"contract"}, **OPTIONS)

# log 2 in two parts, of which the first has few enough bits for its products to be exact.
_LOG_2, _LOG_2_REST = 0.693147180369123816490, 1.90821492927058770002e-10
_EXP_SERIES = np.array([1 / math.factorial(n) for n in range(13, -1, -1)])
_KNEE = 3.75


def _scaled_erfcx(t: np.ndarray) -> np.ndarray:
    x = _KNEE * (1 + t) / (1 - t)
    return (1 + 2 * x) * special.erfcx(x)


# As Shepherd and Laframboise found, (1 + 2 x) erfcx(x) is smooth in t = (x - 3.75) / (x + 3.75).
_ERFCX_SERIES = Chebyshev.interpolate(_scaled_erfcx, 21).convert(kind=Polynomial).coef[::-1].copy()


@_fused
def exp(x: float) -> float:
    """exp(x) to a few parts in 1e16, for x up to 700. Below -700 it is exp(-700)."""
    x = max(x, -700.0)
    doublings = np.floor(x * (1 / _LOG_2) + 0.5)
    rest = x - doublings * _LOG_2 - doublings * _LOG_2_REST
    # The odd and the even terms do not wait for each other.
    square, odd, even = rest * rest, _EXP_SERIES[0], _EXP_SERIES[1]
    for i in range(1, len(_EXP_SERIES) // 2):
        odd = odd * square + _EXP_SERIES[2 * i]
        even = even * square + _EXP_SERIES[2 * i + 1]
    return (odd * rest + even) * power_of_two(doublings)


@_fused
def erfcx(x: float) -> float:
    """exp(x^2) erfc(x) to a part in 1e13, for a finite x of 0 or more."""
    t, total = (x - _KNEE) / (x + _KNEE), 0.0
    for i in range(len(_ERFCX_SERIES)):
        total = total * t + _ERFCX_SERIES[i]
    return total / (1 + 2 * x)
