"""Cutting and joining batches of rows, whose `inputs` are coded cells: dense or compressed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from cmgf.features.encoder import Coded
from refimpl.model.rows import Rows

_DENSE_NUMBERS = 2**21
_CHUNK_NUMBERS, _FEWEST_CHUNK_ROWS = 2**18, 1024


def joined(parts: list[Rows]) -> Rows:
    """A copy of several batches as one."""
    if any(part.weights is not None for part in parts):
        parts = [p if p.weights is not None else replace(p, weights=np.ones(len(p))) for p in parts]
    used = [name for name, field in vars(parts[0]).items() if field is not None]
    return Rows(**{name: _stacked([getattr(part, name) for part in parts]) for name in used})


def _stacked(parts: list[Coded]) -> Coded:
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    width = max(part.shape[1] for part in parts)  # the later ones may have more columns
    wide = [widened(part, width) for part in parts]
    return sparse.vstack(wide, format="csr") if sparse.issparse(wide[0]) else np.concatenate(wide)


def span(rows: Rows, start: int, stop: int) -> Rows:
    """`rows[start:stop]`, without the slow copy that SciPy would make of sparse inputs."""
    if start == 0 and stop >= len(rows):
        return rows
    if not rows.is_sparse:
        return rows[start:stop]
    inputs, ends = rows.compressed, rows.compressed.indptr[start : stop + 1]
    part, entries = sparse.csr_array((len(ends) - 1, inputs.shape[1])), slice(ends[0], ends[-1])
    part.data, part.indices = inputs.data[entries], inputs.indices[entries]
    part.indptr = ends - ends[0]
    return replace(rows.without_inputs()[start:stop], inputs=part)


def widened(cells: Coded, width: int) -> Coded:
    """The cells, with columns of zeros up to `width`."""
    if cells.shape[1] == width:
        return cells
    if isinstance(cells, np.ndarray):
        return np.pad(cells, ((0, 0), (0, width - cells.shape[1])))
    return sparse.csr_array((cells.data, cells.indices, cells.indptr), (cells.shape[0], width))


def dense_parts(rows: Rows) -> Iterator[Rows]:
    """The rows with dense cells. Sparse ones come a few at a time, to bound the memory."""
    if not rows.is_sparse:
        yield rows
        return
    size = max(_DENSE_NUMBERS // rows.inputs.shape[1], 1)
    for start in range(0, max(len(rows), 1), size):
        part = span(rows, start, start + size)
        yield replace(part, inputs=part.compressed.toarray())


def chunks(rows: Rows, extra_numbers: int, fewest: int = 0, most: int = 2**62) -> Iterator[Rows]:
    """The rows in pieces that stay in the cache, when each row brings so many `extra_numbers`.

    Only the last piece has under `fewest` rows, and none has over `most`.
    """
    numbers = rows.inputs.size // max(len(rows), 1) + extra_numbers
    size = min(max(_CHUNK_NUMBERS // max(numbers, 32), _FEWEST_CHUNK_ROWS, fewest), most)
    return (span(rows, start, start + size) for start in range(0, len(rows), size))
