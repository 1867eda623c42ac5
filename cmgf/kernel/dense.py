"""The steps of `refimpl.beliefs` on a covariance or its square root, for a block of rows.

Touching the whole matrix twice for each row would be slow. So one product projects all the rows of
a block against the matrix as it was. Each row then takes off what the rows before it in the block
explained, and one last product takes all of that off the matrix.
"""

import math

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.encoding import REFUSED, encode_dense
from cmgf.kernel.gains import ALPHA, GAIN, ROOT_GAIN
from cmgf.kernel.layout import ABSORB, WATCH, Cells, Model, Records, Workspace
from cmgf.kernel.linalg import (
    PLAIN,
    TRANSPOSED,
    add_scaled,
    clear,
    dot,
    multiply,
    multiply_spaced,
    set_scaled,
    triangularise,
)
from cmgf.kernel.native import inlined, jitable
from refimpl.model.constants import cancellation_limit

_CANCELLATION_LIMIT = cancellation_limit(float)


@inlined
def begin(model: Model, cells: Cells, work: Workspace, start: int, stop: int, mode: int) -> int:
    """Encode a block of rows from `start`, and project them. Returns how many they are."""
    beliefs, most = model.beliefs, min(len(work.design), stop - start)
    if beliefs.is_root and len(model.drift) and mode & ABSORB:
        most = 1  # a root has to be made triangular again after each row's drift
    count = 0
    while count < most:
        inputs = work.design[count]
        unseen = encode_dense(model.encoding, cells, work, start + count, mode & WATCH, inputs)
        if unseen == REFUSED:
            break
        work.unseen[count] = unseen
        count += 1
    lines = count * work.slopes.shape[1]
    for m in range(len(model.rates) if count else 0):
        matrix, cross, whitened = beliefs.matrices[m], work.cross[m], work.whitened[m]
        _design_times(whitened if beliefs.is_root else cross, work.design[:count], matrix)
        if beliefs.is_root and mode & ABSORB:
            _times_transpose(cross, whitened[:lines], matrix)
    return count


@jitable
def _design_times(out: Matrix, design: Matrix, matrix: Matrix) -> None:
    """Each row's inputs times each block of the matrix's rows."""
    size = design.shape[1]
    blocks = len(matrix) // size
    for c in range(blocks):
        if len(design) > 1:
            multiply_spaced(out[c:], blocks, design, matrix[c * size :])
            continue
        clear(out[c])
        for place in range(size):
            if design[0, place]:
                add_scaled(out[c], design[0, place], matrix[c * size + place])


@jitable
def _times_transpose(out: Matrix, rows: Matrix, matrix: Matrix) -> None:
    if len(rows) > 1:
        multiply(out, 0.0, 1.0, rows, PLAIN, matrix, TRANSPOSED)
        return
    for i in range(len(matrix)):
        out[0, i] = dot(rows[0], matrix[i])


@inlined
def project(model: Model, records: Records, work: Workspace, t: int, row: int, mode: int) -> bool:
    """Record the predictors of row t, the `row`th of its block. False if they lost precision."""
    beliefs, x = model.beliefs, work.design[row]
    size, blocks = len(x), work.slopes.shape[1]
    first, earlier = row * blocks, row * blocks if mode & ABSORB else 0
    age = work.ages[row] = records.gaps[t] + (work.ages[row - 1] if earlier else 0.0)
    drift_variance = _times_drift(work.drifted, x, model.drift) if len(model.drift) else 0.0
    for m in range(len(model.rates)):
        cross, whitened, left, right = work.cross[m], work.whitened[m], work.left[m], work.right[m]
        extra = age * model.rates[m] * drift_variance + work.unseen[row] * model.unseen_variances[m]
        for c in range(blocks):
            line = first + c
            records.means[t, m, c] = dot(x, beliefs.means[m][c * size :]) + records.offsets[t]
            before = dot(whitened[line], whitened[line]) if beliefs.is_root else 0.0
            for j in range(earlier):
                overlap = dot(x, left[j][c * size :])
                add_scaled(cross[line], -overlap, left[j])
                if beliefs.is_root:
                    add_scaled(whitened[line], -overlap, right[j])
            for other in range(c + 1):
                if beliefs.is_root:
                    variance = dot(whitened[line], whitened[first + other])
                else:
                    variance = dot(x, cross[line][other * size :])
                records.variances[t, m, c, other] = records.variances[t, m, other, c] = variance
            variance = max(records.variances[t, m, c, c] + extra, 0.0)
            if before > math.sqrt(_CANCELLATION_LIMIT) * variance:
                return False
            records.variances[t, m, c, c] = variance
            if drift_variance:
                add_scaled(cross[line][c * size :], age * model.rates[m], work.drifted)
    return True


