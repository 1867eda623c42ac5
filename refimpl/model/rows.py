"""The observations, all else that varies from row to row, and their likelihood."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, repeat
from types import ModuleType
from typing import NamedTuple, Protocol, Self, TypeAlias, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refimpl.model.arrays import (
    ABSENT,
    NUMPY,
    Array,
    Flags,
    Indices,
    Matrix,
    Namespace,
    Node,
    Scalar,
    Vector,
    as_array,
)
from refimpl.model.families.base import Family


class Compressed(Protocol):
    """A SciPy sparse array in CSR form."""

    data: Vector
    indices: NDArray[np.int32]
    indptr: NDArray[np.int32]
    shape: tuple[int, int]

    def toarray(self) -> Matrix: ...

    def power(self, exponent: int) -> Self: ...

    def __matmul__(self, other: Array) -> Array: ...


Inputs: TypeAlias = ArrayLike | Compressed | None


class RowOptions(TypedDict, total=False):
    """What a GLM's rows can carry besides y and inputs.

    Parameters
    ----------
    offsets : (), (rows,) or for k classes (rows, k)
        Added to the predictor.
    exposure : () or (rows,)
        Multiplies the mean of a count. It is above zero.
    trials : () or (rows,)
        For `Binomial`, each row's own number of tries.
    weights : () or (rows,)
        Powers of the likelihood, 0 or more.
    times : (rows,)
        When each row was seen, in the dynamics' unit. They never decrease, and by default are
        0, 1, 2, ...
    """

    offsets: ArrayLike | None
    exposure: ArrayLike | None
    trials: ArrayLike | None
    weights: ArrayLike | None
    times: ArrayLike | None


class Row(NamedTuple):
    """One row, as the reference filter takes it.

    Parameters
    ----------
    y : () or (m,)
        The observation. NaN is missing.
    x : (p,)
        The inputs.
    offset, weight, trials
        See `RowOptions`. The log of an exposure is part of the offset.
    elapsed
        The time since the row before.
    noise : (d, d), optional
        The dynamics' covariance, if it differs from row to row.
    number
        The row's place among the rows, from 0.
    """

    y: Array
    x: Array
    offset: Scalar = 0.0
    weight: Array | None = None
    trials: Array | None = None
    elapsed: float = 0.0
    noise: Matrix | None = None
    number: int = 0


@dataclass(frozen=True, eq=False)
class Rows(Node):
    """Validated rows, as the fields of `Row` with a first axis. An unused field is None."""

    y: Array
    inputs: Array = ABSENT
    offsets: Array | None = None
    weights: Array | None = None
    trials: Array | None = None
    gaps: Array = ABSENT  # the time since the row before; 0 for the first row
    noise: Array | None = None

    @property
    def is_sparse(self) -> bool:
        """Whether the inputs are a SciPy CSR matrix."""
        return hasattr(self.inputs, "indptr")

    @property
    def compressed(self) -> Compressed:
        """The inputs, if they are."""
        return cast(Compressed, self.inputs)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int | slice | Indices | Flags) -> Self:
        fields = {name: part[index] for name, part in vars(self).items() if part is not None}
        return type(self)(**fields)

    def __iter__(self) -> Iterator[Row]:
        """Each row in turn. Sparse inputs are made dense, one row at a time."""
        columns: list[Iterable] = []
        for name, part in vars(self).items():
            unused = 0.0 if name in ("offsets", "gaps") else None
            columns.append(repeat(unused) if part is None else part)
        if self.is_sparse:
            columns[1] = (row.toarray().ravel() for row in columns[1])
        return map(Row, *columns, count())

    def without_inputs(self) -> Self:
        """The rows' y and options alone."""
        return replace(self, inputs=ABSENT)

    def padded(self, xp: ModuleType, length: int) -> Self:
        """These rows, then up to `length` rows in which nothing is seen and no time passes."""
        if len(self) == length:
            return self

        def pad(name: str, part: Array) -> Array:
            shape = (length - len(part), *part.shape[1:])
            return xp.concatenate([part, xp.full(shape, np.nan if name == "y" else 0, part.dtype)])

        return replace(self, **{k: pad(k, v) for k, v in vars(self).items() if v is not None})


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
