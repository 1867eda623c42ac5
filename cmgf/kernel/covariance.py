"""The steps of `refimpl.Gaussian`, for a block of rows; see `dense`."""

from cmgf.arrays import Matrix
from cmgf.kernel import dense
from cmgf.kernel.layout import ABSORB, Cells, Model, Records, Workspace
from cmgf.kernel.linalg import multiply_strided, subtract_square
from cmgf.kernel.native import inlined, tail
from cmgf.kernel.tiles import Sizes, columns_of, rows_of
from cmgf.kernel.vectors import add_scaled, dot, set_scaled
from refimpl.model.constants import cancellation_limit

_CANCELLATION_LIMIT = cancellation_limit(float)
_MANY_WEIGHTS = 64  # for fewer, finding a triangle again is quicker than copying it


@inlined
def begin(model: Model, cells: Cells, work: Workspace, start: int, stop: int, mode: int) -> int:
    """Encode a block of rows from `start`, and multiply them in. Returns how many they are."""
    count = dense.encode_block(model, cells, work, start, stop - start, mode)
    for m in range(work.members if count else 0):
        dense.design_times(work.cross[m], work.design, count, model.beliefs.matrices[m])
    return count


@inlined
def project(model: Model, records: Records, work: Workspace, t: int, row: int, mode: int) -> bool:
    """Record the predictors of row t, which is the `row`th of its block."""
    x, blocks = work.design[row], work.blocks
    earlier = row * blocks if mode & ABSORB else 0
    age = work.ages[row] = records.gaps[t] + (work.ages[row - 1] if earlier else 0.0)
    for m in range(work.members):
        if len(model.drift):
            dense.times_drift(work.drifted, x, model.drift[m])
        if earlier:
            _take_off_explained(work, row, m)
        for c in range(blocks):
            cross, first = work.cross[m, row * blocks + c], c * len(x)
            if len(model.drift):
                add_scaled(tail(cross, first), age, work.drifted)
            mean = dot(x, tail(model.beliefs.means[m], first))
            records.means[t, m, c] = mean + records.offsets[t]
            variances = records.variances[t, m]
            for other in range(c + 1):
                variances[c, other] = variances[other, c] = dot(x, tail(cross, other * len(x)))
            unseen = work.unseen[row] * model.unseen_variances[m]
            variances[c, c] = max(variances[c, c], 0.0) + unseen
    return True


@inlined
def _take_off_explained(work: Workspace, row: int, m: int) -> None:
    """Correct a row's lines of `cross` for the rows before it in the block."""
    x, blocks, left = work.design[row], work.blocks, work.left[m]
    earlier = row * blocks
    if blocks == 1:
        for line in range(earlier):
            add_scaled(work.cross[m, row], -dot(x, left[line]), left[line])
        return
    overlaps = work.whitened[m]  # which only a square root needs
    for line in range(earlier):
        for c in range(blocks):
            overlaps[line, c] = dot(x, tail(left[line], c * len(x)))
    factors, sizes = (
        (columns_of(overlaps, 0, 0), rows_of(left, 0, 0)),
        Sizes(blocks, earlier, left.shape[1]),
    )
    multiply_strided(rows_of(work.cross[m], earlier, 0), 1.0, -1.0, *factors, sizes)


@inlined
def can_absorb(model: Model, records: Records, work: Workspace, t: int, row: int) -> bool:
    """Whether every covariance would keep half its digits; see `Gaussian.would_cancel`."""
    x, blocks, is_precise = work.design[row], work.blocks, True
    for m in range(work.members):
        terms = strength = variance = 0.0
        for c in range(blocks):
            for place in range(len(x)):
                weight = c * len(x) + place
                terms += x[place] * x[place] * model.beliefs.matrices[m, weight, weight]
            strength += dot(records.precisions[t, m, c], records.variances[t, m, c])
            variance += records.variances[t, m, c, c]
        # The terms lack the drift within the block, which the variance has.
        is_precise &= max(terms, variance) * (1 + strength) <= _CANCELLATION_LIMIT * variance
    return is_precise


@inlined
def absorb(model: Model, records: Records, work: Workspace, t: int, row: int, m: int) -> None:
    """Move member m's mean by row t, and note what the row takes off its covariance."""
    dense.move_mean(model, work, row * work.blocks, m)


@inlined
def finish(model: Model, cells: Cells, work: Workspace, count: int) -> None:
    """Bring the covariances up to date with the first `count` rows of the block."""
    for m in range(work.members):
        matrix, left, lines = model.beliefs.matrices[m], work.left[m], count * work.blocks
        if lines > 1 and len(matrix) >= _MANY_WEIGHTS:
            subtract_square(matrix, left[: _drop_zeros(left[:lines])])
        else:
            dense.subtract_product(matrix, left, left, lines)
        if len(model.drift):
            dense.add_drift(matrix, work.ages[count - 1], model.drift[m])


@inlined
def _drop_zeros(lines: Matrix) -> int:
    """Move up the lines that are not zero, and count them.

    Each row of a softmax has one that is, since it says nothing of what all the classes share.
    """
    kept = 0
    for line in range(len(lines)):
        if dot(lines[line], lines[line]) or line == 0:
            set_scaled(lines[kept], 1.0, lines[line])
            kept += 1
    return kept
