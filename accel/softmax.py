"""The mirror of `refimpl.softmax`, for one row."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from accel import tilted
from accel.arrays import JAX
from accel.linalg import identity_like, outer, product
from refimpl.model.arrays import Array
from refimpl.model.binary import Bernoulli
from refimpl.model.rows import Likelihood, Rows, Site


def match_moments(likelihood: Likelihood, mean: Array, covariance: Array) -> tuple[Site, Array]:
    """The site and log Z for predictors N(mean, covariance)."""
    weights = likelihood.weight if likelihood.weighted else None
    win = Likelihood(JAX, Bernoulli(), Rows(jnp.ones_like(likelihood.y), weights=weights))
    label = likelihood.family.statistic(JAX, likelihood.y)

    def face(state: Any, at: tuple[Array, Array]) -> tuple[Any, None]:
        mean, covariance, loading, constant, shift, precision, undiluted, log_z = state
        rival, is_rival = at
        contrast = loading - rival
        cross = product(covariance, contrast)
        centre, variance = product(contrast, mean) + constant, product(contrast, cross)
        site, log_factor = tilted.match_moments(win, centre, jnp.maximum(variance, 0))
        strength, pull = is_rival * site.precision, is_rival * site.shift
        spread = 1 + strength * variance
        alpha = (pull - strength * centre) / spread
        share = jnp.clip(alpha / likelihood.weight, 0, 1)
        lift = _entropy(share) + _entropy(1 - share) + jnp.log(spread) / (2 * likelihood.weight)
        bump = strength * outer(contrast, contrast)
        return (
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
    start = (mean, covariance, label, zero, jnp.zeros_like(mean), flat, flat, zero)
    end, _ = lax.scan(face, start, (identity_like(covariance), 1 - label))
    mean, *_, shift, precision, undiluted, log_z = end
    return Site(precision, shift + product(precision - undiluted, mean)), log_z


def _entropy(p: Array) -> Array:
    return -p * jnp.log(jnp.where(p > 0, p, 1))
