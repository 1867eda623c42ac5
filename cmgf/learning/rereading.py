"""The fit that does not depend on the order of the rows: EP, on rows that are read again.

For a dense belief the loop is the reference's, `refimpl.propagation.propagate`, and this is its
source of rows. A grouped belief has no one matrix for that loop to update, so
`grouped.rereading` shares only its damping.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
from scipy.linalg import block_diag

from cmgf.learning import lanes
from cmgf.learning.factors import RowsFactor
from cmgf.learning.grouped.passes import GroupedPass
from cmgf.learning.grouped.rereading import GroupedRereading
from cmgf.learning.passes import DensePass, Pass, Step, Totals, pieces
from cmgf.learning.replay import Replay
from cmgf.learning.retuning import Retuning
from cmgf.learning.settling import LENIENCE, LENIENT_PASSES, MAX_PASSES, Rereading
from cmgf.learning.state import State
from refimpl import ConvergenceError, SquareRootGaussian
from refimpl.design import Factor
from refimpl.model.arrays import NUMPY
from refimpl.model.damping import move_of
from refimpl.model.rows import Rows
from refimpl.propagation import SiteSource, propagate

Source = Callable[[], Iterable[Rows]]
# Called with the pass, the rows done in it, and how far the pass before moved the posterior.
Progress = Callable[[int, int, float], None]

# How much error the last pass may leave, in standard deviations. For a grouped belief, which
# is itself an approximation, that is the most that it may move any one weight.
TOLERANCE, TALL_TOLERANCE, GROUPED_TOLERANCE = 1e-4, 5e-4, 1e-2
_TALL = 1000  # rows for each weight
# Where a pass leaves under this share of an error, no row's own site matters to its cavity.
_SLIGHT_SHARE, _MOST_UNDAMPED = 0.1, 5
_SLIGHT_NOISE_MOVE = 0.1  # in its own standard deviations. A pass's evidence is for the old noise.
_SITE_BYTES_IN_MEMORY = 2**23


class DenseRereading(Rereading, SiteSource):
    """EP's belief has one more variable than the weights: the log noise, with a variance of 1.

    So the passes go on while the noise moves, even if the weights do not.
    """

    _noise_move = math.inf  # in the latest pass

    def settle(self, tolerance: float) -> bool:
        """Make passes from the state's belief, and say whether they came to rest."""
        weights = SquareRootGaussian.of(self.state.dense.members[0])
        mean = np.append(weights.mean, np.log(self.state.noises[0]))
        start = SquareRootGaussian(mean, block_diag(weights.root, 1.0))
        # EP needs a belief that holds the rows' sites, and they have none until a first pass.
        # If no row is sensitive, the next few need no damping either, and each may be the last.
        while self.passes < _MOST_UNDAMPED:
            start = propagate(self, start, tolerance, max_sweeps=1).change.over(start)
            if self._share_left() > _SLIGHT_SHARE:
                break
            # Nor is what they leave in any one direction, so each weight has only a part of it.
            is_close = self.distance * self._share_left() <= tolerance * math.sqrt(self.state.size)
            if is_close and self._noise_move * math.sqrt(self.count / 2) <= _SLIGHT_NOISE_MOVE:
                return True
        if not self.state.response.noise_name:
            tolerance /= self._share_left()
        end = propagate(self, start, tolerance, MAX_PASSES - LENIENT_PASSES - self.passes)
        if not end.has_settled:
            end = propagate(self, end.change.over(start), LENIENCE * tolerance, LENIENT_PASSES)
        return end.has_settled

    def _share_left(self) -> float:
        """About the most of an error in the weights that a pass leaves, if the table is tall."""
        if not _is_tall(self.state):
            return 1.0
        return math.sqrt(np.clip(self.totals.sensitivity, 1 / self.count, 1))

    def sweep(self, belief: SquareRootGaussian, damping: float) -> Factor:
        self.read(SquareRootGaussian(belief.mean[:-1], belief.root[:-1, :-1].copy()), damping)
        assert isinstance(self.exchange.rows, RowsFactor)
        precision, shift = self.exchange.rows.change(self.exchange.law)
        noise_shift = np.log(self.state.noises[0]) - belief.mean[-1]
        self._noise_move = abs(noise_shift)
        change = Factor(block_diag(precision, 0.0), np.append(shift, noise_shift))
        self.distance = float(np.linalg.norm(move_of(NUMPY, *change))) / damping
        return change

    def log_volume(self) -> float:
        """The belief's part in EP's log evidence."""
        assert isinstance(self.exchange.rows, RowsFactor)
        mean, root = self.exchange.law.whitened(self.exchange.rows.base)
        return float((np.linalg.slogdet(root)[1] if root.any() else 0.0) - mean @ mean / 2)


def tolerance_of(state: State) -> float:
    """How far from its answer a fit of all of a state's rows may stop.

    In a tall table a pass costs the most, and leaves a small share of the error that it found.
    """
    if state.encoder.groups:
        return GROUPED_TOLERANCE
    return TALL_TOLERANCE if _is_tall(state) else TOLERANCE


def _is_tall(state: State) -> bool:
    return state.count >= _TALL * state.size


def pass_of(state: State, step: Step, store: IO[bytes]) -> Pass:
    """A pass for the state's form of belief."""
    return (GroupedPass if state.encoder.groups else DensePass)(state, step, store)


def fit(
    state: State,
    upkeep: Retuning,
    make_pass: Callable[[Step], Totals],
    count: int,
    tolerance: float,
) -> int:
    """Take the state from its belief to the posterior of `count` rows. Returns the passes."""
    source = (GroupedRereading if state.encoder.groups else DenseRereading)(state, make_pass, count)
    if not source.settle(tolerance):
        raise ConvergenceError(
            f"the fit had not settled after {MAX_PASSES} passes; use a smaller prior_variance"
        )
    upkeep.adopt(state, source.exchange)
    state.wild_rows = source.totals.wild_rows
    state.log_evidence = source.totals.evidence + source.log_volume() + state.prior.log_correction
    return source.passes


def fit_here(
    state: State, upkeep: Retuning, source: Source, count: int, progress: Progress, tolerance: float
) -> int:
    """`fit`, on rows that this process reads. Some of them are remembered, for replay."""
    with ExitStack() as stack:
        stores = [
            stack.enter_context(SpooledTemporaryFile(_SITE_BYTES_IN_MEMORY))
            for _ in range(lanes.lanes_for(state, count))
        ]

        def make_pass(step: Step) -> Totals:
            # Reading a source that has changed can grow the state, which no lane may see half done.
            passes = [pass_of(replace(state), step, store) for store in stores]
            totals = lanes.run(
                passes,
                pieces(state, source()),
                lambda rows: progress(step.number, rows, step.distance),
            )
            if isinstance(upkeep, Replay):
                upkeep.memory = lanes.memory_of(passes)
            return totals

        return fit(state, upkeep, make_pass, count, tolerance)
