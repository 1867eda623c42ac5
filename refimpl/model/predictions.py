"""The formulas and validation behind each back end's `Predictive`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.gaussian import Belief, Gaussian
from refimpl.model import quadrature
from refimpl.model.arrays import (
    ABSENT,
    Array,
    Flags,
    Indices,
    Namespace,
    Node,
    Scalar,
    Seed,
    Vector,
)
from refimpl.model.checks.models import checked_glm
from refimpl.model.checks.rows import checked_rows
from refimpl.model.checks.steps import unobserved_rows
from refimpl.model.errors import InputError
from refimpl.model.families.base import Family
from refimpl.model.families.normal import Normal
from refimpl.model.inspector import Inspector, checked_tail
from refimpl.model.rows import Compressed, Rows
from refimpl.models import GLM

# Past this many classes a softmax is averaged over points: matching each in turn costs k^4.
MANY_CLASSES = 16


@dataclass(frozen=True, eq=False)
class PredictorDistribution(Node, ABC):
    """The distribution of each row's y, averaged over its Gaussian predictor by quadrature.

    Parameters
    ----------
    family
        The law of y given its predictor.
    predictor_means, predictor_variances : (rows,), or for k classes (rows, k) and (rows, k, k)
        Each row's predictor, with its offset.
    trials : (rows,), optional
        For `Binomial` rows that have their own.
    """

    family: Family
    predictor_means: Array
    predictor_variances: Array
    trials: Array | None = None

    @abstractmethod
    def mean(self) -> Array:
        """Give E[y]. For `Bernoulli` and `Categorical`, these are the probabilities.

        Returns
        -------
        (rows,) or (rows, k)
        """

    @abstractmethod
    def variance(self) -> Array:
        """Give Var[y], which holds both the noise and the doubt about the weights.

        Returns
        -------
        (rows,) or (rows, k, k)
        """

    @abstractmethod
    def log_probability(self, y: ArrayLike) -> Vector:
        """Give log p(y) for each row.

        Parameters
        ----------
        y : (rows,)
            The observations.

        Returns
        -------
        (rows,)
            It is 0 where y is NaN.

        Raises
        ------
        InputError
            If y has another length, or a value that the family cannot produce.
        """

    @abstractmethod
    def mean_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Give a central credible interval for E[y | weights].

        Parameters
        ----------
        level
            The probability inside it, between 0 and 1.

        Returns
        -------
        low, high : shaped like `mean()`
        """

    @abstractmethod
    def interval(self, level: float = 0.95) -> tuple[Vector, Vector]:
        """Give a central interval for y itself.

        Parameters
        ----------
        level
            The least probability inside it, between 0 and 1.

        Returns
        -------
        low, high : (rows,)

        Raises
        ------
        InputError
            If the family is `Categorical`, or has no `cdf`.
        """

    @abstractmethod
    def sample(self, seed: Seed, count: int = 1) -> Array:
        """Draw y for each row on its own. `sample_predictive` draws the rows jointly.

        Parameters
        ----------
        seed
            An integer, a NumPy generator in `refimpl`, or a JAX key in `accel`.
        count
            How many draws to make.

        Returns
        -------
        (count, rows)

        Raises
        ------
        InputError
            If the family has no `sample`.
        """

    @property
    def _row_family(self) -> Family:
        """The family, with each row's own trials."""
        return self.family.for_rows(self.trials)

    @property
    def _has_many_classes(self) -> bool:
        """Whether to average the softmax over points."""
        return math.prod(self.family.predictor_shape) > MANY_CLASSES

    def _take(self, rows: slice | Flags | Indices) -> Self:
        """The predictions for these rows alone."""
        means, variances = self.predictor_means[rows], self.predictor_variances[rows]
        trials = None if self.trials is None else self.trials[rows]
        return type(self)(self.family, means, variances, trials)

    def _observed(self, inspector: Inspector, y: object) -> Rows:
        """y, validated as these rows' observations."""
        size, count = math.prod(self.family.predictor_shape), len(self.predictor_means)
        y = inspector.array("y", y)
        if y.shape[:1] != (count,):
            raise InputError(f"y has shape {y.shape}, but there are {count} predictions")
        model = GLM(self.family, Gaussian(np.zeros(size), ABSENT))
        return checked_rows(inspector, model, y, None, {"trials": self.trials})

    def _nodes(self, xp: Namespace, bend: Scalar, width: Scalar) -> tuple[Array, Array]:
        """Points and weights, (nodes, rows), for a function of a that turns sharply at `bend`."""
        mean = self.predictor_means
        sd = xp.sqrt(xp.maximum(self.predictor_variances, xp.limits(mean).tiny))

        def column(table: Array) -> Array:
            return table.astype(mean.dtype)[:, None]

        fixed = column(quadrature.NORMAL_EDGES) + xp.zeros_like(mean)
        bends = xp.clip((bend + width * column(quadrature.BENDS) - mean) / sd, fixed[0], fixed[-1])
        edges = xp.sort(xp.concatenate([fixed, bends]), axis=0)
        widths = xp.diff(edges, axis=0)[:, None]
        shape = (len(widths) * len(quadrature.PANEL_NODES), len(mean))
        z = (edges[:-1, None] + widths * column(quadrature.PANEL_NODES)).reshape(shape)
        weights = (widths * column(quadrature.PANEL_WEIGHTS)).reshape(shape) * xp.exp(-z * z / 2)
        return mean + sd * z, weights / math.sqrt(2 * math.pi)

    def _tiers(self, xp: Namespace, mean: Array) -> Indices:
        """Each row's place in `CDF_ORDERS`, by its doubt beside its noise."""
        curvature = self._row_family.curvature(xp, mean + 1, self.predictor_means)
        doubt = self.predictor_variances * xp.maximum(curvature, 1)
        low, high = quadrature.CDF_DOUBTS
        return 2 - (doubt < low) - (doubt < high)

    def _cdf(self, xp: Namespace, y: Array, order: int) -> Array:
        """P(Y <= y) for each row, by Gauss-Hermite of this order, or if it is 0 by panels."""
        family = self._row_family
        inside = xp.clip(y, 0, getattr(family, "trials", None)) if family.discrete else y
        if order:
            points, weights = (
                table.astype(y.dtype)[:, None] for table in quadrature.hermite(order)
            )
            a = self.predictor_means + points * xp.sqrt(self.predictor_variances)
        else:
            bend = family.bend(xp, inside)
            curvature = xp.maximum(family.curvature(xp, inside, bend), xp.limits(y).tiny)
            a, weights = self._nodes(xp, bend, curvature**-0.5)
        below = xp.sum(weights * family.cdf(xp, inside, a), axis=0)
        return xp.where(y < 0, 0, below) if family.discrete else below

    def _bracket(
        self, xp: Namespace, mean: Array, variance: Array, tail: Scalar
    ) -> tuple[Array, Array]:
        """Values that y, of this mean and variance, passes with probability under `tail`."""
        reach = xp.sqrt(variance / tail) + 1  # Chebyshev's bound
        largest = float(xp.limits(mean).max) ** 0.45
        # Moments can overflow, and fmin and fmax pass over the NaN that results.
        low = xp.fmax(xp.floor(mean - reach), -1 if self.family.discrete else -largest)
        return low, xp.fmin(xp.ceil(mean + reach), getattr(self._row_family, "trials", largest))

    def _interval_tail(self, level: float) -> float:
        """The probability that an interval of y leaves out on each side."""
        if self.family.predictor_shape:
            raise InputError("classes have no order, so y has no interval; use mean_interval")
        return checked_tail(level)

    def _normal_interval(self, family: Normal, tail: float) -> tuple[Array, Array]:
        """The closed form for the `Normal` family."""
        mean, variance = self.predictor_means, self.predictor_variances + family.noise
        half_width = -float(ndtri(tail)) * variance**0.5
        return mean - half_width, mean + half_width

    def _between(self, xp: Namespace, low: Array, high: Array) -> Array:
        """A midpoint that finds the order of magnitude first, and is whole for counts."""
        middle = xp.sinh((xp.arcsinh(low) + xp.arcsinh(high)) / 2)
        middle = xp.where(high - low < abs(high), (low + high) / 2, middle)
        if not self.family.discrete:
            return middle
        return xp.minimum(xp.maximum(xp.floor(middle + 0.25), low + 1), high)


