"""The rows that replay remembers: a weighted sample, which stands for all the rows of a stream.

It is a priority sample. Each row has a score, which says how much it would matter if its site went
stale, and a uniform u that follows from its place in the stream. The rows with the greatest
priority, score / u, stay. If the greatest of the others' priorities is the threshold, a row had the
chance min(1, score / threshold) of staying, and so it stands for the inverse of that many rows.
None of this depends on how the rows were cut into batches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from refimpl.gaussian import Site
from refimpl.model.arrays import ABSENT, Array, Indices, Vector
from refimpl.model.rows import Rows

# The golden ratio's multiples, modulo 1, are spread more evenly than random numbers are.
_GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)
# A site that is flat now may be strong once the weights have moved.
LEAST_PRECISION = 3e-3
# The forgotten rows that one row stands for hold at most this share of its predictor's precision.
MOST_LEVERAGE = 0.1
_MOST_PARTS = 64  # of a memory's arrivals, each from one batch
# What a row without the option is taken to carry, when other rows have it.
_NEUTRAL = {"offsets": 0.0, "weights": 1.0}


def uniforms(start: int, stop: int) -> Vector:
    """u, in (0, 1], for the rows at these places in a stream."""
    multiples = np.arange(start + 1, stop + 1, dtype=np.uint64) * _GOLDEN_STEP
    numerators = (multiples >> np.uint64(11)).view(np.int64) + 1
    return np.multiply(numerators, 2.0**-53, dtype=np.float64)


def ratio_of(new: Site, old: Site) -> Site:
    """Each row's `new` site over its `old` one."""
    return Site(new.precision - old.precision, new.shift - old.shift)


def raised(sites: Site, powers: Vector) -> Site:
    """Each row's site to its own power."""
    return Site((powers * sites.precision.T).T, (powers * sites.shift.T).T)


