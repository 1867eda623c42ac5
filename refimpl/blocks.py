"""The row-by-row filter's answer, a block of rows at a time, for the estimators.

A block touches the weights only through its predictors, which are jointly Gaussian. If its sites
were known, one Cholesky factorisation would give each row's predictor given the rows before it,
and those predictors give the sites. So the two steps take turns until the sites stop moving. Turn t
makes row t exact, and since a site hardly depends on its predictor, a few turns are enough.

`forward` defines the method, and takes the rows on which a block would lose precision.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from refimpl import forward as row_by_row
from refimpl import sites
from refimpl.methods import Settings
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.constants import cancellation_limit
from refimpl.model.gaussians import Dense, Gaussian, SquareRootGaussian
from refimpl.model.moments import as_matrix
from refimpl.model.replay import concatenated
from refimpl.model.results import Records, row_record
from refimpl.model.rows import Likelihood, Rows, Site
from refimpl.model.specs import GLM

_FEWEST_ROWS, _MOST_ROWS, _MOST_PREDICTORS = 8, 128, 224
_TOLERANCE = 1e-11  # in standard deviations of a predictor
_CANCELLATION_LIMIT = cancellation_limit(float)


def forward(model: GLM, settings: Settings, belief: Any, rows: Rows) -> tuple[Any, Records]:
    """`refimpl.forward.forward` by moment matching, for weights that are static or walk.

    The records are those of each row's predictor and site.
    """
    longest = max(min(_MOST_PREDICTORS // model.integrated_size, _MOST_ROWS), _FEWEST_ROWS)
    start, size, parts = 0, longest, list[Records]()
    while start < len(rows) or not parts:
        block = rows[start : start + size]
        with np.errstate(all="ignore"):  # the first guesses may be wild
            step = _absorb_block(model, belief, block) if len(block) >= _FEWEST_ROWS else None
        if step is None and len(block) >= 2 * _FEWEST_ROWS:
            size = len(block) // 2
            continue
        belief, records = step or row_by_row.forward(model, settings, belief, block)
        start, size = start + len(block), min(2 * size, longest) if step else size
        parts.append(records)
    return belief, concatenated(parts)


class _Sequence(NamedTuple):
    """A block's predictors N(mu, G) under sites of precision R R', with C C' = I + R' G R."""

    means: Array  # of each row's predictor, given the rows before it
    variances: Array
    strengths: Array  # the blocks of R', (rows, k, k)
    spread: Array  # C
    surprises: Array  # C^-1 R^-1 (shift - precision mu)


def _absorb_block(model: GLM, belief: Dense, rows: Rows) -> tuple[Dense, Records] | None:
    """With W = C^-1 R' Cov[a, w]:  m <- m + W' surprises,  P <- P - W' W."""
    x, shape, k = rows.inputs, model.family.predictor_shape, model.integrated_size

    def times(matrix: Array) -> Array:
        """The design times a matrix, with each row's k predictors together."""
        product = x @ matrix.reshape(k, x.shape[1], -1)
        return product.swapaxes(0, 1).reshape(len(x) * k, -1)

    if isinstance(belief, Gaussian):
        cross, covariance = times(belief.covariance), belief.covariance
        if model.noise is not None:
            elapsed, noise = np.cumsum(rows.gaps), as_matrix(NUMPY, model.noise)
            cross += np.repeat(elapsed, k)[:, None] * times(noise)
            covariance = covariance + elapsed[-1] * noise
        gram, terms = times(cross.T), (x * x) @ belief.variances.reshape(k, -1).sum(axis=0)
    elif model.noise is None:
        whitened = times(belief.root)
        cross, gram, terms = whitened @ belief.root.T, whitened @ whitened.T, 0.0
    else:
        return None
    means = times(belief.mean).reshape(len(x), *shape)
    means = means + (0.0 if rows.offsets is None else rows.offsets)
    settled = _settle(Likelihood(NUMPY, model.family, rows), means, gram, terms)
    if settled is None:
        return None
    sequence, records = settled

    def solved(spread: Array, matrix: Array) -> Array:
        return blas.dtrsm(1.0, spread, _by_rows(sequence.strengths, matrix), lower=True)

    reduction = solved(sequence.spread, cross)
    mean = belief.mean + sequence.surprises @ reduction
    if isinstance(belief, Gaussian):
        return Gaussian(mean, covariance - reduction.T @ reduction), records
    change = reduction.T @ solved(sequence.spread + np.eye(len(gram)), whitened)
    return SquareRootGaussian(mean, belief.root - change), records


