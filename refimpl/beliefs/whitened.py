"""A belief in the coordinates that make another one white, as the batch fits hold theirs.

The weights are w = base.mean + base.root u, for some base belief. The base is then N(0, I) in u
whatever the units of the columns, even if it fixes some weights, and so nothing cancels.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.model.arrays import Array, Matrix, Namespace, Vector

Base = TypeVar("Base", SquareRootGaussian, "Whitened")


class Whitened(NamedTuple):
    """N(mean, root root') over u, of shapes (d,) and (d, d). `root` is triangular."""

    mean: Vector
    root: Matrix

    @classmethod
    def standard(cls, size: int) -> "Whitened":
        """N(0, I), which is the base itself."""
        return cls(np.zeros(size), np.eye(size))

    def over(self, base: Base) -> Base:
        """The same belief, over the variables that `base` describes."""
        return type(base)(base.mean + base.root @ self.mean, base.root @ self.root)

    def log_volume(self, xp: Namespace) -> Array:
        """log N(mean; 0, I) - log N(mean; mean, root root'): the prior's part in an evidence."""
        return xp.sum(xp.log(self.root.diagonal())) - self.mean @ self.mean / 2
