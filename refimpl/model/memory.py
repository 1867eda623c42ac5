"""The limit on what one request may allocate: half of the memory that the process can have."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from refimpl.model.errors import LimitError

# Past the second of these, a process is not killed but slowed almost to a stop.
_CONTAINER_LIMITS = (
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory.high",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
)
_GUESS = 16 * 2**30


def _from_standard_library() -> int:
    if not hasattr(os, "sysconf"):  # Windows
        return _GUESS
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


# Gives the machine's bytes of memory. A package with more dependencies may put a better one here.
physical_memory: Callable[[], int] = _from_standard_library


def check_fits(what: str, needed: float, cure: str) -> None:
    """Refuse `what`, which needs this many bytes, if it is past the limit."""
    if needed > 2**26 and needed > (limit := _available() / 2):
        raise LimitError(
            f"{what} needs {needed / 2**30:,.1f} GiB of memory, past the limit of "
            f"{limit / 2**30:,.1f} GiB. {cure}"
        )


def _available() -> int:
    if sys.platform == "win32":
        return physical_memory()
    import resource

    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            caps.append(int(Path(path).read_text()))
    return min([physical_memory(), *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
