"""The formulas and validation behind each back end's `Predictive`."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Array, Namespace, Node
from refimpl.model.checks import checked_rows
from refimpl.model.errors import InputError
from refimpl.model.family import Family
from refimpl.model.gaussians import Belief, Gaussian
from refimpl.model.inspector import Inspector, checked_tail
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.single import unobserved_rows
from refimpl.model.specs import GLM

# Past this many classes a softmax is averaged over points: matching each in turn costs k^4.
MANY_CLASSES = 16


@dataclass(frozen=True, eq=False)
class PredictorDistribution(Node):
    """A family, and a Gaussian over each row's predictor, offsets included."""

    family: Family
    predictor_means: Array
    predictor_variances: Array
    trials: Array = None

    @property
    def row_family(self) -> Family:
        """The family, with each row's own trials."""
        return self.family.for_rows(self.trials)

    @property
    def has_many_classes(self) -> bool:
        """Whether to average the softmax over points."""
        return math.prod(self.family.predictor_shape) > MANY_CLASSES

    def take(self, rows: Any) -> Self:
        """The predictions for these rows alone."""
        family, *arrays = vars(self).values()
        return type(self)(family, *(x if x is None else x[rows] for x in arrays))

    def observed(self, inspector: Inspector, y: Any) -> Rows:
        """y, validated as these rows' observations."""
        size, count = math.prod(self.family.predictor_shape), len(self.predictor_means)
        y = inspector.array("y", y)
        if y.shape[:1] != (count,):
            raise InputError(f"y has shape {y.shape}, but there are {count} predictions")
        model = GLM(self.family, Gaussian(np.zeros(size), None))
        return checked_rows(inspector, model, y, None, {"trials": self.trials})

    def nodes(self, xp: Namespace, bend: Array, width: Array) -> tuple[Array, Array]:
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

    def tiers(self, xp: Namespace, mean: Array) -> Array:
        """Each row's place in `CDF_ORDERS`, by its doubt beside its noise."""
        curvature = self.row_family.curvature(xp, mean + 1, self.predictor_means)
        doubt = self.predictor_variances * xp.maximum(curvature, 1)
        return sum(1 - (doubt < limit) for limit in quadrature.CDF_DOUBTS)

    def cdf(self, xp: Namespace, y: Array, order: int) -> Array:
        """P(Y <= y) for each row, by Gauss-Hermite of this order, or if it is 0 by panels."""
        family = self.row_family
        inside = xp.clip(y, 0, getattr(family, "trials", None)) if family.discrete else y
        if order:
            points, weights = (
                table.astype(y.dtype)[:, None] for table in quadrature.hermite(order)
            )
            a = self.predictor_means + points * xp.sqrt(self.predictor_variances)
        else:
            bend = family.bend(xp, inside)
            curvature = xp.maximum(family.curvature(xp, inside, bend), xp.limits(y).tiny)
            a, weights = self.nodes(xp, bend, curvature**-0.5)
        below = xp.sum(weights * family.cdf(xp, inside, a), axis=0)
        return xp.where(y < 0, 0, below) if family.discrete else below

    def bracket(
        self, xp: Namespace, mean: Array, variance: Array, tail: Array
    ) -> tuple[Array, Array]:
        """Values that y, of this mean and variance, passes with probability under `tail`."""
        reach = xp.sqrt(variance / tail) + 1  # Chebyshev's bound
        largest = float(xp.limits(mean).max) ** 0.45
        # Moments can overflow, and fmin and fmax pass over the NaN that results.
        low = xp.fmax(xp.floor(mean - reach), -1 if self.family.discrete else -largest)
        return low, xp.fmin(xp.ceil(mean + reach), getattr(self.row_family, "trials", largest))

    def interval_tail(self, level: float) -> float:
        """The probability that an interval of y leaves out on each side."""
        if self.family.predictor_shape:
            raise InputError("classes have no order, so y has no interval; use mean_interval")
        return checked_tail(level)

    def normal_interval(self, tail: float) -> tuple[Array, Array]:
        """The closed form for the `Normal` family."""
        moments: Any = self.family.marginal_moments(
            NUMPY, self.predictor_means, self.predictor_variances
        )
        mean, variance = moments
        half_width = -float(ndtri(tail)) * variance**0.5
        return mean - half_width, mean + half_width

    def between(self, xp: Namespace, low: Array, high: Array) -> Array:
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
    inputs: Any,
    options: RowOptions,
    sparse: bool = False,
) -> tuple[GLM, Rows]:
    """A static model that holds `belief`, and the rows to predict."""
    for name in {"weights", "times"} & options.keys():
        raise InputError(f"a prediction takes no {name}; to look ahead in time, use forecast")
    model = GLM(family, belief).checked(inspector)
    return model, unobserved_rows(inspector, model, None, inputs, options, sparse)


def sparse_predictors(model: GLM, rows: Rows) -> tuple[Array, Array]:
    """The predictors' means and variances for sparse rows, under the model's diagonal belief."""
    shape, blocks, belief = model.family.predictor_shape, model.integrated_size, model.prior
    means = rows.inputs @ belief.mean.reshape(*shape, -1).T
    variances = rows.inputs.power(2) @ belief.variances.reshape(*shape, -1).T
    if shape:
        variances = variances[:, :, None] * np.eye(blocks, dtype=variances.dtype)
    return means + (0 if rows.offsets is None else rows.offsets), variances
