"""One step of the filter for a `StateSpaceModel`: linearise, then the Kalman filter."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from refimpl import compact, kalman
from refimpl.linalg import cholesky, whitener
from refimpl.methods import Settings
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.compact import Compact
from refimpl.model.errors import Status
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import (
    Linearisation,
    dynamics_moments,
    emission_log_density,
    emission_moments,
    still_state_error,
)
from refimpl.model.results import Records
from refimpl.model.rows import Rows, Site
from refimpl.model.specs import StateSpaceModel


def transition(
    model: StateSpaceModel, settings: Settings, about: Gaussian, row: Rows
) -> Linearisation:
    """The move into `row`, linearised about a belief over the state before it."""
    return settings.method.linearise(dynamics_moments(NUMPY, model, row), about)


def update(
    model: StateSpaceModel,
    settings: Settings,
    belief: Any,
    row: Rows,
    linear: Linearisation | None = None,
) -> tuple[Any, Records]:
    """The belief after one row, whose emission is linearised here unless that is given."""
    if linear is None:
        moments = emission_moments(NUMPY, model, row)
        linear = kalman.relinearise(settings.method, moments, belief, row.y, settings.iterations)
    part, y = kalman.observed_part(linear, row.y)
    if np.any(part.noise.diagonal() < 0):
        raise Status.BREAKDOWN.error("emission_cov_function gave a negative variance: ")
    if isinstance(belief, Compact):
        return _update_compact(belief, part, y)
    posterior = kalman.condition(belief, linear, row.y)
    if not settings.evidence:
        return posterior, {}
    predicted = kalman.push_forward(belief, part)
    stand_in = kalman.log_density(predicted.covariance, y - predicted.mean)
    record = {"gaussian_log_predictives": stand_in}
    if model.emission_log_density is not None:
        correction = _log_correction(model, posterior, part, y, row) if len(y) else 0.0
        record["log_predictives"] = stand_in + correction
    return posterior, record


def check_still(model: StateSpaceModel, belief: Compact, row: Rows) -> None:
    """Raise unless the dynamics leave the state where it is."""
    if not np.array_equal(dynamics_moments(NUMPY, model, row).mean(belief.mean), belief.mean):
        raise still_state_error()


def _update_compact(belief: Compact, linear: Linearisation, y: Array) -> tuple[Compact, Records]:
    """The linearised outputs are predictors, and y is a site on them."""
    if not len(y):
        return belief, {"gaussian_log_predictives": 0.0}
    projection = compact.project(belief, linear.slope, linear.offset)
    whiten = whitener(cholesky(linear.noise))
    site = Site(whiten.T @ whiten, whiten.T @ whiten @ y)
    stand_in = kalman.log_density(projection.variance + linear.noise, y - projection.mean)
    return compact.absorb(belief, projection, site), {"gaussian_log_predictives": stand_in}


def _log_correction(
    model: StateSpaceModel, posterior: Gaussian, linear: Linearisation, y: Array, row: Rows
) -> Array:
    """log E[p(y | z) / N(y; A z + b, R)] under the posterior.

    This turns the linearised model's evidence into the true one's. Integrating under the
    posterior, not the prediction, puts the points where the likelihood is, however sharp.
    """
    units, weights, _ = quadrature.general_rule(len(posterior.mean))
    states = posterior.mean + units @ cholesky(posterior.covariance).T
    with np.errstate(divide="ignore"):
        true = [emission_log_density(NUMPY, model, row, state) for state in states]
    linearised = kalman.log_density(linear.noise, y - states @ linear.slope.T - linear.offset)
    return logsumexp(true - linearised, b=weights)
