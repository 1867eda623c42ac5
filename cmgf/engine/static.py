"""A stream whose weights stay still, so that old sites can be revised and the prior exchanged."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.engine import weights
from cmgf.engine.learner import Learner
from cmgf.engine.noise import Recent
from cmgf.engine.priors import Exchange, Factor, exchanged
from cmgf.features.vocabulary import Vocabulary
from refimpl import Gaussian, propagation
from refimpl.model.arrays import Array
from refimpl.model.replay import GROWTH, Memory, Stream
from refimpl.model.results import Records
from refimpl.model.rows import Rows

_ROUNDS = 2


@dataclass(eq=False)
class StaticLearner(Learner):
    """One member, with the rows that replay remembers. See `Factor.within` for `surprise`."""

    memory: Memory | None = None
    surprise: float = 0.0

    @property
    def capacity(self) -> int:
        """How many rows replay may remember. A Normal's sites are exact, and need no revising."""
        return 0 if self.options.family == "normal" else self.options.replay

    def next_tuning(self) -> int:
        due = 1
        while due <= self.count:
            due = math.ceil(due * GROWTH)
        return due

    def without_rows(self) -> Self:
        return replace(self, memory=None, recent=None, target=replace(self.target, last=-1.0))

    def grow(self, vocabulary: Vocabulary, cells: Array) -> None:
        new = len(vocabulary.terms) - len(self.vocabulary.terms)
        super().grow(vocabulary, cells)
        if new and self.memory:
            self._restate_memory(np.pad(self.memory.rows.inputs, ((0, 0), (0, new))))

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
            self.memory = stream.remembering(
                stream.belief, replace(rows, inputs=inputs), own
            ).memory

    def tune(self) -> None:
        if self.recent:
            self.noises = self.recent.tuned(self.options, self.noises, 1.0)
        if self.options.automatic or self.options.family == "normal":
            self._exchange_prior()
        if self.memory:
            family, rows = self.options.likelihood(self.noises[0]), self.memory.rows
            belief, *revised = propagation.revise(family, self.beliefs[0], rows, self.memory.sites)
            self.beliefs, self.memory = (belief,), Memory.scored(rows, *revised)

    def _exchange_prior(self) -> None:
        factor = Factor.within(self.beliefs[0], self.prior, self.groups(), self.surprise)
        old, self.scaling = self.units, self.scaling.updated(self.vocabulary)
        if self.options.automatic:
            base = weights.mapped(factor.base, old.matrix(self.vocabulary, self.scaling).T)
            factor = factor._replace(base=base)
            if self.memory:
                matrix = self.scaling.matrix(self.vocabulary, old)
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
