"""The threads that a learner uses: one for its linear algebra, and one for its bookkeeping.

NumPy and SciPy each have a pool whose threads spin between calls. On matrices of up to a thousand
rows the pools only take the cores from each other, and a fit runs several times slower.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Self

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


class Helper:
    """A second thread that does one job at a time. Leaving its block waits for the last one."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._job: Future | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pool:
            self.wait()

    def start(self, *steps: Callable[[], None]) -> None:
        """Begin these steps, which run in order."""
        self._job = self._pool.submit(lambda: [step() for step in steps])

    def wait(self) -> None:
        """Return once the job is done, or raise what it raised."""
        if self._job:
            self._job.result()
