"""The mirror of `refimpl.tilted.softmax`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from accel.linalg import identity_like, outer, product
from accel.model.arrays import JAX
from accel.tilted import scalar
from refimpl.gaussian import Site
from refimpl.model.arrays import Array, as_array
from refimpl.model.families.binary import Bernoulli
from refimpl.model.likelihood import Likelihood


class _Contest(NamedTuple):
    """The state after the observed class has faced some of its rivals."""

    mean: Array
    covariance: Array
    loading: Array  # the log-sum-exp so far is loading . a + constant
    constant: Array
    shift: Array
    precision: Array
    undiluted: Array  # the precision, had the later rivals not diluted it
    log_z: Array


def match_moments(likelihood: Likelihood, mean: Array, covariance: Array) -> tuple[Site, Array]:
    """The site and log Z for predictors N(mean, covariance)."""
    weights = as_array(likelihood.weight) if likelihood.is_weighted else None
    win = Likelihood(Bernoulli(), jnp.ones_like(likelihood.y), weights, xp=JAX)
    label = likelihood.family.statistic(JAX, likelihood.y)

    def face(state: _Contest, at: tuple[Array, Array]) -> tuple[_Contest, None]:
        mean, covariance, loading, constant, shift, precision, undiluted, log_z = state
        rival, is_rival = at
        contrast = loading - rival
        cross = product(covariance, contrast)
        centre, variance = product(contrast, mean) + constant, product(contrast, cross)
        site, log_factor = scalar.match_moments(win, centre, jnp.maximum(variance, 0))
        strength, pull = is_rival * site.precision, is_rival * site.shift
        spread = 1 + strength * variance
        alpha = (pull - strength * centre) / spread
        share = jnp.clip(alpha / likelihood.weight, 0, 1)
        lift = _entropy(share) + _entropy(1 - share) + jnp.log(spread) / (2 * likelihood.weight)
        bump = strength * outer(contrast, contrast)
        return _Contest(
            mean + alpha * cross,
            covariance - strength / spread * outer(cross, cross),
            loading - share * contrast,
            (1 - share) * constant + lift,
            shift + (pull - strength * constant) * contrast,
            (1 - share) * precision + bump,
            undiluted + bump,
            log_z + is_rival * log_factor,
        ), None

    zero, flat = jnp.zeros((), mean.dtype), jnp.zeros_like(covariance)
    start = _Contest(mean, covariance, label, zero, jnp.zeros_like(mean), flat, flat, zero)
    end, _ = lax.scan(face, start, (identity_like(covariance), 1 - label))
    shift = end.shift + product(end.precision - end.undiluted, end.mean)
    return Site(end.precision, shift), end.log_z


def _entropy(p: Array) -> Array:
    return -p * jnp.log(jnp.where(p > 0, p, 1))
