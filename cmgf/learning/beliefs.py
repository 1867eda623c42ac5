"""Every member's belief, in the arrays that the kernel updates in place.

A belief has `blocks` sets of weights, each with the encoder's places.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cmgf.arrays import Array3, Floats, Indices, Matrix
from cmgf.kernel import layout
from cmgf.kernel.buffers import NO_MATRIX, NO_VECTOR
from cmgf.learning.blocks import Reblocking
from cmgf.learning.factors import Dense, RowsFactor
from cmgf.learning.prior import Independent
from refimpl import Belief, Gaussian, SquareRootGaussian

# Past this share of a table's rows, a copy of it is cheaper than a note of what they held.
_MOST_NOTED = 1 / 8


def positions(blocks: int, places: Indices, size: int) -> Indices:
    """Where the weights at some places are in the whole belief, block by block."""
    return (size * np.arange(blocks)[:, None] + places).ravel()


def squared_up(roots: Floats) -> Floats:
    """A square G with G G' = R R', for each wide matrix R in the last two axes."""
    return np.asarray(np.linalg.qr(roots.mT, "r")).mT


@dataclass(eq=False)
class Beliefs(ABC):
    """One belief for each member. The learner's drafts change them; see `draft`."""

    blocks: int
    form: ClassVar[str]  # which of the kernel's loops takes them
    rank: ClassVar[int] = 0
    is_joint: ClassVar[bool] = True  # whether a row's classes have a covariance between them

    @abstractmethod
    def for_kernel(self) -> layout.Beliefs:
        """The arrays, which the kernel may write."""

    @abstractmethod
    def extended(self, variances: Matrix) -> Self:
        """With more places in each block, whose weights have mean 0 and `variances` by member."""

    @abstractmethod
    def taken(self, places: Indices) -> Self:
        """The marginal beliefs about only these places of each block, in this order."""

    @abstractmethod
    def reblocked(self, change: Reblocking, prior: Independent) -> Self:
        """With more classes, at their part of a `prior` that is given as for `restarted`."""

    @abstractmethod
    def restarted(self, prior: Independent) -> Self:
        """With every member back at a prior.

        For compact beliefs, the last of the means and of the variances is that of all later places.
        """

    def copy(self) -> Self:
        """Beliefs that share no array with these."""
        return replace(self, **{name: copy(part) for name, part in vars(self).items()})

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

    def taken(self, places: Indices) -> Self:
        at = positions(self.blocks, places, self.means.shape[1] // self.blocks)
        rows = self.matrices[:, at]
        matrices = squared_up(rows) if self.is_root else rows[..., at]
        return replace(self, means=self.means[:, at].copy(), matrices=matrices.copy())

    def reblocked(self, change: Reblocking, prior: Independent) -> Self:
        identity = np.eye(prior.means.shape[1])
        loadings = np.kron(change.loadings, identity)
        untold = np.sqrt(prior.variances).reshape(-1, 1) * np.kron(change.untold, identity)
        if self.is_root:
            matrices = np.array([np.hstack([loadings @ root, untold]) for root in self.matrices])
        else:
            matrices = loadings @ self.matrices @ loadings.T + untold @ untold.T
        return type(self)(change.blocks, self.means @ loadings.T, matrices, self.is_root)

    def restarted(self, prior: Independent) -> Self:
        member = Gaussian(prior.means.ravel(), np.diag(prior.variances.ravel()))
        return self.of(self.blocks, [member] * len(self.means))

    def hollow(self) -> Self:
        """Beliefs of this form that have no member."""
        return replace(self, means=self.means[:0], matrices=self.matrices[:0])

    def first(self) -> Self:
        """The first member alone."""
        return replace(self, means=self.means[:1], matrices=self.matrices[:1])

    def factor(self, member: int, prior: Independent, chi_square: float = 0.0) -> RowsFactor:
        """What the rows have told a member that began at this prior."""
        return RowsFactor.within(self.members[member], prior, chi_square)

    def holding(self, members: Sequence[SquareRootGaussian], as_roots: bool) -> Self:
        """These members in place of ours: as covariances, which are quicker, unless `as_roots`."""
        if as_roots:
            return self.of(self.blocks, members)
        return self.of(self.blocks, [Gaussian(each.mean, each.covariance) for each in members])

    def widened(self, factor: float) -> Self:
        """The beliefs with their standard deviations multiplied by `factor`."""
        return replace(self, matrices=self.matrices * (factor if self.is_root else factor**2))


def undoing(table: Matrix, reached: Indices) -> Callable[[], None] | None:
    """What puts these rows of a table back as they are, unless a copy of it would be cheaper."""
    if len(reached) > _MOST_NOTED * len(table):
        return None
    before = table[reached]
    return lambda: table.__setitem__(reached, before)
