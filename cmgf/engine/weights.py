"""A belief's layout: blocks of one weight a term, which can be padded, trimmed and rescaled."""

from dataclasses import replace
from typing import Any

import numpy as np

from refimpl import Gaussian, LowRankGaussian, SquareRootGaussian
from refimpl.model.arrays import Array
from refimpl.model.compact import Compact
from refimpl.model.gaussians import Belief, Dense


def positions(blocks: int, kept: Array, terms: int) -> Array:
    """Where the weights of the `kept` terms are, out of `terms` in each block."""
    return (terms * np.arange(blocks)[:, None] + kept).ravel()


def _resized(belief: Compact, blocks: int, terms: int, variances: Array) -> Compact:
    """The first `terms` terms, then new ones. The terms that are cut must be untouched."""

    def resized(array: Array, fill: Array = 0.0) -> Array:
        old = array.reshape(blocks, len(array) // blocks, *array.shape[1:])[:, :terms]
        new = np.broadcast_to(fill, (blocks, len(variances), *array.shape[1:]))
        return np.concatenate([old, new], axis=1).reshape(-1, *array.shape[1:])

    parts = {"mean": resized(belief.mean), "diagonal": resized(belief.diagonal, variances)}
    if isinstance(belief, LowRankGaussian):
        parts["factor"] = resized(belief.factor)
    return replace(belief, **parts)


def extended(belief: Belief, blocks: int, variances: Array) -> Any:
    """The belief with more terms, whose weights are independent and have mean zero."""
    if not len(variances):
        return belief
    old = len(belief.mean) // blocks
    if isinstance(belief, Compact):
        return _resized(belief, blocks, old, variances)
    at = positions(blocks, np.arange(old), old + len(variances))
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
    if isinstance(belief, Compact):
        return _resized(belief, blocks, terms, np.zeros(0))
    at = positions(blocks, np.arange(terms), len(belief.mean) // blocks)
    if isinstance(belief, Gaussian):
        return Gaussian(belief.mean[at], belief.covariance[np.ix_(at, at)])
    return SquareRootGaussian(belief.mean[at], np.transpose(np.linalg.qr(belief.root[at].T, "r")))


def mapped(belief: Any, matrix: Array) -> Any:
    """The belief about `matrix` times each block of the weights."""

    def times(array: Array) -> Array:
        return (matrix @ array.reshape(-1, len(matrix), array[0].size)).reshape(array.shape)

    if isinstance(belief, Gaussian):
        covariance = times(times(belief.covariance).T)
        return Gaussian(times(belief.mean), (covariance + covariance.T) / 2)
    return SquareRootGaussian(times(belief.mean), times(belief.root))


def widened(belief: Dense, factor: float) -> Dense:
    """The belief with its standard deviations multiplied by `factor`."""
    if isinstance(belief, Gaussian):
        return Gaussian(belief.mean, belief.covariance * factor**2)
    return SquareRootGaussian(belief.mean, belief.root * factor)
