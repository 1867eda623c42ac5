"""From each arm's Gaussian score to a choice, and to the probability of that choice."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr

from cmgf.arrays import Floats, Vector
from refimpl import InputError

Arm = str | int  # an arm's name

POLICIES = ("thompson", "ucb")
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_REACH = 9  # standard deviations, past which a Gaussian has under 1e-18 of its mass
_PANELS = np.arange(-2 * _REACH, 2 * _REACH + 1)


class Policy(NamedTuple):
    """`exploration` multiplies every standard deviation."""

    name: str
    exploration: float

    @classmethod
    def checked(cls, name: object, exploration: object) -> Self:
        if not isinstance(name, str) or name not in POLICIES:
            raise InputError(f"policy must be one of {POLICIES}, not {name!r}")
        if not isinstance(exploration, Real) or not 0 <= float(exploration) < 1e6:
            raise InputError(f"exploration must be from 0 up to 1e6, not {exploration!r}")
        return cls(name, float(exploration))

    def choices(self, means: Floats, sds: Floats, draws: Floats) -> NDArray[np.intp]:
        """The chosen arms, given standard normal `draws`. The arms are on the last axis."""
        if self.name == "thompson":
            return (means + self._spreads(means, sds) * draws).argmax(-1)
        return np.lexsort((draws, self._bounds(means, sds)))[..., -1]

    def probabilities(self, means: Vector, sds: Vector) -> Vector:
        """How likely `choices` is to pick each arm, for one context."""
        if self.name == "thompson":
            return chances_of_greatest(means, self._spreads(means, sds))
        bounds = self._bounds(means, sds)
        leaders = bounds == bounds.max()
        return leaders / leaders.sum()

    def _bounds(self, means: Floats, sds: Floats) -> Floats:
        # With a fixed multiple of its sd, an arm that began unluckily might never be tried again.
        logs = np.log(sds + 1e-200)
        neglect = logs - np.minimum.reduce(logs, axis=-1, keepdims=True)
        return means + self.exploration * sds * np.sqrt(np.maximum(1, 2 * neglect))

    def _spreads(self, means: Floats, sds: Floats) -> Floats:
        # A draw must survive being added to its mean, or the first of tied arms would always win.
        return self.exploration * sds + (1e-10 * abs(means) + 1e-200)


def chances_of_greatest(means: Vector, sds: Vector) -> Vector:
    """P(k) = integral of N(t; mean_k, sd_k^2) prod_{j != k} Phi((t - mean_j) / sd_j) dt.

    A well-known arm is a sharp step beside a doubtful one, so each arm brings panels of about its
    own sd. Their widths are powers of two, so arms share them and the cost is linear in the arms.
    """
    means = means - means.max()
    if len(means) == 2:
        return ndtr((means - means[::-1]) / np.hypot(*sds))
    widths = np.exp2(np.floor(np.log2(sds)))
    edges = widths[:, None] * (np.round(means / widths)[:, None] + _PANELS)
    edges = np.unique(np.maximum(edges, np.max(means - _REACH * sds)))
    halves = np.diff(edges)[:, None] / 2
    z = ((edges[:-1, None] + halves * (1 + _POINTS)).reshape(-1, 1) - means) / sds
    z = np.clip(z, -30, 30)
    below = log_ndtr(z)
    densities = np.exp(below.sum(axis=1, keepdims=True) - below - z * z / 2) * (z < 30)
    chances = (halves * _WEIGHTS).ravel() @ densities / sds
    return chances / chances.sum()


@dataclass(slots=True, eq=False)
class Decision:
    """One choice of an arm, as `Bandit.decide` and `Bandit.decide_one` return it.

    Attributes
    ----------
    id : int
        The number by which to reward or forget the decision.
    arm : str or int
        The chosen arm.
    means, sds : ndarray of shape (arms,)
        The mean and standard deviation of each arm's score (its linear predictor) when the choice
        was made, in the order of `Bandit.arms`.
    probability : float
        The probability that the chosen arm had of being chosen.
    probabilities : dict
        That probability for every arm.
    """

    id: int
    arm: Arm
    means: Vector
    sds: Vector
    _arms: tuple[Arm, ...]
    _policy: Policy

    @property
    def probabilities(self) -> dict[Arm, float]:
        """A dict from each arm to its probability of being chosen when the choice was made."""
        chances = self._policy.probabilities(self.means, self.sds)
        return dict(zip(self._arms, chances.tolist(), strict=True))

    @property
    def probability(self) -> float:
        """The probability that the chosen arm had, as a float. It is never 0."""
        return self.probabilities[self.arm] or 1e-18

    def __repr__(self) -> str:
        return f"Decision(id={self.id}, arm={self.arm!r}, probability={self.probability:.4g})"
