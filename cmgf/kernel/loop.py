"""The filter: project, site, absorb, for each row and each member."""

import math
from collections.abc import Callable
from types import ModuleType

from cmgf.kernel.layout import (
    ABSORB,
    BREAKDOWN,
    IMPRECISE,
    NO_DENSITY,
    SCORE,
    UNUSUAL,
    Cells,
    Model,
    Records,
    Workspace,
)
from cmgf.kernel.native import call, inlined
from refimpl.model.rates import RETENTION


@inlined
def filter_rows(
    form: ModuleType,
    find_gains: Callable[[Records, Workspace, int, int], None],
    model: Model,
    cells: Cells,
    records: Records,
    work: Workspace,
    match_rows: int,
    start: int,
    stop: int,
    mode: int,
) -> int:
    """Take the rows from `start` to `stop` through the beliefs, as `mode` says.

    `form` is `dense`, `diagonal` or `low_rank`. `match_rows` is the address of the family's loop
    in `sites`, or 0 if the records hold the sites already. Returns the first row that was not
    taken, of which nothing has been learnt; `work.status` then says why.
    """
    t = start
    while t < stop:
        count = form.begin(model, cells, work, t, stop, mode)
        done, status = 0, UNUSUAL
        while done < count:
            row = t + done
            if not form.project(model, records, work, row, done, mode):
                break
            if mode & (ABSORB | SCORE):
                if match_rows:
                    call(match_rows, records, row, row + 1)
                if not _is_finite(records, row):
                    status = BREAKDOWN
                    break
            if mode & ABSORB and not form.can_absorb(model, records, work, row, done):
                status = IMPRECISE
                break
            _weigh_members(model, records, row, mode)
            for m in range(len(model.rates) if mode & ABSORB else 0):
                find_gains(records, work, row, m)
                form.absorb(model, records, work, row, done, m)
            done += 1
        # A row that stopped a block starts the next one, where it is judged on its own.
        if not done:
            work.status[0] = status
            break
        if mode & ABSORB:
            form.finish(model, cells, work, done)
        t += done
    return t


@inlined
def _is_finite(records: Records, t: int) -> bool:
    total = 0.0
    for m in range(len(records.noises)):
        total += records.log_z[t, m] + records.shifts[t, m, 0]
    return math.isfinite(total)


@inlined
def _weigh_members(model: Model, records: Records, t: int, mode: int) -> None:
    """Record the members' shares and the row's log probability; see `refimpl.model.rates`."""
    scores, shares, log_z = model.scores, records.shares[t], records.log_z[t]
    power = 0.0 if mode & NO_DENSITY else 1.0
    if len(scores) == 1:
        shares[0] = 1.0
        if mode & SCORE:
            records.log_probabilities[t] = power * log_z[0]
        return
    best, best_after = -math.inf, -math.inf
    for m in range(len(scores)):
        best = max(best, scores[m])
        best_after = max(best_after, scores[m] + power * log_z[m])
    total = total_after = 0.0
    for m in range(len(scores)):
        shares[m] = math.exp(scores[m] - best)
        total += shares[m]
        if mode & SCORE:
            total_after += math.exp(scores[m] + power * log_z[m] - best_after)
            scores[m] = RETENTION * scores[m] + power * log_z[m]
    for m in range(len(scores)):
        shares[m] /= total
    if mode & SCORE:
        records.log_probabilities[t] = best_after - best + math.log(total_after / total)
