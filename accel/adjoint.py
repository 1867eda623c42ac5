"""A smoother without inverses, for a GLM with one predictor and a random walk.

A vector r and a matrix N carry back what the later rows say, at O(d^2) a row. From the filtered
belief N(m, P), the smoothed one is N(m + P r, P - P N P). That subtraction cancels where the later
rows say far more than the earlier ones, so `correction` also reports whether it can be trusted.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from accel.linalg import diagonal, outer, product, symmetrised
from refimpl.model.arrays import Array
from refimpl.model.constants import cancellation_limit
from refimpl.model.gaussians import Gaussian
from refimpl.model.rows import Rows, Site


class Adjoint(NamedTuple):
    """r and N."""

    pull: Array
    stiffness: Array

    def correction(self, filtered: Gaussian) -> tuple[Gaussian, Array]:
        """The smoothed belief, and whether three quarters of its digits are sound."""
        p = filtered.covariance
        covariance = symmetrised(p - product(p, product(self.stiffness, p)))
        scales = jnp.sqrt(abs(lax.stop_gradient(diagonal(self.stiffness))))
        terms = product(abs(p), scales) ** 2
        sound = jnp.all(terms <= cancellation_limit(p.dtype) ** 0.5 * diagonal(covariance))
        return Gaussian(filtered.mean + product(p, self.pull), covariance), sound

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
