"""Passes over rows whose values can be seen, which is to say outside the caller's jit.

Seeing values allows two things. Rows can go through in chunks of one size, so that any number of
them needs one compilation and bounded memory. And a pass that lost its precision can be run again
in a safer form.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from accel.beliefs.square_root import square_root_of
from accel.fast import blocks, levels, sparse
from accel.model.arrays import aligned, aligned_zeros
from accel.model.settings import Settings
from refimpl.beliefs.compact import Compact
from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.dynamics import Forgetting, Static
from refimpl.gaussian import Belief, Gaussian
from refimpl.model.arrays import ABSENT, Shape
from refimpl.model.checks.sizes import check_record
from refimpl.model.constants import cancellation_limit
from refimpl.model.errors import Status
from refimpl.model.functions import summed_density_error
from refimpl.model.records import TOTALS, Records, record_shapes
from refimpl.model.rows import Rows
from refimpl.models import GLM, Model

# A pass over some rows, with the arguments of `accel.filtering.forward`.
Forward = Callable[..., tuple[Belief, Records]]

_CHUNK_NUMBERS = 2**17

_square_root = jax.jit(square_root_of)


def advance(
    forward: Forward, model: Model, settings: Settings, belief: Belief, rows: Rows
) -> tuple[Belief, Records]:
    """The belief after validated `rows` and their records, from the first pass that is sound."""
    settings = replace(settings, cancellation_limit=cancellation_limit(belief.mean.dtype))
    for start, attempt in _attempts(model, settings, belief):
        end, records = forward(model, attempt, start, rows)
        checked = [*jax.tree.leaves(end), records.get("log_predictives", 0.0)]
        if all(np.isfinite(np.asarray(array)).all() for array in checked):
            return end, records
    raise _fault(rows, records)


def _fault(rows: Rows, records: Records) -> ValueError:
    """The error for a pass that no attempt could make sound."""
    if records.keys() >= TOTALS.keys():
        true, gaussian = (np.asarray(records[name]) for name in TOTALS)
        for row in np.flatnonzero(np.isnan(true))[:1]:
            if np.isfinite(gaussian[row]) and np.isnan(rows.y[row]).any():
                return summed_density_error(f"at row {row}, ")
    return Status.BREAKDOWN.error()


def eagerly(
    forward: Forward, model: Model, settings: Settings, rows: Rows
) -> tuple[Belief, Records]:
    """`advance` from the prior, by the route that suits the rows."""
    # A small history is quicker to make in one piece.
    numbers = len(rows) * max(len(model.prior.mean), *rows.y.shape[1:], 1) ** 2
    is_small = "filtered_covariances" in settings.names and numbers <= 4 * _CHUNK_NUMBERS
    if rows.is_sparse and isinstance(model.prior, GroupedGaussian):
        forward = levels.forward
    elif rows.is_sparse:
        forward = sparse.forward
    elif rows.noise is None and not is_small:  # a covariance for each row fixes their number
        forward = partial(in_chunks, forward)
    belief, records = advance(forward, model, settings, model.prior, rows)
    # In NumPy, the totals need no compiling.
    return belief, records | {name: np.asarray(records[name]) for name in TOTALS if name in records}


def lenient(settings: Settings, rows: Rows) -> Settings:
    """Under jit there is no second attempt, so only the loss of nearly every digit is a fault."""
    return replace(settings, cancellation_limit=0.01 / float(np.finfo(rows.y.dtype).eps))


def suited_form(model: Model, belief: Belief) -> Belief:
    """The belief in the form to start with: float32 holds static weights only as a square root."""
    static = isinstance(model, GLM) and isinstance(model.dynamics, Static)
    single = isinstance(belief, Gaussian) and belief.mean.dtype == np.float32
    return _square_root(belief) if static and single else belief


def single_step_form(model: Model, belief: Belief) -> Belief:
    """The form for a `StateSpaceModel`'s lone step, which cannot know what later rows will need."""
    is_general = not isinstance(model, GLM) and isinstance(belief, Gaussian)
    return _square_root(belief) if is_general else belief


def _attempts(
    model: Model, settings: Settings, belief: Belief
) -> Iterator[tuple[Belief, Settings]]:
    """Ways to run the pass, from the fastest to the safest."""
    belief = suited_form(model, belief)
    yield belief, settings
    if isinstance(belief, Compact):
        return
    if isinstance(belief, Gaussian):
        belief = _square_root(belief)
        yield belief, settings
    if isinstance(model, GLM) and len(belief.mean) >= blocks.FROM_WEIGHTS:
        yield belief, replace(settings, blocks=False)


def in_chunks(
    forward: Forward, model: Model, settings: Settings, belief: Belief, rows: Rows
) -> tuple[Belief, Records]:
    """`forward`, on chunks of one size. The records are NumPy arrays."""
    shapes = record_shapes(model, settings.names, settings.evidence, rows)
    size = _chunk_rows(rows, shapes, belief)
    records = {name: aligned_zeros((len(rows), *shapes[name]), rows.y.dtype) for name in shapes}
    if isinstance(model, GLM) and not isinstance(model.dynamics, Forgetting):
        # The pass reads only the prior's shape, so its d^2 numbers need not be sent each time.
        model = replace(model, prior=Gaussian(model.prior.mean, ABSENT))

    def collect(start: int, end: Belief, part: Records) -> None:
        jax.block_until_ready(end.mean)
        for name, chunk in part.items():
            if name not in records:  # `record_shapes` could not know its shape
                check_record(name, (len(rows), *chunk.shape[1:]))
                records[name] = aligned_zeros((len(rows), *chunk.shape[1:]), chunk.dtype)
            records[name][start : start + size] = np.asarray(chunk)[: len(rows) - start]

    # Two buffers take turns: one is filled, and its results collected, while the other runs.
    buffers = [
        jax.tree.map(lambda x: aligned_zeros((size, *x.shape[1:]), x.dtype), rows) for _ in "ab"
    ]
    belief, running = aligned(belief), None
    for turn, start in enumerate(range(0, len(rows), size)):
        chunk, buffer = rows[start : start + size], buffers[turn % 2]
        for array, part in zip(jax.tree.leaves(buffer), jax.tree.leaves(chunk), strict=True):
            array[: len(chunk)] = part
            # Blocks read a little past the count, where they must find nothing.
            array[len(chunk) : len(chunk) + blocks.LONGEST] = np.nan if array is buffer.y else 0
        belief, made = forward(model, settings, belief, buffer, count=len(chunk))
        if running:
            collect(*running)
        running = start, belief, made
    if running:
        collect(*running)
    return belief, records


def _chunk_rows(rows: Rows, shapes: dict[str, Shape], belief: Belief) -> int:
    """Enough rows to outweigh the cost of a call, which includes a copy of the belief."""
    parts = [*shapes.values(), *(part.shape[1:] for part in jax.tree.leaves(rows))]
    width = sum(map(math.prod, parts))
    if "filtered_covariances" in shapes or isinstance(belief, Compact):
        return max(16, _CHUNK_NUMBERS // width)
    wanted = max(1024, min(4 * len(belief.mean), 4096), _CHUNK_NUMBERS // width)
    return wanted // blocks.LONGEST * blocks.LONGEST
