"""A belief for a few ordinary weights beside very many levels, as in a mixed model.

The d ordinary weights w keep a whole covariance. Given them, the L levels' effects u are
independent, and each is a linear regression on them:

    w ~ N(m, P)        u_l | w ~ N(mu_l + b_l'(w - m), s_l)

If no row names two levels, the exact posterior has this form too. Otherwise each update is cut back
to it, which drops the levels' correlations given w and keeps every other moment.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from refimpl.beliefs.compact import Compact
from refimpl.gaussian import Linearisation, Predictor, Site
from refimpl.linalg import cholesky, symmetrised, whitener
from refimpl.model.arrays import ABSENT, Array, Matrix, Scalar, Vector, full_product


@dataclass(frozen=True, eq=False)
class GroupedGaussian(Compact):
    """Dense over d ordinary weights, with L levels that are independent given those.

    The ordinary weights come first, and the levels' effects after them. A row has one predictor.

    Parameters
    ----------
    mean : (d + L,)
        The marginal means of all the weights.
    ordinary : (d, d)
        The covariance P of the ordinary weights. In a model's prior it may be a vector, (d,).
    diagonal : (L,)
        Each level's variance given the ordinary weights, s. In a model's prior, one number may
        stand for all of them.
    couplings : (L, d), optional
        Each level's slopes on the ordinary weights, b. A prior may leave them out, for zeros.
    """

    mean: Vector
    ordinary: Matrix
    diagonal: Vector
    couplings: Matrix = ABSENT
    if TYPE_CHECKING:

        def __init__(
            self,
            mean: ArrayLike,
            ordinary: ArrayLike,
            diagonal: ArrayLike,
            couplings: ArrayLike | None = None,
        ) -> None: ...

    @property
    def variances(self) -> Vector:
        # A level's marginal variance is s + b'P b.
        xp = self.ordinary.__array_namespace__()
        shared = (full_product(self.couplings, self.ordinary) * self.couplings).sum(axis=-1)
        ordinary = self.ordinary.diagonal(axis1=-2, axis2=-1)
        return xp.concat([ordinary, self.diagonal + shared], axis=-1)

    @property
    def covariance(self) -> Matrix:
        """The whole matrix, (d + L, d + L). It raises `LimitError` if that would not fit."""
        xp, size = self.ordinary.__array_namespace__(), len(self.ordinary)
        identity = self._identity()
        slopes = xp.concat([identity[:size, :size], self.couplings])  # of every weight on w
        shared = full_product(full_product(slopes, self.ordinary), slopes.T)
        own = xp.concat([xp.zeros(size, dtype=self.diagonal.dtype), self.diagonal])
        return symmetrised(shared) + own * identity

    def drift(self, transition: Linearisation) -> "GroupedGaussian":
        # The new ordinary weights are w + e, for e ~ N(0, Q). Regress e on them: the slopes are
        # J = Q (P + Q)^-1, and the residual has the covariance R = J P J' + (I - J) Q (I - J)'.
        # So the old w has the slopes I - J and the same R, and with q for a level's own noise:
        #     b <- (I - J)' b        s <- s + q + b'R b
        ordinary_noise, level_noise = self._split(transition.noise)
        noise = np.diag(ordinary_noise)
        ordinary = self.ordinary + noise
        whiten = whitener(cholesky(ordinary))
        lost = noise @ whiten.T @ whiten
        kept = np.eye(len(noise)) - lost
        residual = lost @ self.ordinary @ lost.T + kept @ noise @ kept.T
        unexplained = np.sum((self.couplings @ residual) * self.couplings, axis=1)
        diagonal = self.diagonal + level_noise + unexplained
        return GroupedGaussian(self.mean, ordinary, diagonal, self.couplings @ kept)

    def project(self, x: Array, offset: Scalar = 0.0) -> Predictor:
        # With v for the inputs on the levels, the variance is z'P z + S, where S = sum v^2 s.
        _, on_levels = self._split(x)
        z = self._total_slopes(x)
        shared = np.maximum(z @ self.ordinary @ z, 0)  # rounding can take a zero below itself
        return Predictor(x @ self.mean + offset, shared + on_levels**2 @ self.diagonal)

    def absorb(self, x: Array, site: Site, offset: Scalar = 0.0) -> "GroupedGaussian":
        _, on_levels = self._split(x)
        z = self._total_slopes(x)
        predictor = self.project(x, offset)

        # The means and P move as a `Gaussian`'s do, along Cov[w, a] and Cov[u, a].
        cross = self.ordinary @ z
        own_cross = self.diagonal * on_levels  # Cov[u, a | w]
        level_cross = self.couplings @ cross + own_cross
        spread = 1 + site.precision * predictor.variance
        step = (site.shift - site.precision * predictor.mean) / spread
        mean = self.mean + step * np.concatenate([cross, level_cross])
        ordinary = self.ordinary - np.outer(cross, cross) * (site.precision / spread)

        # Given w, the predictor's variance is S. With the site's precision tau:
        #     g = s v / (1 + tau S)        b <- b - tau g z        s <- s - tau g s v
        # The last is written as a ratio, which rounding cannot take below zero.
        shares = own_cross * on_levels
        own_spread = 1 + site.precision * shares.sum()
        couplings = self.couplings - np.outer(own_cross, z) * (site.precision / own_spread)
        diagonal = self.diagonal * (1 + site.precision * (shares.sum() - shares)) / own_spread
        return GroupedGaussian(mean, ordinary, diagonal, couplings)

    def sample(self, random: np.random.Generator, count: int) -> Matrix:
        noise, level_noise = self._split(random.standard_normal((count, len(self.mean))))
        ordinary = noise @ cholesky(self.ordinary).T
        levels = ordinary @ self.couplings.T + level_noise * np.sqrt(self.diagonal)
        return self.mean + np.hstack([ordinary, levels])

    def uncoupled(self) -> "GroupedGaussian":
        """Forget how the levels depend on the ordinary weights.

        Returns
        -------
        GroupedGaussian
            With the same `mean`, `variances` and `ordinary`, and couplings of zero.
        """
        _, variances = self._split(self.variances)
        return GroupedGaussian(self.mean, self.ordinary, variances, 0 * abs(self.couplings))

    def _split(self, values: Array) -> tuple[Array, Array]:
        """The ordinary weights' part of the last axis, and the levels' part."""
        size = self.ordinary.shape[-1]
        return values[..., :size], values[..., size:]

    def _total_slopes(self, x: Vector) -> Vector:
        """z = x + sum v b: how the predictor follows w, directly and through the levels."""
        on_ordinary, on_levels = self._split(x)
        return on_ordinary + on_levels @ self.couplings
