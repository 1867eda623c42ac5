"""The mirror of `refimpl.compact`."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import lax

from accel import beliefs
from accel.arrays import JAX, Draws
from accel.linalg import cholesky, dot, product, transposed_dot, whitener
from refimpl.model.arrays import Array
from refimpl.model.compact import Compact, LowRankGaussian
from refimpl.model.rows import Site


def project(belief: Compact, design: Array, offset: Array) -> beliefs.Projection:
    """The belief's view of a design (d,) or (k, d). `whitened` is the design times D^(1/2)."""
    sds = jnp.sqrt(belief.diagonal)
    rest, inner = _split(belief, design * sds)
    variance = dot(rest, rest.T) + (0 if inner is None else dot(inner, inner.T))
    return beliefs.Projection(
        dot(design, belief.mean) + offset, variance, rest * sds, design * sds, None
    )


def _split(belief: Compact, scaled: Array) -> tuple[Array, Array]:
    if not isinstance(belief, LowRankGaussian):
        return scaled, None
    z = belief.factor
    whiten = whitener(jnp.eye(belief.rank, dtype=z.dtype) + transposed_dot(z, z))
    inner = dot(dot(dot(scaled, z), whiten.T), whiten)
    return scaled - dot(z, inner.T).T, inner


def coefficients(site: Site, mean: Array, variance: Array) -> tuple[Array, Array]:
    """alpha (k,) and beta (k, k) of the exact update."""
    if mean.ndim:
        alpha, gain, _ = beliefs.joint_coefficients(site, mean, variance)
        return alpha, product(gain.T, gain)
    alpha, beta, _, _ = beliefs.coefficients(site, mean, variance)
    return alpha[None], beta[None, None]


def floored(variances: Array, before: Array) -> Array:
    """Variances that rounding has not taken to zero or below."""
    return jnp.maximum(variances, JAX.limits(before).eps * before)


def absorb(belief: Compact, projection: beliefs.Projection, site: Site) -> Compact:
    """The belief times a site, cut back to its form."""
    scaled, cross = jnp.atleast_2d(projection.whitened, projection.cross)
    alpha, beta = coefficients(site, projection.mean, projection.variance)
    mean = belief.mean + dot(alpha, cross)
    if not isinstance(belief, LowRankGaussian):
        diagonal = belief.diagonal - jnp.sum(cross * product(beta, cross), axis=0)
        return replace(belief, mean=mean, diagonal=floored(diagonal, belief.diagonal))
    widened = jnp.hstack(
        [belief.factor, product(scaled.T, cholesky(jnp.atleast_2d(site.precision)))]
    )
    directions: Any = lax.linalg.eigh(transposed_dot(widened, widened))[0]
    growth = 1 + jnp.sum(dot(widened, directions[:, : -belief.rank]) ** 2, axis=1)
    factor = dot(widened, directions[:, -belief.rank :]) * lax.rsqrt(growth)[:, None]
    return LowRankGaussian(mean, belief.diagonal / growth, belief.rank, factor)


def drift(belief: Compact, variances: Array) -> Compact:
    """The belief after each weight gains independent noise."""
    diagonal = belief.diagonal + variances
    if not isinstance(belief, LowRankGaussian):
        return replace(belief, diagonal=diagonal)
    new, z = (variances / jnp.where(diagonal > 0, diagonal, 1))[:, None], belief.factor
    whiten = whitener(jnp.eye(belief.rank, dtype=z.dtype) + transposed_dot(z * new, z))
    return replace(belief, diagonal=diagonal, factor=dot(z, whiten.T) * jnp.sqrt(1 - new))


def sample(belief: Compact, random: Draws, count: int) -> Array:
    """`count` draws of the state, (count, d)."""
    noise = random.standard_normal((count, len(belief.mean)))
    if isinstance(belief, LowRankGaussian):
        noise += dot(random.standard_normal((count, belief.rank)), belief.factor.T)
    return belief.mean + _split(belief, noise)[0] * jnp.sqrt(belief.diagonal)
