"""The mirror of `refimpl.beliefs.grouped`. `accel.fast.levels` takes sparse rows."""

import jax.numpy as jnp

from accel import gaussian
from accel.gaussian import Projection
from accel.linalg import cholesky, dot, identity_like, inverse_cholesky, outer, product
from accel.model.arrays import Draws
from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.gaussian import Belief, Linearisation, Site
from refimpl.model.arrays import Matrix, Scalar, Shape, Vector


@gaussian.drift.register
def _drift(belief: GroupedGaussian, transition: Linearisation) -> Belief:
    ordinary_noise, level_noise = jnp.split(transition.noise, [len(belief.ordinary)])
    identity = identity_like(belief.ordinary)
    ordinary = belief.ordinary + ordinary_noise * identity
    whiten = inverse_cholesky(ordinary)
    lost = dot(belief.couplings, ordinary_noise[:, None] * product(whiten.T, whiten))
    couplings = belief.couplings - lost
    unexplained = jnp.sum(dot(lost, belief.ordinary) * lost + couplings**2 * ordinary_noise, axis=1)
    diagonal = belief.diagonal + level_noise + unexplained
    return GroupedGaussian(belief.mean, ordinary, diagonal, couplings)


@gaussian.project.register
def _project(belief: GroupedGaussian, inputs: Vector, shape: Shape, offset: Scalar) -> Projection:
    """Its `whitened` is z and then v: the slopes on the independent parts of the belief."""
    on_ordinary, on_levels = jnp.split(inputs, [len(belief.ordinary)])
    z = on_ordinary + dot(on_levels, belief.couplings)
    cross, own_cross = product(belief.ordinary, z), belief.diagonal * on_levels
    variance = jnp.maximum(dot(z, cross), 0) + dot(on_levels, own_cross)
    cross = jnp.concatenate([cross, dot(belief.couplings, cross) + own_cross])
    slopes = jnp.concatenate([z, on_levels])
    return Projection(dot(inputs, belief.mean) + offset, variance, cross, slopes)


@gaussian.absorb.register
def _absorb(belief: GroupedGaussian, projection: Projection, site: Site, limit: float) -> Belief:
    size = len(belief.ordinary)
    z, on_levels = jnp.split(projection.whitened, [size])
    alpha, beta, _, _ = gaussian.coefficients(site, projection.predictor)
    cross, own_cross = projection.cross[:size], belief.diagonal * on_levels
    shares = own_cross * on_levels
    own_variance = jnp.sum(shares)
    own_spread = 1 + site.precision * own_variance
    return GroupedGaussian(
        belief.mean + alpha * projection.cross,
        belief.ordinary - beta * outer(cross, cross),
        belief.diagonal * (1 + site.precision * jnp.maximum(own_variance - shares, 0)) / own_spread,
        belief.couplings - outer(own_cross * site.precision / own_spread, z),
    )


@gaussian.sample.register
def _sample(belief: GroupedGaussian, random: Draws, count: int) -> Matrix:
    draws = random.standard_normal((count, len(belief.mean)))
    noise, level_noise = jnp.split(draws, [len(belief.ordinary)], axis=1)
    ordinary = dot(noise, cholesky(belief.ordinary).T)
    levels = dot(ordinary, belief.couplings.T) + level_noise * jnp.sqrt(belief.diagonal)
    return belief.mean + jnp.hstack([ordinary, levels])
