"""The incomplete beta function, for the distribution functions of large counts too."""

from refimpl.model.arrays import Array, Namespace, Scalar


def incomplete_beta(xp: Namespace, a: Scalar, b: Scalar, x: Array, rest: Array) -> Array:
    """I_x(a, b), where `rest` is 1 - x, given apart so that neither loses its digits.

    `betainc` loses about eps (a + b) log(a + b). So beyond a size that depends on the precision,
    a limit is the more exact: the gamma if one of a and b is small, and otherwise the normal.
    """
    eps = float(xp.limits(x).eps)
    large, small = eps**-0.43, eps**-0.25  # 950 and 54 in float32, 5e6 and 8e3 in float64
    is_exact = a + b < large
    is_skewed = (a + b >= large) & (xp.minimum(a, b) < small)

    # Where a series is not wanted, it gets arguments for which it ends at once.
    exact = xp.betainc(xp.where(is_exact, a, 1), xp.where(is_exact, b, 1), x)
    least = xp.where(is_skewed, xp.minimum(a, b), 1)
    share, others = xp.where(a < b, x, rest), xp.where(a < b, rest, x)
    rate = (xp.maximum(a, b) + (least - 1) / 2) * -_log(xp, others, share)
    above = xp.gammaincc(least, xp.where(is_skewed, rate, 0))
    skewed = xp.where(a < b, 1 - above, above)

    # Camp and Paulson: the cube roots of the two gamma variables in a beta are nearly normal.
    left, right = xp.cbrt(b * x), xp.cbrt(a * rest)
    gap = (left - right) - (left / b - right / a) / 9
    normal = xp.ndtr(3 * gap / xp.sqrt(left**2 / b + right**2 / a))
    return xp.where(is_exact, exact, xp.where(is_skewed, skewed, normal))


def _log(xp: Namespace, x: Array, rest: Array) -> Array:
    """log(x), from whichever of x and 1 - x is the smaller."""
    near_one = xp.log1p(-xp.minimum(rest, 0.5))
    return xp.where(x < 0.5, xp.log(xp.maximum(x, xp.limits(x).tiny)), near_one)
