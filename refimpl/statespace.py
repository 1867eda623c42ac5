"""One step of the filter for a `StateSpaceModel`: linearise, then the Kalman filter."""

import numpy as np
from scipy.special import logsumexp

from refimpl import kalman
from refimpl.linalg import cholesky
from refimpl.methods import Settings
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.errors import Status
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import (
    Linearisation,
    dynamics_moments,
    emission_log_density,
    emission_moments,
)
from refimpl.model.results import Records
from refimpl.model.rows import Rows
from refimpl.model.specs import StateSpaceModel


def transition(
    model: StateSpaceModel, settings: Settings, about: Gaussian, row: Rows
) -> Linearisation:
    """The move into `row`, linearised about a belief over the state before it."""
    return settings.method.linearise(dynamics_moments(NUMPY, model, row), about)


def update(
    model: StateSpaceModel,
    settings: Settings,
    belief: Gaussian,
    row: Rows,
    linear: Linearisation | None = None,
) -> tuple[Gaussian, Records]:
    """The belief after one row, whose emission is linearised here unless that is given."""
    if linear is None:
        moments = emission_moments(NUMPY, model, row)
        linear = kalman.relinearise(settings.method, moments, belief, row.y, settings.iterations)
    part, y = kalman.observed_part(linear, row.y)
    if np.any(part.noise.diagonal() < 0):
        raise Status.BREAKDOWN.error("emission_cov_function gave a negative variance: ")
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
