"""The fit that does not depend on the order of the rows: the reference's EP, on rows read again.

`refimpl.propagation.propagate` is the loop. This is its source of rows, which also tunes the prior
and the noise after each pass.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from tempfile import SpooledTemporaryFile

import numpy as np
from scipy.linalg import block_diag

from cmgf.learning import noise
from cmgf.learning.passes import Pass, Step, Totals, pieces
from cmgf.learning.prior import Exchange, RowsFactor
from cmgf.learning.replay import Replay
from cmgf.learning.retuning import ROUNDS, retuned
from cmgf.learning.state import State
from refimpl import ConvergenceError, InputError, SquareRootGaussian
from refimpl.design import Factor
from refimpl.model.arrays import NUMPY
from refimpl.model.damping import move_of
from refimpl.model.rows import Rows
from refimpl.propagation import SiteSource, propagate

Source = Callable[[], Iterable[Rows]]
# Called with the pass, the rows done in it, and how far the pass before moved the posterior.
Progress = Callable[[int, int, float], None]

# How far the last pass may move the posterior, in standard deviations.
TOLERANCE, TALL_TOLERANCE = 1e-4, 5e-4
_TALL = 1000  # rows for each weight
MAX_PASSES = 500
# Rounding alone can move a badly conditioned posterior by more than the tolerance, at every pass.
# So the last passes are allowed ten times as much.
_LENIENT_PASSES, _LENIENCE = 200, 10
# Nearly separable rows would raise the prior's variance for hundreds of passes, to little effect.
_TUNING_PASSES = 30
_SITE_BYTES_IN_MEMORY = 2**23


@dataclass(eq=False)
class Rereading(SiteSource):
    """`count` rows that `make_pass` reads, wherever they are. The prior enters here, and so once.

    EP's belief has one more variable than the weights: the log of the noise, with a variance of 1.
    So the passes go on while the noise moves, even if the weights do not.
    """

    state: State
    make_pass: Callable[[Step], Totals]
    count: int
    passes: int = 0
    distance: float = math.inf  # for `Progress`
    totals: Totals = field(init=False)  # of the latest pass
    exchange: Exchange = field(init=False)  # likewise

    def start(self) -> SquareRootGaussian:
        """The state's belief and noise, as EP holds them."""
        weights = SquareRootGaussian.of(self.state.dense.members[0])
        mean = np.append(weights.mean, np.log(self.state.noises[0]))
        return SquareRootGaussian(mean, block_diag(weights.root, 1.0))

    def sweep(self, belief: SquareRootGaussian, damping: float) -> Factor:
        self.passes += 1
        weights = SquareRootGaussian(belief.mean[:-1], belief.root[:-1, :-1].copy())
        self.totals = self.make_pass(Step(self.passes, weights, damping, self.distance))
        if self.totals.rows != self.count:
            raise InputError(
                f"the batches held {self.count:,} rows at first and {self.totals.rows:,} when read "
                "again: they must be the same every time"
            )
        self._tune(RowsFactor(weights, *self.totals.factor, self.totals.misfit), damping)

        precision, shift = self.exchange.change()
        noise_shift = np.log(self.state.noises[0]) - belief.mean[-1]
        change = Factor(block_diag(precision, 0.0), np.append(shift, noise_shift))
        self.distance = float(np.linalg.norm(move_of(NUMPY, *change))) / damping
        return change

    def _tune(self, rows: RowsFactor, damping: float) -> None:
        """Give the state the prior and the noise that suit the rows' latest factor."""
        is_tuning, scores = self.passes <= _TUNING_PASSES, self.totals.scores
        self.exchange = retuned(self.state, rows, ROUNDS if is_tuning else 0)
        if is_tuning and isinstance(scores, np.ndarray):
            # The dispersion takes the same share of its step, in logs, as the sites do of theirs.
            old = self.exchange.noise
            ratio = noise.improved(old, scores, 1.0) / old
            self.exchange = replace(self.exchange, noise=old * ratio**damping)
        self.state.prior, self.state.noises = self.exchange.prior, np.array([self.exchange.noise])

    def log_evidence(self) -> float:
        """EP's estimate, which holds once the sites have settled."""
        mean, root = self.state.prior.whitened(self.state.groups(), self.exchange.rows.base)
        volume = np.linalg.slogdet(root)[1] if root.any() else 0.0
        return float(self.totals.evidence + volume - mean @ mean / 2)


def tolerance_of(state: State) -> float:
    """How far the last pass over all of a state's rows may move its posterior.

    In a tall table a pass leaves about a hundredth of the error that it found, and costs the most.
    """
    return TALL_TOLERANCE if state.count >= _TALL * state.size else TOLERANCE


def fit(
    state: State, replay: Replay, make_pass: Callable[[Step], Totals], count: int, tolerance: float
) -> int:
    """Take the state from its belief to the posterior of `count` rows. Returns the passes."""
    source = Rereading(state, make_pass, count)
    # EP needs a belief that holds the rows' sites, and they have none until a first pass.
    start = source.start()
    start = propagate(source, start, tolerance, max_sweeps=1).change.over(start)
    end = propagate(source, start, tolerance, MAX_PASSES - _LENIENT_PASSES - 1)
    if not end.has_settled:
        end = propagate(source, end.change.over(start), _LENIENCE * tolerance, _LENIENT_PASSES)
    if not end.has_settled:
        raise ConvergenceError(
            f"the fit had not settled after {MAX_PASSES} passes; use a smaller prior_variance"
        )
    replay.adopt(state, source.exchange)
    state.log_evidence = source.log_evidence()
    return source.passes


def fit_here(
    state: State, replay: Replay, source: Source, count: int, progress: Progress, tolerance: float
) -> int:
    """`fit`, on rows that this process reads. Some of them are remembered, for replay."""
    with SpooledTemporaryFile(_SITE_BYTES_IN_MEMORY) as store:

        def make_pass(step: Step) -> Totals:
            current = Pass(state, step, store)
            for rows in pieces(state, source()):
                current.add(rows)
                progress(step.number, current.totals.rows, step.distance)
            replay.memory = current.memory
            return current.totals

        return fit(state, replay, make_pass, count, tolerance)
