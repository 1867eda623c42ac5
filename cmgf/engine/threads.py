"""Keeps small linear algebra on one thread.

NumPy, SciPy and JAX each have a pool whose threads spin between calls. On matrices of a few hundred
rows the pools only take the cores from each other, and a fit runs several times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_THREADED_FROM = 512  # weights
_lock = threading.Lock()
# The limit is the whole process's, so the first caller sets it and the last one lifts it.
_callers, _limit = 0, None


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def suited(weights: int) -> Iterator[None]:
    """Within this block, BLAS has as many threads as suit a model of this many weights."""
    global _callers, _limit
    if weights >= _THREADED_FROM:
        yield
        return
    with _lock:
        _limit, _callers = _limit if _callers else _blas().limit(limits=1), _callers + 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers and _limit:
                _limit.restore_original_limits()
