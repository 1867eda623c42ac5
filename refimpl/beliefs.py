"""What can be done to a belief: project it, absorb a site, drift, and sample.

A design is one row's inputs x, of shape (d,), or for k predictors a matrix (k, d).
"""

from typing import NamedTuple

import numpy as np

from refimpl import kalman
from refimpl.linalg import cholesky, symmetrised
from refimpl.model.arrays import Array
from refimpl.model.constants import cancellation_limit
from refimpl.model.gaussians import Belief, Dense, Gaussian, SquareRootGaussian
from refimpl.model.moments import Linearisation
from refimpl.model.rows import Site

_CANCELLATION_LIMIT = cancellation_limit(float)


class Projection(NamedTuple):
    """The predictor a = x . w + offset under a belief N(m, P)."""

    design: Array
    mean: Array  # x' m + offset
    variance: Array  # x' P x
    cross: Array  # Cov[a, w] = x' P


def project(belief: Belief, design: Array, offset: Array = 0.0) -> Projection:
    """The belief's view of one row's predictor."""
    mean = design.dot(belief.mean) + offset
    if isinstance(belief, SquareRootGaussian):
        whitened = design @ belief.root
        return Projection(design, mean, whitened @ whitened.T, whitened @ belief.root.T)
    cross = design.dot(belief.covariance)
    variance = cross.dot(design.T)
    return Projection(design, mean, variance if variance.ndim else max(variance, 0.0), cross)


def absorb(belief: Belief, projection: Projection, site: Site) -> Belief:
    """The belief times a site. With u = P x and v = x' P x:

        m <- m + alpha u,     alpha = (shift - precision mean) / (1 + precision v)
        P <- P - beta u u',   beta = precision / (1 + precision v)

    A `Gaussian` that this subtraction would cost half its digits goes on as a square root.
    """
    if isinstance(belief, Gaussian) and _would_cancel(belief, projection, site):
        belief = square_root(belief)
        projection = project(belief, projection.design)._replace(mean=projection.mean)
    if projection.design.ndim == 2:
        return _absorb_jointly(belief, projection, site)
    design, mean, variance, cross = projection
    spread = 1 + site.precision * variance
    alpha, beta = (site.shift - site.precision * mean) / spread, site.precision / spread
    if isinstance(belief, SquareRootGaussian):
        gamma = beta / (1 + spread**-0.5)
        root = belief.root - np.outer(gamma * cross, design @ belief.root)
        return SquareRootGaussian(belief.mean + alpha * cross, root)
    line = beta**0.5 * cross  # so that its outer product is symmetric to the last bit
    return Gaussian(belief.mean + alpha * cross, belief.covariance - line[:, None].dot(line[None]))


def _absorb_jointly(belief: Belief, projection: Projection, site: Site) -> Belief:
    """`absorb` for k predictors, with precision = R R' and C C' = I + R' V R."""
    design, mean, variance, cross = projection
    identity, strength = np.eye(len(mean)), cholesky(site.precision)
    spread = cholesky(identity + strength.T @ variance @ strength)
    gain = np.linalg.solve(spread, strength.T)  # beta = gain' gain
    slope = site.shift - site.precision @ mean
    moved = belief.mean + (slope - gain.T @ gain @ variance @ slope) @ cross
    reduction = gain @ cross
    if isinstance(belief, SquareRootGaussian):
        whitened = np.linalg.solve(spread + identity, strength.T @ design @ belief.root)
        return SquareRootGaussian(moved, belief.root - reduction.T @ whitened)
    return Gaussian(moved, symmetrised(belief.covariance - reduction.T @ reduction))


def _would_cancel(belief: Gaussian, projection: Projection, site: Site) -> bool:
    """Whether the predictor's new variance is tiny beside the terms that it is summed from."""
    design, _, variance, _ = projection
    terms, strength = (design * design).dot(belief.variances), site.precision * variance
    if design.ndim == 2:
        terms, strength, variance = terms.sum(), strength.sum(), variance.trace()
    return terms * (1 + strength) > _CANCELLATION_LIMIT * variance


def drift(belief: Dense, transition: Linearisation) -> Belief:
    """The belief after w <- slope w + offset + noise."""
    if isinstance(belief, Gaussian):
        return kalman.push_forward(belief, transition)
    slope, offset, noise = transition
    stacked = np.hstack([np.dot(slope, belief.root), cholesky(noise)])
    root = np.transpose(np.linalg.qr(stacked.T, mode="r"))
    return SquareRootGaussian(np.dot(slope, belief.mean) + offset, root)


def square_root(belief: Belief) -> SquareRootGaussian:
    """The same belief, held as a square root."""
    if isinstance(belief, SquareRootGaussian):
        return belief
    return SquareRootGaussian(belief.mean, cholesky(belief.covariance))


def sample(belief: Belief, random: np.random.Generator, count: int) -> Array:
    """`count` draws of the state, (count, d)."""
    root = square_root(belief).root
    return belief.mean + random.standard_normal((count, len(root))) @ root.T
