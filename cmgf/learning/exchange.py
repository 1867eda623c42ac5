"""Gives some rows the prior, and the noise, that suit them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Flags, Floats
from cmgf.features.encoder import Roles
from cmgf.learning.collinear import vast_variances, with_vast
from cmgf.learning.factors import Product, RowsFactor
from cmgf.learning.grouped.factors import GroupedFactor
from cmgf.learning.prior import NOISE_FLOOR, Independent, Prior
from cmgf.learning.state import State

ROUNDS = 2  # steps of the prior, at each tuning
_NOISE_ROUNDS = 4
_SETTLED = 1e-5


class Spread(NamedTuple):
    """The total weight of a Normal y's rows, and its size about the prior's level."""

    weight: float
    size: float


@dataclass(frozen=True, eq=False)
class Exchange:
    """A prior to give some rows, whose factor is that under this `noise`.

    `drifted` is the variance that each weight has gained since it had that prior. Weights that are
    `muted` have no say in it, as if no row had reached them.
    """

    rows: RowsFactor | GroupedFactor
    prior: Prior
    roles: Roles
    noise: float
    drifted: Floats | float = 0.0
    muted: Flags | bool = False

    @property
    def law(self) -> Independent:
        """What is known of the weights without the rows."""
        return self.prior.of(self.roles).widened(self.drifted)

    @cached_property
    def product(self) -> Product:
        """The posterior under this prior."""
        return self.rows.times(self.law)

    def tuned(self, rounds: int, spread: Spread | None = None, noise_rounds: int = 0) -> Self:
        """The exchange after so many steps of the prior, or fewer if it settles.

        The noise moves too if the `spread` of a Normal y is given, and then takes `noise_rounds`
        steps alone.
        """
        exchange, vast = self, np.zeros(len(self.roles.kinds))
        if rounds and self.prior.medians is not None:
            shares, unit = self.product.shares, self.prior.unit
            vast = vast_variances(self.rows, self.law, shares, self.roles, unit)
        if vast.any():
            exchange = replace(self, prior=with_vast(self.prior, self.roles, vast))
        for number in range(rounds):
            before, product = exchange.prior, exchange.product
            shares = np.where((vast > 0) | self.muted, 1, product.shares)
            prior = before.refitted(self.roles, product.white_means, shares, self.drifted)
            if vast.any():
                prior = with_vast(prior, self.roles, vast)
            exchange = replace(exchange, prior=prior)._with_noise(product, spread)
            if number >= ROUNDS and prior.distance(before) < _SETTLED:
                break
        for _ in range(noise_rounds if spread else 0):
            exchange = exchange._with_noise(exchange.product, spread)
        return exchange

    def _with_noise(self, product: Product, spread: Spread | None) -> Self:
        """The noise is the squared residuals over the rows that the weights have not used up."""
        if spread is None:
            return self
        freedom = max(spread.weight - np.maximum(1 - product.shares, 0).sum(), 0)
        noise = _noise(self.noise * product.misfit, freedom, spread.size)
        return replace(self, rows=self.rows.raised(self.noise / noise), noise=noise)


def retuned(
    state: State,
    factor: RowsFactor | GroupedFactor,
    rounds: int,
    noise_rounds: int,
    muted: Flags | bool = False,
) -> Exchange:
    """The prior for static rows' `factor`, and a Normal's noise, after some rounds of tuning."""
    spread = None
    if state.response.is_gaussian and (size := state.target_unit()):
        factor, spread = factor.cleaned(), Spread(state.target.total[0], size)
    if not state.options.is_automatic:
        rounds, noise_rounds = 0, noise_rounds + min(rounds, ROUNDS)
    exchange = Exchange(
        factor, state.centred_prior(), state.roles(), float(state.noises[0]), muted=muted
    )
    return exchange.tuned(rounds, spread, noise_rounds)


def lone_levels(state: State) -> Flags | bool:
    """By place, the grouped levels of a classifier that have had one row.

    One label says next to nothing of how much levels vary. But a surprising one has a site that,
    unless it is revised, goes on rising far past where the likelihood has levelled off.
    """
    if not (state.encoder.groups and state.response.labels):
        return False
    is_lone = state.frequencies() < 1.5
    is_lone[: state.encoder.size] = False
    return is_lone


def noise_rounds_of(state: State) -> int:
    """The steps that a Normal's noise takes alone at a tuning. With many levels each is costly."""
    return 1 if state.encoder.groups else _NOISE_ROUNDS


def _noise(residual_squares: float, freedom: float, size: float) -> float:
    # The size of y stands in for the noise until a few rows are left over to measure it.
    doubt = np.exp(-freedom / 2)
    noise = (residual_squares + doubt * size**2) / (freedom + doubt)
    return float(max(noise, NOISE_FLOOR * size**2))
