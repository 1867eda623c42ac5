"""The mirror of `refimpl.gaussian`. `accel.beliefs` registers the other forms of belief.

A compiled loop cannot change a belief's form midway. Where the reference would go on as a square
root, the mean here turns to NaN, and `accel.fast.streaming` runs the rows again in a safer form.
"""

from functools import singledispatch
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from accel.fast import kernel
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
from accel.model.arrays import JAX, Draws
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.model.arrays import ABSENT, Array, Matrix, Scalar, Shape, Vector, as_matrix

_LONGEST_SUM = 32  # XLA splits a longer one into stages, which are slow


class Projection(NamedTuple):
    """One row's predictor under a belief N(m, P = S S'), and what `absorb` can use again."""

    mean: Array
    variance: Array
    cross: Array  # x' P
    whitened: Array = ABSENT  # x' S, for a belief that holds a root
    terms: Array = ABSENT  # the sum of x[i]^2 P[i, i], for one that holds a covariance

    @property
    def predictor(self) -> Predictor:
        """The law of the predictor alone."""
        return Predictor(self.mean, self.variance)


@singledispatch
def drift(belief: Belief, transition: Linearisation) -> Belief:
    """`Belief.drift`."""
    return push_forward(belief, transition)


def push_forward(belief: Belief, linear: Linearisation) -> Gaussian:
    """`Gaussian.drift`: the law of slope z + offset + noise."""
    slope, offset, noise = linear.slope, linear.offset, as_matrix(JAX, linear.noise)
    if np.ndim(slope) == 0:
        return Gaussian(slope * belief.mean + offset, slope**2 * belief.covariance + noise)
    covariance = symmetrised(product(slope, product(belief.covariance, slope.T)) + noise)
    return Gaussian(product(slope, belief.mean) + offset, covariance)


@singledispatch
def project(belief: Belief, inputs: Vector, shape: Shape, offset: Scalar) -> Projection:
    """`Belief.project`, for predictors of `shape` that each have their own block of weights."""
    mean = by_block(belief.mean, inputs, shape) + offset
    if not shape and len(inputs) <= _LONGEST_SUM:
        # Adding up whole rows is quicker than the product, which ends each row in a scalar sum.
        cross = jnp.sum(inputs[:, None] * belief.covariance, axis=0)
    else:
        cross = by_block(belief.covariance, inputs, shape).T
    variance = by_block(cross, inputs, shape)
    variance = symmetrised(variance) if shape else jnp.maximum(variance, 0)
    terms = jnp.sum(inputs**2 * diagonal(belief.covariance).reshape(*shape, -1))
    return Projection(mean, variance, cross, terms=lax.stop_gradient(terms))


def by_block(array: Array, inputs: Vector, shape: Shape) -> Array:
    """The inputs times each block of the array's last axis."""
    return dot(array.reshape(-1, len(inputs)), inputs).reshape(*array.shape[:-1], *shape)


@singledispatch
def absorb(belief: Belief, projection: Projection, site: Site, limit: float) -> Belief:
    """`Belief.absorb`. The mean is NaN if the variance cancels by more than the factor `limit`."""
    mean, variance, cross, _, terms = projection
    if mean.ndim:
        alpha, gain, _ = joint_coefficients(site, projection.predictor)
        spread = 1 + jnp.sum(site.precision * variance)
        alpha = guarded(alpha, terms, diagonal(variance).sum(), spread, limit)
        reduction = product(gain, cross)
        covariance = belief.covariance - transposed_dot(reduction, reduction)
        return Gaussian(belief.mean + product(alpha, cross), covariance)
    alpha, beta, _, spread = coefficients(site, projection.predictor)
    # Guarding beta too makes the update wait for `terms`, so XLA need not copy the covariance.
    alpha, beta = (guarded(each, terms, variance, spread, limit) for each in (alpha, beta))
    return Gaussian(belief.mean + alpha * cross, belief.covariance - beta * outer(cross, cross))


class Coefficients(NamedTuple):
    """With u = P x and f = x'S: m <- m + alpha u, P <- P - beta u u' and S <- S - gamma u f."""

    alpha: Array
    beta: Array
    gamma: Array
    spread: Array  # the factor by which the predictor's variance falls


def coefficients(site: Site, predictor: Predictor) -> Coefficients:
    """The update for one predictor."""
    spread = 1 + site.precision * predictor.variance
    alpha = (site.shift - site.precision * predictor.mean) / spread
    beta = site.precision / spread
    return Coefficients(alpha, beta, beta / (1 + 1 / jnp.sqrt(spread)), spread)


def joint_coefficients(site: Site, predictor: Predictor) -> tuple[Vector, Matrix, Matrix]:
    """For k predictors: alpha, a G with beta = G'G, and an H with gamma = G'H."""
    mean, variance = predictor

    def small_matrices() -> tuple[Vector, Matrix, Matrix]:
        identity, strength = identity_like(variance), cholesky(site.precision)
        spread, whiten = factorise(identity + product(strength.T, product(variance, strength)))
        gain = product(whiten, strength.T)
        slope = site.shift - product(site.precision, mean)
        alpha = slope - product(gain.T, product(gain, product(variance, slope)))
        # The `inverse_cholesky` of A A' is A^-1 when A is lower triangular.
        inverse = factorise(product(spread + identity, spread.T + identity))[1]
        return alpha, gain, product(inverse, strength.T)

    return kernel.call(small_matrices)


def guarded(value: Array, terms: Array, variance: Array, spread: Array, limit: float) -> Array:
    """`value`, or NaN where `Gaussian.would_cancel` holds at this `limit`."""
    return jnp.where(terms * spread > limit * variance, jnp.nan, value)


@singledispatch
def covariance_root(belief: Belief) -> Matrix:
    """`Belief.covariance_root`."""
    return cholesky(belief.covariance)


@singledispatch
def triangular_root(belief: Belief) -> Matrix:
    """`Belief.triangular_root`."""
    return cholesky(belief.covariance)


@singledispatch
def sample(belief: Belief, random: Draws, count: int) -> Matrix:
    """`Belief.sample`."""
    root = covariance_root(belief)
    return belief.mean + product(random.standard_normal((count, len(root))), root.T)
