"""The site that moment matching gives, from the derivatives of log Z."""

from refimpl.gaussian import Site
from refimpl.model.arrays import Array


def site_from_derivatives(alpha: Array, beta: Array, shrink: Array, mean: Array) -> Site:
    """From alpha = dlogZ/dmean, beta = -d2logZ/dmean2 and shrink = 1 - beta variance.

    The tilted mean is mean + alpha variance, and the tilted variance is shrink x variance.
    """
    return Site(beta / shrink, (alpha + beta * mean) / shrink)
