"""Keeps a command from writing over what it reads, and names the file in its errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cmgf
from cmgf.estimators.building import Estimator
from refimpl.model.errors import InputError


def is_standard_output(path: Path) -> bool:
    """Whether `path` is "-" or where the output goes. To replace that file would lose its text."""
    return str(path) == "-" or (path.exists() and os.path.samestat(path.stat(), os.fstat(1)))


def check_output(path: Path | None, *others: Path | None) -> None:
    """Refuse, before any work is done, a `path` that cannot be written or is one of `others`."""
    if path is None:
        return
    if is_standard_output(path):
        raise InputError(f"cannot write to standard output ({path}). Name a file")
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot write {path}: {problem}")
    for other in filter(None, others):
        both_exist = path.exists() and other.exists()
        if path.samefile(other) if both_exist else path.resolve() == other.resolve():
            raise InputError(f"{path} has another use in this command. Name a different file")


def load_model(path: Path) -> Estimator:
    """The estimator in a file."""
    model = cmgf.load(path)
    if not isinstance(model, Estimator):
        raise InputError(f"{path} holds a bandit, which only Python can use: see cmgf.load")
    return model


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Say which file an error about the input is about."""
    try:
        yield
    except InputError as error:
        name = "standard input" if str(path) == "-" else path
        raise type(error)(f"{name}: {error}") from None
