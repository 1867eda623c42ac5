"""The mirror of `refimpl.predictive`."""

from dataclasses import dataclass
from functools import partial
from typing import Unpack

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from accel import gaussian, methods, models
from accel.beliefs.square_root import square_root_of
from accel.design import Design
from accel.fast import kernel
from accel.linalg import cholesky, dot
from accel.model import checks
from accel.model.arrays import JAX, Draws, Key, as_key
from accel.model.calls import public_call
from refimpl.beliefs.compact import Compact
from refimpl.gaussian import Belief, Predictor
from refimpl.model import quadrature
from refimpl.model.arrays import Array, Flags, Seed
from refimpl.model.families.base import Family
from refimpl.model.families.binary import Bernoulli, Successes
from refimpl.model.families.categorical import log_odds
from refimpl.model.families.normal import Normal
from refimpl.model.inspector import checked_tail, whole_number
from refimpl.model.predictions import PredictorDistribution, prediction_rows, sparse_predictors
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import GLM

_Bracket = tuple[Array, Array, int]  # low, high, and the bisections so far


@dataclass(frozen=True, eq=False)
class Predictive(PredictorDistribution):
    __doc__ = PredictorDistribution.__doc__

    @public_call
    def mean(self) -> Array:
        return self._mean()

    @jax.jit
    def _mean(self) -> Array:
        family = self._row_family
        if self._has_many_classes:
            return lax.map(
                partial(_class_average, family), (self.predictor_means, self.predictor_variances)
            )
        if family.predictor_shape:
            labels = jnp.arange(family.predictor_shape[0])
            return family.mean(JAX, lax.map(partial(self._log_probability, family), labels).T)
        if isinstance(family, Successes):
            return family.trials * jnp.exp(self._log_probability(Bernoulli(family.link), 1))
        return self._moments()[0]

    @public_call
    def variance(self) -> Array:
        return self._variance()

    @jax.jit
    def _variance(self) -> Array:
        if self.family.predictor_shape:
            return self.family.variance(JAX, jnp.log(self.mean()))
        return self._moments()[1]

    @public_call
    def log_probability(self, y: ArrayLike) -> Array:
        inspector = checks.JaxInspector(self.predictor_means)
        rows = self._observed(inspector, y)
        return checks.spoiled(inspector.status, self._log_probabilities(self.family, rows))

    @public_call
    def mean_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        return self._mean_interval(checked_tail(level))

    @public_call
    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        tail = self._interval_tail(level)
        if isinstance(self.family, Normal):
            return self._normal_interval(self.family, tail)
        return self._interval(tail)

    @public_call
    def sample(self, seed: Seed, count: int = 1) -> Array:
        return self._sample(as_key(seed), whole_number("count", count, 1))

    @partial(jax.jit, static_argnames="count")
    def _sample(self, key: Key, count: int) -> Array:
        random = Draws(key, self.predictor_means.dtype)
        noise = random.standard_normal((count, *self.predictor_means.shape))
        if self.family.predictor_shape:
            scatter = jnp.sum(jax.vmap(cholesky)(self.predictor_variances) * noise[:, :, None], -1)
        else:
            scatter = jnp.sqrt(self.predictor_variances) * noise
        return _drawn(self._row_family, random, self.predictor_means + scatter)

    @jax.jit
    def _log_probabilities(self, family: Family, rows: Rows) -> Array:
        predictors = Predictor(self.predictor_means, self.predictor_variances)
        return methods.sites(family, rows, predictors)[1]

    def _log_probability(self, family: Family, label: int) -> Array:
        y = jnp.full(len(self.predictor_means), label, self.predictor_means.dtype)
        return self._log_probabilities(family, Rows(y))

    def _moments(self) -> tuple[Array, Array]:
        family = self._row_family
        closed = family.marginal_moments(JAX, self.predictor_means, self.predictor_variances)
        if closed is not None:
            return closed
        a, weights = self._nodes(JAX, 0.0, 1.0)
        means = family.mean(JAX, a)
        mean = jnp.sum(weights * means, axis=0)
        return mean, jnp.sum(weights * (family.variance(JAX, a) + (means - mean) ** 2), axis=0)

    @jax.jit
    def _mean_interval(self, tail: Array) -> tuple[Array, Array]:
        z = JAX.ndtri(jnp.asarray(tail, self.predictor_means.dtype))
        if self.family.predictor_shape:
            moments = self.predictor_means, self.predictor_variances
            centre, sd = lax.map(lambda row: _class_log_odds(*row), moments)
            return JAX.expit(centre + z * sd), JAX.expit(centre - z * sd)
        centre, sd = self.predictor_means, jnp.sqrt(self.predictor_variances)
        family = self._row_family
        return family.mean(JAX, centre + z * sd), family.mean(JAX, centre - z * sd)

    @jax.jit
    def _interval(self, tail: Array) -> tuple[Array, Array]:
        def of_row(row: tuple[Array, Array, Array | None]) -> Array:
            own = Predictive(self.family, *jax.tree.map(lambda x: x[None], row))
            mean, variance = own._moments()
            search = partial(own._quantile, own._bracket(JAX, mean, variance, tail))
            searches = [partial(search, order) for order in quadrature.CDF_ORDERS]
            quantile = partial(lax.switch, own._tiers(JAX, mean)[0], searches)
            return lax.map(quantile, jnp.array([tail, 1 - tail], mean.dtype))[:, 0]

        # A row at a time, as JAX's incomplete gamma and beta wait for their slowest entry.
        ends = lax.map(of_row, (self.predictor_means, self.predictor_variances, self.trials))
        low, high = jnp.where(jnp.isnan(self.predictor_means), jnp.nan, ends.T)
        return low, high

    def _quantile(self, bracket: tuple[Array, Array], order: int, probability: Array) -> Array:
        def unfinished(state: _Bracket) -> Flags:
            low, high, count = state
            middle = self._between(JAX, low, high)
            has_room = jnp.any((low < middle) & (middle < high))
            return has_room & (count < quadrature.QUANTILE_BISECTIONS)

        def bisect(state: _Bracket) -> _Bracket:
            low, high, count = state
            middle = self._between(JAX, low, high)
            above = self._cdf(JAX, middle, order) >= probability
            return jnp.where(above, low, middle), jnp.where(above, middle, high), count + 1

        return kernel.call(partial(lax.while_loop, unfinished, bisect), (*bracket, 0))[1]


