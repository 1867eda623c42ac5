"""Keeps small linear algebra on one thread.

NumPy and SciPy each have a pool whose threads spin between calls. On matrices of up to a thousand
rows the pools only take the cores from each other, and a fit runs several times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401 (so that its BLAS is loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

_THREADED_FROM = 1500  # weights
# The limit is the whole process's. Only the caller that holds this sets it, and then lifts it.
_limiting = threading.Lock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def suited(weights: int) -> Iterator[None]:
    """Within this block, BLAS has as many threads as suit a model of this many weights."""
    if weights >= _THREADED_FROM or not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting.release()
