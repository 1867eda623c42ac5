"""Online tuning: a small bank of drift rates, weighted by how well each has predicted lately."""

from dataclasses import dataclass, replace
from typing import Unpack, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp, softmax

from accel import filtering
from accel.model import checks
from accel.model.calls import public_call
from accel.model.settings import checked_settings
from accel.predictive import Predictive
from refimpl.dynamics import RandomWalk, Static
from refimpl.gaussian import Gaussian
from refimpl.methods import Method
from refimpl.model.arrays import Array
from refimpl.model.errors import InputError
from refimpl.model.inspector import Inspector
from refimpl.model.rates import RATES, RETENTION, running_scores
from refimpl.model.results import FilterResult
from refimpl.model.rows import Inputs, RowOptions
from refimpl.models import GLM


@dataclass(frozen=True)
class AdaptiveResult:
    """A mixture of filters. Each row's weights and predictions use only the rows before it.

    Attributes
    ----------
    rates : (members,)
    members : list of FilterResult
        Each rate's own run, with keep="predictions".
    weights : (rows, members)
        The mixture's weights before each row.
    final_weights : (members,)
        The same after the last row.
    predictions : (rows,) or (rows, k)
        E[y] for each row.
    log_predictives : (rows,)
        The log probability of each y.
    """

    rates: Array
    members: list[FilterResult]
    weights: Array
    final_weights: Array
    predictions: Array
    log_predictives: Array

    @property
    def marginal_loglik(self) -> Array:
        """The mixture's log evidence."""
        return self.log_predictives.sum()

    @property
    def posterior(self) -> Gaussian:
        """The Gaussian with the final mixture's mean and covariance."""
        means = np.array([run.posterior.mean for run in self.members])
        covariances = np.array([run.posterior.covariance for run in self.members])
        mean = self.final_weights @ means
        between = (self.final_weights * (means - mean).T) @ (means - mean)
        return Gaussian(mean, np.tensordot(self.final_weights, covariances, axes=1) + between)


@public_call
def adaptive_filter(
    model: GLM,
    method: Method | None,
    y: ArrayLike,
    inputs: Inputs = None,
    *,
    rates: ArrayLike = RATES,
    retention: float = RETENTION,
    **options: Unpack[RowOptions],
) -> AdaptiveResult:
    """Filter with each of `rates` as a random walk's variance, and mix the predictions.

    Parameters
    ----------
    model
        A `GLM`. With `Static` dynamics a member drifts by rate x I, and with a `RandomWalk` by
        rate x its covariance.
    method, y, inputs, **options
        As for `conditional_moments_filter`.
    rates : (members,)
        Variances for one unit of time. The default suits standardised columns.
    retention
        The share of its score that a member keeps from one row to the next.

    Returns
    -------
    AdaptiveResult

    Raises
    ------
    InputError
        If an argument is not valid, or the call is inside jit or vmap.
    NumericalError
        If a member's belief stops being a finite Gaussian.
    """
    if checks.is_tracing():
        raise InputError("call adaptive_filter outside jit and vmap; filter_bank works inside them")
    dynamics = getattr(model, "dynamics", None)
    if not isinstance(dynamics, Static | RandomWalk):
        raise InputError("adaptive_filter needs a GLM with Static() or RandomWalk dynamics")
    model = replace(model, dynamics=RandomWalk(1.0) if isinstance(dynamics, Static) else dynamics)
    prepared, rows, _ = checks.prepared(model, y, inputs, options, sparse=True)
    checked = cast(GLM, prepared)
    rates = Inspector().finite("rates", rates)
    if rates.ndim != 1 or not len(rates) or rates.min() < 0 or not 0 < retention <= 1:
        raise InputError("rates must list variances of 0 or more, and retention lie in (0, 1]")
    walks = [RandomWalk(rate * checked.noise) for rate in rates.astype(rows.y.dtype)]
    settings = checked_settings(checked, method)
    members = [
        filtering.filter_eagerly(
            replace(checked, dynamics=walk),
            settings,
            replace(rows, noise=None if rows.noise is None else cast(Array, walk.covariance)),
            "predictions",
        )
        for walk in walks
    ]
    log_predictives = np.column_stack([run.log_predictives for run in members])
    scores = running_scores(np.zeros(len(rates)), log_predictives, retention)
    weights = softmax(scores, axis=1)
    means = [
        Predictive(checked.family, run.predictor_means, run.predictor_variances, rows.trials).mean()
        for run in members
    ]
    # A member with no weight may have run so wild that its mean is inf.
    terms = (
        np.where(weights[:-1].T > 0, np.moveaxis(np.array(means), (0, 1), (-2, -1)), 0)
        * weights[:-1].T
    )
    return AdaptiveResult(
        rates,
        members,
        weights[:-1],
        weights[-1],
        np.moveaxis(terms.sum(axis=-2), -1, 0),
        logsumexp(log_softmax(scores[:-1], axis=1) + log_predictives, axis=1),
    )
