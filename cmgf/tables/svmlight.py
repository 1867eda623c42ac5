"""Reads svmlight text with scikit-learn, a block of lines at a time.

Its table has two columns: the label, and each row's list of entries. An index is a column's number
as it is written, so files that count from 0 and from 1 need no telling apart.
"""

import io
import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pyarrow as pa
from scipy import sparse

from cmgf.limits import MAX_MAGNITUDE
from cmgf.tables.chunks import Chunk
from cmgf.tables.delimited import read_block
from refimpl.model.errors import InputError

NAMES = ["label", "features"]
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
# After any comments and rows with no entry, a whole line of a label and entries.
_OPENING = re.compile(
    rf"(?:[ \t]*(?:{_NUMBER}[ \t]*)?(?:#.*)?\n)*+"
    rf"[ \t]*{_NUMBER}(?:,{_NUMBER})*(?:[ \t]+(?:qid|\d+):{_NUMBER})++[ \t]*(?:#.*)?\n"
)


def is_svmlight(block: str) -> bool:
    """Whether a file's first block of lines is in this format."""
    return bool(_OPENING.match(block))


def split(block: str, text: TextIO) -> Iterator[Chunk]:
    """The rows of `block`, then those of the rest of `text`."""
    done = 0
    while block:
        lines = block.removesuffix("\n").split("\n")
        filled = [i for i, line in enumerate(lines) if line.lstrip()[:1] not in ("", "#")]
        if filled:
            yield _chunk([lines[i] for i in filled], done + 1 + np.array(filled))
        done, block = done + len(lines), read_block(text, 1)


def _chunk(lines: list[str], rows: np.ndarray) -> Chunk:
    from sklearn.datasets import load_svmlight_file

    try:
        X, y = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)
        if not (abs(np.append(X.data, y)) <= MAX_MAGNITUDE).all():
            raise ValueError(f"a number must be finite, and within {MAX_MAGNITUDE:g} of zero")
    except (ValueError, OverflowError) as error:
        if half := len(lines) // 2:  # scikit-learn does not say which row it was
            _chunk(lines[:half], rows[:half])
            _chunk(lines[half:], rows[half:])
        raise InputError(
            f"row {rows[0]}: {lines[0][:60]!r} should be one label, then index:value pairs with "
            f"rising indices below 2^31 ({error})"
        ) from None
    entries = pa.StructArray.from_arrays([X.indices, X.data], ["index", "value"])
    return Chunk([pa.array(y), pa.LargeListArray.from_arrays(X.indptr, entries)], rows)


def matrix(entries: pa.LargeListArray, width: int = 1) -> sparse.csr_array:
    """A column of entries as a matrix, with at least `width` columns."""
    indices, values = (part.to_numpy() for part in entries.flatten().flatten())
    ends = entries.offsets.to_numpy()
    shape = len(entries), max(width, int(indices.max(initial=0)) + 1)
    return sparse.csr_array((values, indices, ends - ends[0]), shape)
