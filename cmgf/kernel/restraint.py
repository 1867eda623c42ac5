"""Keeps a predicted mean finite where the link is a log."""

import math

# A member's predicted count can overflow. By then its share of the prediction is below this.
NEGLIGIBLE_SHARE = 1e-12
# The variance of a log mean, past which E[y] would be that of the far tail.
_WIDEST = 4.0


def restrained(usual: float, mean: float, variance: float) -> tuple[float, float]:
    """The mean and variance of a predictor, from which to take E[y] = exp(mean + variance / 2).

    In a stream's first rows, a value can lie hundreds of scales from its column's centre, and E[y]
    overflows. The automatic prior would be tighter had it seen the value, so such a predictor is
    shrunk toward the `usual` one, of a row whose columns are at their centres. If `usual` is NaN,
    nothing is changed.
    """
    if math.isnan(usual) or variance <= _WIDEST:
        return mean, variance
    kept = math.sqrt(_WIDEST / variance)
    return mean - (1 - kept) * max(mean - usual, 0.0), _WIDEST
