"""The fit that does not depend on the order of the rows: parallel EP, a batch at a time.

A pass revises every site against one belief and sums them into a `Factor`, so the batches are
independent of each other, and may be on different machines.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple, Self

import numpy as np

from cmgf.engine import backends, noise
from cmgf.engine.priors import Factor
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
_CACHED_ROWS = 4096  # in longer chunks the sites' quadrature outgrows a core's cache


class Step(NamedTuple):
    """What a pass works from. `distance` is how far the pass before moved the posterior."""

    number: int
    belief: SquareRootGaussian
    damping: float
    distance: float


class Totals(NamedTuple):
    """Sums over rows, so those of two sets of rows add up. The first three make a `Factor`."""

    precision: Array
    shift: Array
    misfit: float = 0.0
    rows: int = 0
    evidence: float = 0.0
    scores: Array = 0.0  # of a negative binomial's dispersion

    def plus(self, other: Self) -> Self:
        return type(self)(*map(operator.add, self, other))

    def factor(self, base: SquareRootGaussian) -> Factor:
        return Factor(base, self.precision, self.shift, self.misfit)


def settle(
    learner: StaticLearner, sweep: Callable[[Step], Totals], count: int, tolerance: float
) -> int:
    """Fit `count` rows, starting from the learner's belief. Returns the passes.

    `sweep` makes a pass, wherever the rows are. The prior enters here alone, so it counts once.
    """
    belief, pace = beliefs.square_root(learner.beliefs[0]), _Pace()
    for number in range(1, MAX_PASSES + 1):
        totals, before = sweep(Step(number, belief, pace.damping, pace.distance)), learner.noises[0]
        if totals.rows != count:
            raise InputError(
                f"the batches held {count:,} rows at first and {totals.rows:,} when read "
                "again: they must be the same every time"
            )
        tuning = number <= _TUNING_PASSES
        exchange = learner.exchange(totals.factor(belief), 2 * tuning)
        learner.adopt(exchange)
        if learner.options.family == "negative_binomial" and tuning:
            learner.noises = np.array([noise.improved(exchange.noise, totals.scores, 1.0)])
        pace.follow(exchange.change, np.log(learner.noises[0] / before))
        if pace.distance <= tolerance and number > 1:
            # EP's estimate of the evidence, which holds once the sites have settled.
            mean, root = exchange.prior.whitened(learner.groups(), belief)
            volume = np.linalg.slogdet(root)[1] if root.any() else 0.0
            learner.log_evidence = float(totals.evidence + volume - mean @ mean / 2)
            return number
        belief = exchange.belief
    raise ConvergenceError(
        f"the fit had not settled after {MAX_PASSES} passes; use a smaller prior_variance"
    )


def settle_here(
    learner: StaticLearner, source: Source, count: int, progress: Progress, tolerance: float
) -> int:
    """`settle`, on rows that this process reads. The learner remembers some, for replay."""
    with SpooledTemporaryFile(_SITE_BYTES_IN_MEMORY) as store:

        def sweep(step: Step) -> Totals:
            current = Pass(learner, step, store)
            for rows in designed(learner, source()):
                current.revise(rows)
                progress(step.number, current.totals.rows, step.distance)
            learner.memory = current.memory
            return current.totals

        return settle(learner, sweep, count, tolerance)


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


def chunks(batches: Iterable[Rows], terms: int, blocks: int) -> Iterator[Rows]:
    """The batches, in pieces whose inputs and sites stay small."""
    size = min(backends.chunk_rows(terms, blocks), _CACHED_ROWS)
    return (rows[start : start + size] for rows in batches for start in range(0, len(rows), size))


def designed(learner: StaticLearner, batches: Iterable[Rows]) -> Iterator[Rows]:
    """Chunks of the batches, with the design matrix in place of their cells."""
    for rows in chunks(batches, len(learner.vocabulary.terms), learner.options.blocks):
        yield replace(rows, inputs=learner.units.design(learner.vocabulary, rows.inputs))


class Pass:
    """One pass over some rows, which replaces their sites in `store`."""

    def __init__(self, learner: StaticLearner, step: Step, store: IO[bytes]) -> None:
        self.learner, self.step, self.store = learner, step, store
        self.noise, size = learner.noises[0], len(step.belief.mean)
        self.family = learner.options.likelihood(self.noise)
        self.totals = Totals(np.zeros((size, size)), np.zeros(size))
        self.memory: Memory | None = None
        store.seek(0)

    def revise(self, rows: Rows) -> None:
        """Revise some rows' sites, and add them to the totals."""
        belief, design = self.step.belief, Design(rows, self.family.predictor_shape)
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
        new = old.toward(proposed, self.step.damping)
        if not exact:
            self.store.seek(position)
            self.store.write(new.precision.tobytes() + new.shift.tobytes())

        whole = Site(*((copies * part.T).T for part in new))
        scores = 0.0
        if self.learner.options.family == "negative_binomial":
            scores = noise.scores(self.learner.options, self.noise, copy, *cavity) @ copies
        own = Totals(
            design.gram(whole.precision, belief.root),
            belief.root.T @ design.transposed_times(sites.slopes(whole, means)),
            whole.precision @ (rows.y - means) ** 2 if exact else 0.0,
            len(rows),
            copies @ sites.evidence(old, means, variances, cavity[0], log_z),
            scores,
        )
        self.totals = self.totals.plus(own)
        if capacity := self.learner.capacity:
            memory = Memory.scored(rows, whole, cavity[1]).best(capacity)
            self.memory = self.memory.joined(memory).best(capacity) if self.memory else memory

    def _read(self, like: Array) -> Array:
        data = b"" if self.step.number == 1 else self.store.read(like.nbytes)
        complete = len(data) == like.nbytes
        return np.frombuffer(data).reshape(like.shape) if complete else np.zeros_like(like)
