"""The mirror of `refimpl.kalman`. Missing components are masked, since shapes are fixed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import block_diag

from accel import gaussian
from accel.beliefs import compact
from accel.fast import covariance
from accel.linalg import (
    diagonal,
    factorise,
    log_density,
    mapped_root,
    noise_root,
    outer,
    product,
    triangularised,
    whitener,
)
from accel.model.arrays import JAX
from refimpl.beliefs.compact import Compact
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.gaussian import Belief, Gaussian, Linearisation, Site
from refimpl.model.arrays import Array, Vector, as_matrix
from refimpl.model.constants import GROUP_OUTPUTS, determined_share


class Conditioned(NamedTuple):
    """`refimpl.kalman.Conditioned`."""

    posterior: Belief
    log_density: Array


def condition(
    belief: Belief, linear: Linearisation, y: Vector, is_guarded: bool = True
) -> Conditioned:
    """The belief given y, in the form that it came in.

    A `Gaussian` goes through `accel.fast.covariance`, which watches its precision if `is_guarded`.
    """
    seen, (linear, y) = ~jnp.isnan(y), observed_part(linear, y)
    if isinstance(belief, Gaussian):
        posterior, score, sound = covariance.condition(belief, linear, y, seen)
        return Conditioned(covariance.guarded(posterior, sound) if is_guarded else posterior, score)
    if isinstance(belief, Compact):
        return _condition_by_site(belief, linear, y)
    if linear.noise.ndim == 1:
        return _condition_in_groups(belief, linear, y)
    return _condition_root(belief, linear, y)


def _condition_root(belief: Belief, linear: Linearisation, y: Vector) -> Conditioned:
    slope, offset, noise = linear
    outputs, root, scatter = len(y), gaussian.covariance_root(belief), noise_root(noise)
    nothing = jnp.zeros((len(root), outputs), root.dtype)
    joint = jnp.block([[mapped_root(slope, root), scatter], [root, nothing]])

    terms = lax.stop_gradient(jnp.hstack([product(abs(slope), abs(root)), scatter]))
    sizes = jnp.sqrt(jnp.sum(terms**2, axis=1))
    floors = determined_share(root.dtype) * sizes * (diagonal(scatter) == 0)
    joint = triangularised(joint, jnp.append(floors, jnp.zeros_like(belief.mean)))

    innovation_root, gain_root = joint[:outputs, :outputs], joint[outputs:, :outputs]
    innovation, whiten = y - product(slope, belief.mean) - offset, whitener(innovation_root)
    mean = belief.mean + product(gain_root, product(whiten, innovation))
    posterior = SquareRootGaussian(mean, joint[outputs:, outputs:])
    return Conditioned(posterior, log_density(innovation_root, whiten, innovation))


def _condition_in_groups(belief: Belief, linear: Linearisation, y: Vector) -> Conditioned:
    size, shared = len(belief.mean), linear.slope.shape[1] - len(belief.mean)
    root = block_diag(gaussian.covariance_root(belief), jnp.eye(shared, dtype=y.dtype))
    joint: Belief = SquareRootGaussian(jnp.pad(belief.mean, (0, shared)), root)

    def grouped(array: Array) -> Array:
        padding = [(0, -len(y) % GROUP_OUTPUTS)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(-1, GROUP_OUTPUTS, *array.shape[1:])

    def step(joint: Belief, group: list[Array]) -> tuple[Belief, Array]:
        slope, offset, noise, part = group
        dense = Linearisation(slope, offset, as_matrix(JAX, noise))
        posterior, score = _condition_root(joint, dense, part)
        return posterior, score

    joint, scores = lax.scan(step, joint, [grouped(array) for array in (*linear, y)])
    root = triangularised(gaussian.covariance_root(joint)[:size])
    return Conditioned(SquareRootGaussian(joint.mean[:size], root), scores.sum())


def _condition_by_site(belief: Compact, linear: Linearisation, y: Vector) -> Conditioned:
    projection = compact.project_on(belief, linear.slope, linear.offset)
    whiten = whitener(noise_root(linear.noise))
    precision = product(whiten.T, whiten)
    posterior = gaussian.absorb(belief, projection, Site(precision, product(precision, y)), jnp.inf)
    score = log_density(*factorise(projection.variance + linear.noise), y - projection.mean)
    return Conditioned(posterior, score)


def observed_part(linear: Linearisation, y: Vector) -> tuple[Linearisation, Vector]:
    """The model and y, with zeros for the missing components."""
    seen = ~jnp.isnan(y)
    slope, offset = jnp.where(seen[:, None], linear.slope, 0), jnp.where(seen, linear.offset, 0)
    noise = jnp.where(seen if linear.noise.ndim == 1 else outer(seen, seen), linear.noise, 0)
    return Linearisation(slope, offset, noise), jnp.where(seen, y, 0)
