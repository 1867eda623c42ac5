"""Retunes the scaling, the prior and the noise of a dense belief whose weights stay still.

Its posterior is the prior times the sites, so the prior can be exchanged for another.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmgf.arrays import Vector
from cmgf.features.scaling import LEAP, Scaling
from cmgf.learning.beliefs import DenseBeliefs, mapped
from cmgf.learning.binding import Learnt
from cmgf.learning.prior import Exchange, RowsFactor, Spread
from cmgf.learning.state import State
from cmgf.learning.upkeep import Upkeep
from refimpl import Gaussian
from refimpl.model.rows import Rows

ROUNDS = 2  # of MacKay's step, at each tuning
_TIGHTENING = 1e3


@dataclass(eq=False)
class Retuning(Upkeep):
    """See `RowsFactor.within` for `chi_square`."""

    next_tuning: int = 1
    chi_square: float = 0.0

    def due(self, state: State) -> int:
        return self.next_tuning

    def limits(self, state: State) -> Vector:
        limits, scaling = np.full(state.encoder.size, np.inf), state.scaling
        if state.options.is_automatic:
            limits[scaling.places] = LEAP * scaling.scale
        else:
            limits[scaling.places[scaling.scale == 0]] = 0
        return limits

    def reveal(self, state: State, row: Rows) -> None:
        super().reveal(state, row)
        scaling = state.scaling
        distances = abs(state.encoder.number_cells(row.inputs)[0] - scaling.centre)
        if state.options.is_automatic and (leaps := distances > LEAP * scaling.scale).any():
            self._rescale(state, replace(scaling, scale=np.where(leaps, distances, scaling.scale)))

    def keep(self, state: State, learnt: Learnt) -> None:
        records, at = learnt.records, learnt.at
        if state.response.is_gaussian:
            variances, precisions = records.variances[at, 0, 0, 0], records.precisions[at, 0, 0, 0]
            residuals = records.y[at] - records.means[at, 0, 0]
            self.chi_square += float((precisions / (1 + precisions * variances)) @ residuals**2)
        elif state.response.noise_name:
            self.keep_recent(learnt)

    def tune(self, state: State) -> None:
        if self.recent:
            state.noises = self.recent.tuned(state.response, state.noises, 1.0)
        scaling = state.scaling.following(state.stats, state.encoder.has_intercept)
        if state.options.is_automatic or state.response.is_gaussian:
            self._rescale(state, scaling)
        else:
            state.scaling = scaling

    def _rescale(self, state: State, scaling: Scaling) -> None:
        """Carry the rows' factor over to a new scaling, and give it a retuned prior."""
        factor = RowsFactor.within(
            state.dense.members[0], state.prior, state.groups(), self.chi_square
        )
        old, state.scaling = state.scaling, scaling
        if state.options.is_automatic:
            back = state.encoder.change_of_scale(scaling, old)
            if abs(back).max() < _TIGHTENING:
                factor = factor._replace(base=mapped(factor.base, back.T))
            else:
                # An outlier has made the prior far tighter than the posterior, so it is the base.
                base = state.centred_prior().belief(state.groups())
                factor = factor.about(base, state.encoder.change_of_scale(old, scaling).T)
        self.adopt(state, retuned(state, factor, ROUNDS))

    def adopt(self, state: State, exchange: Exchange) -> None:
        """Go on from an exchange: as a covariance, which is quicker, if its range allows that."""
        product = exchange.product()
        belief = product.belief
        has_narrow_range = state.options.is_automatic and not state.response.is_gaussian
        member = Gaussian(belief.mean, belief.covariance) if has_narrow_range else belief
        state.beliefs = DenseBeliefs.of(state.response.blocks, [member])
        state.prior, state.noises = exchange.prior, np.array([exchange.noise])
        self.chi_square = product.chi_square


def retuned(state: State, factor: RowsFactor, rounds: int) -> Exchange:
    """The prior for the rows' `factor`, and a Normal's noise, after some rounds of tuning."""
    spread = None
    if state.response.is_gaussian and (size := state.target_unit()):
        factor, spread, rounds = factor.cleaned(), Spread(state.target.total[0], size), 4 * rounds
    elif not state.options.is_automatic:
        rounds = 0
    exchange = Exchange(factor, state.centred_prior(), state.groups(), float(state.noises[0]))
    return exchange.tuned(rounds, spread)
