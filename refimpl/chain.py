"""The backward pass: the posterior over whole paths, as a Markov chain that runs back in time.

The Rauch-Tung-Striebel smoother inverts each predicted covariance, which explodes if that is nearly
singular, and loses its digits if the prior is vague. So this one works on white variables. With the
filtered belief N(m, S S') at a row, its state is z = m + S u, where u ~ N(0, I). Carrying u through
the next row's drift and update, beside z, gives u in terms of that row's own white variable:

    u = gain u' + offset + root N(0, I)

No gain can exceed 1 and nothing is inverted, so rounding does not grow along the chain.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened
from refimpl.gaussian import Belief, Linearisation
from refimpl.linalg import mapped_root, noise_root, triangularised
from refimpl.model.arrays import NUMPY, Array, Matrix, Vector, as_matrix


class Link(NamedTuple):
    """A row's white variable, given the next row's."""

    gain: Matrix
    offset: Vector
    root: Matrix


class Chain(NamedTuple):
    """The filtered belief at each row, and a link for each row but the last."""

    filtered: list[SquareRootGaussian]
    links: list[Link]

    def marginals(self) -> list[SquareRootGaussian]:
        """The smoothed belief at each row."""
        return list(map(Whitened.over, self._whites(), self.filtered))

    def cross_covariances(self) -> Array:
        """Cov[z[t], z[t + 1]] given all the rows, (rows - 1, d, d)."""
        crosses = [
            before.root @ link.gain @ white.root @ (after.root @ white.root).T
            for before, link, after, white in zip(
                self.filtered, self.links, self.filtered[1:], self._whites()[1:], strict=False
            )
        ]
        return np.reshape(crosses, (-1, *self.filtered[0].root.shape))

    def sample(self, random: np.random.Generator, count: int) -> Array:
        """Whole paths, (count, rows, d)."""
        whites = [random.standard_normal((count, len(self.filtered[0].mean)))]
        for gain, offset, root in reversed(self.links):
            scatter = random.standard_normal(whites[0].shape) @ root.T
            whites.append(whites[-1] @ gain.T + offset + scatter)
        pairs = zip(self.filtered, whites[::-1], strict=True)
        return np.stack([belief.mean + u @ belief.root.T for belief, u in pairs], axis=1)

    def _whites(self) -> list[Whitened]:
        """The law of each row's u, given all the rows."""
        path = [Whitened.standard(len(self.filtered[0].mean))]
        for gain, offset, root in reversed(self.links):
            later = path[-1]
            root = triangularised(np.hstack([gain @ later.root, root]))
            path.append(Whitened(gain @ later.mean + offset, root))
        return path[::-1]


def linked(
    prior: Belief,
    transitions: Sequence[Linearisation],
    observe: Callable[[int, Belief], Belief],
) -> Chain:
    """The chain of a linear model, with one transition into each row.

    `observe(row, joint)` applies a row's observation to a belief over z and then u, 2 d entries.
    """
    belief, size = SquareRootGaussian.of(prior), len(prior.mean)
    filtered, links = [], []
    for row, (slope, offset, noise) in enumerate(transitions):
        mean = np.append(np.dot(slope, belief.mean) + offset, np.zeros(size))
        moved = [mapped_root(slope, belief.root), noise_root(as_matrix(NUMPY, noise))]
        root = np.block([moved, [np.eye(size), np.zeros((size, size))]])
        joint = observe(row, SquareRootGaussian(mean, root))

        root = triangularised(joint.covariance_root())
        belief = SquareRootGaussian(joint.mean[:size], root[:size, :size])
        filtered.append(belief)
        links.append(Link(root[size:, :size], joint.mean[size:], root[size:, size:]))
    return Chain(filtered, links[1:])


def padded(slope: Array, size: int) -> Array:
    """An observation's slope on z, with the zeros that make it one on z and then u."""
    return np.insert(slope, [size] * size, 0, axis=-1)
