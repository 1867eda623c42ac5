"""One pass on several threads, each of which takes every so many of the pieces.

Which thread takes a piece depends on the rows alone, and so does the order of every sum.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce

from cmgf.learning import threads
from cmgf.learning.passes import Pass, Totals
from cmgf.learning.rows import joined
from cmgf.learning.state import State
from refimpl.model.rows import Rows
from refimpl.model.sampling import Memory

_LANES = 2  # more would mostly wait for Python's lock, or for the rows
_FEWEST_ROWS = 2**15
# Each lane has sums of its own. Past these sizes they are too large to double.
_MOST_WEIGHTS, _MOST_SUMS = 1024, 2**22


def lanes_for(state: State, count: int) -> int:
    """How many threads suit a pass over so many rows."""
    sums = state.size * state.encoder.total_size
    is_small = state.size <= _MOST_WEIGHTS and sums <= _MOST_SUMS
    return _LANES if is_small and count >= _FEWEST_ROWS else 1


def run(lanes: Sequence[Pass], pieces: Iterable[Rows], progress: Callable[[int], None]) -> Totals:
    """Deal the pieces to the lanes in turn. `progress` is told how many rows have been dealt."""
    dealt = 0
    with ExitStack() as stack:
        helpers = [stack.enter_context(threads.Helper()) for _ in lanes]
        for number, rows in enumerate(pieces):
            lane, helper = lanes[number % len(lanes)], helpers[number % len(lanes)]
            if len(lanes) == 1:
                lane.add(rows)
            else:
                # The source may fill the same arrays again while the lane is at work.
                job = partial(lane.add, joined([rows]), dealt)
                helper.wait()
                helper.start(job)
            dealt += len(rows)
            progress(dealt)
    return reduce(Totals.plus, (lane.totals() for lane in lanes))


def memory_of(lanes: Sequence[Pass]) -> Memory | None:
    """The rows that one lane would have remembered, had it taken all the pieces."""
    memories = [lane.memory for lane in lanes if lane.memory]
    if len(memories) < 2:
        return next(iter(memories), None)
    return replace(
        memories[0],
        count=max(memory.count for memory in memories),
        arrivals=tuple(sample for memory in memories for sample in memory.arrivals),
        threshold=max(memory.threshold for memory in memories),
    ).thinned()
