"""One event's coded cells, without the cost of making a table of it."""

import math
from typing import Any

import numpy as np

from cmgf.features.vocabulary import UNSEEN, Vocabulary
from refimpl.model.arrays import Array


def coded_event(vocabulary: Vocabulary, x: Any) -> Array | None:
    """The cells of a dict or a 1-D array, or None if it needs a table's checks or new terms.

    The caller is to check the cells' size, and any NaN among them with `has_terms`.
    """
    if type(x) is dict:
        x = _by_name(vocabulary, x)
    elif type(x) not in (np.ndarray, list, tuple) or not (vocabulary.plain or not vocabulary.names):
        return None
    try:
        cells = np.asarray(x)
        if cells.dtype == object and type(x) is list:
            cells = np.array([math.nan if cell is None else cell for cell in x])
    except ValueError:
        return None
    if cells.shape != (vocabulary.width,) or cells.dtype.kind not in "fiub":
        return None
    return cells.astype(float, copy=False)


def _by_name(vocabulary: Vocabulary, x: dict) -> list[Any] | None:
    names = vocabulary.names
    if not names or len(vocabulary.kinds) < len(names):
        return None
    if not vocabulary.name_set.issuperset(x):
        x = {str(name): cell for name, cell in x.items()}
        if not vocabulary.name_set.issuperset(x):
            return None
    cells = list(map(x.get, names))
    for j, terms in vocabulary.level_terms.items():
        if type(level := cells[j]) is str:
            cells[j] = terms[level] if level in terms else vocabulary.place(j, level)
            if cells[j] == UNSEEN:
                return None
        elif level is not None and not (isinstance(level, float) and math.isnan(level)):
            return None
    return cells


def has_terms(vocabulary: Vocabulary, gaps: Array) -> bool:
    """Whether each of these missing cells has a term already."""
    return bool(vocabulary.names) and UNSEEN not in vocabulary.missing_terms[gaps]
