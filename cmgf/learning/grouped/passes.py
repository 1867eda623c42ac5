"""One pass of EP under a grouped belief. Each class of a row has a site of its own."""

from itertools import combinations
from typing import IO

import numpy as np
from scipy import sparse

from cmgf.arrays import Indices, Matrix
from cmgf.learning.grouped.factors import Grouped, Sums
from cmgf.learning.grouped.links import Links
from cmgf.learning.passes import Pass, Step
from cmgf.learning.state import State
from refimpl import Site
from refimpl.gaussian import Predictor
from refimpl.model.rows import Rows
from refimpl.propagation import Revision

# A row's own site cannot be more than this share of what is known of its predictor. Levels that
# are nested could make it seem so, since their correlations are left out.
_MOST_OWN_SHARE = 1 - 1e-9
_PAIRS_AT_ONCE = 2**20


class GroupedPass(Pass):
    """Its sites and predictors are flat, with a row's classes side by side."""

    def __init__(self, state: State, step: Step, store: IO[bytes]) -> None:
        super().__init__(state, step, store)
        assert isinstance(step.belief, Grouped)
        self._belief, self._sums = step.belief, Sums.flat(step.belief)
        self._pairs: list[tuple[Matrix, Indices, Indices]] = []
        self._linked: sparse.csr_array | None = None

    def _flat_sites(self, count: int) -> Site:
        return Site(*np.zeros((2, count * self.state.response.blocks)))

    def _predictors(self, rows: Rows, inputs: Matrix, sites: Site) -> Predictor:
        belief = self._belief
        assert belief.own_precisions is not None
        cells = rows.inputs[:, self.state.encoder.grouped_columns].T
        self._levels, self._has_level = np.nan_to_num(cells).astype(np.int64), ~np.isnan(cells)
        precisions = sites.precision.reshape(len(rows), -1).T
        means = belief.mean @ inputs.T + (0.0 if rows.offsets is None else rows.offsets)
        self._slopes, without_row = inputs @ belief.root, np.zeros(means.shape)
        for levels, has_level in zip(self._levels, self._has_level, strict=True):
            if not has_level.any():
                continue
            couplings, own = belief.couplings.take(levels, axis=1), belief.own_precisions[:, levels]
            couplings[:, ~has_level] = 0
            self._slopes += couplings
            means += has_level * belief.level_means[:, levels]
            without_row += has_level / np.maximum(own - precisions, (1 - _MOST_OWN_SHARE) * own)
        # The row's own site ties its levels together, so it is put back on their sum.
        variances = np.vecdot(self._slopes, self._slopes) + without_row / (
            1 + precisions * without_row
        )
        variances /= np.maximum(variances * precisions / _MOST_OWN_SHARE, 1)
        return Predictor(means.T.ravel(), variances.T.ravel())

    def _multiply(self, rows: Rows, sites: Site, revision: Revision) -> None:
        pulls = sites.shift - sites.precision * revision.predictors.mean
        precisions, pulls = (each.reshape(len(rows), -1).T for each in (sites.precision, pulls))
        sums, weighted = self._sums, precisions[..., None] * self._slopes
        sums.precision[:] += self._slopes.mT @ weighted
        sums.shift[:] += (pulls[:, None] @ self._slopes)[:, 0]

        _, at = np.nonzero(self._has_level)
        levels, index = np.unique(self._levels[self._has_level], return_inverse=True)
        totals = sparse.csr_array((np.ones(len(at)), (index, at)), (len(levels), len(rows)))
        for c in range(len(precisions) if len(levels) else 0):
            sums.cross[c, levels] += totals @ weighted[c]
            sums.level_precisions[c, levels] += totals @ precisions[c]
            sums.level_shifts[c, levels] += totals @ pulls[c]

        for first, second in combinations(range(len(self._levels)), 2):
            has_both = self._has_level[first] & self._has_level[second]
            ends = self._levels[first, has_both], self._levels[second, has_both]
            self._pairs.append((precisions[:, has_both], *ends))
        waiting = sum(values.size for values, _, _ in self._pairs)
        if waiting > max(_PAIRS_AT_ONCE, 0 if self._linked is None else self._linked.nnz // 4):
            self._link()

    def _link(self) -> None:
        """Add the pairs of levels that wait to those that have been summed."""
        blocks, count = self._belief.diagonal.shape
        values, *ends = (np.concatenate(each, axis=-1) for each in zip(*self._pairs, strict=True))
        first, second = ((count * np.arange(blocks)[:, None] + end).ravel() for end in ends)
        new = sparse.csr_array((values.ravel(), (first, second)), (blocks * count,) * 2)
        self._linked, self._pairs = new if self._linked is None else self._linked + new, []

    def _product(self) -> Sums:
        if self._pairs:
            self._link()
        groups = self.state.encoder.groups
        if self._linked is None or not groups:
            return self._sums
        numbers = np.searchsorted(sorted(groups.counts), groups.columns)
        links = Links(self._linked, np.tile(numbers, self.state.response.blocks))
        return self._sums._replace(links=links)
