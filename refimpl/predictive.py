"""The posterior predictive distribution of a GLM's rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtri

from refimpl.beliefs.compact import Compact
from refimpl.design import Design
from refimpl.gaussian import Belief
from refimpl.linalg import cholesky
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Array, Seed
from refimpl.model.families.base import Family
from refimpl.model.families.binary import Bernoulli, Successes
from refimpl.model.families.categorical import log_odds
from refimpl.model.families.normal import Normal
from refimpl.model.inspector import Inspector, checked_tail, whole_number
from refimpl.model.likelihood import Likelihood
from refimpl.model.predictions import PredictorDistribution, prediction_rows, sparse_predictors
from refimpl.model.rows import Inputs, RowOptions
from refimpl.tilted.matching import match_moments


@dataclass(frozen=True, eq=False)
class Predictive(PredictorDistribution):
    __doc__ = PredictorDistribution.__doc__

    def mean(self) -> Array:
        family = self._row_family
        if self._has_many_classes:
            weights = quadrature.general_rule(family.predictor_shape[0]).weights
            averages = [weights @ family.mean(NUMPY, a) for a in self._class_points()]
            return np.reshape(averages, self.predictor_means.shape)
        if family.predictor_shape:
            labels = range(family.predictor_shape[0])
            log_odds = np.stack([self._log_probability(family, y) for y in labels], axis=-1)
            return family.mean(NUMPY, log_odds)
        if isinstance(family, Successes):
            return family.trials * np.exp(self._log_probability(Bernoulli(family.link), 1))
        return self._moments()[0]

    def variance(self) -> Array:
        if self.family.predictor_shape:
            return self.family.variance(NUMPY, np.log(np.maximum(self.mean(), 1e-300)))
        return self._moments()[1]

    def log_probability(self, y: ArrayLike) -> Array:
        likelihood = Likelihood.of(NUMPY, self.family, self._observed(Inspector(), y))
        return match_moments(likelihood, self.predictor_means, self.predictor_variances)[1]

    def mean_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        z = ndtri(checked_tail(level))
        if self.family.predictor_shape:
            centre, sd = self._class_log_odds()
            return expit(centre + z * sd), expit(centre - z * sd)
        centre, sd = self.predictor_means, np.sqrt(self.predictor_variances)
        family = self._row_family
        return family.mean(NUMPY, centre + z * sd), family.mean(NUMPY, centre - z * sd)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        tail = self._interval_tail(level)
        if isinstance(self.family, Normal):
            return self._normal_interval(self.family, tail)
        ends = np.empty((2, len(self.predictor_means)))
        with np.errstate(invalid="ignore", over="ignore"):  # a vague rate has no finite moments
            tiers = self._tiers(NUMPY, self.mean())
            for tier, order in enumerate(quadrature.CDF_ORDERS):
                rows = tiers == tier
                part = self._take(rows)
                bracket = part._bracket(NUMPY, *part._moments(), tail)
                ends[:, rows] = [part._quantile(p, order, *bracket) for p in (tail, 1 - tail)]
        return ends[0], ends[1]

    def sample(self, seed: Seed, count: int = 1) -> Array:
        random = np.random.default_rng(seed)
        noise = random.standard_normal(
            (whole_number("count", count, 1), *self.predictor_means.shape)
        )
        if self.family.predictor_shape:
            scatter = np.einsum("nkj,snj->snk", self._roots(), noise)
        else:
            scatter = np.sqrt(self.predictor_variances) * noise
        return self._row_family.sample(NUMPY, random, self.predictor_means + scatter)

    def _log_probability(self, family: Family, label: int) -> Array:
        likelihood = Likelihood(family, np.full(len(self.predictor_means), float(label)))
        return match_moments(likelihood, self.predictor_means, self.predictor_variances)[1]

    def _moments(self) -> tuple[Array, Array]:
        family = self._row_family
        closed = family.marginal_moments(NUMPY, self.predictor_means, self.predictor_variances)
        if closed is not None:
            return closed
        a, weights = self._nodes(NUMPY, 0.0, 1.0)
        means = family.mean(NUMPY, a)
        mean = np.sum(weights * means, axis=0)
        return mean, np.sum(weights * (family.variance(NUMPY, a) + (means - mean) ** 2), axis=0)

    def _quantile(self, probability: float, order: int, low: Array, high: Array) -> Array:
        """The least y with P(Y <= y) >= probability, by bisection of asinh(y)."""
        for _ in range(quadrature.QUANTILE_BISECTIONS):
            middle = self._between(NUMPY, low, high)
            if np.all((middle <= low) | (middle >= high)):
                break
            above = self._cdf(NUMPY, middle, order) >= probability
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return high

    def _class_log_odds(self) -> tuple[Array, Array]:
        """The mean and deviation of each class's log odds against the rest, taken as normal."""
        classes = self.predictor_means.shape[1]
        weights = quadrature.general_rule(classes).weights
        centres, sds = np.empty((2, *self.predictor_means.shape))
        for row, a in enumerate(self._class_points()):
            odds = log_odds(NUMPY, a)
            centres[row] = weights @ odds
            sds[row] = np.sqrt(weights @ (odds - centres[row]) ** 2)
        return centres, sds

    def _class_points(self) -> Iterator[Array]:
        """Each row's predictors at the points of the general rule."""
        units = quadrature.general_rule(self.predictor_means.shape[1]).points
        for mean, covariance in zip(self.predictor_means, self.predictor_variances, strict=True):
            yield mean + units @ cholesky(covariance).T

    def _roots(self) -> Array:
        roots = [cholesky(covariance) for covariance in self.predictor_variances]
        return np.reshape(roots, self.predictor_variances.shape)


