"""The mirror of `refimpl.tilted.classes`."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from accel.model.arrays import JAX
from accel.tilted import labels, scalar
from refimpl.gaussian import Predictor, Site
from refimpl.model.arrays import Array, Vector, as_array
from refimpl.model.families.binary import Bernoulli
from refimpl.model.likelihood import Likelihood
from refimpl.model.quadrature import CLASS_DAMPING, CLASS_STEPS, CLASS_TEMPERING


def contest(mean: Vector, variances: Vector) -> tuple[Vector, Vector, Vector]:
    """Each class's margin against the rest, the slope of its log odds, and its log probability."""
    others = _log_sum_of_others(mean, variances)
    margins = mean - others.mean
    log_odds, slopes = jax.vmap(_log_odds)(margins, variances + others.variance)
    for _ in range(CLASS_STEPS):
        chances = jax.nn.sigmoid(log_odds)
        total = jnp.sum(chances)
        fall = jnp.sum(chances * (1 - chances + CLASS_DAMPING) * slopes)
        rise = jnp.log(total) * total / fall
        margins, log_odds = margins - rise, log_odds - rise * slopes
    return margins, slopes, jax.nn.log_softmax(jax.nn.log_sigmoid(log_odds))


def match_moments(likelihood: Likelihood, mean: Vector, variances: Vector) -> tuple[Site, Array]:
    """One row's site, with its precision as a diagonal, and its log Z. The caller masks them."""
    label = likelihood.family.statistic(JAX, likelihood.y)
    margins, slopes, log_probabilities = contest(mean, variances)
    shares = jax.nn.softmax(jnp.where(label == 1, -jnp.inf, log_probabilities + jnp.log(slopes)))
    loadings = label - shares
    parts = loadings**2 * variances
    centre, variance = jnp.sum(label * margins), jnp.sum(parts)
    weights = as_array(likelihood.weight) if likelihood.is_weighted else None
    win = Likelihood(Bernoulli(), jnp.ones_like(likelihood.y), weights, xp=JAX)
    (strength, pull), _ = scalar.match_moments(win, centre, variance)
    alpha = (pull - strength * centre) / (1 + strength * variance)

    through_margin = loadings**2 * strength / (1 + strength * (variance - parts))
    precision = through_margin + jnp.maximum(alpha, 0) * shares * (1 - shares) * slopes
    shift = alpha * loadings * (1 + precision * variances) + precision * mean
    return Site(precision, shift), likelihood.weight * jnp.sum(label * log_probabilities)


def _log_sum_of_others(mean: Vector, variances: Vector) -> Predictor:
    sharpness = lax.rsqrt(1 + CLASS_TEMPERING * variances)
    temperature = lax.rsqrt(jnp.sum(jax.nn.softmax(mean) * sharpness**2))
    is_leader = jnp.arange(len(mean)) == jnp.argmax(mean)

    def terms(is_counted: Array) -> tuple[Array, Array]:
        highest = lax.stop_gradient(jnp.max(jnp.where(is_counted, mean, -jnp.inf)))
        odds = jnp.exp(jnp.where(is_counted, (mean - highest) / temperature, -jnp.inf))
        return highest, jnp.stack([odds, odds * sharpness, (odds * sharpness) ** 2 * variances])

    # A class takes its own term from the total, except the leader, whose term may be all of it.
    (first, everyone), (second, followers) = terms(jnp.ones_like(is_leader)), terms(~is_leader)
    total = partial(jnp.sum, axis=1, keepdims=True)
    odds, weights, squares = jnp.where(is_leader, total(followers), total(everyone) - everyone)
    centre = jnp.where(is_leader, second, first) + temperature * jnp.log(odds)
    return Predictor(centre, jnp.maximum(squares, 0) / weights**2)


def _log_odds(mean: Array, variance: Array) -> tuple[Array, Array]:
    sign = jnp.where(mean < 0, -1, 1)  # not `abs`, which would lose the gradient at 0
    log_z, alpha, _ = labels.derivatives("logit", -sign * mean, variance)
    complement = 1 - jnp.exp(log_z)
    return sign * (jnp.log(complement) - log_z), alpha / complement
