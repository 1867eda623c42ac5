"""What the rereading of a dense and of a grouped model share: a pass, and the tuning after it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from cmgf.learning import noise
from cmgf.learning.exchange import ROUNDS, Exchange, noise_rounds_of, retuned
from cmgf.learning.factors import RowsFactor
from cmgf.learning.grouped.factors import Grouped, GroupedFactor, Sums
from cmgf.learning.passes import Step, Totals
from cmgf.learning.state import State
from refimpl import InputError, SquareRootGaussian
from refimpl.design import Factor

MAX_PASSES = 500
# Rounding alone can move a badly conditioned posterior by more than the tolerance, at every pass.
# So the last passes are allowed ten times as much.
LENIENT_PASSES, LENIENCE = 200, 10
# Nearly separable rows would raise the prior's variance for hundreds of passes, to little effect.
_TUNING_PASSES = 30
_ROWS_A_ROUND, _ROWS_A_WEIGHT, _MOST_ROUNDS = 2000, 10, 20


@dataclass(eq=False)
class Rereading:
    """`count` rows that `make_pass` reads, wherever they are. The prior enters here, once."""

    state: State
    make_pass: Callable[[Step], Totals]
    count: int
    rounds_by_pass: tuple[int, ...] = ()  # the steps of the prior after each, if they are fixed
    passes: int = 0
    distance: float = math.inf  # for `Progress`
    totals: Totals = field(init=False)  # of the latest pass
    exchange: Exchange = field(init=False)  # likewise

    def read(self, belief: SquareRootGaussian | Grouped, damping: float) -> None:
        """Make a pass, and give the state the prior and the noise that suit its factor."""
        self.passes += 1
        totals = self.totals = self.make_pass(Step(self.passes, belief, damping, self.distance))
        if totals.rows != self.count:
            raise InputError(
                f"the batches held {self.count:,} rows at first and {totals.rows:,} when read "
                "again: they must be the same every time"
            )
        rows: RowsFactor | GroupedFactor
        if isinstance(belief, Grouped):
            assert isinstance(totals.factor, Sums)
            rows = GroupedFactor(belief, totals.factor, totals.misfit)
        else:
            assert isinstance(totals.factor, Factor)
            rows = RowsFactor(belief, *totals.factor, totals.misfit)
        is_tuning = self.passes <= _TUNING_PASSES
        rounds = (self._rounds(), noise_rounds_of(self.state)) if is_tuning else (0, 0)
        self.exchange = retuned(self.state, rows, *rounds)
        if is_tuning and isinstance(totals.scores, np.ndarray):
            # The dispersion takes the same share of its step, in logs, as the sites do of theirs.
            old = self.exchange.noise
            ratio = noise.improved(old, totals.scores, 1.0) / old
            self.exchange = replace(self.exchange, noise=old * ratio**damping)
        self.state.prior, self.state.noises = self.exchange.prior, np.array([self.exchange.noise])

    def _rounds(self) -> int:
        """As many steps of the prior as cost a small part of a pass, since each may save one."""
        if self.rounds_by_pass:
            return self.rounds_by_pass[self.passes - 1]
        size = self.state.encoder.total_size * self.state.response.blocks
        return min(max(self.count // (_ROWS_A_ROUND + _ROWS_A_WEIGHT * size), ROUNDS), _MOST_ROUNDS)
