"""Times a workload in a process of its own, so that its first call is truly the first."""

import multiprocessing
import time
from collections.abc import Callable
from typing import Any, NamedTuple

TIME_LIMIT = 120  # seconds, for each workload


class Timing(NamedTuple):
    """Seconds for the first call, and the best warm call in microseconds per row."""

    first: float
    per_row: float


# Given its arguments, a workload returns the call to time and the number of rows it handles.
Workload = Callable[..., tuple[Callable[[], Any], int]]


def measure(workload: Workload, *arguments: Any) -> Timing:
    """The workload's timing in float64, or NaN if it runs past `TIME_LIMIT`."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(measure_here, (workload, *arguments)).get(TIME_LIMIT)
        except multiprocessing.TimeoutError:
            return Timing(float("nan"), float("nan"))


def measure_here(workload: Workload, *arguments: Any) -> Timing:
    """The first call, then the best of at least three more, for about a second."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.jit(lambda x: x + 1)(1.0)  # starting JAX's compiler is no part of either side's time
    call, rows = workload(*arguments)
    seconds: list[float] = []
    while len(seconds) < 4 or sum(seconds[1:]) < 1:
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], 1e6 * min(seconds[1:]) / rows)


def print_header(*columns: str) -> None:
    """Start a Markdown table."""
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))


def print_row(label: str, *values: float | str) -> None:
    """One row of the table, with numbers to three significant figures."""
    cells = [x if isinstance(x, str) else f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in values]
    print("| " + " | ".join([label, *cells]).replace(" nan", "") + " |", flush=True)
