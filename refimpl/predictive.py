"""The posterior predictive distribution of a GLM's rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from scipy.special import expit, ndtri

from refimpl import beliefs, glm, sites
from refimpl.design import Design
from refimpl.linalg import cholesky
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.binary import Bernoulli, Successes
from refimpl.model.categorical import log_odds
from refimpl.model.compact import Compact
from refimpl.model.family import Family
from refimpl.model.gaussians import Belief
from refimpl.model.inspector import Inspector, checked_tail, whole_number
from refimpl.model.normal import Normal
from refimpl.model.predictions import PredictorDistribution, prediction_rows, sparse_predictors
from refimpl.model.rows import Likelihood, RowOptions, Rows


@dataclass(frozen=True, eq=False)
class Predictive(PredictorDistribution):
    """The distribution of each row's y, averaged over its Gaussian predictor by quadrature."""

    def mean(self) -> Array:
        """E[y]. For `Bernoulli` and `Categorical`, these are the probabilities."""
        family = self.row_family
        if self.has_many_classes:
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
        """Var[y], which holds both the noise and the doubt about the weights."""
        if self.family.predictor_shape:
            return self.family.variance(NUMPY, np.log(np.maximum(self.mean(), 1e-300)))
        return self._moments()[1]

    def log_probability(self, y: Any) -> Array:
        """log p(y) for each row; 0 where y is NaN."""
        likelihood = Likelihood(NUMPY, self.family, self.observed(Inspector(), y))
        return sites.match_moments(likelihood, self.predictor_means, self.predictor_variances)[1]

    def mean_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """A central credible interval for E[y | weights]."""
        z = ndtri(checked_tail(level))
        if self.family.predictor_shape:
            centre, sd = self._class_log_odds()
            return expit(centre + z * sd), expit(centre - z * sd)
        centre, sd, family = (
            self.predictor_means,
            np.sqrt(self.predictor_variances),
            self.row_family,
        )
        return family.mean(NUMPY, centre + z * sd), family.mean(NUMPY, centre - z * sd)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """A central interval that holds y itself with probability `level` or more."""
        tail = self.interval_tail(level)
        if isinstance(self.family, Normal):
            return self.normal_interval(tail)
        ends = np.empty((2, len(self.predictor_means)))
        with np.errstate(invalid="ignore", over="ignore"):  # a vague rate has no finite moments
            tiers = self.tiers(NUMPY, self.mean())
            for tier, order in enumerate(quadrature.CDF_ORDERS):
                rows = tiers == tier
                part = self.take(rows)
                bracket = part.bracket(NUMPY, *part._moments(), tail)
                ends[:, rows] = [part._quantile(p, order, *bracket) for p in (tail, 1 - tail)]
        return ends[0], ends[1]

    def sample(self, seed: Any, count: int = 1) -> Array:
        """Draws of y, (count, rows), each row on its own. `sample_predictive` draws jointly."""
        random = np.random.default_rng(seed)
        noise = random.standard_normal(
            (whole_number("count", count, 1), *self.predictor_means.shape)
        )
        if self.family.predictor_shape:
            scatter = np.einsum("nkj,snj->snk", self._roots(), noise)
        else:
            scatter = np.sqrt(self.predictor_variances) * noise
        return self.row_family.sample(NUMPY, random, self.predictor_means + scatter)

    def _log_probability(self, family: Family, label: int) -> Array:
        likelihood = Likelihood(
            NUMPY, family, Rows(np.full(len(self.predictor_means), 1.0 * label))
        )
        return sites.match_moments(likelihood, self.predictor_means, self.predictor_variances)[1]

    def _moments(self) -> tuple[Array, Array]:
        family = self.row_family
        closed = family.marginal_moments(NUMPY, self.predictor_means, self.predictor_variances)
        if closed is not None:
            return closed
        a, weights = self.nodes(NUMPY, 0.0, 1.0)
        means = family.mean(NUMPY, a)
        mean = np.sum(weights * means, axis=0)
        return mean, np.sum(weights * (family.variance(NUMPY, a) + (means - mean) ** 2), axis=0)

    def _quantile(self, probability: float, order: int, low: Array, high: Array) -> Array:
        """The least y with P(Y <= y) >= probability, by bisection of asinh(y)."""
        for _ in range(quadrature.QUANTILE_BISECTIONS):
            middle = self.between(NUMPY, low, high)
            if np.all((middle <= low) | (middle >= high)):
                break
            above = self.cdf(NUMPY, middle, order) >= probability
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
    family: Family, belief: Belief, inputs: Any, **options: Unpack[RowOptions]
) -> Predictive:
    """The distribution of y at each row of `inputs`, when the weights follow `belief`."""
    model, rows = prediction_rows(Inspector(), family, belief, inputs, options, sparse=True)
    if rows.is_sparse:
        return Predictive(model.family, *sparse_predictors(model, rows), rows.trials)
    if isinstance(model.prior, Compact):
        views = [glm.project(model, model.prior, rows[t])[1:3] for t in range(len(rows))]
        means, variances = (np.array([view[part] for view in views]) for part in range(2))
        return Predictive(model.family, means, variances, rows.trials)
    design, root = Design(rows, family.predictor_shape), beliefs.square_root(model.prior).root
    means = design.times(model.prior.mean) + design.offsets
    return Predictive(model.family, means, design.variances(root), rows.trials)


def sample_predictive(
    family: Family,
    belief: Belief,
    inputs: Any,
    *,
    seed: Any,
    count: int = 1,
    **options: Unpack[RowOptions],
) -> tuple[Array, Array]:
    """E[y | w] and a draw of y at every row, for each of `count` draws of the weights w."""
    model, rows = prediction_rows(Inspector(), family, belief, inputs, options)
    design, random = Design(rows, family.predictor_shape), np.random.default_rng(seed)
    draws = glm.operations(model.prior).sample(model.prior, random, whole_number("count", count, 1))
    a = np.array([design.times(weights) for weights in draws]) + design.offsets
    family = model.family.for_rows(rows.trials)
    return family.mean(NUMPY, a), family.sample(NUMPY, random, a)
