"""How far to step, in an iteration that revises every row at once and so can overshoot."""

import math
from typing import NamedTuple

from refimpl.gaussian import Belief, Gaussian, Site
from refimpl.model.arrays import Array, Flags, Matrix, Namespace, Scalar, Vector, as_matrix
from refimpl.model.constants import SETTLED_MOVE

_LEAST_SHARE = 0.1
# Above this share, a whole step undoes under half of the last, and the swings die out unaided.
_NEARLY_WHOLE = 2 / 3
# A short step finds little change, and so asks for a whole one. Granted at once, that would start
# the same swing again, for ever.
_MOST_GROWTH = 1.5


def toward(old: Site, new: Site, share: Scalar) -> Site:
    """The site that lies the `share` of the way from `old` to `new`."""
    precision = old.precision + share * (new.precision - old.precision)
    return Site(precision, old.shift + share * (new.shift - old.shift))


def move_of(xp: Namespace, precision: Matrix, shift: Vector) -> Vector:
    """A factor on N(0, I) as one vector, whose length is about the deviations that it moves it by.

    For a small factor, half the squared length is the KL divergence of the product from N(0, I).
    """
    return xp.concatenate([shift, precision.ravel() / math.sqrt(2)])


class Damping(NamedTuple):
    """The share of each site's revision that a sweep of EP takes, by the secant method.

    Suppose that one sweep's undamped move is r times the last one's. A share of 1 / (1 - r) would
    have landed on the fixed point. So the share falls when the sweeps swing hard to and fro
    (r < -1/2), and not when they go on in one direction, as they do while the weights of separable
    rows grow.
    """

    share: Array  # for the next sweep
    last_share: Array
    last_move: Vector  # as it would have been undamped, and shortened to a length under 1
    distance: Array  # its full length

    @classmethod
    def none(cls, xp: Namespace, identity: Matrix) -> "Damping":
        """Whole steps, before the first sweep over weights that have this identity matrix."""
        one = xp.ones((), identity.dtype)
        return cls(one, one, xp.zeros(identity.size + len(identity), one.dtype), one * math.inf)

    def after(self, xp: Namespace, precision: Matrix, shift: Vector) -> "Damping":
        """The damping after a sweep that multiplied the belief by this factor."""
        move = move_of(xp, precision, shift) / self.share
        distance = xp.sqrt(xp.sum(move**2))
        move = move / (1 + distance)  # past a deviation, a move is far from linear in the error
        turn = self.last_move - move
        progress = xp.sum(turn * self.last_move)
        secant = self.last_share * progress / xp.where(progress > 0, xp.sum(turn**2), 1)
        share = xp.where((progress > 0) & (secant <= _NEARLY_WHOLE), secant, 1)
        share = xp.clip(share, _LEAST_SHARE, _MOST_GROWTH * self.share)
        return Damping(share, self.share, move, distance)


def next_damping(xp: Namespace, damping: Scalar, residual: Scalar, previous: Scalar) -> Array:
    """An iterated smoother's share: halved when its residual grows, restored slowly as it falls."""
    # Below 1e-9 the residual is rounding, which grows and falls at random.
    return xp.where(residual > previous + 1e-9, damping / 2, xp.minimum(1.2 * damping, 1))


def has_settled(xp: Namespace, squared_moves: Array) -> Flags:
    """Whether an iterated smoother has converged, by how far its means moved, in variances."""
    return xp.all(squared_moves <= SETTLED_MOVE**2)


def widened(xp: Namespace, about: Belief, prior_variances: Vector) -> Gaussian:
    """A posterior to linearise about, with just enough variance for sigma points to find a slope.

    An observation with no noise leaves none, though the prior that the slope is for has some.
    """
    share = float(xp.limits(about.mean).eps) ** 0.75
    least = share * xp.minimum(prior_variances, 1 + about.mean**2)
    return Gaussian(about.mean, about.covariance + as_matrix(xp, least))
