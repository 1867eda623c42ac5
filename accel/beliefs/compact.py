"""The mirror of `refimpl.beliefs.compact`."""

import math

import jax.numpy as jnp
from jax import lax

from accel import gaussian
from accel.gaussian import Projection
from accel.linalg import cholesky, dot, inverse_cholesky, product, transposed_dot
from accel.model.arrays import JAX, Draws
from refimpl.beliefs.compact import Compact, DiagonalGaussian, LowRankGaussian
from refimpl.gaussian import Belief, Linearisation, Predictor, Site
from refimpl.model.arrays import Array, Matrix, Scalar, Shape, Vector


@gaussian.drift.register
def _drift_diagonal(belief: DiagonalGaussian, transition: Linearisation) -> Belief:
    return DiagonalGaussian(belief.mean, belief.diagonal + transition.noise)


@gaussian.drift.register
def _drift_low_rank(belief: LowRankGaussian, transition: Linearisation) -> Belief:
    diagonal, z = belief.diagonal + transition.noise, belief.factor
    shares = (transition.noise / jnp.where(diagonal > 0, diagonal, 1))[:, None]
    whiten = inverse_cholesky(jnp.eye(belief.rank, dtype=z.dtype) + transposed_dot(z * shares, z))
    factor = dot(z, whiten.T) * jnp.sqrt(1 - shares)
    return LowRankGaussian(belief.mean, diagonal, belief.rank, factor)


@gaussian.project.register
def _project(belief: Compact, inputs: Vector, shape: Shape, offset: Scalar) -> Projection:
    x = jnp.kron(jnp.eye(math.prod(shape), dtype=inputs.dtype), inputs) if shape else inputs
    return project_on(belief, x, offset)


def project_on(belief: Compact, x: Array, offset: Scalar) -> Projection:
    """The projection on any x, (d,) or (k, d). Its `whitened` is x D^(1/2)."""
    sds = jnp.sqrt(belief.diagonal)
    rest, inner = _split(belief, x * sds)
    variance = dot(rest, rest.T) + (0 if inner is None else dot(inner, inner.T))
    return Projection(dot(x, belief.mean) + offset, variance, rest * sds, x * sds)


@gaussian.absorb.register
def _absorb_diagonal(
    belief: DiagonalGaussian, projection: Projection, site: Site, limit: float
) -> Belief:
    alpha, beta = coefficients(site, projection.predictor)
    cross = jnp.atleast_2d(projection.cross)
    variances = belief.diagonal - jnp.sum(cross * product(beta, cross), axis=0)
    return DiagonalGaussian(belief.mean + dot(alpha, cross), floored(variances, belief.diagonal))


@gaussian.absorb.register
def _absorb_low_rank(
    belief: LowRankGaussian, projection: Projection, site: Site, limit: float
) -> Belief:
    scaled, cross = jnp.atleast_2d(projection.whitened, projection.cross)
    alpha, _ = coefficients(site, projection.predictor)
    gained = product(scaled.T, cholesky(jnp.atleast_2d(site.precision)))
    widened = jnp.hstack([belief.factor, gained])
    directions = lax.linalg.eigh(transposed_dot(widened, widened))[0]
    growth = 1 + jnp.sum(dot(widened, directions[:, : -belief.rank]) ** 2, axis=1)
    factor = dot(widened, directions[:, -belief.rank :]) * lax.rsqrt(growth)[:, None]
    mean = belief.mean + dot(alpha, cross)
    return LowRankGaussian(mean, belief.diagonal / growth, belief.rank, factor)


@gaussian.sample.register
def _sample(belief: Compact, random: Draws, count: int) -> Matrix:
    noise = random.standard_normal((count, len(belief.mean)))
    if isinstance(belief, LowRankGaussian):
        noise += dot(random.standard_normal((count, belief.rank)), belief.factor.T)
    return belief.mean + _split(belief, noise)[0] * jnp.sqrt(belief.diagonal)


def coefficients(site: Site, predictor: Predictor) -> tuple[Vector, Matrix]:
    """alpha (k,) and beta (k, k) of the exact update."""
    if predictor.mean.ndim:
        alpha, gain, _ = gaussian.joint_coefficients(site, predictor)
        return alpha, product(gain.T, gain)
    alpha, beta, _, _ = gaussian.coefficients(site, predictor)
    return alpha[None], beta[None, None]


def floored(variances: Array, before: Array) -> Array:
    """Variances that rounding has not taken to zero or below."""
    return jnp.maximum(variances, JAX.limits(before).eps * before)


def _split(belief: Compact, scaled: Array) -> tuple[Array, Array | None]:
    if not isinstance(belief, LowRankGaussian):
        return scaled, None
    z = belief.factor
    whiten = inverse_cholesky(jnp.eye(belief.rank, dtype=z.dtype) + transposed_dot(z, z))
    inner = dot(dot(dot(scaled, z), whiten.T), whiten)
    return scaled - dot(z, inner.T).T, inner
