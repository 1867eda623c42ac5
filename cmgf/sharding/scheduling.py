"""Runs a function on every shard, and adds up the results.

Every value on the cluster is the result of a task that Dask can run again, and none is scattered
from here. So whatever a lost worker held is made anew, with the very same numbers.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import TypeVar

from distributed import Client, Future

Value = TypeVar("Value")
_FAN_IN = 8


def shared(client: Client, value: object) -> Future:
    """`value` on the cluster, sent once for all the tasks that need it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # Dask would rather scatter it
        return client.submit(partial(_same, value), pure=False)


def each(client: Client, task: Callable, common: object, *own: Sequence) -> list[Future]:
    """The futures of `task(common, ...)`, with one item of each of `own`.

    The tasks are dealt out evenly, or else Dask would pile them where `common` first lands. It may
    still move them to a worker that is idle, or away from one that is lost.
    """
    workers = _threads(client)
    own = ([shared(client, common)] * len(own[0]), *own)
    futures: list = [None] * len(own[0])
    for start, worker in enumerate(workers[: len(futures)] or [None]):
        hand = slice(start, None, len(workers) or 1)
        where: dict = {"workers": [worker], "allow_other_workers": True} if worker else {}
        futures[hand] = client.map(task, *(each[hand] for each in own), pure=False, **where)
    return futures


def hands(client: Client, parts: list[Future]) -> list[list[Future]]:
    """The parts that `each` deals to each thread, for work that is too light for a task apiece."""
    count = len(_threads(client)) or 1
    return [parts[start::count] for start in range(min(count, len(parts)))]


def halves(client: Client, pairs: list[Future]) -> list[list[Future]]:
    """The first items and the second, so that one can travel while the other stays."""
    return [client.map(itemgetter(i), pairs, pure=False) for i in range(2)]


def total(client: Client, plus: Callable[[Value, Value], Value], parts: list[Future]) -> Value:
    """The sum, in a tree whose shape depends on the number of parts alone, as its rounding does."""
    while len(parts) > 1:
        groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
        parts = client.map(partial(reduce, plus), groups, pure=False)
    return parts[0].result()


def _threads(client: Client) -> list[str]:
    """Each worker's address, once for each of its threads."""
    return [name for name, count in sorted(client.nthreads().items()) for _ in range(count)]


def _same(value: Value) -> Value:
    return value
