"""A stream whose weights stay still, so that old sites can be revised and the prior exchanged."""

import math
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self, cast

import numpy as np

from cmgf.engine import weights
from cmgf.engine.learner import Learner
from cmgf.engine.noise import Recent
from cmgf.engine.priors import Exchange, Factor, exchanged
from cmgf.features.scaling import Scaling
from cmgf.features.vocabulary import Vocabulary
from refimpl import Gaussian, propagation
from refimpl.model.arrays import Array
from refimpl.model.gaussians import Dense
from refimpl.model.replay import GROWTH, Memory, Stream
from refimpl.model.results import Records
from refimpl.model.rows import Rows

_ROUNDS = 2
_TIGHTENING = 1e3
_MANY_WEIGHTS = 256  # past this a tuning, at d^3, costs more than the rows between two of them
_STALENESS = 0.15
_LEAST_SHORTENED_GAP, _LONG_STREAM = 64, 2**14


@dataclass(eq=False)
class StaticLearner(Learner):
    """One member, with the rows that replay remembers. See `Factor.within` for `surprise`."""

    memory: Memory | None = None
    surprise: float = 0.0
    tuned: int = 0  # the row counts at the last tuning and at the next
    due: int = 1

    @property
    def capacity(self) -> int:
        """How many rows replay may remember. A Normal's sites are exact, and need no revising."""
        return 0 if self.options.family == "normal" else self.options.replay

    def next_tuning(self) -> int:
        return self.due

    def without_rows(self) -> Self:
        return replace(self, memory=None, recent=None, target=replace(self.target, last=-1.0))

    def grow(self, vocabulary: Vocabulary, cells: Array) -> None:
        new = len(vocabulary.terms) - len(self.vocabulary.terms)
        super().grow(vocabulary, cells)
        if new and self.memory:
            self._restate_memory(np.pad(self.memory.rows.inputs, ((0, 0), (0, new))))

    def first_novelty(self, rows: Rows) -> int:
        first, numbers = super().first_novelty(rows), self.vocabulary.numbers(rows.inputs)
        return min(first, self.scaling.first_leap(numbers)) if self.options.automatic else first

    def wake(self, row: Rows) -> None:
        super().wake(row)
        scaling, numbers = self.scaling, self.vocabulary.numbers(row.inputs)[0]
        if self.options.automatic and (leaps := scaling.leaps(numbers)).any():
            scale = np.where(leaps, abs(numbers - scaling.centre), scaling.scale)
            self._exchange_prior(replace(scaling, scale=scale))

    def keep(self, rows: Rows, inputs: Array, records: Records) -> None:
        means, variances = records["predictor_means"], records["predictor_variances"]
        if self.options.family == "normal":
            precisions = records["site_precisions"]
            squares = precisions * (rows.y - means) ** 2 / (1 + precisions * variances)
            self.surprise += float(squares.sum())
        if self.options.family == "negative_binomial":
            self.recent = Recent.after(self.recent, rows, means, variances)
        if self.capacity:
            stream = Stream(self.beliefs[0], self.capacity, memory=self.memory)
            own = {name: record[0] for name, record in records.items()}
            stream = stream.remembering(stream.belief, replace(rows, inputs=inputs), own)
            self.memory = stream.memory

    def tune(self) -> None:
        staleness = 0.0
        if self.recent:
            self.noises = self.recent.tuned(self.options, self.noises, 1.0)
        if self.options.automatic or self.options.family == "normal":
            self._exchange_prior(self.scaling.updated(self.vocabulary))
        else:
            self.scaling = self.scaling.updated(self.vocabulary)
        if self.memory:
            family, rows = self.options.likelihood(self.noises[0]), self.memory.rows
            belief, *revised = propagation.revise(family, self.beliefs[0], rows, self.memory.sites)
            sds = np.sqrt(np.where(belief.variances > 0, belief.variances, 1))
            staleness = np.max(abs(belief.mean - self.beliefs[0].mean) / sds)
            self.beliefs, self.memory = (cast(Dense, belief),), Memory.scored(rows, *revised)
        self.schedule(staleness)

    def schedule(self, staleness: float) -> None:
        """Set the next tuning, given how many standard deviations the last revision was worth.

        The gaps grow with the count, so the cost per row tends to zero. They are shorter while
        sites go stale quickly, as they do in a stream that is sorted.
        """
        usual = self.count * (GROWTH - 1 if self.count < _LONG_STREAM else 1)
        allowed = (self.count - self.tuned) * _STALENESS / max(staleness, 1e-9)
        gap = min(usual, max(allowed, self.count / 10, _LEAST_SHORTENED_GAP))
        # The weights that the rows have moved: unlike `size`, not the terms of rows yet to come.
        moved = abs(self.beliefs[0].mean) > 1e-9 * np.sqrt(self.prior.of(self.groups()))
        if (weights_in_use := np.count_nonzero(moved)) > _MANY_WEIGHTS:
            gap = self.count * (3 if 8 * self.count < weights_in_use else 1)
        self.tuned, self.due = self.count, self.count + math.ceil(gap)

    def _exchange_prior(self, scaling: Scaling) -> None:
        factor = Factor.within(self.beliefs[0], self.prior, self.groups(), self.surprise)
        old, self.scaling = self.units, scaling
        if self.options.automatic:
            matrix, back = (
                a.matrix(self.vocabulary, b) for a, b in permutations([self.scaling, old])
            )
            if abs(back).max() < _TIGHTENING:
                factor = factor._replace(base=weights.mapped(factor.base, back.T))
            else:
                # An outlier has made the prior far tighter than the posterior, so it is the base.
                factor = factor.about(self.centred_prior().belief(self.groups()), matrix.T)
            if self.memory:
                self._restate_memory(self.memory.rows.inputs @ matrix.T)
        self.adopt(self.exchange(factor, _ROUNDS))

    def exchange(self, factor: Factor, rounds: int) -> Exchange:
        """The posterior from `factor`, with the prior and a Normal's noise retuned."""
        sample = None
        if self.options.family == "normal" and (spread := self.target.spread(self.options)):
            factor, sample, rounds = factor.cleaned(), (self.target.size, spread), 4 * rounds
        elif not self.options.automatic:
            rounds = 0
        prior, noise = self.centred_prior(), float(self.noises[0])
        return exchanged(self.options, factor, prior, self.groups(), noise, rounds, sample)

    def adopt(self, exchange: Exchange) -> None:
        """Go on from an exchange: as a covariance, which is quicker, if its range allows that."""
        belief, tame = exchange.belief, self.options.automatic and self.options.family != "normal"
        self.beliefs = (Gaussian(belief.mean, belief.covariance) if tame else belief,)
        self.prior, self.surprise = exchange.prior, exchange.surprise
        self.noises = np.array([exchange.noise])

    def _restate_memory(self, inputs: Array) -> None:
        assert self.memory
        self.memory = replace(self.memory, rows=replace(self.memory.rows, inputs=inputs))
