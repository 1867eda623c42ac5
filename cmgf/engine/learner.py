"""A model's whole state, and the steps that change it.

Rows here hold coded cells in `inputs`. Arrays are replaced and never written to, so a shallow copy
of a learner is a safe place to try a batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, logsumexp, softmax

from cmgf.engine import backends, weights
from cmgf.engine.batches import dense_parts
from cmgf.engine.mixture import Mixture
from cmgf.engine.noise import Recent
from cmgf.engine.options import Options
from cmgf.engine.priors import INDICATORS, INTERCEPTS, NUMBERS, Prior
from cmgf.engine.target import Target
from cmgf.features.scaling import Scaling, first_true
from cmgf.features.vocabulary import UNSEEN, Vocabulary
from refimpl import Gaussian
from refimpl.design import Design
from refimpl.model.arrays import Array
from refimpl.model.gaussians import Dense
from refimpl.model.rates import running_scores
from refimpl.model.results import Records
from refimpl.model.rows import Rows


@dataclass(eq=False)
class Learner(ABC):
    """One or more members, each a belief with its own noise and its score so far."""

    options: Options
    vocabulary: Vocabulary
    prior: Prior
    beliefs: tuple[Dense, ...]
    noises: Array
    scores: Array
    scaling: Scaling = field(default_factory=Scaling)
    target: Target = field(default_factory=Target)
    recent: Recent | None = None
    count: int = 0
    log_evidence: float = 0.0

    @abstractmethod
    def next_tuning(self) -> int:
        """The row count at which `tune` is next due."""

    @abstractmethod
    def tune(self) -> None:
        """Bring the scaling, the prior and the noise up to date."""

    @abstractmethod
    def keep(self, rows: Rows, inputs: Array, records: Records) -> None:
        """Keep what `tune` will need of rows that were just absorbed."""

    @abstractmethod
    def without_rows(self) -> "Learner":
        """A copy that holds no training row."""

    def drifts(self) -> list[Array]:
        """The covariance that each member's terms gain per unit of time, or None."""
        return [None]

    @property
    def size(self) -> int:
        """The number of weights."""
        return len(self.beliefs[0].mean)

    @property
    def covariance(self) -> str | int:
        """The form of the beliefs."""
        return "dense"

    @property
    def chunk_rows(self) -> int:
        """How many rows to take at a time."""
        return backends.chunk_rows(len(self.vocabulary.terms), self.options.blocks)

    def attempt(self, rows: Rows) -> AbstractContextManager:
        """A block in which to learn the rows. If it fails, earlier copies are as they were."""
        return nullcontext()

    def prepared(self, rows: Rows) -> Iterator[Rows]:
        """A batch to learn, in parts that `run` can take."""
        return dense_parts(rows)

    @property
    def units(self) -> Scaling:
        """The scaling of the weights. A fixed prior is stated in the user's units, and stays so."""
        return self.scaling if self.options.automatic else Scaling.identity(self.vocabulary)

    def groups(self, blocks: int = 0) -> Array:
        """Each weight's group in the prior."""
        terms = self.vocabulary.terms
        groups = np.where([term.kind == "intercept" for term in terms], INTERCEPTS, INDICATORS)
        groups[self.vocabulary.number_terms[self.scaling.graded > 0]] = NUMBERS
        return np.tile(groups, blocks or self.options.blocks)

    def grow(self, vocabulary: Vocabulary, cells: Array) -> None:
        """Give the vocabulary's new terms their prior. `cells` are the rows that brought them."""
        known, self.vocabulary = len(self.vocabulary.terms), vocabulary
        if len(vocabulary.terms) > known:
            first = cells[:1].toarray() if sparse.issparse(cells) else cells
            self.scaling = self.scaling.extended(vocabulary, first)
            new, blocks = self.prior.of(self.groups(1)[known:]), self.options.blocks
            self.beliefs = tuple(weights.extended(each, blocks, new) for each in self.beliefs)

    def run(
        self, starts: tuple[Dense, ...], rows: Rows, total: int
    ) -> tuple[tuple[Dense, ...], Array, Records]:
        """Each member's belief after the rows, their inputs, and records: (members, rows, ...)."""
        rows = replace(rows, inputs=self.units.design(self.vocabulary, rows.inputs))
        how = self.compiles(rows, total), not self.vocabulary.plain
        ends, records = zip(
            *(
                backends.advance(self.options.likelihood(noise), start, rows, drift, *how)
                for start, noise, drift in zip(starts, self.noises, self.drifts(), strict=True)
            ),
            strict=True,
        )
        return ends, rows.inputs, {k: np.array([each[k] for each in records]) for k in records[0]}

    def saving(self, rows: Rows) -> float:
        """The microseconds that accel saves each member on such a row."""
        family, weighted = self.options.likelihood(), rows.weights is not None
        turns = 1 if self.options.drift == 0 else 2  # a block that drifts takes more of them
        return turns * backends.dense_saving(family, self.size, weighted)

    def compiles(self, rows: Rows, total: int) -> bool:
        """Whether accel is to take these rows, in a stream that will reach `total`."""
        saving = self.saving(rows)
        now = saving * len(rows) / (1 if self.covariance == "dense" else 8)  # a costlier call
        return backends.worth_compiling(saving * total * len(self.beliefs), now)

    def absorbed(
        self, rows: Rows, inputs: Array, records: Records, foreseen: Records
    ) -> tuple[Array, Array]:
        """Account for rows that the beliefs now hold. Returns the shares and log probabilities."""
        due, log_probabilities = self.next_tuning(), foreseen["log_predictives"]
        if len(self.beliefs) == 1:
            shares, log_probabilities = np.ones((1, 1)), log_probabilities[0]
        else:
            scores = running_scores(self.scores, log_probabilities.T)
            log_shares, self.scores = log_softmax(scores[:-1], axis=1).T, scores[-1]
            shares = np.exp(log_shares)
            log_probabilities = logsumexp(log_shares + log_probabilities, axis=0)
        self.log_evidence += float(log_probabilities.sum())
        self.see(rows)
        self.keep(rows, inputs, records)
        if self.count == due:
            self.tune()
        return shares, log_probabilities

    def see(self, rows: Rows) -> None:
        """Add rows to the running statistics."""
        self.scaling = self.scaling.seeing(self.vocabulary.numbers(rows.inputs), rows.weights)
        self.target = self.target.seeing(self.options, rows)
        self.count += len(rows)

    def first_novelty(self, rows: Rows) -> int:
        """The first row that reveals a unit: of a column, or of a Normal y."""
        first = self.scaling.first_variation(self.vocabulary.numbers(rows.inputs))
        if self.lacks_unit:
            return min(first, first_true(rows.y != self.prior.level) if self.count else 0)
        return first

    @property
    def lacks_unit(self) -> bool:
        """Whether y is Normal, and has not yet shown the scale that the prior is to follow."""
        normal = self.options.family == "normal" and self.options.automatic
        return normal and not self.target.spread(self.options)

    def wake(self, row: Rows) -> None:
        """Adopt the units that one row reveals. Nothing learnt so far depends on them."""
        self.scaling = self.scaling.woken(self.vocabulary.numbers(row.inputs)[0])
        if self.lacks_unit and not self.count and self.options.fit_intercept:
            self.prior = replace(self.prior, level=float(row.y[0]))
            self.beliefs = (self.first_belief(),) * len(self.beliefs)
        elif self.lacks_unit and (step := abs(float(row.y[0]) - self.prior.level)):
            factor, self.prior = step / self.prior.unit, replace(self.prior, unit=step)
            self.beliefs = tuple(weights.widened(each, factor) for each in self.beliefs)
            self.noises, self.recent = self.noises * factor**2, None

    def first_belief(self) -> Gaussian:
        """The prior."""
        groups = self.groups()
        return Gaussian(self.prior.means(groups), np.diag(self.prior.of(groups)))

    def centred_prior(self) -> Prior:
        """The prior, moved to the level and the spread of y."""
        if not self.options.automatic or self.lacks_unit:
            return self.prior
        unit = self.target.spread(self.options) if self.options.family == "normal" else 1.0
        return replace(self.prior, level=self.target.level(self.options), unit=unit)

    def predict(self, rows: Rows) -> Mixture:
        """The predictor of each row, `rows.gaps` after the last that was learnt."""
        shape = self.options.likelihood().predictor_shape
        inputs = self.units.design(self.vocabulary, rows.inputs)
        design = Design(replace(rows, inputs=inputs), shape)
        # A level or a missing cell that was never seen has its prior, whose mean is zero.
        at, terms = self.vocabulary.indicators(rows.inputs)
        unseen = np.bincount(at[terms == UNSEEN], minlength=len(rows)) * self.prior.of(INDICATORS)
        means, variances = [], []
        for belief, drift in zip(self.beliefs, self.drifts(), strict=True):
            extra = unseen
            if drift is not None:
                moved = inputs * drift if drift.ndim == 1 else inputs @ drift
                extra = unseen + rows.gaps * np.vecdot(moved, inputs)
            means.append(design.times(belief.mean) + design.offsets)
            variances.append(design.variances_under(belief) + self.widening(extra))
        shares, predictor = softmax(self.scores)[:, None], (np.array(means), np.array(variances))
        usual = self.prior.level + design.offsets
        return Mixture(self.options, self.noises, shares, *predictor, rows.trials, usual)

    def widening(self, extra: Array) -> Array:
        """The covariance that adds a row's `extra` variance to each of its predictors."""
        blocks = self.options.blocks
        return extra[:, None, None] * np.eye(blocks) if blocks > 1 else extra

    def places(self, listed: bool) -> Array:
        """The terms in display order: all, or those that a summary has `listed`."""
        return np.array(self.vocabulary.display_order())

    def scales(self, places: Array) -> Array:
        """A usual step in the columns of these terms."""
        scales = np.ones(len(self.vocabulary.terms))
        scales[self.vocabulary.number_terms] = self.scaling.scale
        return scales[places]

    def unscaled(self, mean: Array) -> Array:
        """A member's mean in the user's units, (blocks, terms)."""
        matrix = self.units.matrix(self.vocabulary, Scaling.identity(self.vocabulary))
        return mean.reshape(self.options.blocks, len(matrix)) @ matrix

    def posterior(self, listed: bool = False) -> Any:
        """The members' mean and covariance at `places`, in the user's units."""
        shares, means = softmax(self.scores), np.array([each.mean for each in self.beliefs])
        belief, gaps = self.beliefs[0], means - shares @ means
        if len(shares) > 1:
            within = sum(s * each.covariance for s, each in zip(shares, self.beliefs, strict=True))
            belief = Gaussian(shares @ means, within + (shares * gaps.T) @ gaps)
        matrix = self.units.matrix(self.vocabulary, Scaling.identity(self.vocabulary))
        belief = weights.mapped(belief, matrix.T)
        at = weights.positions(self.options.blocks, self.places(listed), len(matrix))
        return Gaussian(belief.mean[at], belief.covariance[np.ix_(at, at)])
