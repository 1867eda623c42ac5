"""The mirror of `refimpl.chain`. `accel.fast.rts` is the quicker way, while it keeps its digits."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from accel import gaussian, models
from accel.fast import kernel
from accel.linalg import dot, identity_like, mapped_root, noise_root, product, triangularised
from accel.model.arrays import JAX, Draws
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened
from refimpl.gaussian import Belief, Gaussian, Linearisation, Site
from refimpl.model.arrays import Array, Matrix, Vector, as_matrix
from refimpl.model.rows import Rows
from refimpl.models import GLM

Item = TypeVar("Item")


class Link(NamedTuple):
    """The white variable of the row before, given this row's."""

    gain: Matrix
    offset: Vector
    root: Matrix


class Chain(NamedTuple):
    """The filtered belief and the link at each row, with the rows on their first axis."""

    filtered: SquareRootGaussian
    links: Link

    def marginals(self) -> tuple[Gaussian, Array]:
        """The smoothed belief at each row, and its covariance with the next row's."""

        def step(white: Whitened, link: Link) -> tuple[Whitened, Whitened]:
            root = triangularised(jnp.hstack([product(link.gain, white.root), link.root]))
            return Whitened(product(link.gain, white.mean) + link.offset, root), white

        means, roots = self.filtered.mean, self.filtered.root
        last = Whitened(jnp.zeros_like(means[0]), identity_like(roots))
        whites = kernel.scan(step, last, self.links, reverse=True)[1]
        smoothed = dot(roots, whites.root)
        carried = dot(roots[:-1], dot(self.links.gain, whites.root)[1:])
        means = means + jnp.sum(roots * whites.mean[:, None], axis=-1)
        return Gaussian(means, dot(smoothed, smoothed.mT)), dot(carried, smoothed[1:].mT)

    def sample(self, random: Draws, count: int) -> Array:
        """Whole paths, (count, rows, d)."""

        def step(whites: Matrix, item: tuple[Link, Matrix]) -> tuple[Matrix, Matrix]:
            (gain, offset, root), noise = item
            return product(whites, gain.T) + offset + product(noise, root.T), whites

        rows, size = self.filtered.mean.shape
        noise = random.standard_normal((rows + 1, count, size))
        whites = kernel.scan(step, noise[0], (self.links, noise[1:]), reverse=True)[1]
        return (self.filtered.mean[:, None] + dot(whites, self.filtered.root.mT)).swapaxes(0, 1)


def linked(
    prior: Belief,
    items: Item,
    transition: Callable[[Belief, Item], Linearisation],
    observe: Callable[[Belief, Item], Belief],
) -> Chain:
    """The chain of a model, with one of the `items` for each row.

    `transition` is given the belief before a row. `observe` is given the joint one over z and u.
    """
    size = len(prior.mean)

    def step(
        belief: SquareRootGaussian, item: Item
    ) -> tuple[SquareRootGaussian, tuple[SquareRootGaussian, Link]]:
        slope, offset, noise = transition(belief, item)
        mean = jnp.pad(product(slope, belief.mean) + offset, (0, size))
        moved = [mapped_root(slope, belief.root), noise_root(as_matrix(JAX, noise))]
        root = jnp.block([moved, [identity_like(belief.root), jnp.zeros_like(belief.root)]])
        joint = observe(SquareRootGaussian(mean, root), item)

        root = triangularised(gaussian.covariance_root(joint))
        belief = SquareRootGaussian(joint.mean[:size], root[:size, :size])
        return belief, (belief, Link(root[size:, :size], joint.mean[size:], root[size:, size:]))

    start = SquareRootGaussian(prior.mean, gaussian.covariance_root(prior))
    return Chain(*kernel.scan(step, start, items)[1])


def absorb(model: GLM, joint: Belief, row: Rows, site: Site) -> Belief:
    """The joint belief times the site of a GLM's row."""
    size, root = len(model.prior.mean), gaussian.covariance_root(joint)
    # A root need not be square, and these rows of it are one of z alone.
    projection = models.project(model, SquareRootGaussian(joint.mean[:size], root[:size]), row)
    cross = product(root, projection.whitened.T).T
    return gaussian.absorb(joint, projection._replace(cross=cross), site, jnp.inf)


def state_of(joint: Belief) -> SquareRootGaussian:
    """The belief about z alone."""
    size = len(joint.mean) // 2
    root = triangularised(gaussian.covariance_root(joint)[:size])
    return SquareRootGaussian(joint.mean[:size], root)


def padded(slope: Matrix, size: int) -> Matrix:
    """An observation's slope on z, with the zeros that make it one on z and then u."""
    return jnp.hstack([slope[:, :size], jnp.zeros_like(slope[:, :size]), slope[:, size:]])


def shifted(path: Gaussian) -> Gaussian:
    """The belief at the row before each row. That of the first is not read."""
    return jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), path)
