"""The steps of `refimpl.GroupedGaussian`, with one such belief for each class.

A level's row of the table holds a and s for each member, and b for the first: given the ordinary
weights w, the level's effect is N(a + b'w, s). Only a member that stays still has couplings b, and
its covariance is held as a square root. Drift would change every level's couplings at every row, so
a member that drifts is `uncoupled` after each one.
"""

import math

from cmgf.arrays import Matrix, Vector
from cmgf.kernel import dense
from cmgf.kernel.gains import ALPHA, GAIN, scalar_gains
from cmgf.kernel.layout import (
    FIRST_EFFECT,
    FIRST_SEEN,
    FREQUENCY,
    LAST_SEEN,
    UNSEEN,
    WATCH,
    Cells,
    Model,
    Records,
    Workspace,
)
from cmgf.kernel.linalg import clear
from cmgf.kernel.native import inlined, prefetch, tail
from cmgf.kernel.vectors import add_scaled, dot, set_scaled

_ROWS_AHEAD = 4


@inlined
def begin(model: Model, cells: Cells, work: Workspace, start: int, stop: int, mode: int) -> int:
    """Encode the row at `start`, and list its level in each grouped column. Returns 1, or 0."""
    if not dense.encode_block(model, cells, work, start, 1, mode):
        return 0
    encoding, table = model.encoding, model.beliefs.table
    for group in range(len(encoding.grouped)):
        at = start * cells.width + encoding.grouped[group]
        cell, work.places[group] = cells.values[at], UNSEEN
        if 0 <= cell < len(table):
            work.places[group] = int(cell)
        elif not math.isnan(cell):
            if mode & WATCH:
                return 0
            work.unseen[0] += encoding.unseen[encoding.grouped[group]]
        if start + _ROWS_AHEAD < stop:
            coming = cells.values[at + _ROWS_AHEAD * cells.width]
            prefetch(table, int(coming) if 0 <= coming < len(table) else 0)
    return 1


@inlined
def _first_column(model: Model, work: Workspace, c: int) -> int:
    """Where class c's part of a level's row starts."""
    return FIRST_EFFECT + c * (2 * work.members + model.is_coupled * model.encoding.size)


@inlined
def _variance(model: Model, level: Vector, at: int, rate: float, gap: float) -> float:
    """The s at this column of a level's row, with its drift since the level was last seen."""
    if not rate or math.isnan(level[LAST_SEEN]):
        return level[at]
    return level[at] + rate * (model.beliefs.drifted[0] + gap - level[LAST_SEEN])


@inlined
def _times(product: Vector, matrix: Matrix, z: Vector) -> None:
    """Write matrix' z."""
    clear(product)
    for place in range(len(z)):
        if z[place]:
            add_scaled(product, z[place], matrix[place])


@inlined
def project(model: Model, records: Records, work: Workspace, t: int, row: int, mode: int) -> bool:
    """Record the predictors of row t: N(z'm + sum a, z'Pz + sum s), where z = x + sum b."""
    size, table, gap = model.encoding.size, model.beliefs.table, records.gaps[t]
    for m in range(work.members):
        is_coupled = model.is_coupled and not m
        for c in range(work.blocks):
            z, first = work.left[m, c], _first_column(model, work, c)
            set_scaled(z, 1.0, work.design[0])
            mean, variance = records.offsets[t], work.unseen[0] * model.unseen_variances[m]
            for group in range(len(model.encoding.grouped)):
                if work.places[group] == UNSEEN:
                    continue
                level, rate = table[work.places[group]], model.level_rates[m, group]
                mean += level[first + 2 * m]
                variance += _variance(model, level, first + 2 * m + 1, rate, gap)
                if is_coupled:
                    add_scaled(z, 1.0, tail(level, first + 2 * work.members)[:size])

            product = work.whitened[m, c]
            _times(product, model.beliefs.matrices[m * work.blocks + c], z)
            if not is_coupled and len(model.drift):
                dense.times_drift(work.drifted, z, model.drift[m])
                add_scaled(product, gap, work.drifted)
            records.means[t, m, c] = mean + dot(z, tail(model.beliefs.means[m], c * size))
            ordinary = dot(product, product) if is_coupled else max(dot(z, product), 0.0)
            records.variances[t, m, c, 0] = variance + ordinary
    return True


