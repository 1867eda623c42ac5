"""Sparse rows against a compact belief. A diagonal one is read and written only where they touch.

Drift would reach every weight. So a diagonal is stored without the variance that all its weights
are `owed`, which is added when one is read.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from cmgf.engine import backends
from cmgf.engine.batches import dense_parts
from refimpl import DiagonalGaussian, Family, posterior_predictive
from refimpl.model.arrays import Array
from refimpl.model.results import Records
from refimpl.model.rows import Rows


def advance(
    family: Family, belief: Any, rows: Rows, rate: float, owed: float, compiled: bool
) -> tuple[Any, float, Records]:
    """The belief after the rows, what it is then owed, and the records."""
    rows = rows if rate else replace(rows, gaps=None)
    if not isinstance(belief, DiagonalGaussian):
        drift, pieces = np.full(rows.inputs.shape[1], rate) if rate else None, []
        for part in dense_parts(rows):
            belief, records = backends.advance(family, belief, part, drift, compiled, True)
            pieces.append(records)
        return belief, 0.0, {k: np.concatenate([each[k] for each in pieces]) for k in records}
    places, inputs = _narrowed(rows.inputs, compiled)
    start, drift = _part(family, belief, places, owed), np.full(inputs.shape[1], rate)
    rows = replace(rows, inputs=inputs)
    end, records = backends.advance(family, start, rows, drift if rate else None, compiled, True)
    owed += rate * rows.gaps.sum() if rate else 0.0
    for whole, new in ((belief.mean, end.mean), (belief.diagonal, end.diagonal - owed)):
        _by_block(family, whole)[:, places] = _by_block(family, new)
    return belief, owed, records


def predictors(family: Family, belief: Any, rows: Rows, owed: float) -> tuple[Array, Array]:
    """The mean and variance of each row's predictor, without its offset."""
    if not len(rows):
        return np.zeros((0, *family.predictor_shape)), np.zeros((0, *family.predictor_shape * 2))
    if isinstance(belief, DiagonalGaussian):
        places, inputs = _narrowed(rows.inputs, False)
        found = [posterior_predictive(family, _part(family, belief, places, owed), inputs)]
    else:
        found = [posterior_predictive(family, belief, part.inputs) for part in dense_parts(rows)]
    pairs = [(each.predictor_means, each.predictor_variances) for each in found]
    means, variances = map(np.concatenate, zip(*pairs, strict=True))
    return means, variances


def _by_block(family: Family, array: Array) -> Array:
    return array.reshape(max(family.predictor_shape or (1,)), -1)


def _part(family: Family, belief: DiagonalGaussian, places: Any, owed: float) -> DiagonalGaussian:
    mean, diagonal = (_by_block(family, x)[:, places].ravel() for x in vars(belief).values())
    return DiagonalGaussian(mean, abs(diagonal + owed))


def _narrowed(inputs: sparse.csr_array, compiled: bool) -> tuple[Any, sparse.csr_array]:
    """The columns that the rows touch, or all if that is no more work, and the rows on those."""
    if inputs.shape[1] <= 2 * max(inputs.nnz, compiled * backends.LEAST_SPARSE_TERMS):
        return slice(None), inputs
    places, indices = np.unique(np.append(inputs.indices, 0), return_inverse=True)
    shape = inputs.shape[0], len(places)
    return places, sparse.csr_array((inputs.data, indices[:-1], inputs.indptr), shape)