def posterior_predictive(
    family: Family, belief: Belief, inputs: Inputs, **options: Unpack[RowOptions]
) -> Predictive:
    """Predict y at some rows, averaging over the weights: p(y) = E[p(y | x'w)].

    Parameters
    ----------
    family
        The law of y given its predictor.
    belief
        The law of the weights, such as a result's `posterior`.
    inputs : (rows, p)
        An array or a SciPy sparse array.
    **options : () or (rows,)
        `offsets`, `exposure` and `trials`; see `RowOptions`.

    Returns
    -------
    Predictive

    Raises
    ------
    InputError
        If an argument is not valid.
    """
    model, rows = prediction_rows(Inspector(), family, belief, inputs, options, sparse=True)
    belief = model.prior
    if rows.is_sparse:
        means, variances = sparse_predictors(model, rows)
    elif isinstance(belief, Compact):
        predictors = [belief.project(model.design(row.x), row.offset) for row in rows]
        means = np.array([predictor.mean for predictor in predictors])
        variances = np.array([predictor.variance for predictor in predictors])
    else:
        design = Design(rows, family.predictor_shape)
        means = design.predictors(belief.mean)
        variances = design.variances(belief.covariance_root())
    return Predictive(model.family, means, variances, rows.trials)


def sample_predictive(
    family: Family,
    belief: Belief,
    inputs: Inputs,
    *,
    seed: Seed,
    count: int = 1,
    **options: Unpack[RowOptions],
) -> tuple[Array, Array]:
    """Draw the weights, and then y at every row given each draw.

    Parameters
    ----------
    family, belief, inputs, **options
        As for `posterior_predictive`.
    seed : int or numpy.random.Generator
    count
        How many draws of the weights to make.

    Returns
    -------
    means : (count, rows), or for k classes (count, rows, k)
        E[y | weights].
    y : (count, rows)

    Raises
    ------
    InputError
        If an argument is not valid, or the family has no `sample`.
    """
    model, rows = prediction_rows(Inspector(), family, belief, inputs, options)
    design, random = Design(rows, family.predictor_shape), np.random.default_rng(seed)
    draws = model.prior.sample(random, whole_number("count", count, 1))
    a = np.array([design.predictors(weights) for weights in draws])
    family = model.family.for_rows(rows.trials)
    return family.mean(NUMPY, a), family.sample(NUMPY, random, a)
