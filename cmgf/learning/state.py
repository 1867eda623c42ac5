"""All that a model has learnt, apart from what its upkeep remembers."""

from dataclasses import dataclass, field, replace

import numpy as np

from cmgf.arrays import Indices, Matrix, Vector
from cmgf.features.encoder import Encoder
from cmgf.features.scaling import Scaling
from cmgf.features.stats import ColumnStats, Order
from cmgf.kernel.buffers import NO_INDICES, NO_MATRIX
from cmgf.learning.beliefs import Beliefs, DenseBeliefs
from cmgf.learning.clock import Clock
from cmgf.learning.options import Options
from cmgf.learning.prior import Prior
from cmgf.responses.base import Response
from refimpl import Family


@dataclass(eq=False)
class State:
    """One or more members, each a belief with its own noise and its score of late.

    The kernel writes into `beliefs` and `scores`. Every other field is replaced, never changed.
    """

    options: Options
    response: Response
    encoder: Encoder
    prior: Prior
    beliefs: Beliefs
    noises: Vector
    scores: Vector
    # For a dense belief, of every numeric column. A compact one scales only those it centres.
    stats: ColumnStats = field(default_factory=lambda: ColumnStats.empty(0))
    scaling: Scaling = field(default_factory=lambda: Scaling.identity(NO_INDICES))
    target: ColumnStats = field(default_factory=lambda: ColumnStats.empty(1))
    order: Order = field(default_factory=Order)
    clock: Clock = field(default_factory=Clock)
    count: int = 0
    log_evidence: float = 0.0
    counts: Vector = field(default_factory=lambda: np.zeros(0))  # see `frequencies`

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.encoder.size * self.response.blocks

    @property
    def dense(self) -> DenseBeliefs:
        """The beliefs, which the caller knows to be dense."""
        assert isinstance(self.beliefs, DenseBeliefs)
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

    def groups(self) -> Indices:
        """Each weight's group in the prior."""
        groups = self.encoder.groups(self.scaling)
        return groups if self.response.blocks == 1 else np.tile(groups, self.response.blocks)

    def weights_in_use(self) -> int:
        """How many dense weights the rows have moved, which leaves out those of rows to come."""
        has_moved = abs(self.dense.means[0]) > 1e-9 * np.sqrt(self.prior.of(self.groups()))
        return int(np.count_nonzero(has_moved))

    def frequencies(self) -> Vector:
        """By place, the total weight of the rows that had each named level or missing cell."""
        return np.pad(self.counts, (0, self.encoder.named - len(self.counts)))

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
        groups = self.encoder.groups(self.scaling)
        self.beliefs = self.beliefs.restarted(self.prior.means(groups), self.prior.of(groups))


@dataclass(frozen=True, eq=False)
class Drift:
    """In a unit of time, member m's weights gain the covariance rates[m] root' root.

    A `root` of one row is a diagonal. With none, a compact belief's is the identity.
    """

    rates: Vector
    root: Matrix = field(default_factory=lambda: NO_MATRIX)
    elapsed: float = 0.0  # the time since the first row