def prediction_rows(
    inspector: Inspector,
    family: Family,
    belief: Belief,
    inputs: object,
    options: Mapping[str, object],
    sparse: bool = False,
) -> tuple[GLM, Rows]:
    """A static model that holds `belief`, and the rows to predict."""
    for name in {"weights", "times"} & options.keys():
        raise InputError(f"a prediction takes no {name}; to look ahead in time, use forecast")
    model = checked_glm(inspector, GLM(family, belief))
    return model, unobserved_rows(inspector, model, None, inputs, options, sparse)


def sparse_predictors(model: GLM, rows: Rows) -> tuple[Array, Array]:
    """The predictors' means and variances for sparse rows, under a diagonal or grouped belief."""
    shape, blocks, belief = model.family.predictor_shape, model.integrated_size, model.prior
    means = rows.compressed @ belief.mean.reshape(*shape, -1).T
    if isinstance(belief, GroupedGaussian):
        variances = _grouped_variances(belief, rows.compressed)
    else:
        variances = rows.compressed.power(2) @ belief.variances.reshape(*shape, -1).T
    if shape:
        variances = variances[:, :, None] * np.eye(blocks, dtype=variances.dtype)
    return means + (0 if rows.offsets is None else rows.offsets), variances


def _grouped_variances(belief: GroupedGaussian, inputs: Compressed) -> Vector:
    """z'P z + S for every row, in the terms of `GroupedGaussian.project`."""
    ordinary = np.asarray(belief.ordinary)
    z = inputs @ np.vstack([np.eye(len(ordinary), dtype=ordinary.dtype), belief.couplings])
    own = inputs.power(2) @ np.pad(belief.diagonal, (len(ordinary), 0))
    return np.maximum(np.vecdot(z @ ordinary, z), 0) + own