@inlined
def can_absorb(model: Model, records: Records, work: Workspace, t: int, row: int) -> bool:
    """A grouped belief has no safer form to turn to."""
    return True


@inlined
def absorb(model: Model, records: Records, work: Workspace, t: int, row: int, m: int) -> None:
    """Update member m's ordinary weights and row t's levels, one class after another."""
    for c in range(work.blocks):
        scalar_gains(records, work, t, m, c)
        if model.is_coupled and not m:
            _absorb_coupled(model, records, work, t, c)
        else:
            _absorb_uncoupled(model, records, work, t, m, c)
    if m < work.members - 1:
        return
    model.beliefs.drifted[0] += records.gaps[t]
    for group in range(len(model.encoding.grouped)):
        if work.places[group] != UNSEEN:
            level = model.beliefs.table[work.places[group]]
            level[FREQUENCY] += records.weights[t]
            level[LAST_SEEN] = model.beliefs.drifted[0]
            if math.isnan(level[FIRST_SEEN]):
                level[FIRST_SEEN] = level[LAST_SEEN]


@inlined
def _absorb_coupled(model: Model, records: Records, work: Workspace, t: int, c: int) -> None:
    size, table, first = model.encoding.size, model.beliefs.table, _first_column(model, work, c)
    root, whitened, cross = model.beliefs.matrices[c], work.whitened[0, c], work.cross[0, c]
    precision, shift = records.precisions[t, 0, c, 0], records.shifts[t, 0, c]
    known, spread = records.offsets[t], 0.0  # the sums of a and of s
    for group in range(len(model.encoding.grouped)):
        if work.places[group] != UNSEEN:
            known += table[work.places[group], first]
            spread += table[work.places[group], first + 1]

    # The ordinary weights see the site through the levels' noise. This is Potter's update.
    diluted = precision / (1 + precision * spread)
    shrink = 1 + diluted * dot(whitened, whitened)
    gain = diluted / (shrink + math.sqrt(shrink))
    for i in range(size):
        cross[i] = dot(whitened, root[i])
        add_scaled(root[i], -gain * cross[i], whitened)
    add_scaled(tail(model.beliefs.means[0], c * size), work.slopes[ALPHA, 0], cross)

    for group in range(len(model.encoding.grouped)):
        if work.places[group] != UNSEEN:
            level = table[work.places[group]]
            variance = level[first + 1]
            level[first] += variance * (shift - precision * known) / (1 + precision * spread)
            level[first + 1] *= (1 + precision * (spread - variance)) / (1 + precision * spread)
            add_scaled(tail(level, first + 2 * work.members), -variance * diluted, work.left[0, c])


@inlined
def _absorb_uncoupled(
    model: Model, records: Records, work: Workspace, t: int, m: int, c: int
) -> None:
    size, at = model.encoding.size, _first_column(model, work, c) + 2 * m
    covariance, cross = model.beliefs.matrices[m * work.blocks + c], work.whitened[m, c]
    alpha, beta = work.slopes[ALPHA, 0], work.gains[GAIN, 0, 0] ** 2
    add_scaled(tail(model.beliefs.means[m], c * size), alpha, cross)
    if len(model.drift):
        dense.add_drift(covariance, records.gaps[t], model.drift[m])
    for i in range(size):
        add_scaled(covariance[i], -beta * cross[i], cross)
    for group in range(len(model.encoding.grouped)):
        if work.places[group] != UNSEEN:
            level, rate = model.beliefs.table[work.places[group]], model.level_rates[m, group]
            variance = _variance(model, level, at + 1, rate, records.gaps[t])
            level[at] += alpha * variance
            level[at + 1] = variance * max(1 - beta * variance, 2.0**-52)


@inlined
def finish(model: Model, cells: Cells, work: Workspace, count: int) -> None:
    """Each row has been absorbed whole."""
