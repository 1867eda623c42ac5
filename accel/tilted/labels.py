"""The mirror of `refimpl.tilted.labels`."""

import math
from functools import partial

import jax.numpy as jnp
from jax import lax

from accel.model.arrays import JAX, mills_ratio, tail_edge
from refimpl.gaussian import Site
from refimpl.model import quadrature
from refimpl.model.arrays import Array
from refimpl.model.families.binary import LINKS
from refimpl.model.quadrature import LABEL_MEAN, LABEL_ORDER, LABEL_VARIANCE
from refimpl.model.tilting import site_from_derivatives


def match_moments(link: str, y: Array, mean: Array, variance: Array) -> tuple[Site, Array]:
    """The site and log Z of one label."""
    sign = 2 * y - 1
    log_z, alpha, beta = derivatives(link, sign * mean, variance)
    beta = jnp.maximum(beta, 0)
    shrink = jnp.maximum(1 - beta * variance, 1 / (1 + LINKS[link].steepest * variance))
    return site_from_derivatives(sign * alpha, beta, shrink, mean), log_z


def derivatives(link: str, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """The log probability of a 1, with alpha and beta."""
    rule = partial(_by_probits, link)
    if link == "logit":
        narrow = (variance <= LABEL_VARIANCE) & (abs(mean) <= LABEL_MEAN)
        rule = partial(lax.cond, narrow, _by_nodes, rule)
    return rule(mean, variance)


def _by_nodes(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    nodes, weights = (table.astype(mean.dtype) for table in quadrature.hermite(LABEL_ORDER))
    # Under vmap both rules run on every row, so this one must stay finite on all of them.
    sd = jnp.sqrt(jnp.minimum(variance, 1) + JAX.limits(variance).eps ** 1.5)
    odds = jnp.exp(nodes * sd + jnp.clip(mean, -2 * LABEL_MEAN, 2 * LABEL_MEAN))
    q = 1 / (1 + odds)
    terms = weights * odds * q
    total, first, second = jnp.sum(terms), jnp.sum(terms * q), jnp.sum(terms * q * q)
    alpha = first / total
    return jnp.log(total), alpha, alpha**2 - (2 * second - first) / total


def _by_probits(link: str, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    weights, scales = (table.astype(mean.dtype) for table in quadrature.PROBIT_MIXTURES[link])
    reflect = (mean < -variance / 2) & (link == "logit")
    centre = jnp.where(reflect, -mean - variance, mean)

    slopes = 1 / jnp.sqrt(scales**-2 + variance)
    z = slopes * centre
    far = z[-1] < -tail_edge(z)
    offset = lax.stop_gradient(jnp.where(far, z[-1] ** 2 / 2, 0))
    bell = jnp.exp(offset - z * z / 2) / math.sqrt(2 * math.pi)
    below = lax.cond(far, lambda: bell * mills_ratio(-z), lambda: lax.erfc(-z / math.sqrt(2)) / 2)
    density = weights * slopes * bell
    total = jnp.sum(weights * below)
    alpha = jnp.sum(density) / total
    beta = alpha**2 + jnp.sum(density * slopes * z) / total
    log_z = jnp.log(total) - offset + jnp.where(reflect, mean + variance / 2, 0)
    return log_z, jnp.where(reflect, 1 - alpha, alpha), beta
