"""Replay's bookkeeping: which rows a stream remembers, and when it revises their sites.

Early rows are absorbed while the belief is wide, and one pass never corrects them. A stream keeps
the rows whose sites are least settled, and revises them at geometrically spaced row counts, so
the cost per row tends to zero. Both choices depend on the rows alone, not on how they were cut
into batches. The arithmetic is the back end's, passed in as `run` and `revise`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from refimpl.gaussian import Belief, Site
from refimpl.model.arrays import ABSENT, Array, Indices, Vector
from refimpl.model.records import Records, recorded_sites
from refimpl.model.rows import Rows

FIRST_REVISION = 16
GROWTH = 1.3
# A revision stops when no predictor moves by this many standard deviations, or after these sweeps.
TOLERANCE = 0.03
SWEEPS = 30
# What the filter must record.
_NEEDED = ("predictor_variances", "site_precisions", "site_shifts")
# What a row without the option is taken to carry, when other rows have it.
_NEUTRAL = {"offsets": 0.0, "weights": 1.0}


@dataclass(frozen=True, eq=False)
class Memory:
    """Remembered rows in their order of arrival, with their sites and how unsettled those are."""

    rows: Rows
    sites: Site
    scores: Vector

    @classmethod
    def scored(cls, rows: Rows, sites: Site, cavity_variances: Array) -> Self:
        """A site is unsettled if it is strong beside all else that is known of its predictor."""
        product = sites.precision * cavity_variances
        return cls(rows, sites, product if product.ndim == 1 else product.sum(axis=(1, 2)))

    def take(self, index: Indices) -> Self:
        """The rows at these places."""
        sites = Site(self.sites.precision[index], self.sites.shift[index])
        return type(self)(self.rows[index], sites, self.scores[index])

    def best(self, capacity: int) -> Self:
        """A copy of the `capacity` highest-scoring rows. Of equal scores, the earliest stay."""
        # Rounded, so that the last bits of the arithmetic do not choose between equal rows.
        scores = self.scores.astype(np.float32)
        if len(scores) <= capacity:
            return self.take(np.arange(len(scores)))
        cut = np.partition(scores, -capacity)[-capacity]
        keep = scores > cut
        keep[np.flatnonzero(scores == cut)[: capacity - np.count_nonzero(keep)]] = True
        return self.take(np.flatnonzero(keep))

    def offered_to(self, earlier: Self | None, capacity: int) -> Self:
        """The `best` of these rows and of the `earlier` ones, if there are any."""
        if earlier is None:
            return self.best(capacity)
        later = self
        if len(earlier.scores) >= capacity:
            later = self.take(np.flatnonzero(self.scores > earlier.scores.min()))
        both = earlier.joined(later)
        return both.best(capacity) if len(both.scores) > capacity else both

    def joined(self, later: Self) -> Self:
        """These rows, then those of `later`."""
        fields = {name: _joined(name, self.rows, later.rows) for name in vars(self.rows)}
        sites = Site(*map(np.concatenate, zip(self.sites, later.sites, strict=True)))
        return type(self)(Rows(**fields), sites, np.concatenate([self.scores, later.scores]))


def _joined(name: str, *parts: Rows) -> Array:
    values = [getattr(part, name) for part in parts]
    known = next((value for value in values if value is not None), None)
    if known is None:
        return ABSENT
    for i, part in enumerate(parts):
        if values[i] is None:
            values[i] = np.full((len(part), *known.shape[1:]), _NEUTRAL[name], known.dtype)
    return np.concatenate(values)


# Filters some rows from a belief, and keeps the named records.
Run = Callable[[Belief, Rows, tuple[str, ...]], tuple[Belief, Records]]
# Gives the belief, the sites and their cavities' variances, after revising these rows' sites.
Revise = Callable[[Belief, Rows, Site], tuple[Belief, Site, Array]]


@dataclass(frozen=True, eq=False)
class Stream:
    """All that a filter with replay carries from one batch to the next."""

    belief: Belief
    capacity: int
    count: int = 0
    memory: Memory | None = None

    @property
    def next_revision(self) -> int:
        """The row count at which the remembered sites are next revised."""
        count = FIRST_REVISION
        while count <= self.count:
            count = math.ceil(count * GROWTH)
        return count

    def remembering(self, belief: Belief, rows: Rows, records: Records) -> Self:
        """The stream after `rows`, which took it to `belief`."""
        sites = recorded_sites(records)
        new = Memory.scored(rows, sites, records["predictor_variances"])
        memory = new.offered_to(self.memory, self.capacity)
        return replace(self, belief=belief, count=self.count + len(rows), memory=memory)

    def revised(self, revise: Revise) -> Self:
        """The stream with its remembered sites matched again to the present belief."""
        if self.memory is None:
            return self
        rows = self.memory.rows
        belief, sites, cavity_variances = revise(self.belief, rows, self.memory.sites)
        return replace(self, belief=belief, memory=Memory.scored(rows, sites, cavity_variances))


def replayed(
    run: Run, revise: Revise, prior: Belief, rows: Rows, names: tuple[str, ...], capacity: int
) -> tuple[Belief, Records]:
    """The belief after `rows`, revised wherever that fell due and at the end, and their records."""
    stream = Stream(prior, capacity)
    parts: list[Records] = []
    kept = {*names, "log_predictives"}
    while stream.count < len(rows) or not parts:
        due = stream.next_revision
        segment = rows[stream.count : due]
        belief, records = run(stream.belief, segment, names + _NEEDED)
        stream = stream.remembering(belief, segment, records)
        if stream.count == due:
            stream = stream.revised(revise)
        parts.append({name: records[name] for name in kept & records.keys()})
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return stream.revised(revise).belief, joined
