"""Makes the kernel's structs for some rows, and room for its work."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.layout import Cells, Records, Workspace
from refimpl import Family
from refimpl.model import quadrature
from refimpl.model.predictions import MANY_CLASSES
from refimpl.model.rows import Rows

NO_INDICES, NO_VECTOR = np.zeros(0, np.int64), np.zeros(0)
NO_MATRIX, NO_ARRAY3 = np.zeros((0, 0)), np.zeros((0, 0, 0))
_EDGES = len(quadrature.LEVELS) + len(quadrature.BENDS) + 1
_LAPACK_BLOCK = 64
SHARED_PLANES, CHAIN_PLANES = 5, 3  # of the scratch array; see `softmax`


def cells_of(inputs: Matrix | sparse.csr_array) -> Cells:
    """Coded rows, (rows, columns), for the kernel."""
    if isinstance(inputs, np.ndarray):
        values = np.ascontiguousarray(inputs, float).ravel()
        columns = starts = NO_INDICES
    else:
        values = np.ascontiguousarray(inputs.data, float)
        columns = np.ascontiguousarray(inputs.indices, np.int64)
        starts = np.ascontiguousarray(inputs.indptr, np.int64)
    return Cells(inputs.shape[1], values, columns, starts)


def longest_row(inputs: Matrix | sparse.csr_array) -> int:
    """The most cells that one of these rows has."""
    if isinstance(inputs, np.ndarray):
        return inputs.shape[1]
    return int(np.diff(inputs.indptr).max(initial=0))


def records_of(rows: Rows, family: Family, noises: Vector, is_joint: bool = True) -> Records:
    """The rows' y and options, with room for each member's results. `noises` is (members,).

    Unless `is_joint`, the predictors of a row's classes are independent.
    """
    count, members, blocks = len(rows), len(noises), math.prod(family.predictor_shape)

    def filled(values: Vector | None, default: float) -> Vector:
        return np.full(count, default) if values is None else np.ascontiguousarray(values, float)

    together = blocks if is_joint else 1
    vectors, matrices = (count, members, blocks), (count, members, blocks, together)
    planes = SHARED_PLANES + CHAIN_PLANES * (1 if together > MANY_CLASSES else together)
    return Records(
        y=filled(rows.y, np.nan),
        offsets=filled(rows.offsets, 0.0),
        weights=filled(rows.weights, 1.0),
        trials=filled(rows.trials, 1.0),
        gaps=filled(rows.gaps, 0.0),
        noises=noises,
        means=np.empty(vectors),
        variances=np.empty(matrices),
        shifts=np.empty(vectors),
        precisions=np.empty(matrices),
        trusts=np.ones(count),
        log_z=np.zeros((count, members)),
        shares=np.ones((count, members)),
        log_probabilities=np.empty(count),
        expected=np.empty((count, blocks)),
        points=quadrature.general_rule(blocks).points if together > MANY_CLASSES else NO_MATRIX,
        scratch=np.empty((planes, max(together, 7), max(blocks, _EDGES))),
    )


class Dimensions(NamedTuple):
    """What the size of a workspace depends on."""

    entries: int  # the most that a row lists
    size: int = 0  # the places in a block of a dense or low-rank belief
    rows: int = 1  # in a block of them
    blocks: int = 1
    members: int = 0
    rank: int = 0
    factorises: bool = False  # whether square roots drift
    is_joint: bool = True  # whether one covariance spans the blocks


def workspace(dimensions: Dimensions) -> Workspace:
    """Room for the kernel to work in."""
    entries, size, rows, blocks, members, rank, factorises, is_joint = dimensions
    weights, small = blocks * size, rank + blocks
    lines = (members, rows * blocks, weights if is_joint else size)
    return Workspace(
        blocks=blocks,
        members=members,
        status=np.zeros(1, np.int64),
        length=np.zeros(1, np.int64),
        places=np.empty(entries, np.int64),
        inputs=np.empty(entries),
        magnitudes=np.empty(entries),
        growths=np.empty(entries),
        design=np.empty((rows, size)),
        unseen=np.empty(rows),
        trusts=np.empty(rows),
        ages=np.empty(rows),
        drifted=np.empty(size),
        cross=np.zeros(lines),
        whitened=np.zeros(lines),
        left=np.empty((1, small, weights) if rank else lines),
        right=np.empty((1, blocks, rank) if rank else lines),
        slopes=np.empty((2, blocks)),
        gains=np.empty((5, blocks, blocks)),
        grams=np.empty((2, small, small)),
        stack=np.empty((weights, 2 * weights)) if factorises else NO_MATRIX,
        lapack=np.empty((2, _LAPACK_BLOCK * (weights if factorises else small))),
    )