def _settle(
    likelihood: Likelihood, means: Array, gram: Array, terms: Array
) -> tuple[_Sequence, Records] | None:
    """The sites that agree with their predictors, unless those would have lost their digits.

    A site is fixed once it and all before it agree, so no label can move an earlier prediction.
    """
    count, k = len(means), len(gram) // len(means)
    first = np.einsum("ikij->ikj", gram.reshape(count, k, count, k))
    first = first.reshape(means.shape + means.shape[1:])
    current, fixed = sites.match_moments(likelihood, means, first)[0], 1
    while (sequence := _in_sequence(current, means, gram, first)) is not None:
        mean, variance = sequence.means, sequence.variances
        proposed, log_z = sites.match_moments(likelihood, mean, variance)
        change = Site(proposed.precision - current.precision, proposed.shift - current.shift)
        size = _traces(variance)
        pull = abs(sites.slopes(change, mean)).reshape(count, -1).sum(axis=1) * np.sqrt(size)
        agree = (pull + abs(_traces(change.precision)) * size <= _TOLERANCE)[fixed:]
        if agree.all():
            # A block subtracts once more than a row does, so it may cancel half as many digits.
            before = np.maximum(_traces(first), terms * _CANCELLATION_LIMIT**-0.5)
            after = size / (1 + (current.precision * variance).reshape(count, -1).sum(axis=1))
            sound = np.all(before <= _CANCELLATION_LIMIT**0.5 * after) and np.isfinite(log_z).all()
            return (sequence, row_record(mean, variance, current, log_z)) if sound else None
        moving = fixed + int(np.argmin(agree))  # its predictor is final, so its new site is too
        for old, new in zip(current, proposed, strict=True):
            old[moving:] = new[moving:]
        fixed = moving + 1
    return None


def _in_sequence(given: Site, means: Array, gram: Array, variances: Array) -> _Sequence | None:
    """Each row's predictor after the sites before it. Only G's lower triangle is read.

    Column i of C^-1 R' G holds predictor i's covariances with the surprises. A flat site is given
    a trace of precision, so that R has an inverse.
    """
    count, k = len(means), len(gram) // len(means)
    if not np.isfinite(given.precision.sum() + given.shift.sum()):
        return None
    if k == 1:
        precisions, axes = given.precision[:, None], np.ones((count, 1, 1))
    else:
        precisions, axes = np.linalg.eigh(given.precision)
    roots = np.sqrt(np.maximum(precisions, 1e-60 / (gram.diagonal().max() + 1e-300)))[:, None]
    strengths = (axes * roots).mT
    weighted = _by_rows(strengths, gram.T)
    inner = _by_rows(strengths, weighted.T) + np.eye(len(gram))
    spread, failed = lapack.dpotrf(inner, lower=True, overwrite_a=True)
    if failed:
        return None
    slopes = _by_rows((axes / roots).mT, sites.slopes(given, means).reshape(-1, 1))
    surprises = blas.dtrsv(spread, slopes.ravel(), lower=True)
    covariances = blas.dtrsm(1.0, spread, weighted.T, side=1, lower=True, trans_a=True)
    earlier = np.multiply(covariances, _is_earlier(count, k), order="C").reshape(count, k, -1)
    variances = variances - (earlier @ earlier.mT).reshape(variances.shape)
    variances = np.maximum(variances, 0) if k == 1 else variances
    moved = means + (earlier.reshape(len(gram), -1) @ surprises).reshape(means.shape)
    return _Sequence(moved, variances, strengths, spread, surprises)


def _by_rows(blocks: Array, matrix: Array) -> Array:
    """The block-diagonal matrix of `blocks`, (rows, k, k), times `matrix`."""
    if blocks.shape[1] == 1:
        return blocks[:, 0] * matrix
    return (blocks @ matrix.reshape(*blocks.shape[:2], -1)).reshape(matrix.shape)


@lru_cache(maxsize=4)
def _is_earlier(count: int, k: int) -> Array:
    """1 where the column's predictor is of an earlier row than the row's."""
    return np.tri(count, k=-1).repeat(k, axis=0).repeat(k, axis=1)


def _traces(matrices: Array) -> Array:
    return matrices if matrices.ndim == 1 else np.trace(matrices, axis1=1, axis2=2)
