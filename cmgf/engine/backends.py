"""Which back end runs a pass. JAX is imported only once the work is worth a compilation."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from cmgf.engine import weights
from cmgf.engine.batches import widened
from refimpl import GLM, Bernoulli, Family, MomentMatching, Normal, Predictive, RandomWalk, Static
from refimpl import blocks as in_blocks
from refimpl.forward import forward
from refimpl.methods import Settings
from refimpl.model.arrays import Array
from refimpl.model.gaussians import Belief, Dense
from refimpl.model.replay import NEEDED
from refimpl.model.results import Records
from refimpl.model.rows import Rows

SETTINGS = Settings(MomentMatching(), names=("predictor_means", *NEEDED))
# Rough costs in microseconds, which only have to be right within a factor of a few.
_COMPILATION, _COMPILED_CALL = 2e6, 500
_LARGE_CALL = 10_000  # rows
_forgone: defaultdict[tuple, float] = defaultdict(float)
_CHUNK_NUMBERS = 2**19
_PREDICTED_TOGETHER = 2048
LEAST_SPARSE_TERMS = 2**17  # narrower sparse rows are padded to this, and share one compilation


def chunk_rows(terms: int, blocks: int) -> int:
    """How many rows to take at a time, so that their inputs and sites stay small."""
    return 2 ** int(np.log2(max(1024, _CHUNK_NUMBERS / max(terms + blocks**2, 32))))


def dense_saving(family: Family, size: int, weighted: bool) -> float:
    """The microseconds that `accel` saves on a row. It has no blocks for a softmax."""
    if family.predictor_shape:
        return 35 * family.predictor_shape[0] - size**2 / 2000
    site = 2 if isinstance(family, Normal) else 6 if _has_own_rule(family, weighted) else 15
    return site + size**2 / 15_000


def compact_saving(family: Family, size: int, weighted: bool, rank: int) -> float:
    """The same for a compact belief, whose rows `refimpl` takes one by one."""
    site = 0 if _has_own_rule(family, weighted) else 80 * max(family.predictor_shape or (2,))
    return 50 + site + rank * (10 + size / 100)


def _has_own_rule(family: Family, weighted: bool) -> bool:
    return isinstance(family, Normal) or (isinstance(family, Bernoulli) and not weighted)


def worth_compiling(total: float, now: float) -> bool:
    """Whether to compile work on which that saves `total` microseconds, `now` in this call."""
    return total > _COMPILATION and now > _COMPILED_CALL


def worth_compiling_again(kind: tuple, rows: int, now: float) -> bool:
    """Whether large calls of one kind, as in a cross-validation, have by now added up to that.

    The back ends differ in their last bits, so a small call never depends on the earlier ones.
    """
    if rows < _LARGE_CALL:
        return False
    _forgone[kind] += now
    return _forgone[kind] > max(_COMPILATION / 2, now)


def advance(
    family: Family, belief: Belief, rows: Rows, drift: Array, compiled: bool, growing: bool
) -> tuple[Any, Records]:
    """The belief after `rows`, whose weights gain the covariance `drift` per unit of time.

    Terms that are still `growing` in number are padded, so that few of them cost a compilation.
    """
    if not compiled:
        run = in_blocks.forward if isinstance(belief, Dense) else forward
        return run(_model(family, belief, drift), SETTINGS, belief, rows)
    import jax

    from accel import streaming

    terms, blocks = rows.inputs.shape[1], max(family.predictor_shape or (1,))
    step = LEAST_SPARSE_TERMS // blocks if rows.is_sparse else 16 if blocks == 1 else 4
    if spare := growing * (-terms % step):
        belief = weights.extended(belief, blocks, np.ones(spare))
        rows = replace(rows, inputs=widened(rows.inputs, terms + spare))
        if drift is not None:
            drift = np.pad(drift, (0, spare))
    with jax.enable_x64(True):
        belief, records = streaming.advance(_model(family, belief, drift), SETTINGS, belief, rows)
        return weights.trimmed(jax.tree.map(np.asarray, belief), blocks, terms), records


def _model(family: Family, belief: Belief, drift: Array) -> GLM:
    if drift is None:
        return GLM(family, belief, Static())
    blocks = len(belief.mean) // len(drift)
    noise = np.tile(drift, blocks) if drift.ndim == 1 else np.kron(np.eye(blocks), drift)
    return GLM(family, belief, RandomWalk(noise))


def expected(predictive: Predictive, compiled: bool) -> Array:
    """`predictive.mean()`, in chunks, to bound memory. Only a softmax is worth compiling."""
    count, size = len(predictive.predictor_means), _PREDICTED_TOGETHER
    starts = range(0, max(count, 1), size)
    if not compiled or count < size / 2 or not predictive.family.predictor_shape:
        return np.concatenate([predictive.take(slice(i, i + size)).mean() for i in starts])
    import jax

    import accel

    with jax.enable_x64(True):
        chunks = (np.minimum(np.arange(i, i + size), count - 1) for i in starts)
        mirror = accel.Predictive(**vars(predictive))
        return np.concatenate([mirror.take(at).mean() for at in chunks])[:count]
