"""All that a model has learnt, apart from what its upkeep remembers."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cmgf.arrays import Indices, Matrix, Vector
from cmgf.features.encoder import Coded, Encoder, Roles
from cmgf.features.quantiles import NumberStats
from cmgf.features.scaling import Scaling
from cmgf.features.stats import ColumnStats, Order
from cmgf.kernel.buffers import NO_INDICES
from cmgf.kernel.layout import FREQUENCY, NEAR_SHARE
from cmgf.learning.beliefs import Beliefs, DenseBeliefs
from cmgf.learning.clock import Clock
from cmgf.learning.compact import CompactBeliefs
from cmgf.learning.grouped.beliefs import GroupedBeliefs
from cmgf.learning.options import Options
from cmgf.learning.prior import Independent, Prior
from cmgf.learning.rows import widened
from cmgf.learning.sightings import Sightings
from cmgf.responses.base import Response
from refimpl import Family

_FEWEST_WILD, _WILD_SHARE = 4, 1 / 200


@dataclass(eq=False)
class State:
    """One or more members, each a belief with its own noise.

    `near_scores` say how well each has lately predicted the very next row, and `far_scores` how
    well it has predicted rows further ahead. The kernel writes into `beliefs`, `near_scores` and
    `wild_allowance`. Every other field is replaced, never changed.
    """

    options: Options
    response: Response
    encoder: Encoder
    prior: Prior
    beliefs: Beliefs
    noises: Vector
    far_scores: Vector
    near_scores: Vector
    # For a dense belief, of every numeric column. A compact one scales only those it centres.
    stats: NumberStats = field(default_factory=lambda: NumberStats.empty(0))
    scaling: Scaling = field(default_factory=lambda: Scaling.identity(NO_INDICES))
    target: ColumnStats = field(default_factory=lambda: ColumnStats.empty(1))
    order: Order = field(default_factory=Order)
    clock: Clock = field(default_factory=Clock)
    count: int = 0
    log_evidence: float = 0.0
    counts: Vector = field(default_factory=lambda: np.zeros(0))  # see `frequencies`
    sightings: Sightings = field(default_factory=Sightings)
    # By late column, what a compact belief measures its numbers from. Any other has its scaling.
    late_origins: Vector = field(default_factory=lambda: np.zeros(0))
    wild_rows: int = 0  # those whose sites were tempered
    # How many more of them there may be before the scaling has to be looked at again.
    wild_allowance: Indices = field(default_factory=lambda: np.array([_FEWEST_WILD]))

    def draft(self) -> Self:
        """A state that the kernel can change while this one is kept; see `Beliefs.draft`."""
        written = {
            "near_scores": self.near_scores.copy(),
            "wild_allowance": self.wild_allowance.copy(),
        }
        return replace(self, beliefs=self.beliefs.draft(), **written)  # type: ignore[arg-type]

    @property
    def scores(self) -> Vector:
        """The log of each member's share, up to a constant, for a row whose y may come late."""
        return self.far_scores + NEAR_SHARE * self.near_scores

    @property
    def size(self) -> int:
        """The number of weights, without any grouped levels."""
        return self.encoder.size * self.response.blocks

    @property
    def dense(self) -> DenseBeliefs:
        """The beliefs, which the caller knows to be dense."""
        assert isinstance(self.beliefs, DenseBeliefs)
        return self.beliefs

    @property
    def grouped(self) -> GroupedBeliefs:
        """The beliefs, which the caller knows to be grouped."""
        assert isinstance(self.beliefs, GroupedBeliefs)
        return self.beliefs

    @property
    def correlated(self) -> DenseBeliefs | GroupedBeliefs:
        """The beliefs, which the caller knows not to be compact."""
        assert isinstance(self.beliefs, DenseBeliefs | GroupedBeliefs)
        return self.beliefs

    @property
    def family(self) -> Family:
        """The first member's likelihood."""
        return self.response.family(self.noises[0])

    @property
    def units(self) -> Scaling:
        """The scaling of the weights. A fixed prior is stated in the user's units, and stays so."""
        if self.options.is_automatic or self.encoder.is_compact:
            return self.scaling
        return Scaling.identity(self.scaling.places)

    def to_users_units(self, scaling: Scaling) -> Matrix:
        """M, such that dense weights under `scaling`, times M, are those in the user's units."""
        return self.encoder.change_of_scale(Scaling.identity(scaling.places), scaling)

    def roles(self) -> Roles:
        """What each weight of a block is, for the prior."""
        return self.encoder.roles(self.scaling)

    def law(self) -> Independent:
        """The prior of every weight."""
        return self.prior.of(self.roles())

    def scaled_columns(self) -> Indices:
        """The numeric columns that the scaling and the statistics are of."""
        numbers = self.encoder.numbers
        return numbers.columns[np.searchsorted(numbers.places, self.scaling.places)]

    def widened(self, cells: Coded) -> Coded:
        """Coded cells with the columns that have come since: missing if named, and otherwise 0."""
        width = self.encoder.width
        if self.encoder.names is None or cells.shape[1] == width:
            return widened(cells, width)
        return np.hstack([cells, np.full((len(cells), width - cells.shape[1]), np.nan)])

    def count_numbers(self, cells: Coded, weights: Vector) -> None:
        """Add some rows to the statistics. A compact belief takes a missing number as a zero."""
        if not self.encoder.is_compact:
            self.stats = self.stats.updated(cells, weights, self.encoder.numbers.columns)
            return
        centred = cells[:, self.scaled_columns()]
        centred = np.nan_to_num(centred) if isinstance(centred, np.ndarray) else centred.toarray()
        self.stats = self.stats.updated(centred, weights)

    def rescale(self, scaling: Scaling) -> Scaling:
        """Adopt a scaling that suits the rows so far. Returns the old one, the beliefs' own."""
        old, self.scaling = self.scaling, scaling
        self.wild_allowance = np.array([_FEWEST_WILD + int(_WILD_SHARE * self.count)])
        return old

    def following_scaling(self) -> Scaling:
        """The scaling that the statistics now call for."""
        has_intercept = self.encoder.has_intercept
        if not isinstance(self.beliefs, CompactBeliefs):
            return self.scaling.following(self.stats, has_intercept)
        magnitudes = self.beliefs.magnitudes(self.scaling.places)
        as_given = self.scaling.divided(1 / magnitudes)
        return as_given.following(self.stats, has_intercept).divided(magnitudes)

    def weights_in_use(self) -> int:
        """How many dense weights the rows have moved, which leaves out those of rows to come."""
        has_moved = abs(self.dense.means[0]) > 1e-9 * np.sqrt(self.law().variances.ravel())
        return int(np.count_nonzero(has_moved))

    def frequencies(self) -> Vector:
        """By place, the total weight of the rows that had each named level or indicator."""
        counts = np.pad(self.counts, (0, self.encoder.named - len(self.counts)))
        return (
            np.append(counts, self.grouped.table[:, FREQUENCY]) if self.encoder.groups else counts
        )

    def target_level(self) -> float:
        """The intercept that fits y best on its own."""
        has_level = self.options.fit_intercept and self.target.total[0]
        return self.response.level(self.target) if has_level else 0.0

    def target_unit(self) -> float:
        """The size of a predictor about that level, or 0 if y has not yet shown it."""
        return self.response.unit(self.target, self.target_level())

    @property
    def lacks_unit(self) -> bool:
        """Whether y is Normal, and has not yet shown the scale that the prior is to follow."""
        return self.response.is_gaussian and self.options.is_automatic and not self.target_unit()

    def centred_prior(self) -> Prior:
        """The prior, moved to the level and the size of y."""
        if not self.options.is_automatic or self.lacks_unit:
            return self.prior
        return replace(self.prior, level=self.target_level(), unit=self.target_unit())

    def restart(self) -> None:
        """Put every member back at the prior."""
        self.beliefs = self.beliefs.restarted(self.law())
