"""The mirror of `refimpl.beliefs`.

A compiled loop cannot change a belief's form midway. Where the reference would go on as a square
root, the mean here turns to NaN, and `streaming` runs the rows again in a safer form.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from accel import kalman, kernel
from accel.arrays import JAX, Draws
from accel.linalg import (
    cholesky,
    diagonal,
    dot,
    factorise,
    identity_like,
    outer,
    product,
    symmetrised,
    transposed_dot,
)
from refimpl.model.arrays import Array
from refimpl.model.gaussians import Belief, Dense, Gaussian, SquareRootGaussian
from refimpl.model.moments import Linearisation, as_matrix
from refimpl.model.rows import Site


class Projection(NamedTuple):
    """One row's predictor under a belief N(m, P = S S')."""

    mean: Array
    variance: Array
    cross: Array  # x' P
    whitened: Array  # x' S, for a square root
    terms: Array  # the sum of x[i]^2 P[i, i], for a covariance


def project(belief: Belief, inputs: Array, shape: tuple[int, ...], offset: Array) -> Projection:
    """The belief's view of a row with predictors of `shape`, each with its own block of weights."""

    def by_block(array: Array) -> Array:
        """The inputs times each block of the last axis."""
        return dot(array.reshape(-1, len(inputs)), inputs).reshape(*array.shape[:-1], *shape)

    mean = by_block(belief.mean) + offset
    if isinstance(belief, SquareRootGaussian):
        whitened = dot(inputs, belief.root.reshape(*shape, len(inputs), -1))
        variance, cross = product(whitened, whitened.T), product(belief.root, whitened.T).T
        return Projection(mean, variance, cross, whitened, None)
    cross = by_block(belief.covariance).T
    variance = symmetrised(by_block(cross)) if shape else jnp.maximum(by_block(cross), 0)
    terms = jnp.sum(inputs**2 * diagonal(belief.covariance).reshape(*shape, -1))
    return Projection(mean, variance, cross, None, lax.stop_gradient(terms))


def coefficients(site: Site, mean: Array, variance: Array) -> tuple[Array, Array, Array, Array]:
    """A scalar site's alpha, beta and gamma, and the factor by which it divides the variance."""
    spread = 1 + site.precision * variance
    alpha, beta = (site.shift - site.precision * mean) / spread, site.precision / spread
    return alpha, beta, beta / (1 + 1 / jnp.sqrt(spread)), spread


def guarded(value: Array, terms: Array, variance: Array, spread: Array, limit: float) -> Array:
    """`value`, or NaN if variance / spread is too small beside the `terms` it is summed from."""
    return value if terms is None else jnp.where(terms * spread > limit * variance, jnp.nan, value)


def absorb(belief: Belief, projection: Projection, site: Site, limit: float) -> Belief:
    """The belief times a site."""
    if projection.mean.ndim:
        return _absorb_jointly(belief, projection, site, limit)
    mean, variance, cross, whitened, terms = projection
    alpha, beta, gamma, spread = coefficients(site, mean, variance)
    moved = belief.mean + guarded(alpha, terms, variance, spread, limit) * cross
    if isinstance(belief, SquareRootGaussian):
        return SquareRootGaussian(moved, belief.root - outer(gamma * cross, whitened))
    return Gaussian(moved, belief.covariance - beta * outer(cross, cross))


def joint_coefficients(site: Site, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """For k predictors: alpha, a G with beta = G'G, and the gain for a square root."""

    def small_matrices() -> tuple[Array, Array, Array]:
        identity, strength = identity_like(variance), cholesky(site.precision)
        spread, whiten = factorise(identity + product(strength.T, product(variance, strength)))
        gain = product(whiten, strength.T)
        slope = site.shift - product(site.precision, mean)
        alpha = slope - product(gain.T, product(gain, product(variance, slope)))
        # The whitener of A A' is A^-1 when A is lower triangular.
        inverse = factorise(product(spread + identity, spread.T + identity))[1]
        return alpha, gain, product(inverse, strength.T)

    return kernel.call(small_matrices)


def _absorb_jointly(belief: Belief, projection: Projection, site: Site, limit: float) -> Belief:
    mean, variance, cross, whitened, terms = projection
    alpha, gain, root_gain = joint_coefficients(site, mean, variance)
    alpha = guarded(
        alpha, terms, diagonal(variance).sum(), 1 + jnp.sum(site.precision * variance), limit
    )
    moved, reduction = belief.mean + product(alpha, cross), product(gain, cross)
    if isinstance(belief, SquareRootGaussian):
        change = transposed_dot(reduction, product(root_gain, whitened))
        return SquareRootGaussian(moved, belief.root - change)
    return Gaussian(moved, belief.covariance - transposed_dot(reduction, reduction))


def drift(belief: Dense, transition: Linearisation) -> Belief:
    """The belief after w <- slope w + offset + noise."""
    if isinstance(belief, Gaussian):
        return kalman.push_forward(belief, transition)
    slope, offset, noise = transition
    stacked = jnp.hstack([product(slope, belief.root), cholesky(as_matrix(JAX, noise))])
    root = jnp.linalg.qr(stacked.T, mode="r").T
    return SquareRootGaussian(product(slope, belief.mean) + offset, root)


def square_root(belief: Belief) -> SquareRootGaussian:
    """The same belief, held as a square root."""
    if isinstance(belief, SquareRootGaussian):
        return belief
    return SquareRootGaussian(belief.mean, cholesky(belief.covariance))


def sample(belief: Belief, random: Draws, count: int) -> Array:
    """`count` draws of the state, (count, d)."""
    root = square_root(belief).root
    return belief.mean + product(random.standard_normal((count, len(root))), root.T)
