"""The mirror of `refimpl.beliefs.square_root`."""

import jax.numpy as jnp

from accel import gaussian
from accel.gaussian import Projection
from accel.linalg import (
    LAPACK_FROM,
    dot,
    mapped_root,
    noise_root,
    outer,
    product,
    transposed_dot,
    triangularised,
)
from accel.model.arrays import JAX
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.gaussian import Belief, Gaussian, Linearisation, Site
from refimpl.model.arrays import Matrix, Scalar, Shape, Vector, as_matrix


def square_root_of(belief: Belief) -> SquareRootGaussian:
    """`SquareRootGaussian.of`."""
    return SquareRootGaussian(belief.mean, gaussian.covariance_root(belief))


def in_form_of(example: Belief, belief: Belief) -> Belief:
    """`belief`, as a plain `Gaussian` if the example is one."""
    return Gaussian(belief.mean, belief.covariance) if isinstance(example, Gaussian) else belief


@gaussian.covariance_root.register
def _covariance_root(belief: SquareRootGaussian) -> Matrix:
    return belief.root


@gaussian.triangular_root.register
def _triangular_root(belief: SquareRootGaussian) -> Matrix:
    return triangularised(belief.root)


@gaussian.drift.register
def _drift(belief: SquareRootGaussian, transition: Linearisation) -> Belief:
    slope, offset, noise = transition
    wide = jnp.hstack([mapped_root(slope, belief.root), noise_root(as_matrix(JAX, noise))])
    root = triangularised(wide) if len(wide) < LAPACK_FROM else jnp.linalg.qr(wide.T, mode="r").T
    return SquareRootGaussian(product(slope, belief.mean) + offset, root)


@gaussian.project.register
def _project(
    belief: SquareRootGaussian, inputs: Vector, shape: Shape, offset: Scalar
) -> Projection:
    mean = gaussian.by_block(belief.mean, inputs, shape) + offset
    whitened = dot(inputs, belief.root.reshape(*shape, len(inputs), -1))
    variance, cross = product(whitened, whitened.T), product(belief.root, whitened.T).T
    return Projection(mean, variance, cross, whitened)


@gaussian.absorb.register
def _absorb(belief: SquareRootGaussian, projection: Projection, site: Site, limit: float) -> Belief:
    cross, whitened = projection.cross, projection.whitened
    if projection.mean.ndim:
        alpha, gain, root_gain = gaussian.joint_coefficients(site, projection.predictor)
        change = transposed_dot(product(gain, cross), product(root_gain, whitened))
        return SquareRootGaussian(belief.mean + product(alpha, cross), belief.root - change)
    alpha, _, gamma, _ = gaussian.coefficients(site, projection.predictor)
    root = belief.root - outer(gamma * cross, whitened)
    return SquareRootGaussian(belief.mean + alpha * cross, root)