def scores_of(sites: Site, cavity_variances: Array) -> Vector:
    """The root of each site's leverage, which is its precision times its cavity's variance.

    It is about the standard deviations by which such a row moves the weights.
    """
    if cavity_variances.ndim == 1:
        return np.sqrt(abs(cavity_variances * (sites.precision + LEAST_PRECISION)))
    # What all the classes' predictors share has no effect on y.
    classes = cavity_variances.shape[1]
    floor = LEAST_PRECISION * (np.eye(classes) - 1 / classes)
    return np.sqrt(abs(np.sum(cavity_variances * (sites.precision + floor), axis=(1, 2))))


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows in their order of arrival, each of which stands for `counts` rows of the stream.

    When a row's site changes, the belief takes the change `powers` times, which is usually that
    many. Two sums of those changes say what the belief may have wrong. In `noises`, each is times
    sqrt(power - 1), for the luck of the draw. In `arrears`, each is times 1 - power / count.
    """

    rows: Rows
    sites: Site
    noises: Site
    arrears: Site
    cavity_variances: Array
    uniforms: Vector
    counts: Vector

    @classmethod
    def whole(cls, rows: Rows, sites: Site, cavity_variances: Array, uniforms: Vector) -> Self:
        """Rows that stand for themselves alone."""
        flat = Site(*(np.zeros(part.shape, part.dtype) for part in sites))
        return cls(rows, sites, flat, flat, cavity_variances, uniforms, np.ones(len(rows)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of one or more samples, in turn."""
        if len(parts) == 1:
            return parts[0]
        rows = [part.rows for part in parts]
        return cls(
            Rows(**{name: _joined_field(name, rows) for name in vars(rows[0])}),
            _joined_sites([part.sites for part in parts]),
            _joined_sites([part.noises for part in parts]),
            _joined_sites([part.arrears for part in parts]),
            np.concatenate([part.cavity_variances for part in parts]),
            np.concatenate([part.uniforms for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_whole(self) -> bool:
        """Whether each row stands for itself alone."""
        return bool(self.counts.max() == 1)

    @property
    def scores(self) -> Vector:
        return scores_of(self.sites, self.cavity_variances)

    @property
    def powers(self) -> Vector:
        """How many times a revision is to take each row's change.

        A strong site with a high count could take more precision from the belief than it has.
        """
        leverages = np.maximum(self.scores**2, 1e-30)
        return np.minimum(self.counts, 1 + MOST_LEVERAGE / leverages)

    def take(self, index: Indices) -> Self:
        """A copy of the rows at these places."""
        return type(self)(
            _taken_rows(self.rows, index),
            _taken_sites(self.sites, index),
            _taken_sites(self.noises, index),
            _taken_sites(self.arrears, index),
            self.cavity_variances[index],
            self.uniforms[index],
            self.counts[index],
        )

    def thinned(self, capacity: int, threshold: float = 0.0) -> tuple[Self, float]:
        """At most `capacity` of the rows, which all passed `threshold`, and their own threshold."""
        if len(self) <= capacity and not threshold:
            return self, threshold
        scores = self.scores
        index, threshold = _highest(scores / self.uniforms, capacity, threshold)
        kept = self if len(index) == len(self) else self.take(index)
        return replace(kept, counts=np.maximum(kept.counts, threshold / scores[index])), threshold

    def repaying(self) -> Self:
        """The sample in which each row whose power is no longer held down makes up its arrears.

        Its site is set back by them, so the next revision finds them as part of the change.
        """
        set_back = replace(self, sites=ratio_of(self.sites, self.arrears))
        is_weak = np.minimum(self.powers, set_back.powers) == self.counts
        due = raised(self.arrears, 1.0 * is_weak)
        return replace(self, sites=ratio_of(self.sites, due), arrears=ratio_of(self.arrears, due))

    def revised(self, sites: Site, cavity_variances: Array, powers: Vector) -> Self:
        """The sample after a revision, which took each site's change to these `powers`."""
        change = ratio_of(sites, self.sites)
        return replace(
            self,
            sites=sites,
            noises=_product(self.noises, raised(change, np.sqrt(powers - 1))),
            arrears=_product(self.arrears, raised(change, 1 - powers / self.counts)),
            cavity_variances=cavity_variances,
        )


class Offer(NamedTuple):
    """Rows with their sites, and the variances that those were matched against."""

    rows: Rows
    sites: Site
    cavity_variances: Array


@dataclass(frozen=True, eq=False)
class Memory:
    """A sample of the rows up to the last revision, and the arrivals that passed a threshold since.

    The two are drawn apart, since the older rows' scores are out of date once the weights move.
    """

    capacity: int
    count: int = 0  # of all the rows that were offered
    older: Sample | None = None
    arrivals: tuple[Sample, ...] = ()
    threshold: float = 0.0

    @staticmethod
    def scored(rows: Rows, sites: Site, cavity_variances: Array) -> Offer:
        """Rows that are ready to be offered to a memory."""
        return Offer(rows, sites, cavity_variances)

    @property
    def room(self) -> int:
        """How many arrivals may join the older rows."""
        return max(self.capacity - len(self.older or ()), most_rows(self.capacity) - self.capacity)

    def after(self, offer: Offer) -> Self:
        """The memory after some rows have arrived."""
        rows, sites, cavity_variances = offer
        count = self.count + len(rows)
        draws = uniforms(self.count, count)
        priorities = scores_of(sites, cavity_variances) / draws
        index, threshold = _highest(priorities, self.room, self.threshold)
        rows, sites = _taken_rows(rows, index), _taken_sites(sites, index)
        new = Sample.whole(rows, sites, cavity_variances[index], draws[index])
        arrivals = (*self.arrivals, new) if new else self.arrivals
        memory = replace(self, count=count, arrivals=arrivals, threshold=threshold)
        # Thinning copies the rows, so it waits until there are plenty to drop.
        if sum(map(len, arrivals)) > 2 * self.room or len(arrivals) > _MOST_PARTS:
            return memory.thinned()
        return memory

    def thinned(self) -> Self:
        """The memory with its arrivals as one sample, for which it has room."""
        if not self.arrivals:
            return self
        arrivals, threshold = Sample.joined(self.arrivals).thinned(self.room, self.threshold)
        return replace(self, arrivals=(arrivals,), threshold=threshold)

    def sample(self) -> Sample | None:
        """The older rows and the arrivals, which together stand for all that were offered."""
        parts = [part for part in (self.older, *self.thinned().arrivals) if part]
        return Sample.joined(parts) if parts else None

    def holding(self, sample: Sample) -> Self:
        """The memory whose older rows are drawn from its `sample`, and to which none has come."""
        older, _ = sample.thinned(self.capacity)
        return type(self)(self.capacity, self.count, older)

    def with_inputs(self, change: Callable[[Array], Array]) -> Self:
        """The memory with this change made to its rows' inputs."""

        def changed(sample: Sample) -> Sample:
            return replace(sample, rows=replace(sample.rows, inputs=change(sample.rows.inputs)))

        older = changed(self.older) if self.older else None
        return replace(self, older=older, arrivals=tuple(map(changed, self.arrivals)))


def most_rows(capacity: int) -> int:
    """The most rows in the `sample` of a memory of this capacity."""
    return capacity + (capacity + 1) // 2


def _highest(priorities: Vector, capacity: int, threshold: float) -> tuple[Indices, float]:
    """The places of up to `capacity` priorities above `threshold`, raised until no more are."""
    index = np.flatnonzero(priorities > threshold)
    if len(index) <= capacity:
        return index, threshold
    passing = priorities[index]
    threshold = float(np.partition(passing, -capacity - 1)[-capacity - 1])
    return index[passing > threshold], threshold


def _product(first: Site, second: Site) -> Site:
    return Site(first.precision + second.precision, first.shift + second.shift)


def _taken_rows(rows: Rows, index: Indices) -> Rows:
    # This is several times as quick as `rows[index]`.
    used = {name: part for name, part in vars(rows).items() if part is not None}
    return Rows(**{name: part.take(index, axis=0) for name, part in used.items()})


def _taken_sites(sites: Site, index: Indices) -> Site:
    return Site(sites.precision[index], sites.shift[index])


def _joined_sites(parts: Sequence[Site]) -> Site:
    return Site(*map(np.concatenate, zip(*parts, strict=True)))


def _joined_field(name: str, parts: Sequence[Rows]) -> Array:
    values = [getattr(part, name) for part in parts]
    known = next((value for value in values if value is not None), None)
    if known is None:
        return ABSENT
    for i, part in enumerate(parts):
        if values[i] is None:
            values[i] = np.full((len(part), *known.shape[1:]), _NEUTRAL[name], known.dtype)
    return np.concatenate(values)
