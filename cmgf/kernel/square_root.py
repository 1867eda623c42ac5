"""The steps of `refimpl.SquareRootGaussian`; see `dense`."""

import math

from cmgf.kernel import dense
from cmgf.kernel.gains import ROOT_GAIN
from cmgf.kernel.layout import ABSORB, Cells, Model, Records, Workspace
from cmgf.kernel.linalg import PLAIN, TRANSPOSED, clear, multiply, triangularise
from cmgf.kernel.native import inlined, jitable, tail
from cmgf.kernel.vectors import add_scaled, dot, set_scaled
from refimpl.model.constants import cancellation_limit

# Within a block, a row's variance is found by subtraction, as a covariance's is.
_BLOCK_CANCELLATION_LIMIT = math.sqrt(cancellation_limit(float))


@inlined
def begin(model: Model, cells: Cells, work: Workspace, start: int, stop: int, mode: int) -> int:
    """Encode a block of rows from `start`, and multiply them in. Returns how many they are."""
    # A root has to be made triangular again after each row's drift.
    most = 1 if len(model.drift) and mode & ABSORB else stop - start
    count = dense.encode_block(model, cells, work, start, most, mode)
    lines = count * work.blocks
    for m in range(work.members if count else 0):
        root, whitened = model.beliefs.matrices[m], work.whitened[m]
        dense.design_times(whitened, work.design, count, root)
        if mode & ABSORB and lines > 1:
            multiply(work.cross[m], 0.0, 1.0, whitened[:lines], PLAIN, root, TRANSPOSED)
        elif mode & ABSORB:
            for i in range(len(root)):
                work.cross[m, 0, i] = dot(whitened[0], root[i])
    return count


@inlined
def project(model: Model, records: Records, work: Workspace, t: int, row: int, mode: int) -> bool:
    """Record the predictors of row t, the `row`th of its block. False if they lost precision."""
    x, blocks, is_precise = work.design[row], work.blocks, True
    earlier = row * blocks if mode & ABSORB else 0
    for m in range(work.members):
        drift = dense.times_drift(work.drifted, x, model.drift[m]) if len(model.drift) else 0.0
        elapsed, variances = records.gaps[t], records.variances[t, m]
        for c in range(blocks):
            cross, whitened = work.cross[m, row * blocks + c], work.whitened[m, row * blocks + c]
            first, before = c * len(x), dot(whitened, whitened)
            for line in range(earlier):
                overlap = dot(x, tail(work.left[m, line], first))
                add_scaled(cross, -overlap, work.left[m, line])
                add_scaled(whitened, -overlap, work.right[m, line])
            if drift:
                add_scaled(tail(cross, first), elapsed, work.drifted)
            mean = dot(x, tail(model.beliefs.means[m], first))
            records.means[t, m, c] = mean + records.offsets[t]
            for other in range(c + 1):
                variance = dot(whitened, work.whitened[m, row * blocks + other])
                variances[c, other] = variances[other, c] = variance
            is_precise &= not before > _BLOCK_CANCELLATION_LIMIT * variances[c, c]
            variances[c, c] += elapsed * drift + work.unseen[row] * model.unseen_variances[m]
    return is_precise


@inlined
def can_absorb(model: Model, records: Records, work: Workspace, t: int, row: int) -> bool:
    """A square root has no safer form to turn to."""
    return True


@inlined
def absorb(model: Model, records: Records, work: Workspace, t: int, row: int, m: int) -> None:
    """Move member m's mean by row t, and note what the row takes off its root."""
    first, elapsed = row * work.blocks, records.gaps[t]
    dense.move_mean(model, work, first, m)
    if len(model.drift) and elapsed:
        _drift(model, work, m, math.sqrt(elapsed))
    dense.combine(work.right[m], work.gains[ROOT_GAIN], work.whitened[m], first)


@jitable
def _drift(model: Model, work: Workspace, m: int, sd: float) -> None:
    """L <- the triangular root of L L' + sd^2 drift, and whiten the block's one row again."""
    root, stack, size = model.beliefs.matrices[m], work.stack, model.encoding.size
    for i in range(len(root)):
        clear(stack[i])
        set_scaled(stack[i], 1.0, root[i])
        set_scaled(tail(stack[i], len(root) + i - i % size), sd, model.drift_root[m, i % size])
    triangularise(stack, work.lapack)
    for i in range(len(root)):
        clear(root[i])
        set_scaled(root[i], 1.0, stack[i][: i + 1])
    dense.design_times(work.whitened[m], work.design, 1, root)


@inlined
def finish(model: Model, cells: Cells, work: Workspace, count: int) -> None:
    """Bring the roots up to date with the first `count` rows of the block."""
    lines = count * work.blocks
    for m in range(work.members):
        dense.subtract_product(model.beliefs.matrices[m], work.left[m], work.right[m], lines)
