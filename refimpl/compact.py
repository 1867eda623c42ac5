"""`beliefs`' operations for diagonal and low-rank beliefs: the exact update, then back to form."""

from dataclasses import replace

import numpy as np

from refimpl.beliefs import Projection
from refimpl.linalg import cholesky
from refimpl.model.arrays import Array
from refimpl.model.compact import Compact, LowRankGaussian
from refimpl.model.rows import Site


def project(belief: Compact, design: Array, offset: Array = 0.0) -> Projection:
    """The belief's view of one row's predictor, whose design is (d,) or (k, d)."""
    sds = np.sqrt(belief.diagonal)
    rest, inner = _split(belief, design * sds)
    return Projection(
        design, design @ belief.mean + offset, rest @ rest.T + inner @ inner.T, rest * sds
    )


def _split(belief: Compact, scaled: Array) -> tuple[Array, Array]:
    """h = f (I + Z Z')^-1 and c = h Z, so that the variance f h' = h h' + c c' is not negative."""
    if not isinstance(belief, LowRankGaussian):
        return scaled, scaled[..., :0]
    z = belief.factor
    inner = np.linalg.solve(np.eye(belief.rank) + z.T @ z, (scaled @ z).T).T
    return scaled - inner @ z.T, inner


def coefficients(site: Site, mean: Array, variance: Array) -> tuple[Array, Array]:
    """alpha (k,) and beta (k, k) of the exact update m <- m + U' alpha, P <- P - U' beta U."""
    precision = np.atleast_2d(site.precision)
    spread = np.eye(len(precision)) + precision @ np.atleast_2d(variance)
    slope = site.shift - precision @ np.atleast_1d(mean)
    return np.linalg.solve(spread, slope), np.linalg.solve(spread, precision)


def absorb(belief: Compact, projection: Projection, site: Site) -> Compact:
    """The belief times a site. The mean is exact; the covariance is cut back to the form.

    A diagonal belief keeps the exact variances. A low-rank one gains the site's directions, keeps
    the strongest `rank`, and moves the others' share of the precision into its diagonal.
    """
    design, cross = np.atleast_2d(projection.design, projection.cross)
    alpha, beta = coefficients(site, projection.mean, projection.variance)
    mean = belief.mean + alpha @ cross
    if not isinstance(belief, LowRankGaussian):
        diagonal = belief.diagonal - np.sum(cross * (beta @ cross), axis=0)
        return replace(belief, mean=mean, diagonal=np.maximum(diagonal, 2**-52 * belief.diagonal))
    gained = (design * np.sqrt(belief.diagonal)).T @ cholesky(np.atleast_2d(site.precision))
    widened = np.hstack([belief.factor, gained])
    rotated = widened @ np.linalg.eigh(widened.T @ widened)[1]  # weakest directions first
    growth = 1 + np.sum(rotated[:, : -belief.rank] ** 2, axis=1)
    factor = rotated[:, -belief.rank :] / np.sqrt(growth)[:, None]
    return LowRankGaussian(mean, belief.diagonal / growth, belief.rank, factor)


def drift(belief: Compact, variances: Array) -> Compact:
    """The belief after each weight gains independent noise, which both forms hold exactly."""
    diagonal = belief.diagonal + variances
    if not isinstance(belief, LowRankGaussian):
        return replace(belief, diagonal=diagonal)
    new = variances / np.where(diagonal > 0, diagonal, 1)  # the noise's share of each variance
    z = belief.factor
    root = np.linalg.cholesky(np.eye(belief.rank) + (z.T * new) @ z)
    return replace(
        belief, diagonal=diagonal, factor=np.linalg.solve(root, z.T * np.sqrt(1 - new)).T
    )


def sample(belief: Compact, random: np.random.Generator, count: int) -> Array:
    """`count` draws. If e and n are white, (e + Z n) (I + Z Z')^-1 has the right law."""
    noise = random.standard_normal((count, len(belief.mean)))
    if isinstance(belief, LowRankGaussian):
        noise += random.standard_normal((count, belief.rank)) @ belief.factor.T
    return belief.mean + _split(belief, noise)[0] * np.sqrt(belief.diagonal)
