"""One lock for each model, so that threads take turns with it."""

import functools
import threading
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Self, TypeVar


class Lockable:
    """An object with a `_lock`, which its `__getstate__` leaves out: a copy has its own."""

    _lock: threading.RLock

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        self = super().__new__(cls)
        self._lock = threading.RLock()
        return self


Owner = TypeVar("Owner", bound=Lockable)
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


def locked(
    method: Callable[Concatenate[Owner, Parameters], Result],
) -> Callable[Concatenate[Owner, Parameters], Result]:
    """The method, run while its object's lock is held."""

    @functools.wraps(method)
    def holding(
        self: Owner, /, *arguments: Parameters.args, **keywords: Parameters.kwargs
    ) -> Result:
        with self._lock:
            return method(self, *arguments, **keywords)

    return holding
