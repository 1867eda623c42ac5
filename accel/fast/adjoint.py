"""A smoother without inverses, for a GLM with one predictor and a random walk.

A vector r and a matrix N carry back what the later rows say, at O(d^2) a row. From the filtered
belief N(m, P), the smoothed one is N(m + P r, P - P N P). That subtraction cancels where the later
rows say far more than the earlier ones, so `correction` also reports whether it can be trusted.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from accel.fast import kernel
from accel.linalg import diagonal, outer, product, symmetrised
from accel.model.arrays import last_of
from refimpl.dynamics import RandomWalk
from refimpl.gaussian import Gaussian, Site
from refimpl.model.arrays import Array, Flags, Matrix
from refimpl.model.constants import cancellation_limit
from refimpl.model.rows import Rows
from refimpl.models import GLM, Model


def suits(model: Model) -> bool:
    """Whether this smoother applies. Below five weights, an inverse costs less than avoiding it."""
    walks = isinstance(model, GLM) and isinstance(model.dynamics, RandomWalk)
    return walks and model.integrated_size == 1 and len(model.prior.mean) >= 5


def marginals(
    filtered: Gaussian,
    sites: Site,
    rows: Rows,
    noise: Callable[[Rows], Array],
    carefully: Callable[[Gaussian, Gaussian, Rows], tuple[Gaussian, Matrix]],
) -> tuple[Gaussian, Array]:
    """The smoothed belief at each row, and its covariance with the next row's.

    `noise(row)` is the walk's covariance on the way into a row. Once inverses are needed for
    precision, `carefully(later, filtered, next_row)` takes the usual step, from there back.
    """

    def step(
        state: _State, item: tuple[Rows, Gaussian, Site]
    ) -> tuple[_State, tuple[Gaussian, Matrix]]:
        (later, next_row, adjoint, trusted), (row, filtered, site) = state, item
        quick, sound = adjoint.correction(filtered, noise(next_row))
        trusted &= sound
        current = lax.cond(trusted, lambda: quick, lambda: carefully(later, filtered, next_row))
        return (current[0], row, adjoint.before(filtered, row, site), trusted), current

    last = last_of(filtered)
    nothing = Adjoint(jnp.zeros_like(last.mean), jnp.zeros_like(last.covariance))
    start: _State = last, last_of(rows), nothing, jnp.array(True)
    return kernel.scan(step, start, (rows, filtered, sites), reverse=True)[1]


_State = tuple[Gaussian, Rows, "Adjoint", Flags]


class Adjoint(NamedTuple):
    """r and N."""

    pull: Array
    stiffness: Array

    def correction(self, filtered: Gaussian, noise: Array) -> tuple[tuple[Gaussian, Matrix], Flags]:
        """The smoothed belief with its next covariance, and whether most digits are sound."""
        p = filtered.covariance
        reach = product(p, self.stiffness)
        covariance = symmetrised(p - product(reach, p))
        cross = covariance - (reach * noise if noise.ndim == 1 else product(reach, noise))
        scales = jnp.sqrt(abs(lax.stop_gradient(diagonal(self.stiffness))))
        terms = product(abs(p), scales) ** 2
        sound = jnp.all(terms <= cancellation_limit(p.dtype) ** 0.5 * diagonal(covariance))
        return (Gaussian(filtered.mean + product(p, self.pull), covariance), cross), sound

    def before(self, filtered: Gaussian, row: Rows, site: Site) -> "Adjoint":
        """The adjoint one row earlier. With k = P x and A = I - precision x k':

        r <- A r + (shift - precision mean) x      N <- A N A' + precision (1 - precision x'k) x x'
        """
        x, precision = row.inputs, site.precision
        mean = product(x, filtered.mean) + (0 if row.offsets is None else row.offsets)
        gain = precision * product(filtered.covariance, x)
        pull = self.pull + (site.shift - precision * mean - product(gain, self.pull)) * x
        reach = product(self.stiffness, gain)
        half = (precision * (1 - product(x, gain)) + product(gain, reach)) / 2 * x - reach
        return Adjoint(pull, self.stiffness + outer(x, half) + outer(half, x))
