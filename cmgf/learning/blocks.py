"""How the blocks of weights before a new class are related to those after it."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Flags, Floats, Indices, Matrix, Vector
from cmgf.responses.labels import Labels
from refimpl.model.rows import Rows


class Reblocking(NamedTuple):
    """Each new block has the weights of its entry in `sources`, times its entry in `factors`.

    A new class has a factor of 0. The log odds of two classes are the difference of their two new
    blocks, which have the factors -1/2 and 1/2.
    """

    sources: Indices
    factors: Vector

    @classmethod
    def between(cls, old: Labels, new: Labels) -> Self:
        """The change from two or more labels to more."""
        sources, factors = np.zeros(len(new.known), np.int64), np.zeros(len(new.known))
        codes = old.codes_in(new)
        if len(codes) == 2:
            factors[codes] = -0.5, 0.5
        else:
            sources[codes], factors[codes] = np.arange(len(codes)), 1
        return cls(sources, factors)

    @property
    def blocks(self) -> int:
        return len(self.sources)

    @property
    def is_new(self) -> Flags:
        return self.factors == 0

    @property
    def loadings(self) -> Matrix:
        """(new blocks, old blocks), which takes old predictors to new ones."""
        return self.factors[:, None] * np.eye(self.sources.max() + 1)[self.sources]

    @property
    def contrasts(self) -> Matrix:
        """(new blocks, old blocks), whose transpose takes new predictors to old ones."""
        return np.sign(self.loadings)

    @property
    def untold(self) -> Matrix:
        """An orthonormal basis, (new blocks, the rest), of what the old blocks leave open."""
        basis = np.eye(self.blocks)[:, self.is_new]
        if self.sources.any():
            return basis
        return np.column_stack([basis, ~self.is_new / np.sqrt(2)])

    def means(self, old: Floats) -> Floats:
        """The new blocks' means, from an array whose last axes are (blocks, places)."""
        return old[..., self.sources, :] * self.factors[:, None]

    def spreads(self, old: Floats, fresh: Floats | float) -> Floats:
        """The same for independent blocks' variances, with `fresh` for those of a new class."""
        return np.where(self.is_new[:, None], fresh, old[..., self.sources, :])


def relabelled(rows: Rows, codes: Indices) -> Rows:
    """The rows once each label's code has become its entry in `codes`."""
    return replace(rows, y=codes[rows.y.astype(np.int64)].astype(float))
