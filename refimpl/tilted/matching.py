"""Moment matching for any family, by the rule that suits it."""

from refimpl.gaussian import Site
from refimpl.model.arrays import Array
from refimpl.model.likelihood import Likelihood
from refimpl.tilted import scalar, softmax


def match_moments(likelihood: Likelihood, mean: Array, variance: Array) -> tuple[Site, Array]:
    """The site and log Z of one row or of many, whose predictors are N(mean, variance).

    A row that is not observed gets a flat site, and a log Z of 0.
    """
    if likelihood.family.predictor_shape:
        site, log_z = softmax.match_moments(likelihood, mean, variance)
    else:
        site, log_z = scalar.match_moments(likelihood, mean, variance)
    site = Site(likelihood.masked(site.precision, 2), likelihood.masked(site.shift, 1))
    return site, likelihood.masked(log_z)
