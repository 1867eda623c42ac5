"""A warm start for Newton's method on long data, where each Hessian costs many gradients.

A sample of the rows gives a rough mode and Hessian. BFGS then closes in with gradients of all the
rows. Newton's method goes on from there, so a sample that misleads costs time, never accuracy.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from accel.design import Design
from accel.linalg import dot, identity_like, outer
from accel.model.arrays import JAX
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened
from refimpl.model.arrays import Array, Flags, Matrix, Scalar, Vector
from refimpl.model.families.base import Family
from refimpl.model.likelihood import Likelihood
from refimpl.model.rows import Rows

FROM_ROWS, FROM_ROWS_PER_WEIGHT = 50_000, 500
ROUGH_TOLERANCE, ROUGH_STEPS = 10.0, 30  # for Newton's method on the sample
_STRIDE = 13  # a prime, so as not to fall in step with hours or weekdays
_STEPS = 15


def suits(rows: Rows, prior: SquareRootGaussian) -> bool:
    """Whether the rows are so many that a warm start pays."""
    return len(rows) >= max(FROM_ROWS, FROM_ROWS_PER_WEIGHT * len(prior.mean))


def sample_of(rows: Rows) -> Rows:
    """Some of the rows, weighted to stand for them all."""
    sample = rows[::_STRIDE]
    weights = jnp.ones_like(sample.y) if sample.weights is None else sample.weights
    return replace(sample, weights=_STRIDE * weights)


class _Search(NamedTuple):
    point: Vector
    gradient: Vector
    inverse: Matrix  # of the Hessian, as BFGS has learnt it
    is_unfinished: Flags
    steps: int


def closer(
    rough: Whitened, family: Family, prior: SquareRootGaussian, rows: Rows, tolerance: Scalar
) -> Whitened:
    """The sample's `rough` fit, with its mean moved near to the mode of all the rows."""
    likelihood, design = Likelihood.of(JAX, family, rows), Design(rows, family.predictor_shape)

    def gradient_at(point: Array) -> Array:
        """The log posterior's gradient, in coordinates where `rough` is N(0, I)."""
        u = rough.mean + dot(rough.root, point)
        a = design.predictors(prior.mean + dot(prior.root, u))
        pull = design.transposed_times(likelihood.masked(likelihood.score(a), 1))
        return dot(dot(pull, prior.root) - u, rough.root)

    def step(state: _Search) -> _Search:
        point, gradient, inverse, _, count = state
        move = dot(inverse, gradient)
        new = gradient_at(point + move)
        fall = gradient - new
        mix = identity_like(inverse) - outer(move, fall) / dot(move, fall)
        inverse = dot(dot(mix, inverse), mix.T) + outer(move, move) / dot(move, fall)
        better = dot(new, new) < dot(gradient, gradient)
        unfinished = better & (jnp.linalg.norm(new) > 2 * tolerance) & (count < _STEPS)
        return _Search(jnp.where(better, point + move, point), new, inverse, unfinished, count + 1)

    origin = jnp.zeros_like(rough.mean)
    first = _Search(origin, gradient_at(origin), identity_like(rough.root), jnp.array(True), 1)
    point, gradient, inverse, _, _ = lax.while_loop(lambda state: state.is_unfinished, step, first)
    point += jnp.where(jnp.linalg.norm(gradient) <= 2 * tolerance, dot(inverse, gradient), 0)
    return Whitened(rough.mean + dot(rough.root, point), rough.root)