@jitable
def _times_drift(product: Vector, x: Vector, drift: Matrix) -> float:
    """Write drift x, and return x' drift x."""
    for i in range(len(x)):
        product[i] = drift[0, i] * x[i] if len(drift) == 1 else dot(x, drift[i])
    return max(dot(x, product), 0.0)


@inlined
def can_absorb(model: Model, records: Records, work: Workspace, t: int, row: int) -> bool:
    """Whether every covariance would keep half its digits; see `refimpl.beliefs.absorb`."""
    x, blocks = work.design[row], work.slopes.shape[1]
    for m in range(0 if model.beliefs.is_root else len(model.rates)):
        covariance, terms, strength, variance = model.beliefs.matrices[m], 0.0, 0.0, 0.0
        for c in range(blocks):
            for place in range(len(x)):
                terms += x[place] ** 2 * covariance[c * len(x) + place, c * len(x) + place]
            strength += dot(records.precisions[t, m, c], records.variances[t, m, c])
            variance += records.variances[t, m, c, c]
        # Drift adds about as much to the terms as to the variance.
        if max(terms, variance) * (1 + strength) > _CANCELLATION_LIMIT * variance:
            return False
    return True


@inlined
def absorb(model: Model, records: Records, work: Workspace, t: int, row: int, m: int) -> None:
    """Move member m's mean by row t, and note what the row takes off its matrix."""
    beliefs, blocks = model.beliefs, work.slopes.shape[1]
    first, last = row * blocks, (row + 1) * blocks
    cross = work.cross[m][first:last]
    for c in range(blocks):
        add_scaled(beliefs.means[m], work.slopes[ALPHA, c], cross[c])
    _combine(work.left[m][first:last], work.gains[GAIN], cross)
    if beliefs.is_root:
        if len(model.drift) and records.gaps[t] * model.rates[m]:
            _drift_root(model, work, m, records.gaps[t] * model.rates[m])
            _design_times(work.whitened[m], work.design[:1], beliefs.matrices[m])
        _combine(work.right[m][first:last], work.gains[ROOT_GAIN], work.whitened[m][first:last])


@inlined
def _combine(out: Matrix, gain: Matrix, rows: Matrix) -> None:
    if len(rows) > 1:
        multiply(out, 0.0, 1.0, gain, PLAIN, rows, PLAIN)
    else:
        set_scaled(out[0], gain[0, 0], rows[0])


@jitable
def _drift_root(model: Model, work: Workspace, m: int, variance: float) -> None:
    """L <- the triangular root of L L' + variance drift."""
    root, stack, size = model.beliefs.matrices[m], work.stack, len(model.drift_root)
    for i in range(len(root)):
        clear(stack[i])
        set_scaled(stack[i], 1.0, root[i])
        for j in range(size):
            stack[i, len(root) + i - i % size + j] = model.drift_root[j, i % size] * variance**0.5
    triangularise(stack, work.lapack)
    for i in range(len(root)):
        for j in range(len(root)):
            root[i, j] = stack[i, j] if j <= i else 0.0


@inlined
def finish(model: Model, cells: Cells, work: Workspace, count: int) -> None:
    """Bring the matrices up to date with the first `count` rows of the block."""
    beliefs, lines, size = model.beliefs, count * work.slopes.shape[1], model.encoding.size
    for m in range(len(model.rates)):
        matrix, left = beliefs.matrices[m], work.left[m][:lines]
        right = work.right[m][:lines] if beliefs.is_root else left
        if lines > 1:
            multiply(matrix, 1.0, -1.0, left, TRANSPOSED, right, PLAIN)
        else:
            for i in range(len(matrix)):
                add_scaled(matrix[i], -left[0, i], right[0])
        if len(model.drift) and not beliefs.is_root:
            variance = work.ages[count - 1] * model.rates[m]
            for i in range(len(matrix)):
                if len(model.drift) == 1:
                    matrix[i, i] += variance * model.drift[0, i % size]
                else:
                    add_scaled(matrix[i][i - i % size :], variance, model.drift[i % size])
