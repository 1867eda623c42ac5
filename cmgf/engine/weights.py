"""A belief's layout: blocks of one weight a term, which can be padded, trimmed and rescaled."""

import numpy as np

from refimpl import Gaussian, SquareRootGaussian
from refimpl.model.arrays import Array
from refimpl.model.gaussians import Belief


def _positions(blocks: int, kept: int, terms: int) -> Array:
    return (terms * np.arange(blocks)[:, None] + np.arange(kept)).ravel()


def extended(belief: Belief, blocks: int, variances: Array) -> Belief:
    """The belief with more terms, whose weights are independent and have mean zero."""
    if not len(variances):
        return belief
    old = len(belief.mean) // blocks
    at = _positions(blocks, old, old + len(variances))
    diagonal = np.tile(np.append(np.zeros(old), variances), blocks)
    mean = np.zeros_like(diagonal)
    mean[at] = belief.mean
    if isinstance(belief, Gaussian):
        matrix, known = np.diag(diagonal), belief.covariance
    else:
        matrix, known = np.diag(np.sqrt(diagonal)), belief.root
    matrix[np.ix_(at, at)] = known
    return type(belief)(mean, matrix)


def trimmed(belief: Belief, blocks: int, terms: int) -> Belief:
    """The belief about the first `terms` terms alone."""
    if len(belief.mean) == blocks * terms:
        return belief
    at = _positions(blocks, terms, len(belief.mean) // blocks)
    if isinstance(belief, Gaussian):
        return Gaussian(belief.mean[at], belief.covariance[np.ix_(at, at)])
    return SquareRootGaussian(belief.mean[at], np.linalg.qr(belief.root[at].T, mode="r").T)


def mapped(belief: Belief, matrix: Array) -> Belief:
    """The belief about `matrix` times each block of the weights."""

    def times(array: Array) -> Array:
        return (matrix @ array.reshape(-1, len(matrix), array[0].size)).reshape(array.shape)

    if isinstance(belief, Gaussian):
        covariance = times(times(belief.covariance).T)
        return Gaussian(times(belief.mean), (covariance + covariance.T) / 2)
    return SquareRootGaussian(times(belief.mean), times(belief.root))


def widened(belief: Belief, factor: float) -> Belief:
    """The belief with its standard deviations multiplied by `factor`."""
    if isinstance(belief, Gaussian):
        return Gaussian(belief.mean, belief.covariance * factor**2)
    return SquareRootGaussian(belief.mean, belief.root * factor)
