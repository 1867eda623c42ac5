"""The mirror of `refimpl.replay`. The bookkeeping runs on the host, between compiled calls."""

from functools import partial
from typing import cast

import jax
import numpy as np

from accel.beliefs.square_root import in_form_of, square_root_of
from accel.propagation import propagate
from refimpl.gaussian import Belief, Site
from refimpl.model.arrays import Array
from refimpl.model.errors import Status
from refimpl.model.families.base import Family
from refimpl.model.records import Records
from refimpl.model.replay import SWEEPS, TOLERANCE, Run, replayed
from refimpl.model.rows import Rows
from refimpl.models import GLM, Model


def with_replay(
    run: Run, model: Model, rows: Rows, names: tuple[str, ...], capacity: int
) -> tuple[Belief, Records]:
    """What the filter `run` gives from a GLM's prior, when `capacity` of its rows are replayed."""
    revision = partial(revise, cast(GLM, model).family, capacity)
    return replayed(run, revision, model.prior, rows, names, capacity)


def revise(
    family: Family, capacity: int, belief: Belief, rows: Rows, sites: Site
) -> tuple[Belief, Site, Array]:
    """Replay's revision. The rows are padded to `capacity`, so that it compiles once."""
    count = len(rows)

    def padded(part: Array) -> Array:
        return np.concatenate([part, np.zeros((capacity - count, *part.shape[1:]), part.dtype)])

    belief, per_row = _revise(family, belief, rows.padded(np, capacity), Site(*map(padded, sites)))
    if not np.isfinite(np.asarray(belief.mean)).all():
        raise Status.BREAKDOWN.error()
    revised, cavity_variances = jax.tree.map(lambda x: np.asarray(x)[:count], per_row)
    return belief, revised, cavity_variances


@jax.jit
def _revise(
    family: Family, belief: Belief, rows: Rows, sites: Site
) -> tuple[Belief, tuple[Site, Array]]:
    start = square_root_of(belief)
    end = propagate(family, start, rows, sites, TOLERANCE, SWEEPS)
    return in_form_of(belief, end.change.over(start)), (end.sites, end.cavity_variances)
