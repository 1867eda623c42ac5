"""A family with its observations: the factor that each row puts on its predictor."""

from typing import Self

from refimpl.model.arrays import NUMPY, Array, Flags, Matrix, Namespace, Scalar, Vector, as_array
from refimpl.model.families.base import Family
from refimpl.model.rows import Rows


class Likelihood:
    """The factor p(y | a)^weight of one row or of many, as a function of the predictor a.

    Parameters
    ----------
    family
        The law of y given a.
    y, weights, trials : () or (rows,)
        The observations, with their options if they have any; see `RowOptions`.
    xp
        The array namespace to compute in.

    Attributes
    ----------
    observed : () or (rows,)
        Whether each row says anything. Those that do not hold a harmless y, so that formulas and
        their gradients stay finite, and `masked` clears what was computed for them.
    """

    def __init__(
        self,
        family: Family,
        y: Scalar,
        weights: Array | None = None,
        trials: Array | None = None,
        xp: Namespace = NUMPY,
    ) -> None:
        self.xp, self.family, self.given = xp, family, (y, weights, trials)
        self.is_weighted = weights is not None
        self.observed = ~xp.isnan(y)
        self.weight: Scalar = 1.0
        if trials is not None:
            self.observed &= trials > 0
            self.family = family.for_rows(xp.maximum(trials, 1))
        if weights is not None:
            self.observed &= weights > 0
            self.weight = xp.where(self.observed, weights, 1)
        # A continuous y, such as a share, may never be 1, but it can always be its own mean.
        harmless = 1 if family.discrete else family.mean(xp, xp.zeros_like(y))
        self.y = xp.where(self.observed, y, harmless)

    @classmethod
    def of(cls, xp: Namespace, family: Family, rows: Rows) -> Self:
        """The likelihood of validated rows."""
        return cls(family, rows.y, rows.weights, rows.trials, xp)

    def take(self, index: Flags) -> Self:
        """Choose some of the rows.

        Parameters
        ----------
        index : (rows,) booleans

        Returns
        -------
        Likelihood
        """
        y, weights, trials = self.given
        options = (None if option is None else option[index] for option in (weights, trials))
        return type(self)(self.family, as_array(y)[index], next(options), next(options), self.xp)

    def log_density(self, a: Array) -> Array:
        """Give weight x log p(y | a).

        Parameters
        ----------
        a : shaped like y, with a last axis (k,) for k classes
            The predictors. With one a row, a first axis may run over many values of each.

        Returns
        -------
        one number for each row and value
        """
        return self.weight * self.family.log_density(self.xp, self.y, a)

    def total(self, a: Array) -> Array:
        """Sum `log_density` over the rows that are observed.

        Parameters
        ----------
        a
            As for `log_density`.

        Returns
        -------
        ()
        """
        return self.xp.sum(self.masked(self.log_density(a)))

    def score(self, a: Array) -> Array:
        """Give the derivative of `log_density`.

        Parameters
        ----------
        a
            As for `log_density`.

        Returns
        -------
        shaped like a
        """
        return self._per_row(self.weight, 1) * self.family.score(self.xp, self.y, a)

    def curvature(self, a: Array) -> Array:
        """Give minus the second derivative of `log_density`.

        Parameters
        ----------
        a
            As for `log_density`.

        Returns
        -------
        shaped like a, with a further axis (k,) for k classes
        """
        return self._per_row(self.weight, 2) * self.family.curvature(self.xp, self.y, a)

    def bend(self) -> Array:
        """Give roughly the predictor that y points to.

        Returns
        -------
        shaped like y
        """
        return self.family.bend(self.xp, self.y)

    def covariance(self, a: Vector) -> Matrix:
        """Give Cov[y | a] for one row, divided by its weight.

        Parameters
        ----------
        a : (k,)
            The row's predictors, where k is 1 unless the family is `Categorical`.

        Returns
        -------
        (k, k)
        """
        return self.family.variance(self.xp, a).reshape(len(a), len(a)) / self.weight

    def jacobian(self, a: Vector) -> Matrix:
        """Give d E[y | a] / da for one row.

        Parameters
        ----------
        a
            As for `covariance`.

        Returns
        -------
        (k, k)
        """
        return self.family.mean_slope(self.xp, a).reshape(len(a), len(a))

    def masked(self, value: Array, rank: int = 0) -> Array:
        """Put zeros in the rows that say nothing.

        Parameters
        ----------
        value : shaped like y, then for k classes `rank` axes (k,)
        rank
            0 for a log density, 1 for a score and 2 for a curvature.

        Returns
        -------
        shaped like value
        """
        return self.xp.where(self._per_row(self.observed, rank), value, 0)

    def _per_row(self, value: Scalar | Flags, rank: int) -> Scalar | Flags:
        if not self.family.predictor_shape or isinstance(value, float) or not value.ndim:
            return value
        return value.reshape(value.shape + (1,) * rank)
