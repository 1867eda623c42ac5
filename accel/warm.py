"""A warm start for Newton's method on long data, where each Hessian costs many gradients.

A sample of the rows gives a rough mode and Hessian. BFGS then closes in with gradients of all the
rows. Newton's method goes on from there, so a sample that misleads costs time, never accuracy.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import lax

from accel.arrays import JAX
from accel.design import Design
from accel.linalg import dot, identity_like, outer
from refimpl.model.arrays import Array
from refimpl.model.family import Family
from refimpl.model.gaussians import SquareRootGaussian, Whitened
from refimpl.model.rows import Likelihood, Rows

FROM_ROWS, FROM_ROWS_PER_WEIGHT = 50_000, 500
_STRIDE = 13  # a prime, so as not to fall in step with hours or weekdays
_STEPS = 15


def start(
    newton: Callable, family: Family, prior: SquareRootGaussian, rows: Rows, tolerance: Array
) -> Whitened:
    """A point near the mode, and a root near the posterior's."""
    sample = rows[::_STRIDE]
    weights = jnp.ones_like(sample.y) if sample.weights is None else sample.weights
    rough = newton(family, prior, replace(sample, weights=_STRIDE * weights), 10.0, 30).fit
    likelihood, design = Likelihood(JAX, family, rows), Design(rows, family.predictor_shape)

    def gradient_at(point: Array) -> Array:
        """The log posterior's gradient, in coordinates where `rough` is N(0, I)."""
        u = rough.mean + dot(rough.root, point)
        a = design.times(prior.mean + dot(prior.root, u)) + design.offsets
        pull = design.transposed_times(likelihood.silenced(likelihood.score(a), 1))
        return dot(dot(pull, prior.root) - u, rough.root)

    def step(state: Any) -> Any:
        point, gradient, inverse, _, count = state
        move = dot(inverse, gradient)
        new = gradient_at(point + move)
        fall = gradient - new
        mix = identity_like(inverse) - outer(move, fall) / dot(move, fall)
        inverse = dot(dot(mix, inverse), mix.T) + outer(move, move) / dot(move, fall)
        better = dot(new, new) < dot(gradient, gradient)
        unfinished = better & (jnp.linalg.norm(new) > 2 * tolerance) & (count < _STEPS)
        return jnp.where(better, point + move, point), new, inverse, unfinished, count + 1

    origin = jnp.zeros_like(rough.mean)
    first = origin, gradient_at(origin), identity_like(rough.root), True, 1
    point, gradient, inverse, _, _ = lax.while_loop(lambda state: state[3], step, first)
    point += jnp.where(jnp.linalg.norm(gradient) <= 2 * tolerance, dot(inverse, gradient), 0)
    return Whitened(rough.mean + dot(rough.root, point), rough.root)
