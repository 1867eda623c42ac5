"""Every member's belief, in the arrays that the kernel updates in place.

A belief has `blocks` sets of weights, each with the encoder's places.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import ClassVar, Self, overload

import numpy as np

from cmgf.arrays import Array3, Floats, Indices, Matrix, Vector
from cmgf.kernel import layout
from cmgf.kernel.buffers import NO_ARRAY3, NO_MATRIX, NO_VECTOR
from cmgf.kernel.layout import FIRST_MEAN
from refimpl import Belief, Gaussian, LowRankGaussian, SquareRootGaussian

Dense = Gaussian | SquareRootGaussian

_CACHE_LINE = 64  # bytes
# Past this share of a table's rows, a copy of it is cheaper than a note of what they held.
_MOST_NOTED = 1 / 8


def positions(blocks: int, places: Indices, size: int) -> Indices:
    """Where the weights at some places are in the whole belief, block by block."""
    return (size * np.arange(blocks)[:, None] + places).ravel()


@dataclass(eq=False)
class Beliefs(ABC):
    """One belief for each member. The learner's drafts change them; see `draft`."""

    blocks: int
    form: ClassVar[str]  # which of the kernel's loops takes them
    rank: ClassVar[int] = 0

    @abstractmethod
    def for_kernel(self) -> layout.Beliefs:
        """The arrays, which the kernel may write."""

    @abstractmethod
    def extended(self, variances: Matrix) -> Self:
        """With more places in each block, whose weights have mean 0 and `variances` by member."""

    @abstractmethod
    def restarted(self, means: Vector, variances: Vector) -> Self:
        """With every member back at a prior of independent weights, given for one block.

        For compact beliefs, the last of the means and of the variances is that of all later places.
        """

    def copy(self) -> Self:
        """Beliefs that share no array with these."""
        return replace(self, **{name: copy(field) for name, field in vars(self).items()})

    def draft(self) -> Self:
        """Beliefs to change while these are kept. Call `protect` before they absorb any rows."""
        return self.copy()

    def protect(self, places: Callable[[], Indices]) -> Callable[[], None]:
        """Make ready for rows that reach `places`. Returns what puts the original beliefs back."""
        return lambda: None


@dataclass(eq=False)
class DenseBeliefs(Beliefs):
    """Means, (members, weights), with covariances or, if `is_root`, their square roots."""

    means: Matrix
    matrices: Array3
    is_root: bool = False

    @property
    def form(self) -> str:  # type: ignore[override]
        return "square_root" if self.is_root else "covariance"

    @classmethod
    def of(cls, blocks: int, members: Sequence[Belief]) -> Self:
        """A copy of the reference's beliefs, as square roots if any of them is one."""
        means = np.array([member.mean for member in members])
        if all(isinstance(member, Gaussian) for member in members):
            return cls(blocks, means, np.array([member.covariance for member in members]))
        roots = [member.covariance_root() for member in members]
        return cls(blocks, means, np.array(roots), is_root=True)

    @property
    def members(self) -> list[Dense]:
        """The beliefs as the reference's, which share these arrays."""
        kind = SquareRootGaussian if self.is_root else Gaussian
        return list(map(kind, self.means, self.matrices))

    def for_kernel(self) -> layout.Beliefs:
        return layout.Beliefs(self.means, self.matrices, NO_MATRIX, NO_VECTOR)

    def as_roots(self) -> Self:
        return self.of(self.blocks, list(map(SquareRootGaussian.of, self.members)))

    def extended(self, variances: Matrix) -> Self:
        members, old = len(self.means), self.means.shape[1] // self.blocks
        size = old + variances.shape[1]
        means = np.zeros((members, self.blocks, size))
        means[..., :old] = self.means.reshape(members, self.blocks, old)
        matrices = np.zeros((members, self.blocks * size, self.blocks * size))
        by_block = matrices.reshape(members, self.blocks, size, self.blocks, size)
        by_block[:, :, :old, :, :old] = self.matrices.reshape(members, *(self.blocks, old) * 2)
        new = positions(self.blocks, np.arange(old, size), size)
        matrices[:, new, new] = np.tile(
            np.sqrt(variances) if self.is_root else variances, self.blocks
        )
        return replace(self, means=means.reshape(matrices.shape[:2]), matrices=matrices)

    def restarted(self, means: Vector, variances: Vector) -> Self:
        prior = Gaussian(np.tile(means, self.blocks), np.diag(np.tile(variances, self.blocks)))
        return self.of(self.blocks, [prior] * len(self.means))

    def mapped(self, matrix: Matrix) -> Self:
        """The beliefs about `matrix` times each block of the weights."""
        return self.of(self.blocks, [mapped(member, matrix) for member in self.members])

    def widened(self, factor: float) -> Self:
        """The beliefs with their standard deviations multiplied by `factor`."""
        return replace(self, matrices=self.matrices * (factor if self.is_root else factor**2))


@overload
def mapped(belief: SquareRootGaussian, matrix: Matrix) -> SquareRootGaussian: ...
@overload
def mapped(belief: Gaussian, matrix: Matrix) -> Gaussian: ...
def mapped(belief: Dense, matrix: Matrix) -> Dense:
    """The belief about `matrix` times each block of the weights, in the same form."""

    def times(array: Floats) -> Floats:
        return (matrix @ array.reshape(-1, len(matrix), array[0].size)).reshape(array.shape)

    if isinstance(belief, Gaussian):
        covariance = times(times(belief.covariance).T)
        return Gaussian(times(belief.mean), (covariance + covariance.T) / 2)
    return SquareRootGaussian(times(belief.mean), times(belief.root))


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

    def _longer_table(self, rows: int) -> Matrix:
        table = aligned_zeros(len(self.table) + rows, self.table.shape[1])
        table[: len(self.table)] = self.table
        return table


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
    """

    is_shared: bool = False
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
        return self.means[member][:, places], abs(variances)

    def extended(self, variances: Matrix) -> Self:
        new = type(self)(self.blocks, self._longer_table(variances.shape[1]), self.drifted)
        new.stored_variances[..., len(self.table) :] = (variances - self.drifted[:, None])[:, None]
        return new

    def restarted(self, means: Vector, variances: Vector) -> Self:
        new = self.copy() if self.is_shared else self
        prior = np.tile(np.column_stack([means, variances]), len(self.drifted) * self.blocks)
        # As complex numbers, a mean and its variance are written in one step.
        pairs, prior = new.table.view(complex)[:, FIRST_MEAN // 2 :], prior.view(complex)
        pairs[:], pairs[: len(prior)] = prior[-1], prior
        new.drifted[:] = 0
        return new

    def copy(self) -> Self:
        return type(self)(self.blocks, self._longer_table(0), self.drifted.copy())

    def draft(self) -> Self:
        return type(self)(self.blocks, self.table, self.drifted.copy(), is_shared=True)

    def protect(self, places: Callable[[], Indices]) -> Callable[[], None]:
        if not self.is_shared:
            return lambda: None
        table, reached = self.table, places()
        if len(reached) > _MOST_NOTED * len(table):
            self.table, self.is_shared = self._longer_table(0), False
            return lambda: None
        before = table[reached]
        return lambda: table.__setitem__(reached, before)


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

    def restarted(self, means: Vector, variances: Vector) -> Self:
        shape = len(self.means), self.blocks, len(self.table)
        at = np.minimum(np.arange(len(self.table)), len(means) - 1)
        priors = np.broadcast_to(means[at], shape), np.broadcast_to(variances[at], shape)
        return self.of(self.table, *priors, self.rank)
