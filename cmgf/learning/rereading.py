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

from cmgf.arrays import Floats, Matrix, Vector
from cmgf.kernel.rules import site_matcher
from cmgf.learning import noise
from cmgf.learning.binding import designed
from cmgf.learning.prior import Factor
from cmgf.learning.replay import ROUNDS, Replay, memory_capacity, retuned
from cmgf.learning.rows import chunks
from cmgf.learning.state import State
from refimpl import ConvergenceError, InputError, SquareRootGaussian, beliefs, sites
from refimpl.design import Design
from refimpl.model.gaussians import Whitened
from refimpl.model.replay import Memory
from refimpl.model.rows import Rows, Site

Source = Callable[[], Iterable[Rows]]
# Called with the pass, the rows done in it, and how far the pass before moved the posterior.
Progress = Callable[[int, int, float], None]

TOLERANCE = 1e-4  # in posterior standard deviations
MAX_PASSES = 500
# Nearly separable rows would raise the prior's variance for hundreds of passes, to little effect.
_TUNING_PASSES = 30
_SITE_BYTES_IN_MEMORY = 2**23


class Step(NamedTuple):
    """What a pass works from. `distance` is how far the pass before moved the posterior."""

    number: int
    belief: SquareRootGaussian
    damping: float
    distance: float


class Totals(NamedTuple):
    """Sums over rows, so those of two sets of rows add up. The first three make a `Factor`."""

    precision: Matrix
    shift: Vector
    misfit: float = 0.0
    rows: int = 0
    evidence: float = 0.0
    scores: Vector | float = 0.0  # of a negative binomial's dispersion

    @classmethod
    def of_no_rows(cls, size: int) -> Self:
        return cls(np.zeros((size, size)), np.zeros(size))

    def plus(self, other: Self) -> Self:
        return type(self)(*map(operator.add, self, other))

    def factor(self, base: SquareRootGaussian) -> Factor:
        return Factor(base, self.precision, self.shift, self.misfit)


def settle(
    state: State, replay: Replay, sweep: Callable[[Step], Totals], count: int, tolerance: float
) -> int:
    """Fit `count` rows, starting from the state's belief. Returns the passes.

    `sweep` makes a pass, wherever the rows are. The prior enters here alone, so it counts once.
    """
    belief, pace = beliefs.square_root(state.dense.members[0]), _Pace()
    for number in range(1, MAX_PASSES + 1):
        totals, before = sweep(Step(number, belief, pace.damping, pace.distance)), state.noises[0]
        if totals.rows != count:
            raise InputError(
                f"the batches held {count:,} rows at first and {totals.rows:,} when read "
                "again: they must be the same every time"
            )
        is_tuning = number <= _TUNING_PASSES
        exchange = retuned(state, totals.factor(belief), ROUNDS * is_tuning)
        replay.adopt(state, exchange)
        if is_tuning and isinstance(totals.scores, np.ndarray):
            state.noises = np.array([noise.improved(exchange.noise, totals.scores, 1.0)])
        pace.follow(exchange.change, np.log(state.noises[0] / before))
        if pace.distance <= tolerance and number > 1:
            # EP's estimate of the evidence, which holds once the sites have settled.
            mean, root = exchange.prior.whitened(state.groups(), belief)
            volume = np.linalg.slogdet(root)[1] if root.any() else 0.0
            state.log_evidence = float(totals.evidence + volume - mean @ mean / 2)
            return number
        belief = exchange.belief
    raise ConvergenceError(
        f"the fit had not settled after {MAX_PASSES} passes; use a smaller prior_variance"
    )


def settle_here(
    state: State, replay: Replay, source: Source, count: int, progress: Progress, tolerance: float
) -> int:
    """`settle`, on rows that this process reads. Some of them are remembered, for replay."""
    with SpooledTemporaryFile(_SITE_BYTES_IN_MEMORY) as store:

        def sweep(step: Step) -> Totals:
            current = Pass(state, step, store)
            for rows in pieces(state, source()):
                current.revise(rows)
                progress(step.number, current.totals.rows, step.distance)
            replay.memory = current.memory
            return current.totals

        return settle(state, replay, sweep, count, tolerance)


