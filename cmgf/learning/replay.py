"""The upkeep of a dense belief whose weights stay still.

Its posterior is the prior times the sites. So the prior can be exchanged for another, and the sites
of the rows that it remembers can be revised, each for all the rows that it stands for.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from cmgf.arrays import Indices
from cmgf.features.scaling import Scaling
from cmgf.kernel.batches import design_for
from cmgf.learning.beliefs import DenseBeliefs
from cmgf.learning.binding import Learnt, designed, matcher
from cmgf.learning.blocks import Reblocking, relabelled
from cmgf.learning.retuning import Retuning
from cmgf.learning.sampling_error import SamplingError, extended, within_prior
from cmgf.learning.state import State
from cmgf.learning.watch import Watch, reach_after
from refimpl import Site, SquareRootGaussian
from refimpl.model.replay import next_gap, revised, staleness_of
from refimpl.model.rows import Rows
from refimpl.model.sampling import Memory, Sample
from refimpl.replay import error_variance, revise

_MANY_WEIGHTS = 256  # past this a tuning, at d^3, costs more than the rows between two of them
# The count grows by this factor between tunings, until the stream is long and it doubles.
_GROWTH, _LONG_STREAM = 1.3, 2**14
_FEWEST_REVISED = 8  # rows
_PRIOR_GROWTH = 1.15  # the same, between tunings of the prior alone
_SHORT_STREAM = 128  # until this count, no revision waits for a later tuning
_WATCHED_FROM = 512  # until this one, tunings come too often to need a watch
_RESCALING = 0.25  # a column's scale that changes by this share changes its prior too much to wait


@dataclass(eq=False)
class Replay(Retuning):
    """The remembered rows hold coded cells.

    `error` is that of every revision so far. It includes `inherited_error`, which is that of the
    samples which were lost when the model was saved.
    """

    memory: Memory | None = None
    revised: int = 0  # the row count at the last revision
    deadline: int = 0  # the row count by which the next is to be made
    watch: Watch | None = None
    error: SamplingError | None = None
    inherited_error: SamplingError | None = None

    def without_rows(self) -> Self:
        return replace(super().without_rows(), memory=None, inherited_error=self.error)

    def forget(self) -> None:
        super().forget()
        self.memory = self.error = None

    def reported(self, state: State) -> State:
        """The state to take intervals from, whose belief allows for the sample's error."""
        if self.error is None:
            return state
        own = state.dense.members[0]
        root = within_prior(state, self.error.added_to(own)).covariance_root()
        belief = SquareRootGaussian(own.mean, root)
        return replace(state, beliefs=DenseBeliefs.of(state.response.blocks, [belief]))

    def due(self, state: State) -> int:
        return min(self.next_tuning, self.watch.next_look) if self.watch else self.next_tuning

    def grow(self, state: State) -> None:
        super().grow(state)
        if self.memory:
            self.memory = self.memory.with_inputs(state.widened)
        if self.watch:
            self.watch = replace(self.watch, mean=extended(state, self.watch.mean))
        if self.error:
            self.error = self.error.extended(state)
        if self.inherited_error:
            self.inherited_error = self.inherited_error.extended(state)

    def reblocked(self, state: State, change: Reblocking, codes: Indices) -> Self:
        """No site so far allows for a new class, so a revision follows its first row."""
        memory, errors = self.memory, (self.error, self.inherited_error)
        if memory:
            changed = partial(_reblocked, change, codes)
            older, arrivals = memory.older and changed(memory.older), map(changed, memory.arrivals)
            memory = replace(memory, older=older, arrivals=tuple(arrivals))
        error, inherited = (each and each.reblocked(change) for each in errors)
        return replace(
            super().reblocked(state, change, codes),
            memory=memory,
            error=error,
            inherited_error=inherited,
            watch=None,
            deadline=state.count,
            next_tuning=state.count + 1,
        )

    def reveal(self, state: State, row: Rows) -> None:
        units = state.units
        super().reveal(state, row)
        self._rescale_errors(state, units)

    def keep(self, state: State, learnt: Learnt) -> None:
        super().keep(state, learnt)
        if not (capacity := memory_capacity(state)):
            return
        memory = self.memory or Memory(capacity)
        # The rows that a fit remembered are not to compete with those that come after it.
        follows_tuning = state.count - len(learnt.rows) == self.tuned
        if follows_tuning and not memory.older and (sample := memory.sample()):
            memory = memory.holding(sample)
        records, at, shape = learnt.records, learnt.at, state.family.predictor_shape
        variances = records.variances[at].reshape(-1, *shape * 2)
        precisions = records.precisions[at].reshape(variances.shape)
        sites = Site(precisions, records.shifts[at].reshape(-1, *shape))
        self.memory = memory.after(Memory.scored(learnt.rows, sites, variances))

    def tune(self, state: State) -> None:
        """At one of the watch's looks, nothing is tuned unless the weights have moved far."""
        watch, count = self.watch, state.count
        distance = watch.distance(state.dense.members[0]) if watch else 0.0
        speed = distance / max(count - self.tuned, 1)
        has_moved = watch is not None and watch.is_reached(distance)
        if watch and count == watch.next_look < self.next_tuning and not has_moved:
            has_grown = count >= _PRIOR_GROWTH * self.rescaled
            if has_grown and not (_is_wide(state) or self.can_wait(state)):
                self._retune_between_revisions(state, watch)
            assert self.watch
            self.watch = self.watch.looking_again(state, distance, speed)
            return

        units, is_early = state.units, count < self.next_tuning
        super().tune(state)
        self._rescale_errors(state, units)

        reach = watch.reach if watch else 0.0
        can_wait = count >= _SHORT_STREAM and count + _usual_gap(state) <= self.deadline
        is_rescaled = not np.allclose(state.units.scale, units.scale, rtol=_RESCALING, atol=0)
        if has_moved or is_early or is_rescaled or not can_wait:
            staleness = self._revise(state)
            self._set_deadline(state, staleness)
            reach = reach_after(distance, staleness)
        self._plan(state, reach, speed)

    def _retune_between_revisions(self, state: State, watch: Watch) -> None:
        """The factors of a heavy-tailed prior go stale too, and cost far less to renew."""
        units, before = state.units, state.dense.means[0]
        super().tune(state)
        self._rescale_errors(state, units)
        self.watch = replace(watch, mean=watch.mean + state.dense.means[0] - before)

    def schedule(self, state: State, staleness: float) -> None:
        """Plan what follows a revision that was worth so many standard deviations, or a fit."""
        self._set_deadline(state, staleness)
        self._plan(state, reach=0.0, speed=0.0)

    def _set_deadline(self, state: State, staleness: float) -> None:
        gap = next_gap(state.count, state.count - self.revised, staleness)
        self.revised, self.deadline = state.count, state.count + gap

    def _plan(self, state: State, reach: float, speed: float) -> None:
        """Set the next tuning and the next look."""
        count, gap = state.count, _usual_gap(state)
        is_hurried = self.deadline < count + gap and not _is_wide(state)
        if is_hurried:
            gap = self.deadline - count
        self.tuned, self.next_tuning = count, count + gap
        if count >= _WATCHED_FROM and memory_capacity(state):
            self.watch = Watch.starting(state, reach, speed, gap, is_hurried)

    def _revise(self, state: State) -> float:
        """Revise the remembered sites. Returns the most deviations by which that moved a weight."""
        if state.count < _FEWEST_REVISED or not (self.memory and (coded := self.memory.sample())):
            return 0.0
        before, match = state.dense.members[0], matcher(state, coded.rows)
        sample = replace(coded, rows=designed(state, coded.rows))
        design = design_for(sample.rows, state.family.predictor_shape)
        revising = partial(revise, state.family, match=match, design=design)
        after, sample = revised(revising, before, sample)
        if not sample.is_whole:
            after = within_prior(state, after)
            self.error = self._error_of(state, SquareRootGaussian.of(after), sample)
        state.beliefs = DenseBeliefs.of(state.response.blocks, [after])
        self.memory = self.memory.holding(replace(sample, rows=coded.rows))
        return staleness_of(before, after)

    def _error_of(
        self, state: State, belief: SquareRootGaussian, sample: Sample
    ) -> SamplingError | None:
        variance = error_variance(state.family, belief, sample)
        if self.inherited_error:
            variance += self.inherited_error.variance(belief)
        return SamplingError.of(belief, variance)

    def _rescale_errors(self, state: State, old_units: Scaling) -> None:
        if not (self.error or self.inherited_error):
            return
        matrix = state.encoder.change_of_scale(old_units, state.units)
        if self.error:
            self.error = self.error.mapped(matrix)
        if self.inherited_error:
            self.inherited_error = self.inherited_error.mapped(matrix)


