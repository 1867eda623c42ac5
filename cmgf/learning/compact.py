"""The beliefs whose memory is linear in the weights, in the arrays that the kernel updates."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cmgf.arrays import Array3, Array4, Floats, Indices, Matrix, Vector
from cmgf.kernel import layout
from cmgf.kernel.buffers import NO_ARRAY3, NO_INDICES, NO_MATRIX
from cmgf.kernel.layout import FIRST_MEAN
from cmgf.kernel.rescaling import rescaled
from cmgf.learning.beliefs import Beliefs, undoing
from cmgf.learning.blocks import Reblocking
from cmgf.learning.prior import Independent
from refimpl import LowRankGaussian

_CACHE_LINE = 64  # bytes


@dataclass(eq=False)
class CompactBeliefs(Beliefs):
    """Beliefs whose memory is linear in the weights.

    `table` has a row for each place. It starts with the mean size of the place's first non-zero
    values, by which they are divided, and with their count. `drifted` is the variance that drift
    has given each member's weights.
    """

    table: Matrix
    drifted: Vector

    @abstractmethod
    def marginals(self, member: int, places: Indices) -> tuple[Matrix, Matrix]:
        """The means and the variances, each (blocks, places), of some of a member's weights."""

    @abstractmethod
    def recentred(self, places: Indices, shifts: Vector, growths: Vector, priors: Vector) -> Self:
        """With the centres at some places moved by `shifts` scales, and those scales grown.

        `priors` has each member's variance for a weight that no row has reached.
        """

    def magnitudes(self, places: Indices) -> Vector:
        """What the values at some places are divided by: 1 if there has been none."""
        magnitudes = self.table[places, layout.MAGNITUDE]
        return np.where(magnitudes > 0, magnitudes, 1)

    def commonest(self, most: int) -> Indices:
        """The places that have had the most non-zero values, in order. Of equals, the first."""
        counts, best = self.table[:, layout.COUNT], np.zeros(0, np.int64)
        step, least = 16 * most, 0.0
        for start in range(0, len(counts), step):
            best = np.append(best, start + np.flatnonzero(counts[start : start + step] > least))
            if len(best) > most:
                best = np.sort(best[np.argsort(-counts[best], kind="stable")[:most]])
                least = counts[best].min()
        return best

    def _by_place(self, part: Matrix) -> Vector:
        """A prior's means or variances, of which the last is that of all later places."""
        return part[0, np.minimum(np.arange(len(self.table)), part.shape[1] - 1)]

    def _longer_table(self, rows: int) -> Matrix:
        table = aligned_zeros(len(self.table) + rows, self.table.shape[1])
        table[: len(self.table)] = self.table
        return table


def _recentre(
    means: Array3,
    variances: Array3,
    places: Indices,
    shifts: Vector,
    growths: Vector,
    priors: Vector,
) -> Array3:
    """Change the `means` of all the weights as `recentred` does. Returns the places' variances."""
    means[..., 0] += means[..., places] @ shifts
    arguments = means[..., places], variances, priors[:, None, None], growths
    means[..., places], variances = np.vectorize(rescaled, "dd")(*arguments)
    return variances


