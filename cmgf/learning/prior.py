"""The prior of a model's weights, as the Gaussian that the filter works with."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Floats, Indices, Matrix, Vector
from cmgf.features.encoder import Roles
from cmgf.features.terms import INDICATORS, INTERCEPTS, LEVELS, NO_COLUMN
from cmgf.kernel.buffers import NO_MATRIX
from cmgf.learning import shrinkage
from cmgf.learning.blocks import Reblocking
from refimpl import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened

# The least noise variance, as a share of the variance of y.
NOISE_FLOOR = 1e-12


class Independent(NamedTuple):
    """Independent Gaussian weights. Both fields are (blocks, weights in a block)."""

    means: Matrix
    variances: Matrix

    @property
    def inverse_sds(self) -> Matrix:
        """1 / standard deviation for each weight, or 0 for one that is fixed."""
        return np.where(self.variances > 0, self.variances, np.inf) ** -0.5

    def belief(self) -> SquareRootGaussian:
        return SquareRootGaussian(self.means.ravel(), np.diag(np.sqrt(self.variances.ravel())))

    def widened(self, variances: Floats | float) -> Self:
        """The same weights once drift has added these variances."""
        return self._replace(variances=self.variances + variances)

    def whitened(self, belief: SquareRootGaussian) -> Whitened:
        """`belief` in units that make these weights N(0, I). One that is fixed is 0."""
        inverse = self.inverse_sds.ravel()
        mean = inverse * (belief.mean - self.means.ravel())
        return Whitened(mean, inverse[:, None] * belief.root)


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent weights, measured in `unit`s from 0 or, for an intercept, from `level`.

    The automatic prior is not Gaussian (see `shrinkage`), and `means` and `variances` are the
    Gaussians that stand for it. They cover the weights that there were at the last tuning: first
    the `ordinary` ones, then the grouped levels. A later weight has a mean of 0, and the variance
    of its column's new levels or else of its kind. A fixed prior has no `medians`, and no tuning.
    """

    blocks: int
    by_kind: Vector
    medians: Vector | None
    level: float = 0.0
    unit: float = 1.0
    by_column: dict[int, float] = field(default_factory=dict)
    means: Matrix = field(default_factory=lambda: NO_MATRIX)
    variances: Matrix = field(default_factory=lambda: NO_MATRIX)
    ordinary: int = 0
    # The log evidence under the automatic prior, less that under those Gaussians.
    log_correction: float = 0.0

    @property
    def of_new_weight(self) -> float:
        """The variance of a weight that no row has reached, which is an indicator's until then."""
        return self.unit**2 * float(self.by_kind[INDICATORS])

    def of_new_levels(self, columns: Indices) -> Vector:
        """The variance of a new level in each of these columns, or of a new weight in none."""
        kinds = np.where(columns == NO_COLUMN, INDICATORS, LEVELS)
        return self.unit**2 * self._by_columns(columns, self.by_kind[kinds])

    def _by_columns(self, columns: Indices, otherwise: Floats) -> Vector:
        table = np.full(max(columns.max(initial=0), *self.by_column, 0) + 2, np.nan)
        table[list(self.by_column)] = list(self.by_column.values())
        return np.where(np.isnan(table[columns]), otherwise, table[columns])

    def of(self, roles: Roles) -> Independent:
        """The prior of weights that have these roles."""
        means, variances = self._standard(roles)
        centres = self.level * (roles.kinds == INTERCEPTS)
        return Independent(centres + self.unit * means, self.unit**2 * variances)

    def _standard(self, roles: Roles) -> Independent:
        """The same, in this prior's own units."""
        means, variances = np.zeros((2, self.blocks, len(roles.kinds)))
        variances[:] = self._by_columns(roles.columns, self.by_kind[roles.kinds])
        levels = slice(roles.ordinary, roles.ordinary + self.means.shape[1] - self.ordinary)
        for whole, tuned in ((means, self.means), (variances, self.variances)):
            if tuned.size:
                whole[:, : self.ordinary] = tuned[:, : self.ordinary]
                whole[:, levels] = tuned[:, self.ordinary :]
        return Independent(means, variances)

    def reordered(self, roles: Roles, order: Indices, ordinary: int) -> Self:
        """The prior once weights of these roles are in a new `order`, with so many `ordinary`."""
        means, variances = self._standard(roles)
        return replace(
            self, means=means[:, order], variances=variances[:, order], ordinary=ordinary
        )

    def reblocked(self, roles: Roles, change: Reblocking) -> Self:
        """The prior with more classes, whose weights have the variance of their column or kind."""
        untuned = replace(self, means=NO_MATRIX, variances=NO_MATRIX, ordinary=0)
        if not self.means.size:
            return replace(untuned, blocks=change.blocks)
        means, variances = self._standard(roles)
        return replace(
            self,
            blocks=change.blocks,
            means=change.means(means),
            variances=change.spreads(variances, untuned._standard(roles).variances[0]),
            ordinary=roles.ordinary,
        )

    def untuned(self) -> Self:
        """The prior with one variance for each kind of weight."""
        return type(self)(self.blocks, self.by_kind, self.medians, self.level, self.unit)

    def distance(self, earlier: Self) -> float:
        """The most that a step has moved a weight's mean, in deviations, or its log variance."""
        moves = abs(self.means - earlier.means) / np.sqrt(self.variances)
        return float(
            np.maximum(moves, abs(np.log(self.variances / earlier.variances))).max(initial=0)
        )

    def refitted(
        self, roles: Roles, white_means: Matrix, shares: Matrix, drifted: Floats | float
    ) -> Self:
        """A step toward the Gaussians that best stand for the automatic prior, given a posterior.

        That posterior's means are in this prior's deviations, and its variances are `shares` of
        this prior's, once `drifted` has been added to those.
        """
        if self.medians is None:
            return self
        means, variances = self._standard(roles)
        drifted = drifted / self.unit**2
        total = variances + drifted
        is_reached = shares < 1 - shrinkage.UNREACHED
        precisions = is_reached * (1 / shares - 1) / total
        shifts = precisions * means + is_reached * white_means / (shares * np.sqrt(total))
        # What the rows say of a weight that has drifted is that much vaguer about its start.
        dilution = 1 + precisions * drifted
        evidence = shrinkage.Evidence(precisions / dilution, shifts / dilution, means, variances)
        fitted = shrinkage.matched(evidence, roles, self.medians)
        return replace(self, **fitted._asdict(), ordinary=roles.ordinary)
