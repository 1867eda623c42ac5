"""Times every feature through every interface, beside a peer where there is one.

pip install ".[bench]"
python scripts/survey.py [refimpl] [accel] [estimators] [commands] [--only PATTERN] [--no-peers]

Each cell is a first call, in seconds, in a process of its own, with the peer's in brackets. The
last is the best of the next calls on the most rows, of which there are up to four. A cell past its
time limit shows that limit.
"""

import argparse
import multiprocessing
import os
import re
import signal
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection

from survey_data import Feature, Maker
from timing import print_header

SECTIONS = ("refimpl", "accel", "estimators", "commands")
LIMIT, PEER_LIMIT = 60, 20  # seconds for a call
_ENOUGH = 5  # seconds of calls, after which one warm call will do


def _calls(make: Maker, rows: int, columns: int, warm: bool, results: Connection) -> None:
    os.setsid()  # so that a command is stopped together with its parent
    call = make(rows, columns)
    results.send(None)
    taken: list[float] = []
    for _ in range(5 if warm else 1):
        start = time.perf_counter()
        call()
        taken.append(time.perf_counter() - start)
        results.send(taken[-1])
        # A call that is far slower than the first has compiled, and so is not yet warm.
        if taken[1:] and sum(taken) > _ENOUGH and taken[-1] < 1.3 * taken[0]:
            break


def seconds(make: Maker, rows: int, columns: int, warm: bool, limit: float) -> list[float]:
    """The times of the calls, up to the first that passes the limit."""
    context = multiprocessing.get_context("forkserver")
    results, sender = context.Pipe(duplex=False)
    child = context.Process(target=_calls, args=(make, rows, columns, warm, sender))
    child.start()
    sender.close()
    taken: list[float] = []
    with suppress(EOFError):  # the child has ended
        if results.poll(2 * LIMIT):
            results.recv()
            while results.poll(limit):
                taken.append(results.recv())
        os.killpg(child.pid or 0, signal.SIGKILL)
    child.join()
    if (child.exitcode or 0) > 0:
        raise SystemExit("a job failed")
    return taken


@cache
def cells(make: Maker, usual: int, columns: int, limit: float) -> list[str]:
    """First calls on 100 rows, the usual number and ten times that, and then a warm call."""
    taken: list[float] = []
    for rows, warm in ((100, False), (usual, False), (10 * usual, True)):
        if limit == PEER_LIMIT and warm and taken[-1] > limit / 5:
            return [*map(_rounded, taken), "not run", "not run"]
        found = seconds(make, rows, columns, warm, limit)
        taken += found[:1] + sorted(found[1:])[:1]
        if len(found) <= warm:
            break
    return [*map(_rounded, taken), *[f">{limit}"] * 4][:4]


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):f}".rstrip("0").rstrip(".")


def row(feature: Feature, columns: int, peers: bool) -> str:
    """One line of the table."""
    found, name = cells(feature.ours, feature.rows, columns, LIMIT), ""
    if peers and feature.peer:
        name, make = feature.peer
        theirs = cells(make, feature.rows, columns, PEER_LIMIT)
        found = [f"{ours} ({peer})" for ours, peer in zip(found, theirs, strict=True)]
    return "| " + " | ".join([feature.name, f"{feature.rows:,} x {columns:,}", *found, name]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Times every feature through every interface")
    parser.add_argument("sections", nargs="*", choices=SECTIONS, default=SECTIONS[0])
    parser.add_argument("--only", default="", help="features whose name matches this pattern")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload(["pandas", "sklearn.linear_model"])
    for section in SECTIONS if arguments.sections == SECTIONS[0] else arguments.sections:
        jobs = import_module("survey_core" if section in SECTIONS[:2] else f"survey_{section}")
        print_header(section, "usual size", "100 rows", "usual", "ten times", "warm", "peer")
        for feature in jobs.FEATURES[section]:
            for columns in feature.widths if re.search(arguments.only, feature.name) else ():
                print(row(feature, columns, not arguments.no_peers), flush=True)


if __name__ == "__main__":
    main()
