"""Every member's grouped belief, in the arrays that `kernel.grouped` updates in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.arrays import Array3, Array4, Indices, Matrix, Vector
from cmgf.kernel import layout
from cmgf.kernel.layout import FIRST_EFFECT, FIRST_SEEN, LAST_SEEN, SHARED
from cmgf.learning.beliefs import Beliefs, undoing
from cmgf.learning.blocks import Reblocking
from cmgf.learning.grouped.factors import LEAST_VARIANCE, Grouped, GroupedFactor
from cmgf.learning.prior import Independent
from refimpl.linalg import cholesky

_SPARE = 0.25  # the room that a table leaves for new levels


@dataclass(eq=False)
class GroupedBeliefs(Beliefs):
    """`means` is (members, blocks, places), and `matrices` has a covariance for each such block.

    If `is_coupled`, the first member stays still, and has square roots and couplings. The table is
    the first `levels` rows of `store`. A draft `is_shared` with its original, and adds its new
    levels in the room that the original does not read.
    """

    means: Array3
    matrices: Array4
    store: Matrix
    levels: int
    is_coupled: bool
    elapsed: Vector  # (1,)
    is_shared: bool = False
    form, is_joint = "grouped", False

    @classmethod
    def of(
        cls, members: Sequence[Grouped], history: Matrix, is_coupled: bool, elapsed: float
    ) -> Self:
        """From the members, and the table's columns before `FIRST_EFFECT`."""
        blocks, levels, size = members[0].couplings.shape
        store = np.empty((levels, FIRST_EFFECT + blocks * (2 * len(members) + is_coupled * size)))
        means = np.array([member.mean for member in members])
        matrices = np.array([member.root @ member.root.mT for member in members])
        new = cls(blocks, means, matrices, store, levels, is_coupled, np.array([elapsed]))
        store[:, :FIRST_EFFECT] = history
        for m, member in enumerate(members):
            effects = new._effects
            effects[..., 2 * m] = member.level_means
            if m or not is_coupled:
                effects[..., 2 * m + 1] = member.variances[:, size:]
                continue
            slopes = member.couplings @ np.linalg.inv(member.root)
            effects[..., 0] -= np.vecdot(slopes, member.mean[:, None])
            effects[..., 1], effects[..., 2 * len(members) :] = member.diagonal, slopes
            if member.own_precisions is not None:
                # A class and its school are each in doubt, but their sum is not.
                effects[..., 1] = 1 / member.own_precisions
                shared = (member.diagonal - effects[..., 1]).mean(axis=0)
                store[:, SHARED] = np.where(shared > 0, shared, store[:, SHARED])
            matrices[0] = member.root
        return new

    @property
    def table(self) -> Matrix:
        return self.store[: self.levels]

    @property
    def _effects(self) -> Array3:
        """A view of each block's part of the table, (blocks, levels, ...)."""
        width = (self.store.shape[1] - FIRST_EFFECT) // self.blocks
        return self.table[:, FIRST_EFFECT:].reshape(self.levels, self.blocks, width).swapaxes(0, 1)

    def member(self, m: int) -> Grouped:
        """One of the beliefs, with each level as it was at its last row."""
        effects, mean = self._effects, self.means[m]
        offsets, diagonal = effects[..., 2 * m], effects[..., 2 * m + 1].copy()
        if m or not self.is_coupled:
            floor = LEAST_VARIANCE * np.eye(mean.shape[1])
            root = np.array([cholesky(each) for each in self.matrices[m] + floor])
            couplings = np.zeros((*diagonal.shape, mean.shape[1]))
            return Grouped(mean, root, offsets.copy(), couplings, diagonal)
        slopes, root = effects[..., 2 * len(self.means) :], self.matrices[0]
        level_means = offsets + np.vecdot(slopes, mean[:, None])
        return Grouped(mean, root, level_means, slopes @ root, diagonal)

    def lifetimes(self) -> Vector:
        """The time from each level's first row to its last."""
        return np.nan_to_num(self.table[:, LAST_SEEN] - self.table[:, FIRST_SEEN])

    def hollow(self) -> Self:
        """Beliefs of this form that have no member and no level."""
        return replace(self, means=self.means[:0], matrices=self.matrices[:0], store=self.store[:0])

    def first(self) -> Self:
        """The first member alone, as one that stays still."""
        return self.of([self.member(0)], self.table[:, :FIRST_EFFECT], True, self.elapsed[0])

    def factor(self, member: int, prior: Independent, chi_square: float = 0.0) -> GroupedFactor:
        """What the rows have told a member that began at this prior."""
        return GroupedFactor.within(self.member(member), prior, chi_square)

    def holding(self, members: Sequence[Grouped], as_roots: bool = True) -> Self:
        """These members in place of ours. Which has square roots is not the caller's to say."""
        return self.of(members, self.table[:, :FIRST_EFFECT], self.is_coupled, self.elapsed[0])

    def for_kernel(self) -> layout.Beliefs:
        members, blocks, size = self.means.shape
        matrices = self.matrices.reshape(members * blocks, size, size)
        return layout.Beliefs(self.means.reshape(members, -1), matrices, self.table, self.elapsed)

    def extended(self, variances: Matrix) -> Self:
        old, new = self.means.shape[2], variances.shape[1]
        matrices = np.pad(self.matrices, [(0, 0), (0, 0), (0, new), (0, new)])
        diagonals = np.maximum(variances, LEAST_VARIANCE)
        diagonals[: self.is_coupled] **= 0.5
        places = np.arange(old, old + new)
        matrices[..., places, places] = diagonals[:, None]
        wider = replace(
            self, means=np.pad(self.means, [(0, 0), (0, 0), (0, new)]), matrices=matrices
        )
        if self.is_coupled:
            wider.store = np.zeros((self.levels, self.store.shape[1] + self.blocks * new))
            wider.table[:, :FIRST_EFFECT] = self.table[:, :FIRST_EFFECT]
            wider._effects[..., :-new], wider.is_shared = self._effects, False
        return wider

    def with_levels(self, variances: Vector) -> Self:
        """With more levels, whose effects have mean 0 and these variances."""
        new = replace(self, levels=self.levels + len(variances))
        if new.levels > len(self.store):
            new.store = np.empty((int((1 + _SPARE) * new.levels), self.store.shape[1]))
            new.store[: self.levels], new.is_shared = self.table, False
        added = new.table[self.levels :]
        added[:], added[:, :FIRST_EFFECT] = 0, unseen_levels(1)
        stop = 2 * len(self.means)
        new._effects[:, self.levels :, 1:stop:2] = np.maximum(variances, LEAST_VARIANCE)[:, None]
        return new

    def taken(self, places: Indices) -> Self:
        """The places are of the ordinary weights, and then of the levels that follow them."""
        size = self.means.shape[2]
        staying, levels = places[places < size], places[places >= size]
        table = self.table[levels - size]
        if np.array_equal(staying, np.arange(size)):
            return replace(self.draft(), store=table, levels=len(table), is_shared=False)
        members = [regrouped(self.member(m), staying, levels) for m in range(len(self.means))]
        return self.of(members, table[:, :FIRST_EFFECT], self.is_coupled, self.elapsed[0])

    def reblocked(self, change: Reblocking, prior: Independent) -> Self:
        new = self.restarted(prior)
        new.table[:, :FIRST_EFFECT], new.elapsed = self.table[:, :FIRST_EFFECT], self.elapsed.copy()
        old, new.means[:] = np.flatnonzero(~change.is_new), change.means(self.means)
        new.matrices[:, old] = self.matrices[:, change.sources[old]]
        new._effects[old] = self._effects[change.sources[old]]
        new._effects[..., : 2 * len(self.means) : 2] *= change.factors[:, None, None]
        return new

    def restarted(self, prior: Independent) -> Self:
        members = [Grouped.of(prior, self.means.shape[2])] * len(self.means)
        return self.of(members, unseen_levels(self.levels), self.is_coupled, 0.0)

    def widened(self, factor: float) -> Self:
        """The beliefs with their standard deviations multiplied by `factor`."""
        new = self.copy()
        new.matrices[: self.is_coupled] *= factor
        new.matrices[self.is_coupled :] *= factor**2
        new._effects[..., 1 : 2 * len(self.means) : 2] *= factor**2
        return new

    def copy(self) -> Self:
        return replace(self.draft(), store=self.table.copy(), is_shared=False)

    def draft(self) -> Self:
        means, matrices, elapsed = self.means.copy(), self.matrices.copy(), self.elapsed.copy()
        return replace(self, means=means, matrices=matrices, elapsed=elapsed, is_shared=True)

    def protect(self, places: Callable[[], Indices]) -> Callable[[], None]:
        if not self.is_shared:
            return lambda: None
        if undo := undoing(self.table, places()):
            return undo
        self.store, self.is_shared = self.store.copy(), False
        return lambda: None


def unseen_levels(count: int) -> Matrix:
    """A table's columns before `FIRST_EFFECT`, for levels that have had no row."""
    history = np.zeros((count, FIRST_EFFECT))
    history[:, [FIRST_SEEN, LAST_SEEN]] = np.nan
    return history


def regrouped(belief: Grouped, staying: Indices, levels: Indices) -> Grouped:
    """The belief with only some of its weights as the ordinary ones, and the rest as levels."""
    blocks, size = belief.mean.shape
    axes, upper = np.linalg.qr(belief.root[:, staying].mT, "complete")
    # In these axes the staying weights depend on the first variables alone.
    slopes = np.concatenate([belief.root, belief.couplings], axis=1)[:, levels] @ axes
    couplings, rest = np.split(slopes, [len(staying)], axis=-1)
    own = np.hstack([np.zeros((blocks, size)), belief.diagonal])[:, levels]
    root, means = upper[:, : len(staying)].mT, belief.means
    return Grouped(
        means[:, staying], root, means[:, levels], couplings, own + np.vecdot(rest, rest)
    )
