"""A stream whose weights follow a random walk, at one rate or at a bank of them.

Once the weights have moved, the prior cannot be divided out. So the first rows are kept, and are
filtered afresh whenever the scaling and the prior change. After this warm-up both are frozen.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cmgf.engine import backends, weights
from cmgf.engine.batches import joined
from cmgf.engine.learner import Learner
from cmgf.engine.noise import WINDOW, Recent
from cmgf.engine.priors import Factor, Prior, exchanged
from cmgf.features.scaling import EMPTY, Scaling, first_true
from cmgf.features.vocabulary import Vocabulary
from refimpl.model.arrays import Array
from refimpl.model.rates import RATES, running_scores
from refimpl.model.results import Records
from refimpl.model.rows import Rows

WARM_UP = 256


@dataclass(eq=False)
class DriftingLearner(Learner):
    """`woke` is the row count at which each term began to drift: when it first had an effect."""

    woke: Array = field(default_factory=EMPTY)
    history: Rows | None = None
    clock: float | None = None  # the last row's time, if the rows have times
    elapsed: float = 0.0
    pace: float = 0.0  # rows per unit of time
    tuned: int = 0  # the row count at the last tuning
    spread: float = 1.0  # of a Normal y in the warm-up, which is the unit of the drift

    @property
    def rates(self) -> Array:
        """Each member's variance per unit of time. The bank's are per row, in any unit of time."""
        drift = self.options.drift
        return np.array(RATES) * self.pace if drift == "auto" else np.array([drift])

    def drifts(self) -> list[Array]:
        unit = 1.0 * np.isfinite(self.woke)
        if self.options.automatic:
            return [rate * self.prior.unit**2 * unit for rate in self.rates]
        matrix = self.scaling.matrix(self.vocabulary, Scaling.identity(self.vocabulary))
        return [rate * self.spread**2 * (unit * matrix.T) @ matrix for rate in self.rates]

    def next_tuning(self) -> int:
        doubled = 2 ** self.count.bit_length()
        return min(doubled, WINDOW * (self.count // WINDOW + 1))

    def without_rows(self) -> Self:
        return replace(self, history=None, recent=None, target=replace(self.target, last=-1.0))

    def grow(self, vocabulary: Vocabulary, cells: Array) -> None:
        super().grow(vocabulary, cells)
        self.woke = np.append(self.woke, np.full(len(vocabulary.terms) - len(self.woke), np.inf))

    def first_novelty(self, rows: Rows) -> int:
        first, asleep = super().first_novelty(rows), np.isinf(self.woke)
        if not asleep.any():
            return first
        inputs = self.scaling.design(self.vocabulary, rows.inputs[:first])
        return first_true(inputs[:, asleep].any(axis=1))

    def wake(self, row: Rows) -> None:
        super().wake(row)
        active = self.scaling.design(self.vocabulary, row.inputs)[0] != 0
        self.woke = np.where(active, np.minimum(self.woke, self.count), self.woke)

    def keep(self, rows: Rows, inputs: Array, records: Records) -> None:
        self.elapsed += float(rows.gaps.sum())
        if self.history is not None or self.count == len(rows):
            self.history = joined([rows] if self.history is None else [self.history, rows])
        self._keep_recent(rows, records)

    def _keep_recent(self, rows: Rows, records: Records) -> None:
        if self.options.learns_noise:
            predictor = records["predictor_means"], records["predictor_variances"]
            self.recent = Recent.after(self.recent, rows, *predictor)

    def _retune_scaling(self) -> None:
        # A column that first varies late has its own warm-up.
        young = self.tuned < self.woke[self.vocabulary.number_terms] + WARM_UP / 2
        old, self.scaling = self.units, self.scaling.updated(self.vocabulary, young)
        if self.history is None and self.options.automatic and young.any():
            matrix = old.matrix(self.vocabulary, self.scaling).T
            self.beliefs = tuple(weights.mapped(each, matrix) for each in self.beliefs)

    def tune(self) -> None:
        self._retune_scaling()
        if self.elapsed and (self.count <= WARM_UP or not self.pace):
            self.pace = (self.count - 1) / self.elapsed
        spread = self.target.spread(self.options) if self.options.family == "normal" else 1.0
        if self.recent and spread:
            if self.count <= 4:
                self.noises = np.full_like(self.noises, spread**2)
            self.noises = self.recent.tuned(self.options, self.noises, spread**2)
        if self.count <= WARM_UP:
            self.spread = spread or 1.0
        if self.history is not None:
            self._refilter(self.history)
        self.tuned, self.history = self.count, self.history if self.count < WARM_UP else None

    def _refilter(self, rows: Rows) -> None:
        if self.options.automatic:
            self.prior = self._static_prior(rows)
        self._restart()
        self.beliefs, _, records = self.run(self.beliefs, rows, self.count)
        self.scores = running_scores(0 * self.scores, records["log_predictives"].T)[-1]
        self.recent = None
        self._keep_recent(rows, records)

    def _restart(self) -> None:
        self.beliefs = (self.first_belief(),) * len(self.beliefs)

    def _static_prior(self, rows: Rows) -> Prior:
        """The prior with the greatest evidence, had the weights stood still."""
        self.prior, groups, noise = self.centred_prior(), self.groups(), float(self.noises[0])
        rows = replace(rows, inputs=self.scaling.design(self.vocabulary, rows.inputs), gaps=None)
        family = self.options.likelihood(noise)
        belief, _ = backends.advance(family, self.first_belief(), rows, None, False, False)
        factor = Factor.within(belief, self.prior, groups, 0.0)
        return exchanged(self.options, factor, self.prior, groups, noise, 2).prior
