"""The mirror of `refimpl.tilted.matching`."""

from accel.tilted import scalar, softmax
from refimpl.gaussian import Site
from refimpl.model.arrays import Array
from refimpl.model.likelihood import Likelihood


def match_moments(likelihood: Likelihood, mean: Array, variance: Array) -> tuple[Site, Array]:
    """The site and log Z of one row, which the caller masks if the row says nothing."""
    if likelihood.family.predictor_shape:
        return softmax.match_moments(likelihood, mean, variance)
    return scalar.match_moments(likelihood, mean, variance)
