"""How fast each member's weights move."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Array3, Matrix, Vector
from cmgf.features.encoder import Encoder
from cmgf.kernel.buffers import NO_MATRIX
from cmgf.learning.options import INTERCEPT, Options
from refimpl import InputError
from refimpl.model.rates import INTERCEPT_RATES, RATES


class Rates(NamedTuple):
    """Variances per unit of time, for weights on standardised columns.

    A member's weights gain `members` times that of their column, and its intercept gains
    `intercepts` besides.
    """

    members: Vector
    intercepts: Vector
    columns: dict[str, float] | None = None  # by name, if they differ; the others then stay still

    @classmethod
    def of(cls, options: Options, pace: float) -> Self:
        """A bank's rates are for each row, so they are multiplied by the `pace` of the rows."""
        drift = options.drift
        if isinstance(drift, dict):
            named = {name: rate for name, rate in drift.items() if name != INTERCEPT}
            return cls(
                np.array([float(bool(named))]), np.array([drift.get(INTERCEPT, 0.0)]), named or None
            )
        if drift == "auto":
            members = np.append(RATES, np.zeros(len(INTERCEPT_RATES)))
            return cls(pace * members, pace * np.append(np.zeros(len(RATES)), INTERCEPT_RATES))
        return cls(np.array([drift], float), np.zeros(1))

    def of_columns(self, encoder: Encoder) -> Vector:
        """What each column's weights gain, as a multiple of `members`."""
        if self.columns is None:
            return np.ones(encoder.width)
        return np.array(
            [self.columns.get(encoder.column_name(j), 0.0) for j in range(encoder.width)]
        )

    def of_places(self, encoder: Encoder) -> Vector:
        """The same for each place of a dense block."""
        if self.columns is None:
            return np.ones(encoder.size)
        by_column, by_place = self.of_columns(encoder), np.zeros(encoder.size)
        for term in (encoder.numbers, encoder.missing, encoder.present):
            by_place[term.places] = by_column[term.columns]
        for column, levels in encoder.levels.items():
            by_place[levels.places] = by_column[column]
        return by_place


def check_named_rates(options: Options, encoder: Encoder) -> None:
    """Refuse rates for what the model lacks."""
    if not isinstance(options.drift, dict):
        return
    named = options.drift.keys() - ({INTERCEPT} if options.fit_intercept else set())
    if named and encoder.is_compact:
        raise InputError(
            "a diagonal or low-rank model takes one drift for all its weights, or one for "
            f"{INTERCEPT!r} alone, but drift has one for {min(named)!r}"
        )
    if named and (unknown := named - set(map(encoder.column_name, range(encoder.width)))):
        raise InputError(f"drift has a rate for {min(unknown)!r}, but the model has no such column")


@dataclass(frozen=True, eq=False)
class Drift:
    """In a unit of time, member m's weights gain the covariance rates[m] root' root.

    A `root` of one row is a diagonal. With none, a compact belief's is the identity. The intercept
    gains intercept_rates[m] besides, and a level of a grouped column gains rates[m] times that
    column's entry in `level_rates`.
    """

    rates: Vector
    intercept_rates: Vector
    root: Matrix = field(default_factory=lambda: NO_MATRIX)
    level_rates: Vector | float = 0.0
    elapsed: float = 0.0  # the time since the first row

    @classmethod
    def none(cls) -> Self:
        """That of one member which stays still."""
        return cls(np.zeros(1), np.zeros(1))

    def covariances(self) -> Array3:
        """What each member's dense block gains, (members, places, places), or its diagonal."""
        if not len(self.root):
            return np.zeros((0, 0, 0))
        shared = self.root**2 if len(self.root) == 1 else self.root.T @ self.root
        covariances = self.rates[:, None, None] * shared
        covariances[:, 0, 0] += self.intercept_rates
        return covariances

    def roots(self) -> Array3:
        """A square root G of each of the `covariances`, with G G' for the covariance."""
        root = np.diag(self.root[0]) if len(self.root) == 1 else self.root.T
        roots = np.sqrt(self.rates)[:, None, None] * root
        # The first column of the root moves the intercept alone.
        roots[:, 0, 0] = np.sqrt(roots[:, 0, 0] ** 2 + self.intercept_rates)
        return np.ascontiguousarray(roots)