def aligned_zeros(rows: int, columns: int) -> Matrix:
    """A table that starts on a cache line, so that few of its rows lie across two."""
    memory = np.zeros(rows * columns + _CACHE_LINE // 8)
    start = -memory.ctypes.data % _CACHE_LINE // 8
    return memory[start : start + rows * columns].reshape(rows, columns)


@dataclass(eq=False)
class DiagonalBeliefs(CompactBeliefs):
    """Independent weights. The table goes on with a mean and a variance by member and block.

    Drift would reach every weight. So each variance is stored without `drifted`, which is added
    when it is read. A draft `is_shared` with its original until it needs a table of its own.

    A fit finds the variances at some `listed` places to be `inflations` times those in the table,
    once their correlations are counted. Only `marginals` applies that.
    """

    is_shared: bool = False
    listed: Indices = field(default_factory=lambda: NO_INDICES)
    inflations: Matrix = field(default_factory=lambda: NO_MATRIX)  # (blocks, listed)
    form = "diagonal"

    @classmethod
    def of(cls, statistics: Matrix, means: Array3, variances: Array3, drifted: Vector) -> Self:
        """From the table's first columns, and arrays of shape (members, blocks, places)."""
        members, blocks, size = means.shape
        beliefs = cls(blocks, aligned_zeros(size, FIRST_MEAN + 2 * members * blocks), drifted)
        beliefs.table[:, :FIRST_MEAN] = statistics
        beliefs.means[:], beliefs.stored_variances[:] = means, variances
        return beliefs

    @property
    def means(self) -> Array3:
        """A view of shape (members, blocks, places)."""
        return self._columns(FIRST_MEAN)

    @property
    def stored_variances(self) -> Array3:
        return self._columns(FIRST_MEAN + 1)

    def _columns(self, first: int) -> Array3:
        return self.table[:, first::2].T.reshape(len(self.drifted), self.blocks, len(self.table))

    def for_kernel(self) -> layout.Beliefs:
        return layout.Beliefs(NO_MATRIX, NO_ARRAY3, self.table, self.drifted)

    def marginals(self, member: int, places: Indices) -> tuple[Matrix, Matrix]:
        variances = self.stored_variances[member][:, places] + self.drifted[member]
        if len(self.listed):
            at = np.minimum(np.searchsorted(self.listed, places), len(self.listed) - 1)
            variances *= np.where(self.listed[at] == places, self.inflations[:, at], 1)
        return self.means[member][:, places], abs(variances)

    def extended(self, variances: Matrix) -> Self:
        new = replace(self, table=self._longer_table(variances.shape[1]), is_shared=False)
        new.stored_variances[..., len(self.table) :] = (variances - self.drifted[:, None])[:, None]
        return new

    def taken(self, places: Indices) -> Self:
        table = aligned_zeros(len(places), self.table.shape[1])
        table[:] = self.table[places]
        listed = np.flatnonzero(np.isin(places, self.listed))
        inflations = self.inflations[:, np.searchsorted(self.listed, places[listed])]
        return type(self)(self.blocks, table, self.drifted.copy(), False, listed, inflations)

    def reblocked(self, change: Reblocking, prior: Independent) -> Self:
        variances = change.spreads(self.stored_variances, self._by_place(prior.variances))
        statistics = self.table[:, :FIRST_MEAN]
        new = self.of(statistics, change.means(self.means), variances, self.drifted.copy())
        if len(self.listed):
            new.listed, new.inflations = self.listed, change.spreads(self.inflations, 1.0)
        return new

    def restarted(self, prior: Independent) -> Self:
        new = self.copy() if self.is_shared else self
        one = np.column_stack([prior.means[0], prior.variances[0]])
        first = np.tile(one, len(self.drifted) * self.blocks).view(complex)
        # As complex numbers, a mean and its variance are written in one step.
        pairs = new.table.view(complex)[:, FIRST_MEAN // 2 :]
        pairs[:], pairs[: len(first)] = first[-1], first
        new.drifted[:] = 0
        return new

    def recentred(self, places: Indices, shifts: Vector, growths: Vector, priors: Vector) -> Self:
        new, drifted = self.copy(), self.drifted[:, None, None]
        variances = abs(new.stored_variances[..., places] + drifted)
        variances = _recentre(new.means, variances, places, shifts, growths, priors)
        new.stored_variances[..., places] = variances - drifted
        return new

    def copy(self) -> Self:
        return replace(self.draft(), table=self._longer_table(0), is_shared=False)

    def draft(self) -> Self:
        return replace(self, drifted=self.drifted.copy(), is_shared=True)

    def protect(self, places: Callable[[], Indices]) -> Callable[[], None]:
        if not self.is_shared:
            return lambda: None
        if undo := undoing(self.table, places()):
            return undo
        self.table, self.is_shared = self._longer_table(0), False
        return lambda: None


@dataclass(eq=False)
class LowRankBeliefs(CompactBeliefs):
    """`refimpl.LowRankGaussian`s, whose diagonals hold `drifted` already.

    `matrices` is (members, 1 + rank + blocks, weights): the diagonal, the factor's columns, and
    room for those that a row adds.
    """

    means: Matrix
    matrices: Array3
    form = "low_rank"

    @classmethod
    def of(cls, statistics: Matrix, means: Array3, diagonals: Array3, rank: int) -> Self:
        """As `DiagonalBeliefs.of`, with factors of zero."""
        members, blocks, size = means.shape
        matrices = np.zeros((members, 1 + rank + blocks, blocks * size))
        matrices[:, 0] = diagonals.reshape(members, -1)
        means = means.reshape(members, -1).copy()
        return cls(blocks, np.array(statistics, order="C"), np.zeros(members), means, matrices)

    @property
    def rank(self) -> int:  # type: ignore[override]
        return self.matrices.shape[1] - 1 - self.blocks

    def member(self, member: int) -> LowRankGaussian:
        """One of the beliefs as the reference's, which shares these arrays."""
        matrix = self.matrices[member]
        return LowRankGaussian(
            self.means[member], matrix[0], self.rank, matrix[1 : 1 + self.rank].T
        )

    def for_kernel(self) -> layout.Beliefs:
        return layout.Beliefs(self.means, self.matrices, self.table, self.drifted)

    def marginals(self, member: int, places: Indices) -> tuple[Matrix, Matrix]:
        belief, shape = self.member(member), (self.blocks, len(self.table))
        return belief.mean.reshape(shape)[:, places], belief.variances.reshape(shape)[:, places]

    def extended(self, variances: Matrix) -> Self:
        def longer(array: Floats) -> Floats:
            by_block = array.reshape(*array.shape[:-1], self.blocks, len(self.table))
            return np.pad(by_block, [(0, 0)] * array.ndim + [(0, variances.shape[1])])

        means, matrices = longer(self.means), longer(self.matrices)
        matrices[:, 0, :, len(self.table) :] = variances[:, None]
        return replace(
            self,
            table=self._longer_table(variances.shape[1]),
            means=means.reshape(len(means), -1),
            matrices=matrices.reshape(*matrices.shape[:2], -1),
        )

    def _by_block(self) -> tuple[Array3, Array3, Array4]:
        """The means, the diagonals and the factors, with (blocks, places) as their last axes."""
        shape = self.blocks, len(self.table)
        matrices = self.matrices.reshape(*self.matrices.shape[:2], *shape)
        return self.means.reshape(-1, *shape), matrices[:, 0], matrices[:, 1 : 1 + self.rank]

    def _holding(self, table: Matrix, means: Array3, diagonals: Array3, factors: Array4) -> Self:
        """The inverse of `_by_block`."""
        new = replace(self.of(table, means, diagonals, self.rank), drifted=self.drifted.copy())
        new.matrices[:, 1 : 1 + self.rank] = factors.reshape(len(means), self.rank, -1)
        return new

    def taken(self, places: Indices) -> Self:
        means, diagonals, factors = self._by_block()
        # The precision is I + F F', whose Schur complement has the same form.
        lost = np.delete(factors, places, axis=-1).reshape(len(means), self.rank, -1)
        roots = np.linalg.cholesky(np.eye(self.rank) + lost @ lost.mT)
        kept = np.linalg.solve(roots, factors[..., places].reshape(len(means), self.rank, -1))
        return self._holding(self.table[places], means[..., places], diagonals[..., places], kept)

    def reblocked(self, change: Reblocking, prior: Independent) -> Self:
        means, diagonals, factors = self._by_block()
        fresh = self._by_place(prior.variances) + self.drifted[:, None, None]
        diagonals, factors = change.spreads(diagonals, fresh), change.contrasts @ factors
        return self._holding(self.table, change.means(means), diagonals, factors)

    def restarted(self, prior: Independent) -> Self:
        shape = len(self.means), self.blocks, len(self.table)
        means, variances = (np.broadcast_to(self._by_place(part), shape) for part in prior)
        return self.of(self.table, means, variances, self.rank)

    def recentred(self, places: Indices, shifts: Vector, growths: Vector, priors: Vector) -> Self:
        new, members = self.copy(), len(self.means)
        matrices = new.matrices.reshape(members, -1, self.blocks, len(self.table))
        means, old = new.means.reshape(members, self.blocks, -1), matrices[:, 0][..., places]
        precisions = 1 + (matrices[:, 1 : 1 + self.rank][..., places] ** 2).sum(axis=1)
        _recentre(means, old / precisions, places, shifts, growths, priors)
        variances = _recentre(0 * means, old, places, shifts, growths, priors)
        matrices[..., places] *= np.sqrt(variances / old)[:, None] / growths
        matrices[:, 0][..., places] = variances
        return new
