"""Compiles each of the kernel's loops when it is first needed, and keeps it on disk.

The cache lies beside this file or, if that cannot be written, in the user's cache folder. If
neither can, every process compiles. While it does, the logger "cmgf.kernel" says so at level INFO.
"""

import ctypes
import hashlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import NamedTuple

import refimpl.model

LOGGER = logging.getLogger("cmgf.kernel")
# Called for each event, these keep Python's lock: giving it up would cost more than they do.
_EVENT_LOOPS = ("predict_event", "learn_event")


class Loop(NamedTuple):
    """A compiled loop. Python calls `run`, passing each struct by its address."""

    run: Callable[..., int]
    address: int  # for other loops to call
    code: object  # which owns the memory at that address


_loops: dict[str, Loop] = {}
_building: dict[str, Future[Loop]] = {}


def loop(name: str) -> Loop:
    """The loop that has this name in `entries.ENTRIES`.

    It is built on a thread of its own. Ctrl-C reaches only the main thread, so it cannot leave
    Numba half imported or LLVM half way through, and the next call finds the work done.
    """
    if name not in _loops:
        _loops[name] = building(name).result()
    return _loops[name]


def building(name: str) -> Future[Loop]:
    """Begin to build a loop, unless that has begun. The first loop also imports Numba."""
    future = _building.get(name)
    if future is None or (future.done() and future.exception()):
        future = Future()
        threading.Thread(target=_build, args=(name, future), name="cmgf compiler").start()
        _building[name] = future
    return future


def _build(name: str, future: Future[Loop]) -> None:
    try:
        future.set_result(_compiled(name))
    except BaseException as error:
        future.set_exception(error)


def _compiled(name: str) -> Loop:
    import numba
    from numba.core import event

    from cmgf.kernel.entries import ENTRIES
    from cmgf.kernel.native import OPTIONS

    class Announcer(event.Listener):
        def on_start(self, _: event.Event) -> None:
            LOGGER.info("Compiling the kernel. This takes a few seconds, and only once.")
            self.on_start = self.on_end  # type: ignore[method-assign]

        def on_end(self, _: event.Event) -> None: ...

    entry = ENTRIES[name]
    function, signature = entry.function, entry.result(*entry.arguments)
    function.__qualname__ = f"{name}_{_source_digest()}"  # which names its files in the cache
    decorator = numba.njit if name in _EVENT_LOOPS else numba.cfunc
    with event.install_listener("numba:compile", Announcer()):
        try:
            code = decorator(signature, cache=True, **OPTIONS)(function)
        except (RuntimeError, OSError):  # no folder can hold a cache
            code = decorator(signature, **OPTIONS)(function)
    if name in _EVENT_LOOPS:
        return Loop(code.get_overload(signature), 0, code)
    kinds = [
        ctypes.c_double if kind == numba.float64 else ctypes.c_int64 for kind in signature.args
    ]
    return Loop(ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(code.address), code.address, code)


@cache
def _source_digest() -> str:
    """Part of each loop's name, since Numba's cache would notice a change in its own file alone."""
    package = Path(__file__).parents[1]
    files = [
        *sorted(package.glob("kernel/*.py")),
        *sorted(Path(refimpl.model.__file__).parent.rglob("*.py")),
        package / "limits.py",
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
