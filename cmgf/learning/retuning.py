"""The upkeep of a dense or grouped belief whose weights stay still.

Its posterior is the prior times the sites, so the prior can be exchanged for another.
"""

from dataclasses import dataclass, replace

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.features.scaling import LEAP, Scaling
from cmgf.learning.binding import Learnt, design_of
from cmgf.learning.exchange import ROUNDS, Exchange, lone_levels, noise_rounds_of, retuned
from cmgf.learning.shrinkage import UNREACHED
from cmgf.learning.state import State
from cmgf.learning.upkeep import WARM_UP, Upkeep
from refimpl.model.rows import Rows

_SHORT_STREAM = 2048  # rows
_SLIGHT_SHARE = 0.1  # of a weight's precision, that is its prior's
_FEWEST_TO_TUNE = 8  # rows


@dataclass(eq=False)
class Retuning(Upkeep):
    """The scaling and the prior were last tuned at the row count `rescaled`.

    That costs the most. So in a short stream, or where the prior has little say, it waits until the
    rows have doubled or many have been wild. See `RowsFactor.within` for `chi_square`.
    """

    chi_square: float = 0.0
    rescaled: int = 0

    def limits(self, state: State) -> Vector:
        limits, scaling = np.full(state.encoder.size, np.inf), state.scaling
        limits[scaling.places] = np.where(scaling.scale > 0, _leaps(state), 0)
        return limits

    def reveal(self, state: State, row: Rows) -> None:
        super().reveal(state, row)
        scaling = state.scaling
        distances = abs(state.encoder.number_cells(row.inputs)[0] - scaling.middle)
        if (has_leapt := distances > _leaps(state)).any():
            scale = np.where(has_leapt, distances, scaling.scale)
            self._rescale(state, replace(scaling, scale=scale))

    def keep(self, state: State, learnt: Learnt) -> None:
        super().keep(state, learnt)
        records, at = learnt.records, learnt.at
        if state.response.is_gaussian:
            variances, precisions = records.variances[at, 0, 0, 0], records.precisions[at, 0, 0, 0]
            residuals = records.y[at] - records.means[at, 0, 0]
            self.chi_square += float((precisions / (1 + precisions * variances)) @ residuals**2)
        elif state.response.noise_name:
            self.keep_recent(learnt)

    def forget(self) -> None:
        """Drop all that `keep` has kept."""
        self.history, self.chi_square = None, 0.0

    def tune(self, state: State) -> None:
        is_closing = self.history is not None and state.count >= self.rows_to_keep(state)
        if is_closing or not self.can_wait(state):
            self._follow(state)
        else:
            self._tune_noise(state)
            if state.response.is_gaussian:
                factor = state.correlated.factor(0, state.law(), self.chi_square)
                self.adopt(state, retuned(state, factor, 0, noise_rounds_of(state)))
        if is_closing:
            self.history = None

    def can_wait(self, state: State) -> bool:
        """Whether the scaling and the prior can be left as they are for now."""
        if state.count >= 2 * self.rescaled or state.wild_allowance[0] <= 0:
            return False
        if state.count < _SHORT_STREAM or not state.options.is_automatic:
            return True
        shares = state.dense.members[0].variances / state.law().variances.ravel()
        return not np.any((shares > _SLIGHT_SHARE) & (shares < 1 - UNREACHED))

    def rows_to_keep(self, state: State) -> int:
        """How many rows the history is to hold."""
        return WARM_UP

    def rounds(self, state: State) -> int:
        """How many steps the prior takes at a tuning."""
        return ROUNDS if state.count >= _FEWEST_TO_TUNE else 0

    def _tune_noise(self, state: State) -> None:
        if self.recent and self.recent.stands_for(state.count):
            state.noises = self.recent.tuned(state.response, state.noises, 1.0)

    def _follow(self, state: State) -> None:
        """Bring the scaling, the prior and the noise up to date."""
        scaling, self.rescaled = state.following_scaling(), state.count
        if self._has_misjudged_rows(state, scaling):
            state.scaling = scaling
            learnt = self.filter_again(state)
            self.forget()
            self.keep(state, learnt)
        self._tune_noise(state)
        if state.options.is_automatic or state.response.is_gaussian:
            self._rescale(state, scaling)
        else:
            state.rescale(scaling)

    def _has_misjudged_rows(self, state: State, scaling: Scaling) -> bool:
        """Whether the warm-up has more or fewer wild rows under a scaling than it seemed to."""
        if self.history is None or not state.options.is_automatic or state.lacks_unit:
            return False
        design = design_of(replace(state, scaling=scaling), self.whole_history(state).inputs)
        return bool(np.count_nonzero(design.trusts < 1) != state.wild_rows)

    def _rescale(self, state: State, scaling: Scaling) -> None:
        """Carry the rows' factor over to a new scaling, and give it a retuned prior."""
        factor = state.correlated.factor(0, state.law(), self.chi_square)
        old = state.rescale(scaling)
        if state.options.is_automatic:
            factor = factor.rescaled(
                *changes_of_scale(state, old), state.centred_prior().of(state.roles())
            )
        rounds = self.rounds(state), noise_rounds_of(state)
        self.adopt(state, retuned(state, factor, *rounds, lone_levels(state)))

    def adopt(self, state: State, exchange: Exchange) -> None:
        """Go on from an exchange: as a covariance, which is quicker, if its range allows that."""
        product = exchange.product
        has_narrow_range = state.options.is_automatic and not state.response.is_gaussian
        state.beliefs = state.correlated.holding([product.belief], not has_narrow_range)
        state.prior, state.noises = exchange.prior, np.array([exchange.noise])
        self.chi_square = product.chi_square


def changes_of_scale(state: State, old: Scaling) -> tuple[Matrix, Matrix]:
    """The matrices that take a block's weights back to an `old` scaling, and forward from it."""
    change = state.encoder.change_of_scale
    return change(old, state.scaling).T, change(state.scaling, old).T


def _leaps(state: State) -> Vector:
    """By numeric column, the distance at which a value needs a new scale, if it is not wild."""
    scaling = state.scaling
    is_unguarded = np.isinf(scaling.reach) & state.options.is_automatic
    return np.where(is_unguarded, LEAP * scaling.scale, np.inf)
