"""Formulas of moment matching that the back ends share."""

from refimpl.gaussian import Site
from refimpl.model.arrays import Array, Flags
from refimpl.model.likelihood import Likelihood


def site_from_derivatives(alpha: Array, beta: Array, shrink: Array, mean: Array) -> Site:
    """From alpha = dlogZ/dmean, beta = -d2logZ/dmean2 and shrink = 1 - beta variance.

    The tilted mean is mean + alpha variance, and the tilted variance is shrink x variance.
    """
    return Site(beta / shrink, (alpha + beta * mean) / shrink)


def has_fallen(likelihood: Likelihood, mean: Array, variance: Array, a: Array) -> Flags:
    """Whether the tilted density is clearly lower at `a` than at the mean, so past its mode."""
    start = likelihood.log_density(mean)
    height = likelihood.log_density(a) - (a - mean) ** 2 / (2 * variance)
    return height < start - 1 - 1e-3 * abs(start)
