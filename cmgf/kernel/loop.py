"""The filter: project, site, absorb, for each row and each member."""

import math
from collections.abc import Callable
from types import ModuleType

from cmgf.kernel.gains import scalar_gains
from cmgf.kernel.layout import (
    ABSORB,
    BREAKDOWN,
    IMPRECISE,
    NO_DENSITY,
    SCORE,
    UNUSUAL,
    WATCH,
    Cells,
    Model,
    Records,
    Workspace,
)
from cmgf.kernel.native import call, jitable
from cmgf.kernel.vectors import set_scaled


@jitable
def _temper(records: Records, t: int) -> None:
    """Multiply row t's sites by its trust."""
    for m in range(records.shifts.shape[1]):
        set_scaled(records.shifts[t, m], records.trusts[t], records.shifts[t, m])
        for c in range(records.shifts.shape[2]):
            set_scaled(records.precisions[t, m, c], records.trusts[t], records.precisions[t, m, c])


def filter_of(form: ModuleType) -> Callable[..., int]:
    """The loop for one form of belief, whose steps are the functions of that module."""

    def filter_rows(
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

        `match_rows` is the address of the family's loop in `sites`, or 0 if the records hold the
        sites already. Returns the first row that was not taken, of which nothing has been learnt;
        `work.status` then says why.
        """
        t = start
        while t < stop:
            count = form.begin(model, cells, work, t, stop, mode)
            done, status = 0, UNUSUAL
            while done < count:
                row = t + done
                trust = records.trusts[row] = work.trusts[done]
                is_wild = trust < 1 and mode & ABSORB
                if is_wild and mode & WATCH and model.wild_allowance[0] <= 0:
                    break
                if not form.project(model, records, work, row, done, mode):
                    break
                if match_rows and mode & (ABSORB | SCORE):
                    call(match_rows, records, row, row + 1)
                total = 0.0
                for m in range(work.members if mode & (ABSORB | SCORE) else 0):
                    total += records.log_z[row, m] + records.shifts[row, m, 0]
                if not math.isfinite(total):
                    status = BREAKDOWN
                    break
                if is_wild:
                    _temper(records, row)
                if mode & ABSORB and not form.can_absorb(model, records, work, row, done):
                    status = IMPRECISE
                    break
                if model.weigh_members:
                    call(model.weigh_members, model, records, row, mode)
                elif mode & SCORE:
                    records.log_probabilities[row] = (
                        0.0 if mode & NO_DENSITY else records.log_z[row, 0]
                    )
                for m in range(work.members if mode & ABSORB else 0):
                    if model.joint_gains:
                        call(model.joint_gains, records, work, row, m)
                    else:
                        scalar_gains(records, work, row, m, 0)
                    form.absorb(model, records, work, row, done, m)
                if is_wild:
                    model.wild_allowance[0] -= 1
                done += 1
            # A row that stopped a block starts the next one, where it is judged on its own.
            if not done:
                work.status[0] = status
                break
            if mode & ABSORB:
                form.finish(model, cells, work, done)
            t += done
        return t

    return filter_rows
