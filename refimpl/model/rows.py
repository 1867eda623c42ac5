"""The observations, and all else that varies from row to row."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from refimpl.model.arrays import Array, Namespace, Node
from refimpl.model.family import Family


class RowOptions(TypedDict, total=False):
    """What a GLM's rows can carry besides y and inputs: one number per row, or one for all."""

    offsets: Any  # added to the predictor
    exposure: Any  # multiplies the mean of a count
    trials: Any  # for Binomial
    weights: Any  # powers of the likelihood
    times: Any  # never decreasing; by default 0, 1, 2, ...


@dataclass(frozen=True, eq=False)
class Rows(Node):
    """Validated rows, or one of them. A missing y is NaN, and an unused field is None."""

    y: Array
    inputs: Array = None
    offsets: Array = None
    weights: Array = None
    trials: Array = None
    gaps: Array = None  # the time since the row before; 0 for the first row
    noise: Array = None  # the dynamics' covariance, when it varies by row

    @property
    def is_sparse(self) -> bool:
        """Whether the inputs are a SciPy CSR matrix."""
        return hasattr(self.inputs, "indptr")

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*[None if part is None else part[index] for part in vars(self).values()])

    def padded(self, xp: Any, length: int) -> Self:
        """These rows, then up to `length` rows in which nothing is seen and no time passes."""
        if len(self) == length:
            return self

        def pad(name: str, part: Array) -> Array:
            shape = (length - len(part), *part.shape[1:])
            return xp.concatenate([part, xp.full(shape, np.nan if name == "y" else 0, part.dtype)])

        return replace(self, **{k: pad(k, v) for k, v in vars(self).items() if v is not None})


class Site(NamedTuple):
    """What one observation says, as a Gaussian factor in its predictor a:

        exp(shift a - precision a^2 / 2)

    For k predictors the shapes are (k,) and (k, k). Sites of many rows stack along axis 0.
    """

    precision: Array
    shift: Array

    @classmethod
    def from_derivatives(cls, alpha: Array, beta: Array, shrink: Array, mean: Array) -> "Site":
        """From alpha = dlogZ/dmean, beta = -d2logZ/dmean2 and shrink = 1 - beta variance."""
        return cls(beta / shrink, (alpha + beta * mean) / shrink)

    def toward(self, other: "Site", share: Array) -> "Site":
        """This site, moved `share` of the way to `other`."""
        return Site(*(old + share * (new - old) for old, new in zip(self, other, strict=True)))


class Likelihood:
    """The factor p(y | a)^weight of one row or many, as a function of the predictor.

    Rows that say nothing are marked in `observed`, and hold harmless stand-ins so that formulas
    and their gradients stay finite.
    """

    def __init__(self, xp: Namespace, family: Family, rows: Rows) -> None:
        self.xp, self.family, self.rows = xp, family, rows
        self.weighted = rows.weights is not None
        self.observed = ~xp.isnan(rows.y)
        self.weight: Array = 1.0
        if rows.trials is not None:
            self.observed &= rows.trials > 0
            self.family = family.with_trials(xp.maximum(rows.trials, 1))
        if self.weighted:
            self.observed &= rows.weights > 0
            self.weight = xp.where(self.observed, rows.weights, 1)
        self.y = xp.where(self.observed, rows.y, 1)

    def take(self, index: Array) -> Self:
        """The likelihood of some of the rows."""
        return type(self)(self.xp, self.family, replace(self.rows, inputs=None)[index])

    def log_density(self, a: Array) -> Array:
        return self.weight * self.family.log_density(self.xp, self.y, a)

    def score(self, a: Array) -> Array:
        return self._per_row(self.weight, 1) * self.family.score(self.xp, self.y, a)

    def curvature(self, a: Array) -> Array:
        return self._per_row(self.weight, 2) * self.family.curvature(self.xp, self.y, a)

    def bend(self) -> Array:
        return self.family.bend(self.xp, self.y)

    def silenced(self, value: Array, rank: int = 0) -> Array:
        """`value`, which has `rank` predictor axes, with zero for the rows that say nothing."""
        return self.xp.where(self._per_row(self.observed, rank), value, 0)

    def silenced_site(self, site: Site) -> Site:
        """`site`, made flat for the rows that say nothing."""
        return Site(self.silenced(site.precision, 2), self.silenced(site.shift, 1))

    def _per_row(self, value: Array, rank: int) -> Array:
        if not self.family.predictor_shape or not np.ndim(value):
            return value
        return value.reshape(value.shape + (1,) * rank)
