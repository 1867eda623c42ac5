"""`beliefs`' operations for diagonal and low-rank beliefs: the exact update, then back to form."""

from dataclasses import replace

import numpy as np

from refimpl.beliefs import Projection
from refimpl.linalg import cholesky
from refimpl.model.arrays import Array
from refimpl.model.compact import Compact, DiagonalGaussian, LowRankGaussian
from refimpl.model.rows import Site


def project(belief: Compact, design: Array, offset: Array = 0.0) -> Projection:
    """The belief's view of one row's predictor, whose design is (d,) or (k, d)."""
    if not isinstance(belief, LowRankGaussian):
        cross = design * belief.diagonal
        return Projection(design, design.dot(belief.mean) + offset, cross.dot(design.T), cross)
    sds = np.sqrt(belief.diagonal)
    rest, inner = _split(belief, design * sds)
    return Projection(
        design, design @ belief.mean + offset, rest @ rest.T + inner @ inner.T, rest * sds
    )


def _split(belief: LowRankGaussian, scaled: Array) -> tuple[Array, Array]:
    """h = f (I + Z Z')^-1 and c = h Z, so that the variance f h' = h h' + c c' is not negative."""
    z = belief.factor
    inner = np.linalg.solve(np.eye(belief.rank) + z.T @ z, (scaled @ z).T).T
    return scaled - inner @ z.T, inner


def coefficients(site: Site, mean: Array, variance: Array) -> tuple[Array, Array]:
    """alpha and beta, shaped like the site, in m <- m + U' alpha and P <- P - U' beta U."""
    if not np.ndim(mean):
        spread = 1 + site.precision * variance
        return (site.shift - site.precision * mean) / spread, site.precision / spread
    spread, slope = (
        np.eye(len(mean)) + site.precision @ variance,
        site.shift - site.precision @ mean,
    )
    return np.linalg.solve(spread, slope), np.linalg.solve(spread, site.precision)


def absorb(belief: Compact, projection: Projection, site: Site) -> Compact:
    """The belief times a site. The mean is exact; the covariance is cut back to the form.

    A diagonal belief keeps the exact variances. A low-rank one gains the site's directions, keeps
    the strongest `rank`, and moves the others' share of the precision into its diagonal.
    """
    design, cross = projection.design, projection.cross
    alpha, beta = coefficients(site, projection.mean, projection.variance)
    mean = belief.mean + np.dot(alpha, cross)
    if not isinstance(belief, LowRankGaussian):
        explained = cross * np.dot(beta, cross)
        diagonal = belief.diagonal - (explained.sum(axis=0) if design.ndim == 2 else explained)
        return DiagonalGaussian(mean, np.maximum(diagonal, 2**-52 * belief.diagonal))
    scaled = np.atleast_2d(design) * np.sqrt(belief.diagonal)
    gained = scaled.T @ cholesky(np.atleast_2d(site.precision))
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
        noise = _split(belief, noise)[0]
    return belief.mean + noise * np.sqrt(belief.diagonal)
