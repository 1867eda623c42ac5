"""The fit that does not depend on the order of the rows: parallel EP, a batch at a time.

A pass revises every site against one belief and sums them into a `Factor`, so the batches are
independent of each other. Between passes the sites wait in a temporary file.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from cmgf.engine import backends, noise
from cmgf.engine.priors import Exchange, Factor
from cmgf.engine.static import StaticLearner
from refimpl import ConvergenceError, InputError, SquareRootGaussian, beliefs, sites
from refimpl.design import Design
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.constants import next_damping
from refimpl.model.replay import Memory
from refimpl.model.rows import Likelihood, Rows, Site

Source = Callable[[], Iterable[Rows]]
# Called with the pass, the rows done in it, and how far the pass before moved the posterior.
Progress = Callable[[int, int, float], None]

TOLERANCE = 1e-4  # in posterior standard deviations
MAX_PASSES = 500
_SITE_BYTES_IN_MEMORY = 2**23


def settle(
    learner: StaticLearner, source: Source, count: int, progress: Progress, tolerance: float
) -> int:
    """Fit the `count` rows of `source`, starting from the learner's belief. Returns the passes."""
    belief, change, damping = beliefs.square_root(learner.beliefs[0]), np.inf, 1.0
    with SpooledTemporaryFile(_SITE_BYTES_IN_MEMORY) as store:
        for number in range(1, MAX_PASSES + 1):
            sweep = _Pass(learner, belief, damping, store, first=number == 1)
            for rows in _chunks(learner, source):
                sweep.revise(rows)
                progress(number, sweep.count, change)
            if sweep.count != count:
                raise InputError(
                    f"the batches held {count:,} rows at first and {sweep.count:,} when read "
                    "again: they must be the same every time"
                )
            exchange = learner.exchange(sweep.factor, 2)
            learner.adopt(exchange)
            u, root = exchange.change
            moved = max(np.linalg.norm(u), abs(np.log(root.diagonal())).max()) / damping
            if learner.options.family == "negative_binomial":
                learner.noises = np.array([noise.improved(exchange.noise, sweep.scores, 1.0)])
                moved = max(moved, abs(np.log(learner.noises[0] / exchange.noise)))
            if moved <= tolerance and number > 1:
                learner.memory, learner.log_evidence = sweep.memory, sweep.log_evidence(exchange)
                return number
            damping = float(next_damping(NUMPY, damping, moved, _SLACK * change))
            belief, change = exchange.belief, moved
    raise ConvergenceError(
        f"the fit had not settled after {MAX_PASSES} passes; use a smaller prior_variance"
    )


_SLACK = 1.0


def _chunks(learner: StaticLearner, source: Source) -> Iterator[Rows]:
    size = backends.chunk_rows(len(learner.vocabulary.terms), learner.options.blocks)
    for batch in source():
        for start in range(0, len(batch), size):
            rows = batch[start : start + size]
            yield replace(rows, inputs=learner.units.design(learner.vocabulary, rows.inputs))


class _Pass:
    """The running totals of one pass."""

    def __init__(
        self,
        learner: StaticLearner,
        belief: SquareRootGaussian,
        damping: float,
        store: IO[bytes],
        first: bool,
    ) -> None:
        self.learner, self.damping, self.store, self.first = learner, damping, store, first
        self.family, size = learner.options.likelihood(learner.noises[0]), len(belief.mean)
        self.factor = Factor(belief, np.zeros((size, size)), np.zeros(size), 0.0)
        self.count, self.row_evidence, self.scores = 0, 0.0, np.zeros(3)
        self.memory: Memory | None = None
        store.seek(0)

    def revise(self, rows: Rows) -> None:
        """Revise some rows' sites, and add them to the totals."""
        belief, design = self.factor.base, Design(rows, self.family.predictor_shape)
        means, variances = design.times(belief.mean) + design.offsets, design.variances(belief.root)
        # A row of weight w > 1 stands for w copies, each with its own site, as repeated rows are.
        copies = np.ones(len(rows)) if rows.weights is None else np.maximum(rows.weights, 1)
        partial = rows.weights is not None and rows.weights.min() < 1
        copy = replace(rows, weights=rows.weights / copies if partial else None)

        likelihood, position = Likelihood(NUMPY, self.family, copy), self.store.tell()
        if exact := self.learner.options.family == "normal":
            old = sites.match_moments(likelihood, means, variances)[0]
        else:
            old = Site(self._read(variances), self._read(means))
        cavity = sites.cavities(old, means, variances)
        proposed, log_z = sites.match_moments(likelihood, *cavity)
        new = old.toward(proposed, self.damping)
        if not exact:
            self.store.seek(position)
            self.store.write(new.precision.tobytes() + new.shift.tobytes())

        whole = Site(*((copies * part.T).T for part in new))
        self.factor = Factor(
            belief,
            self.factor.precision + design.gram(whole.precision, belief.root),
            self.factor.shift + belief.root.T @ design.transposed_times(sites.slopes(whole, means)),
            self.factor.misfit + (whole.precision @ (rows.y - means) ** 2 if exact else 0.0),
        )
        self.count += len(rows)
        self.row_evidence += copies @ sites.evidence(old, means, variances, cavity[0], log_z)
        if self.learner.options.family == "negative_binomial":
            at = self.learner.options, self.learner.noises[0]
            self.scores += noise.scores(*at, copy, *cavity) @ copies
        if capacity := self.learner.capacity:
            memory = Memory.scored(rows, whole, cavity[1]).best(capacity)
            self.memory = self.memory.joined(memory).best(capacity) if self.memory else memory

    def _read(self, like: Array) -> Array:
        data = b"" if self.first else self.store.read(like.nbytes)
        complete = len(data) == like.nbytes
        return np.frombuffer(data).reshape(like.shape) if complete else np.zeros_like(like)

    def log_evidence(self, exchange: Exchange) -> float:
        """EP's estimate, which holds once the sites have settled."""
        mean, root = exchange.prior.whitened(self.learner.groups(), self.factor.base)
        volume = np.linalg.slogdet(root)[1] if root.any() else 0.0
        return float(self.row_evidence + volume - mean @ mean / 2)
