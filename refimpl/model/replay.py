"""Replay's bookkeeping: when a stream revises the sites of the rows that it remembers.

A row's site suits the weights as they were when it came, and goes stale as they move. A stream
keeps a weighted sample of its rows (see `sampling`), and revises their sites at row counts whose
gaps grow, so that the cost per row tends to zero. The counts depend on the rows alone, not on how
they were cut into batches. The arithmetic is the back end's.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refimpl.gaussian import Belief, Site
from refimpl.model.arrays import Array, Vector
from refimpl.model.records import Records, recorded_sites
from refimpl.model.rows import Rows
from refimpl.model.sampling import Memory, Sample

FIRST_REVISION = 16
# A revision stops when a sweep moves the belief by this many standard deviations, or after these.
TOLERANCE = 0.03
SWEEPS = 50
# A sweep is halved until it leaves this share of the precision in every direction, and moves the
# rows' predictors by no more than this, in root mean square, past their own deviations.
LEAST_PRECISION_LEFT, MOST_MOVE = 0.5, 1.0
HALVINGS = 30
# A sweep that moves the belief by fewer standard deviations than this is short enough as it is.
SAFE_DISTANCE = 0.35
# A revision that does not settle, and multiplies a weight's variance by this, has run away.
_RUNAWAY = 4
# The next revision should move no weight by more standard deviations than this.
_STALENESS = 0.15
# The gaps between revisions, in rows and as shares of the count.
_LEAST_GAP, _LEAST_SHARE, _MOST_SHARE = 64, 0.1, 3
# What the filter must record.
_NEEDED = ("predictor_variances", "site_precisions", "site_shifts")

# Filters some rows from a belief, and keeps the named records.
Run = Callable[[Belief, Rows, tuple[str, ...]], tuple[Belief, Records]]


class Revised(NamedTuple):
    """Where some sweeps over a sample ended."""

    belief: Belief
    sites: Site
    cavity_variances: Array
    has_settled: bool


# Revises the sites of a sample that the belief holds, and takes their changes to these powers.
Revise = Callable[[Belief, Sample, Vector], Revised]


class Arithmetic(NamedTuple):
    """What a back end does with a belief and a sample of its rows."""

    revise: Revise
    # Gives the belief with the sample's own error added to its covariance.
    widen: Callable[[Belief, Sample], Belief]


def revised(revise: Revise, belief: Belief, sample: Sample) -> tuple[Belief, Sample]:
    """The belief and its sample after a revision.

    A sample with too few rows for each weight can take away precision that the stream never gave,
    and more at every sweep. Such a revision is made again with each row for itself, or not at all.
    """
    if sample.is_whole:
        end = revise(belief, sample, sample.counts)
        return end.belief, replace(sample, sites=end.sites, cavity_variances=end.cavity_variances)
    for start, powers in ((sample.repaying(), sample.powers), (sample, np.ones(len(sample)))):
        end = revise(belief, start, powers)
        is_bounded = np.all(end.belief.variances <= _RUNAWAY * belief.variances)
        if end.has_settled or is_bounded:
            return end.belief, start.revised(end.sites, end.cavity_variances, powers)
    return belief, sample


def staleness_of(before: Belief, after: Belief) -> float:
    """The most standard deviations by which a revision moved a weight."""
    variances = np.asarray(after.variances)
    moves = abs(np.asarray(after.mean) - np.asarray(before.mean))
    return float(np.max(moves / np.sqrt(np.where(variances > 0, variances, 1))))


def next_gap(count: int, last_gap: int, staleness: float) -> int:
    """The rows until the next revision: fewer while sites go stale quickly.

    They do in a stream that is sorted. `staleness` is what the `last_gap` rows brought about.
    """
    allowed = last_gap * _STALENESS / max(staleness, 1e-9)
    least = max(count * _LEAST_SHARE, _LEAST_GAP)
    return math.ceil(min(count * _MOST_SHARE, max(allowed, least)))


def replayed(
    run: Run,
    arithmetic: Arithmetic,
    prior: Belief,
    rows: Rows,
    names: tuple[str, ...],
    capacity: int,
) -> tuple[Belief, Records]:
    """The belief after `rows`, revised wherever that fell due and at the end, and their records."""
    belief, memory, gap = prior, Memory(capacity), FIRST_REVISION
    parts: list[Records] = []
    kept = {*names, "log_predictives"}
    while memory.count < len(rows) or not parts:
        segment = rows[memory.count : memory.count + gap]
        belief, records = run(belief, segment, names + _NEEDED)
        parts.append({name: records[name] for name in kept & records.keys()})
        offer = Memory.scored(segment, recorded_sites(records), records["predictor_variances"])
        memory, before = memory.after(offer), belief
        if sample := memory.sample():
            belief, sample = revised(arithmetic.revise, belief, sample)
            memory = memory.holding(sample)
        if memory.count < capacity:
            gap = memory.count  # no row has been forgotten, so stale sites do no lasting harm
        else:
            gap = next_gap(memory.count, gap, staleness_of(before, belief))
    if sample and not sample.is_whole:
        belief = arithmetic.widen(belief, sample)
    return belief, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