class _Pace:
    """How far the last pass would have moved undamped, and the damping for the next.

    The damping is the secant's: it falls when the passes swing to and fro, but not when they
    lengthen in one direction, as they do while the weights of separable rows grow.
    """

    def __init__(self) -> None:
        self.distance, self.damping = np.inf, 1.0
        self.last: tuple[Vector, float] | None = None

    def follow(self, change: Whitened, log_noise: float) -> None:
        logs = np.log(change.root.diagonal())
        shear = np.triu(change.root / change.root.diagonal(), 1).ravel()
        step = np.concatenate([change.mean, logs, shear]) / self.damping
        self.distance = float(max(np.linalg.norm(change.mean), *abs(logs)) / self.damping)
        self.distance = max(self.distance, abs(log_noise))
        last, self.last = self.last, (step, self.damping)
        if last and (turn := last[0] - step) @ last[0] > 0:
            self.damping = float(np.clip(last[1] * (turn @ last[0]) / (turn @ turn), 0.1, 1))


def pieces(state: State, batches: Iterable[Rows]) -> Iterator[Rows]:
    """The batches, in pieces whose inputs and sites stay small."""
    extra_numbers = state.encoder.size - state.encoder.width + state.response.blocks**2
    return (piece for rows in batches for piece in chunks(rows, extra_numbers))


class Pass:
    """One pass over some rows, which replaces their sites in `store`."""

    def __init__(self, state: State, step: Step, store: IO[bytes]) -> None:
        self.state, self.step, self.store = state, step, store
        self.totals = Totals.of_no_rows(state.size)
        self.memory: Memory | None = None
        store.seek(0)

    def revise(self, rows: Rows) -> None:
        """Revise the sites of some rows of coded cells, and add them to the totals."""
        state, belief, response = self.state, self.step.belief, self.state.response
        design = Design(designed(state, rows), state.family.predictor_shape)
        means, variances = design.times(belief.mean) + design.offsets, design.variances(belief.root)
        # A row of weight w > 1 stands for w copies, each with its own site, as repeated rows are.
        copies = np.ones(len(rows)) if rows.weights is None else np.maximum(rows.weights, 1)
        copy = replace(rows, weights=None if rows.weights is None else rows.weights / copies)

        match, position = site_matcher(state.family, copy), self.store.tell()
        if response.is_gaussian:
            old = match(means, variances)[0]
        else:
            old = Site(self._read(variances), self._read(means))
        cavity = sites.cavities(old, means, variances)
        proposed, log_z = match(*cavity)
        new = old.toward(proposed, self.step.damping)
        if not response.is_gaussian:
            self.store.seek(position)
            self.store.write(new.precision.tobytes() + new.shift.tobytes())

        whole = Site(*((copies * part.T).T for part in new))
        own = Totals(
            design.gram(whole.precision, belief.root),
            belief.root.T @ design.transposed_times(sites.slopes(whole, means)),
            rows=len(rows),
            evidence=copies @ sites.evidence(old, means, variances, cavity[0], log_z),
        )
        if response.is_gaussian:
            own = own._replace(misfit=whole.precision @ (rows.y - means) ** 2)
        elif response.noise_name:
            own = own._replace(
                scores=noise.scores(response, state.noises[0], copy, *cavity) @ copies
            )
        self.totals = self.totals.plus(own)
        if capacity := memory_capacity(state):
            self.memory = Memory.scored(rows, whole, cavity[1]).offered_to(self.memory, capacity)

    def _read(self, like: Floats) -> Floats:
        data = b"" if self.step.number == 1 else self.store.read(like.nbytes)
        complete = len(data) == like.nbytes
        return np.frombuffer(data).reshape(like.shape) if complete else np.zeros_like(like)
