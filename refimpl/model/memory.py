"""The limit on what one request may allocate: half of the memory that the process can have."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from refimpl.model.errors import LimitError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_fits(what: str, needed: float, cure: str) -> None:
    """Refuse `what`, which needs this many bytes, if it is past the limit."""
    if needed > 2**26 and needed > (limit := _available() / 2):
        raise LimitError(
            f"{what} needs {needed / 2**30:,.1f} GiB of memory, past the limit of "
            f"{limit / 2**30:,.1f} GiB. {cure}"
        )


def _available() -> int:
    if sys.platform == "win32":
        return 16 * 2**30
    import resource

    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            caps.append(int(Path(path).read_text()))
    return min([physical, *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
