"""Keeps a command from writing over what it reads, and names the file in its errors."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cmgf.estimators.building import Estimator
from cmgf.files import is_special
from cmgf.loading import load_plain
from cmgf.storage import archive
from refimpl.model.errors import InputError


def _is_open_as(path: Path, descriptor: int) -> bool:
    with suppress(OSError):  # there is no such file, or the descriptor is closed
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def is_standard_output(path: Path) -> bool:
    """Whether `path` is "-" or where the output goes. To replace that file would lose its text."""
    return str(path) == "-" or (str(path) != os.devnull and _is_open_as(path, 1))


def file_kind(path: Path) -> str | None:
    """Whether the file at `path` is a "model" or a "checkpoint", if it is either."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            return archive.read(file).kind
    except archive.NewerFileError:
        return "model"
    except Exception:  # any other file may be there, and may make the reader raise anything
        return None


def check_model_output(path: Path | None, *others: Path | None) -> None:
    """Refuse a `path` for a model that cannot be written, is one of `others`, or holds no model."""
    _check_output(path, others)
    if path and path.is_file() and path.stat().st_size and not file_kind(path):
        raise InputError(f"{path} exists and is not a model. Name a different file, or delete it")


def check_output(path: Path | None, *others: Path | None) -> None:
    """Refuse a `path` for results that cannot be written, is one of `others`, or holds a model."""
    _check_output(path, others)
    if path and (kind := file_kind(path)):
        raise InputError(f"{path} holds a {kind}. Name a different file, or delete it")


def _check_output(path: Path | None, others: Iterable[Path | None]) -> None:
    if path is None or str(path) == os.devnull:
        return
    if is_standard_output(path):
        raise InputError(f"cannot write to standard output ({path}). Name a file")
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot write {path}: {problem}")
    if path.is_file() and _is_open_as(path, 0):
        raise InputError(f"{path} is this command's standard input. Name a different file")
    for other in filter(None, others):
        both_exist = path.exists() and other.exists()
        if path.samefile(other) if both_exist else path.resolve() == other.resolve():
            raise InputError(f"{path} has another use in this command. Name a different file")


@contextmanager
def sole_writer(path: Path | None) -> Iterator[None]:
    """Hold the lock on `path`, or refuse if another fit does. A killed fit's lock is released."""
    if path is None or is_special(path):
        yield
        return
    import filelock  # slow to import

    target = path.resolve()
    name = target.with_name(f".{target.name[:200]}.lock")
    try:
        held = filelock.FileLock(name).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another fit is writing {path}. Run this one when it has ended") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot, and there the library does it
                name.unlink()


def load_model(path: Path) -> Estimator:
    """The estimator in a file."""
    model = load_plain(path)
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
