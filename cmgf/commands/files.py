"""Keeps a command from writing over what it reads, and names the file in its errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from refimpl.model.errors import InputError


def check_output(path: Path | None, *others: Path | None) -> None:
    """Refuse, before any work is done, a `path` that cannot be written or is one of `others`."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot write {path}: {problem}")
    for other in filter(None, others):
        both_exist = path.exists() and other.exists()
        if path.samefile(other) if both_exist else path.resolve() == other.resolve():
            raise InputError(f"{path} has another use in this command. Name a different file")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Say which file an error about the input is about."""
    try:
        yield
    except InputError as error:
        name = "standard input" if str(path) == "-" else path
        raise type(error)(f"{name}: {error}") from None
