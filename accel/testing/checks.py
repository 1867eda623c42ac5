"""A check, and how Hypothesis runs one outside any test framework."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from random import Random
from tempfile import TemporaryDirectory
from typing import Generic, Protocol, TypeVar

import numpy as np
from hypothesis import Phase, Verbosity, configuration, find, settings
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

Example = TypeVar("Example")

_UNUSED = ("None", "{}")  # parts of an example that are not worth a line


class Runnable(Protocol):
    """A `Check` on examples of any type."""

    @property
    def condition(self) -> str: ...

    def run(self, subject: str, count: int, seed: int | None) -> None: ...


@dataclass(frozen=True)
class Check(Generic[Example]):
    """A condition in plain words, its cure, and a test that raises on an example that breaks it."""

    condition: str
    cure: str
    examples: SearchStrategy[Example]
    test: Callable[[Example], None]

    def run(self, subject: str, count: int, seed: int | None) -> None:
        """Try `count` examples, and raise an `AssertionError` that shows the simplest to fail."""
        # The caller's own profile must not change what is checked.
        chosen = settings(
            max_examples=count,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate, Phase.shrink],
            verbosity=Verbosity.quiet,
        )
        faults: list[Exception] = []
        fails = partial(self._fails, faults)
        try:
            example = find(self.examples, fails, settings=chosen, random=Random(seed))
        except NoSuchExample:
            return
        first, last = faults[0], faults[-1]  # Hypothesis ends by trying the simplest example again
        lines = [f"{subject} fails the check that {self.condition}.", f"Found: {_told(last)}"]
        if _told(first) != _told(last):
            # Shrinking makes an error only just large enough to fail, which may look like rounding.
            lines.append(f"Before shrinking: {_told(first)}")
        lines.append(f"Cure: {self.cure}")
        if example is not None:
            lines += ["Simplest example:", textwrap.indent(_shown(example), "    ")]
        cause = None if isinstance(last, AssertionError) else last
        raise AssertionError("\n".join(lines)) from cause

    def _fails(self, faults: list[Exception], example: Example) -> bool:
        try:
            self.test(example)
        except Exception as fault:  # the user's code may raise anything
            faults.append(fault)
            return True
        return False


@contextmanager
def leaving_no_files() -> Iterator[None]:
    """Send Hypothesis' caches, which it writes even with no database, to a temporary folder."""
    home = configuration.storage_directory(intent_to_write=False)
    with TemporaryDirectory() as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            # Older versions of Hypothesis give the path itself.
            configuration.set_hypothesis_home_dir(getattr(home, "path", str(home)))


def require(holds: bool | np.bool_, fault: str) -> None:
    """`assert`, in a form that `python -O` does not remove."""
    if not holds:
        raise AssertionError(fault)


def _told(fault: Exception) -> str:
    return str(fault) if isinstance(fault, AssertionError) else f"{type(fault).__name__}: {fault}"


def _shown(example: object) -> str:
    """An example as one `name = value` for each of its parts."""
    if is_dataclass(example):
        parts = {field.name: getattr(example, field.name) for field in fields(example)}
    elif isinstance(example, dict):
        parts = example
    else:
        return _inline(example)
    texts = {name: _inline(value) for name, value in parts.items()}
    return "\n".join(f"{name} = {text}" for name, text in texts.items() if text not in _UNUSED)


def _inline(value: object) -> str:
    """A value on one line, with functions by name and without the fields that are None."""
    if is_dataclass(value):
        given = {name: part for name, part in vars(value).items() if part is not None}
        inside = ", ".join(f"{name}={_inline(part)}" for name, part in given.items())
        return f"{type(value).__name__}({inside})"
    if isinstance(value, np.ndarray):
        return " ".join(np.array2string(value, separator=", ", threshold=200).split())
    return getattr(value, "__name__", repr(value))