def _reblocked(change: Reblocking, codes: Indices, sample: Sample) -> Sample:
    """The sample with the same sites, as factors in the predictors of more classes."""
    count, contrasts, loadings = len(sample), change.contrasts, change.loadings
    square = count, contrasts.shape[1], contrasts.shape[1]

    def mapped(sites: Site) -> Site:
        precisions = contrasts @ sites.precision.reshape(square) @ contrasts.T
        return Site(precisions, sites.shift.reshape(square[:2]) @ contrasts.T)

    return replace(
        sample,
        rows=relabelled(sample.rows, codes),
        sites=mapped(sample.sites),
        noises=mapped(sample.noises),
        arrears=mapped(sample.arrears),
        cavity_variances=loadings @ sample.cavity_variances.reshape(square) @ loadings.T,
    )


def _is_wide(state: State) -> bool:
    return state.size > _MANY_WEIGHTS and state.weights_in_use() > _MANY_WEIGHTS


def _usual_gap(state: State) -> int:
    """The rows between two tunings. It grows with the count, so the cost per row tends to zero."""
    count = state.count
    if _is_wide(state):
        return count * (3 if 8 * count < state.weights_in_use() else 1)
    return math.ceil(count * (_GROWTH - 1)) if count < _LONG_STREAM else count


def memory_capacity(state: State) -> int:
    """How many rows to remember. A Normal's sites are exact, and need no revising."""
    return 0 if state.response.is_gaussian else state.options.replay
