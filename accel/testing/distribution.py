"""The distribution of y that a family's `log_density` defines, found by summing it over a grid.

Nothing here reads the family's `mean`, `variance`, `cdf` or `sample`, so it can judge them. It also
supplies observations for a family that cannot draw its own.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from refimpl import Family
from refimpl.model.arrays import NUMPY, Array, Flags, Vector

_NEGLIGIBLE = 60.0  # a fall in the log density, from its peak
_COUNTS = (2**8, 2**14, 2**20)  # how far a sum over whole numbers goes, at each attempt
_GRIDS = (2**11, 2**11, 2**15)  # the points of each grid; the next covers only what mattered
# A grid stops e^-23 short of a bound, where rounding would blur y, and otherwise goes out to e^50.
_NEAR, _FAR = 23.0, 50.0
_PROBES = np.concatenate([-np.logspace(6, -6, 121), [0], np.logspace(-6, 6, 121)])


class Support(NamedTuple):
    """The values of y from `low` to `high`, either of which may be infinite."""

    low: float
    high: float
    discrete: bool

    def __str__(self) -> str:
        if self.discrete:
            return f"the whole numbers y from {self.low:g} to {self.high:g}"
        return f"{self.low:g} < y < {self.high:g}"


class Table(NamedTuple):
    """Rising values of y and their probabilities, which sum to 1. Unscaled, they had `total`."""

    y: Vector
    probabilities: Vector
    total: float
    discrete: bool

    def moments(self) -> tuple[float, float]:
        """The mean and the variance of y."""
        mean = float(self.probabilities @ self.y)
        return mean, float(self.probabilities @ (self.y - mean) ** 2)

    def cdf(self, y: Array) -> Array:
        """P(Y <= y), for values that can occur."""
        below = np.cumsum(self.probabilities)
        if not self.discrete:
            below -= self.probabilities / 2  # a point stands in the middle of its cell
        return np.interp(y, self.y, below)

    def quantile(self, level: Array) -> Array:
        """The least y at which the probability reaches each level, which is below 1."""
        return self.y[np.searchsorted(np.cumsum(self.probabilities), level)]


class Distribution:
    """The law of y under a family with one predictor."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self._tables: dict[float, Table] = {}

    @cached_property
    def support(self) -> Support:
        """Where y can occur.

        A formula for y > 0 is often finite for other y too. So if the density has no finite total
        over the values that the family accepts, its support is taken to be the usual part of them.
        """
        accepted = self._accepted()
        positive = accepted._replace(low=max(accepted.low, 0))
        for support in (accepted, positive, positive._replace(high=min(accepted.high, 1))):
            if all(np.isfinite(self.tabulate(a, support).total) for a in (-1.0, 1.0)):
                return support
        return accepted

    def at(self, a: float) -> Table:
        """The law of y given one predictor."""
        if a not in self._tables:
            self._tables[a] = self.tabulate(a, self.support)
        return self._tables[a]

    def tabulate(self, a: float, support: Support) -> Table:
        """The same, over a support of the caller's choosing."""
        with np.errstate(all="ignore"):
            y, masses = (self._sum if support.discrete else self._integrate)(a, support)
            total = float(masses.sum())
            return Table(y, masses / total, total, support.discrete)

    def _sum(self, a: float, support: Support) -> tuple[Vector, Vector]:
        for count in _COUNTS:
            y = np.arange(min(count, support.high + 1), dtype=float)
            logs = self._log_density(y, a)
            if y[-1] == support.high or logs[-1] < logs.max() - _NEGLIGIBLE:
                return y, np.exp(logs)
        return y, np.full_like(y, np.inf)

    def _integrate(self, a: float, support: Support) -> tuple[Vector, Vector]:
        """The trapezoid rule in a variable t whose range is the whole line."""
        start = -_NEAR if np.isfinite(support[:2]).any() else -_FAR
        stop = _NEAR if np.isfinite(support[:2]).all() else _FAR
        for count in _GRIDS:
            t = np.linspace(start, stop, count)
            y, slope = _stretched(t, support)
            logs = self._log_density(y, a) + np.log(slope)
            matters = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE)
            start, stop = t[max(matters[0] - 1, 0)], t[min(matters[-1] + 1, count - 1)]
        masses = np.exp(logs) * (t[1] - t[0])
        masses[0] += _beyond(masses[::-1])
        masses[-1] += _beyond(masses)
        order = np.argsort(y, kind="stable")
        return y[order], masses[order]

    def _log_density(self, y: Vector, a: float) -> Vector:
        logs = self.family.log_density(NUMPY, y, np.full_like(y, a))
        return np.where(self._accepts(y) & ~np.isnan(logs), logs, -np.inf)

    def _accepts(self, y: Array) -> Flags:
        with np.errstate(all="ignore"):
            return np.broadcast_to(self.family.supports(NUMPY, y), y.shape)

    def _accepted(self) -> Support:
        """The range of y that the filter would take."""
        if self.family.discrete:
            return Support(0.0, np.inf, discrete=True)
        inside = np.flatnonzero(self._accepts(_PROBES))
        first, last = (inside[0], inside[-1]) if len(inside) else (0, len(_PROBES) - 1)
        low = self._edge(*_PROBES[[first, first - 1]]) if first > 0 else -np.inf
        high = self._edge(*_PROBES[[last, last + 1]]) if last < len(_PROBES) - 1 else np.inf
        return Support(low, high, discrete=False)

    def _edge(self, inside: float, outside: float) -> float:
        """The bound between a y that is accepted and one that is not, by bisection."""
        for _ in range(60):
            middle = (inside + outside) / 2
            if self._accepts(np.array([middle]))[0]:
                inside = middle
            else:
                outside = middle
        return round(float(inside), 14) + 0.0  # adding 0.0 clears the sign of a zero


def _stretched(t: Vector, support: Support) -> tuple[Vector, Vector]:
    """y(t), which crowds toward each bound of the support, and |dy / dt|."""
    low, high, _ = support
    if np.isfinite(low) and np.isfinite(high):
        return low + (high - low) * expit(t), (high - low) * expit(t) * expit(-t)
    if np.isfinite(low):
        return low + np.exp(t), np.exp(t)
    if np.isfinite(high):
        return high - np.exp(t), np.exp(t)
    return np.sinh(t), np.cosh(t)


def _beyond(masses: Vector) -> float:
    """The mass past the end of a grid. A power of y falls there as a geometric series in t."""
    if masses[-1] <= np.finfo(float).eps * masses.max():
        return 0.0
    span = len(masses) // 32
    ratio = (masses[-1] / masses[-1 - span]) ** (1 / span)
    return masses[-1] * ratio / (1 - ratio) if ratio < 1 else np.inf
