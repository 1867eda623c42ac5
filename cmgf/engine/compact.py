"""A stream with too many weights for a dense covariance: a diagonal one, or one of low rank.

Such a belief cannot give its prior back, so it has the warm-up of a drifting one whether or not it
drifts. Its rows hold sparse inputs. A diagonal belief and the magnitudes are written in place,
since a copy would cost more than a small batch does: learn within `attempt`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from cmgf.engine import backends, touched, weights
from cmgf.engine.batches import span, widened
from cmgf.engine.drifting import WARM_UP, DriftingLearner
from cmgf.engine.learner import Learner
from cmgf.engine.mixture import Mixture
from cmgf.engine.priors import INDICATORS, INTERCEPTS, Prior
from cmgf.engine.reading import Reading
from cmgf.features.centring import Centring
from cmgf.features.magnitudes import Magnitudes
from cmgf.features.scaling import EMPTY, Scaling, first_true
from cmgf.features.wide import WideVocabulary
from cmgf.limits import HASHED_WEIGHTS
from refimpl import DiagonalGaussian, LowRankGaussian
from refimpl.model.arrays import Array
from refimpl.model.memory import check_fits
from refimpl.model.results import Records
from refimpl.model.rows import Rows

# The prior variance of a row's predictor, which its non-zeros share.
_PREDICTOR_VARIANCE, _LOGISTIC_VARIANCE = 1.0, 3.0
# Each chunk costs a copy of the belief, so they are longer than a dense learner's.
_LONGER, _CHUNK_ENTRIES = 8, 2**22


@dataclass(eq=False)
class CompactLearner(DriftingLearner):
    """See `touched` for `owed`. The last of the `magnitudes` is that of unseen terms."""

    vocabulary: WideVocabulary
    beliefs: tuple[Any, ...]
    magnitudes: Magnitudes = field(default_factory=Magnitudes)
    centring: Centring = field(default_factory=Centring)
    owed: Array = field(default_factory=EMPTY)

    @classmethod
    def succeeding(cls, dense: Learner) -> Self:
        """The learner that goes on from a dense one, which has seen nothing or is out of room."""
        old, options = dense.vocabulary, dense.options
        buckets = max(HASHED_WEIGHTS // (options.blocks * (1 + options.rank)), 1)
        terms = old.terms if old.names is not None else old.terms[: options.fit_intercept]
        kept: dict[str, Any] = {
            each.name: getattr(dense, each.name, None) for each in fields(DriftingLearner)
        }
        kept = {name: value for name, value in kept.items() if value is not None}
        new = replace(cls(**kept), scaling=Scaling(), woke=EMPTY(), history=None)
        new.vocabulary = WideVocabulary(old.width, old.names, terms, buckets)
        new.owed, new.beliefs = np.zeros(len(dense.beliefs)), ()
        scale, at, units = np.ones(len(old.terms)), old.number_terms, dense.units
        scale[at] = np.hypot(units.centre, units.scale)
        new.magnitudes = Magnitudes.known(dense.count, scale)
        sizes = new.magnitudes.of(at)
        new.centring = Centring.where_needed(at, units.centre / sizes, units.scale / sizes)
        for belief in dense.beliefs:
            # Each weight keeps its mean, and the doubt that it added to a usual row.
            mean = dense.unscaled(belief.mean) * new.scales(np.arange(len(scale)))
            mean[:, :1] -= mean[:, new.centring.places] @ new.centring.shifts[:, None]
            new.beliefs += (new._belief(mean.ravel(), belief.variances.copy()),)
        return new

    @property
    def covariance(self) -> str | int:
        return self.options.rank or "diagonal"

    @property
    def chunk_rows(self) -> int:
        return _LONGER * backends.chunk_rows(0, self.options.blocks)

    def next_tuning(self) -> int:
        done = self.count >= WARM_UP and not self.options.learns_noise and self.pace
        return 2**62 if done else super().next_tuning()

    def grow(self, vocabulary: Any, cells: Array) -> None:
        options, known = self.options, self.size // self.options.blocks
        self.vocabulary, size = vocabulary, vocabulary.size
        if size == known:
            return
        needed = 8 * size * (4 + (8 + 4 * options.rank) * options.blocks * len(self.beliefs))
        check_fits(f"a model of {size * options.blocks:,} weights", needed, "Use fewer columns")
        self.magnitudes = self.magnitudes.extended(size + 1)
        new = self.prior.of(self.groups(1)[known:])
        self.beliefs = tuple(
            weights.extended(belief, options.blocks, new + rate * self.elapsed - owed)
            for belief, rate, owed in zip(self.beliefs, self.drifts(), self.owed, strict=True)
        )

    def groups(self, blocks: int = 0) -> Array:
        groups = np.full(self.vocabulary.size, INDICATORS)
        groups[: self.options.fit_intercept] = INTERCEPTS
        return np.tile(groups, blocks or self.options.blocks)

    def drifts(self) -> list[Array]:
        return list(self.rates * self.prior.unit**2)

    @contextmanager
    def attempt(self, rows: Rows) -> Iterator[None]:
        few = rows.inputs.nnz < self.vocabulary.size
        places = np.r_[0, self.centring.places, rows.inputs.indices] if few else slice(None)
        arrays = [self.magnitudes.counts[None], self.magnitudes.scale[None]]
        for belief in () if self.options.rank else self.beliefs:
            arrays += [x.reshape(self.options.blocks, -1) for x in (belief.mean, belief.diagonal)]
        before, self.magnitudes = [x[:, places].copy() for x in arrays], replace(self.magnitudes)
        try:
            yield
        except BaseException:
            for array, values in zip(arrays, before, strict=True):
                array[:, places] = values
            raise

    def prepared(self, rows: Rows) -> Iterator[Rows]:
        size = max(_CHUNK_ENTRIES * len(rows) // max(rows.inputs.nnz, 1), 1)
        for start in range(0, len(rows), size):
            part = span(rows, start, start + size)
            part = self._scaled(part, self.magnitudes.learn(part.inputs))
            yield part if part.gaps is not None else replace(part, gaps=np.ones(len(part)))

    def _scaled(self, rows: Rows, entries: Array, spare: int = 0) -> Rows:
        inputs = rows.inputs
        parts = entries if self.options.automatic else inputs.data, inputs.indices, inputs.indptr
        shape = len(rows), self.vocabulary.size + spare
        return replace(rows, inputs=sparse.csr_array(parts, shape))

    def run(
        self, starts: tuple[Any, ...], rows: Rows, total: int
    ) -> tuple[tuple[Any, ...], Array, Records]:
        rows = replace(rows, inputs=self.centring.applied(rows.inputs))
        members = zip(starts, self.noises, self.drifts(), self.owed, strict=True)
        compiled, family = self.compiles(rows, total), self.options.likelihood
        steps = [touched.advance(family(n), b, rows, r, o, compiled) for b, n, r, o in members]
        ends, owed, records = zip(*steps, strict=True)
        self.owed = np.array(owed)
        return ends, rows.inputs, {k: np.array([each[k] for each in records]) for k in records[0]}

    def saving(self, rows: Rows) -> float:
        family, weighted = self.options.likelihood(), rows.weights is not None
        return backends.compact_saving(family, self.size, weighted, self.options.rank)

    def see(self, rows: Rows) -> None:
        self.target, self.count = self.target.seeing(self.options, rows), self.count + len(rows)

    def first_novelty(self, rows: Rows) -> int:
        """Just past the row that gives a Normal y its unit, since no row can be run twice."""
        level = self.target.level(self.options)
        return first_true(rows.y != level) + 1 if self.lacks_unit else len(rows)

    def absorbed(
        self, rows: Rows, inputs: Array, records: Records, foreseen: Records
    ) -> tuple[Array, Array]:
        lacked, accounts = self.lacks_unit, super().absorbed(rows, inputs, records, foreseen)
        if lacked and not self.lacks_unit:
            self.prior, self.recent = self.centred_prior(), None
            self.noises = np.full_like(self.noises, self.prior.unit**2)
            self._restart()
            if self.history is not None:
                self._refilter(self.history)
        return accounts

    def _retune_scaling(self) -> None:
        """The magnitudes follow each row."""

    def _static_prior(self, rows: Rows) -> Prior:
        logistic = self.options.family in ("classes", "binomial")
        shared = _LOGISTIC_VARIANCE if logistic else _PREDICTOR_VARIANCE
        variances = self.prior.variances.copy()
        variances[INDICATORS] = shared / max(rows.inputs.nnz / len(rows), 1)
        prior = replace(self.centred_prior(), level=self.target.level(self.options))
        return replace(prior, variances=variances)

    def _refilter(self, rows: Rows) -> None:
        if self.options.automatic and self.options.fit_intercept:
            self.centring = Centring.of(rows.inputs)
        super()._refilter(replace(rows, inputs=widened(rows.inputs, self.vocabulary.size)))

    def _restart(self) -> None:
        groups, self.owed = self.groups(), 0 * self.owed
        mean, variances = self.prior.means(groups), self.prior.of(groups)
        self.beliefs = tuple(self._belief(mean.copy(), variances.copy()) for _ in self.beliefs)

    def _belief(self, mean: Array, variances: Array) -> Any:
        if rank := self.options.rank:
            return LowRankGaussian(mean, variances, rank, np.zeros((len(mean), rank)))
        return DiagonalGaussian(mean, variances)

    def predict(self, rows: Rows) -> Mixture:
        family, cells = self.options.likelihood(), rows.inputs
        novel = cells[:, [-1]].toarray()[:, 0] if self.vocabulary.names else 0.0
        inputs = self.centring.applied(self._scaled(rows, self.magnitudes.scaled(cells), 1).inputs)
        inputs = inputs[:, :-1]
        offsets = 0.0 if rows.offsets is None else rows.offsets
        rows, means, variances = replace(rows, inputs=inputs), [], []
        for belief, rate, owed in zip(self.beliefs, self.drifts(), self.owed, strict=True):
            mean, variance = touched.predictors(family, belief, rows, owed)
            extra = novel * (self.prior.of(INDICATORS) + rate * self.elapsed)
            extra = extra + (
                rate * rows.gaps * (inputs.power(2).sum(axis=1) + novel)
                if rate
                else np.zeros(len(rows))
            )
            means.append(mean + offsets)
            variances.append(variance + self.widening(extra))
        shares, predictor = softmax(self.scores)[:, None], (np.array(means), np.array(variances))
        usual = self.prior.level + offsets
        return Mixture(self.options, self.noises, shares, *predictor, rows.trials, usual)

    def scales(self, places: Array) -> Array:
        return self.magnitudes.of(places) * self.centring.spreads(places)

    def places(self, listed: bool) -> Array:
        vocabulary = self.vocabulary
        named = np.array(vocabulary.display_order(), int)
        if not listed:
            return np.append(named, np.arange(vocabulary.start, vocabulary.size))
        commonest = self.magnitudes.commonest.astype(int)
        return np.union1d(named, commonest) if vocabulary.names is None else named

    def posterior(self, listed: bool = False) -> Any:
        """The best member's belief. That of the `listed` terms has their variances alone."""
        best, places = np.argmax(self.scores), self.places(listed)
        scales = self.scales(places) if self.options.automatic else np.ones(len(places))
        reading = Reading(self.options.blocks, places, scales, self.centring)
        return reading.of(self.beliefs[best], self.owed[best], correlated=not listed)
