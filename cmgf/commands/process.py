"""How the command's own process starts and ends."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder


def announce_compiling() -> None:
    """Have the kernel say once, on standard error, that it is compiling."""

    def announce(record: logging.LogRecord) -> bool:
        print(record.getMessage(), file=sys.stderr)
        logger.setLevel(logging.WARNING)
        return False

    logger = logging.getLogger("cmgf.kernel")
    logger.setLevel(logging.INFO)
    logger.addFilter(announce)


@contextmanager
def tidy_termination() -> Iterator[None]:
    """Have SIGTERM unwind the stack, which removes drafts and locks, before it ends the process."""

    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise SystemExit(128 + number)

    before = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        # A library may have turned the exception into one of its own, so the handler tells.
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, before)


class _WithoutPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the cmgf command does without pandas", name=name)


def keep_pandas_out() -> None:
    """Arrow and DuckDB import pandas if they can, which takes a fifth of a second for nothing."""
    sys.meta_path.insert(0, _WithoutPandas())
