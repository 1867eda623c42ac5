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
from cmgf.engine.weights import positions
from refimpl import DiagonalGaussian, Family, posterior_predictive
from refimpl.model.arrays import Array
from refimpl.model.replay import concatenated
from refimpl.model.results import Records
from refimpl.model.rows import Rows


def advance(
    family: Family, belief: Any, rows: Rows, rate: float, owed: float, compiled: bool
) -> tuple[Any, float, Records]:
    """The belief after the rows, what it is then owed, and the records."""
    rows = rows if rate else replace(rows, gaps=None)
    if not isinstance(belief, DiagonalGaussian):
        drift, pieces = np.full(rows.inputs.shape[1], rate) if rate else None, []
        for some in dense_parts(rows):
            belief, records = backends.advance(family, belief, some, drift, compiled, True)
            pieces.append(records)
        return belief, 0.0, concatenated(pieces)
    places, inputs = _narrowed(rows.inputs, compiled)
    start, drift = part(family, belief, places, owed), np.full(inputs.shape[1], rate)
    rows = replace(rows, inputs=inputs)
    end, records = backends.advance(family, start, rows, drift if rate else None, compiled, True)
    owed += rate * rows.gaps.sum() if rate else 0.0
    store(family, belief, places, end, owed)
    return belief, owed, records


def predictors(family: Family, belief: Any, rows: Rows, owed: float) -> tuple[Array, Array]:
    """The mean and variance of each row's predictor, without its offset."""
    if not len(rows):
        return np.zeros((0, *family.predictor_shape)), np.zeros((0, *family.predictor_shape * 2))
    if isinstance(belief, DiagonalGaussian):
        places, inputs = _narrowed(rows.inputs, False)
        found = [posterior_predictive(family, part(family, belief, places, owed), inputs)]
    else:
        found = [posterior_predictive(family, belief, some.inputs) for some in dense_parts(rows)]
    pairs = [(each.predictor_means, each.predictor_variances) for each in found]
    means, variances = map(np.concatenate, zip(*pairs, strict=True))
    return means, variances


def _in_every_block(family: Family, belief: Any, places: Any) -> Any:
    if isinstance(places, slice) or not family.predictor_shape:
        return places
    (blocks,) = family.predictor_shape
    return positions(blocks, places, len(belief.mean) // blocks)


def part(family: Family, belief: DiagonalGaussian, places: Any, owed: float) -> DiagonalGaussian:
    """The belief about some terms, with the variance that they are owed."""
    at = _in_every_block(family, belief, places)
    return DiagonalGaussian(belief.mean[at], abs(belief.diagonal[at] + owed))


def store(family: Family, belief: DiagonalGaussian, places: Any, new: Any, owed: float) -> None:
    """Write a `part` back."""
    at = _in_every_block(family, belief, places)
    belief.mean[at], belief.diagonal[at] = new.mean, new.diagonal - owed


def _narrowed(inputs: sparse.csr_array, compiled: bool) -> tuple[Any, sparse.csr_array]:
    """The columns that the rows touch, or all if that is no more work, and the rows on those."""
    if inputs.shape[1] <= 2 * max(inputs.nnz, compiled * backends.LEAST_SPARSE_TERMS):
        return slice(None), inputs
    places, indices = np.unique(np.append(inputs.indices, 0), return_inverse=True)
    shape = inputs.shape[0], len(places)
    return places, sparse.csr_array((inputs.data, indices[:-1], inputs.indptr), shape)
