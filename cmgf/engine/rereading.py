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
from refimpl.model.gaussians import Whitened
from refimpl.model.replay import Memory
from refimpl.model.rows import Likelihood, Rows, Site

Source = Callable[[], Iterable[Rows]]
# Called with the pass, the rows done in it, and how far the pass before moved the posterior.
Progress = Callable[[int, int, float], None]

TOLERANCE = 1e-4  # in posterior standard deviations
MAX_PASSES = 500
# Nearly separable rows would raise the prior's variance for hundreds of passes, to little effect.
_TUNING_PASSES = 30
_SITE_BYTES_IN_MEMORY = 2**23


def settle(
    learner: StaticLearner, source: Source, count: int, progress: Progress, tolerance: float
) -> int:
    """Fit the `count` rows of `source`, starting from the learner's belief. Returns the passes."""
    belief, pace = beliefs.square_root(learner.beliefs[0]), _Pace()
    with SpooledTemporaryFile(_SITE_BYTES_IN_MEMORY) as store:
        for number in range(1, MAX_PASSES + 1):
            sweep = _Pass(learner, belief, pace.damping, store, first=number == 1)
            for rows in _chunks(learner, source):
                sweep.revise(rows)
                progress(number, sweep.count, pace.distance)
            if sweep.count != count:
                raise InputError(
                    f"the batches held {count:,} rows at first and {sweep.count:,} when read "
                    "again: they must be the same every time"
                )
            tuning = number <= _TUNING_PASSES
            exchange = learner.exchange(sweep.factor, 2 * tuning)
            learner.adopt(exchange)
            if learner.options.family == "negative_binomial" and tuning:
                learner.noises = np.array([noise.improved(exchange.noise, sweep.scores, 1.0)])
            pace.follow(exchange.change, np.log(learner.noises[0] / sweep.noise))
            if pace.distance <= tolerance and number > 1:
                learner.memory, learner.log_evidence = sweep.memory, sweep.log_evidence(exchange)
                return number
            belief = exchange.belief
    raise ConvergenceError(
        f"the fit had not settled after {MAX_PASSES} passes; use a smaller prior_variance"
    )


class _Pace:
    """How far the last pass would have moved undamped, and the damping for the next.

    The damping is the secant's: it falls when the passes swing to and fro, but not when they
    lengthen in one direction, as they do while the weights of separable rows grow.
    """

    def __init__(self) -> None:
        self.distance, self.damping = np.inf, 1.0
        self.last: tuple[Array, float] | None = None

    def follow(self, change: Whitened, log_noise: float) -> None:
        logs = np.log(change.root.diagonal())
        shear = np.triu(change.root / change.root.diagonal(), 1).ravel()
        step = np.concatenate([change.mean, logs, shear]) / self.damping
        self.distance = float(max(np.linalg.norm(change.mean), *abs(logs)) / self.damping)
        self.distance = max(self.distance, abs(log_noise))
        last, self.last = self.last, (step, self.damping)
        if last and (turn := last[0] - step) @ last[0] > 0:
            self.damping = float(np.clip(last[1] * (turn @ last[0]) / (turn @ turn), 0.1, 1))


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
        self.noise, size = learner.noises[0], len(belief.mean)
        self.family = learner.options.likelihood(self.noise)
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
            self.scores += noise.scores(self.learner.options, self.noise, copy, *cavity) @ copies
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