def _class_points(mean: Array, covariance: Array) -> tuple[Array, Array]:
    units, weights, _ = (table.astype(mean.dtype) for table in quadrature.general_rule(len(mean)))
    return mean + dot(units, cholesky(covariance).T), weights


def _class_average(family: Family, row: tuple[Array, Array]) -> Array:
    a, weights = _class_points(*row)
    return dot(weights, family.mean(JAX, a))


def _class_log_odds(mean: Array, covariance: Array) -> tuple[Array, Array]:
    a, weights = _class_points(mean, covariance)
    odds = log_odds(JAX, a)
    centre = dot(weights, odds)
    return centre, jnp.sqrt(dot(weights, (odds - centre) ** 2))


def _drawn(family: Family, random: Draws, a: Array) -> Array:
    """Draws of y, which are NaN wherever the predictor is."""
    y = family.sample(JAX, random, a).astype(a.dtype)
    return jnp.where(jnp.isnan(a[..., 0] if family.predictor_shape else a), jnp.nan, y)


@public_call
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
        Under jit or vmap, a fault in the values makes it NaN.

    Raises
    ------
    InputError
        If an argument is not valid.
    """
    inspector = checks.JaxInspector.of_belief(belief, inputs)
    model, rows = prediction_rows(
        inspector, family, belief, inputs, options, not checks.is_tracing()
    )
    if rows.is_sparse:
        means, variances = map(jnp.asarray, sparse_predictors(model, rows))
        return Predictive(model.family, means, variances, rows.trials)
    return _project(model, rows, inspector.status)


@jax.jit
def _project(model: GLM, rows: Rows, status: Array) -> Predictive:
    if isinstance(model.prior, Compact):
        view = partial(models.project, model, checks.spoiled(status, model.prior))
        means, variances = lax.map(lambda row: view(row).predictor, rows, batch_size=16)
        return Predictive(model.family, means, variances, rows.trials)
    design = Design(rows, model.family.predictor_shape)
    belief = checks.spoiled(status, square_root_of(model.prior))
    means = design.predictors(belief.mean)
    return Predictive(model.family, means, design.variances(belief.root), rows.trials)


@public_call
def sample_predictive(
    family: Family,
    belief: Belief,
    inputs: Inputs,
    *,
    seed: int | Key,
    count: int = 1,
    **options: Unpack[RowOptions],
) -> tuple[Array, Array]:
    """Draw the weights, and then y at every row given each draw.

    Parameters
    ----------
    family, belief, inputs, **options
        As for `posterior_predictive`.
    seed : int or a JAX key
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
    inspector = checks.JaxInspector.of_belief(belief, inputs)
    model, rows = prediction_rows(inspector, family, belief, inputs, options)
    key, count = as_key(seed), whole_number("count", count, 1)
    return _sample_jointly(model, rows, inspector.status, key, count)


@partial(jax.jit, static_argnames="count")
def _sample_jointly(
    model: GLM, rows: Rows, status: Array, key: Key, count: int
) -> tuple[Array, Array]:
    design, random = Design(rows, model.family.predictor_shape), Draws(key, rows.y.dtype)
    draws = gaussian.sample(checks.spoiled(status, model.prior), random, count)
    a = jax.vmap(design.predictors)(draws)
    family = model.family.for_rows(rows.trials)
    return family.mean(JAX, a), _drawn(family, random, a)
