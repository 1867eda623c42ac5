"""The log probability of each y before it was learnt. The sum of these is the log evidence."""

import numpy as np
from scipy.special import logsumexp

from refimpl import kalman
from refimpl.gaussian import Belief, Linearisation, Predictor
from refimpl.linalg import cholesky, whitener
from refimpl.model import functions, quadrature
from refimpl.model.arrays import NUMPY, Array, Matrix, Vector
from refimpl.model.families.base import Family
from refimpl.model.rows import Likelihood, Row, Rows
from refimpl.models import StateSpaceModel
from refimpl.tilted.matching import match_moments


def log_predictives(family: Family, rows: Rows, predictors: Predictor) -> Vector:
    """For each of a GLM's rows, log of the integral of p(y | a) over its Gaussian predictor.

    That is moment matching's log Z, whichever method made the sites.
    """
    return match_moments(Likelihood.of(NUMPY, family, rows), *predictors)[1]


def gaussian_log_predictive(predictor: Predictor, linear: Linearisation, y: Vector) -> Array:
    """log N(y; A m + b, A P A' + R) over the components that are seen, given N(A m + b, A P A')."""
    seen = ~np.isnan(y)
    covariance = (predictor.variance + linear.noise)[np.ix_(seen, seen)]
    return _log_density(covariance, (y - predictor.mean)[seen])


def log_correction(
    model: StateSpaceModel, posterior: Belief, linear: Linearisation, row: Row
) -> float:
    """log E[p(y | z) / N(y; A z + b, R)] under the posterior.

    Adding this turns the linearised model's evidence into the true one's. Integrating under the
    posterior, not the prediction, puts the points where the likelihood is, however sharp.
    """
    (slope, offset, noise), y = kalman.observed_part(linear, row.y)
    if not len(y):
        return 0.0
    units, weights, _ = quadrature.general_rule(len(posterior.mean))
    states = posterior.mean + units @ posterior.covariance_root().T
    with np.errstate(divide="ignore"):
        true = [functions.emission_log_density(NUMPY, model, row.x, row.y, z) for z in states]
    linearised = _log_density(noise, y - states @ slope.T - offset)
    return logsumexp(np.array(true) - linearised, b=weights)


def _log_density(covariance: Matrix, residuals: Array) -> Array:
    """log N(residual; 0, covariance) along the last axis, over the components that are free."""
    root = cholesky(covariance)
    scales = root.diagonal()[root.diagonal() != 0]
    distances = np.sum((residuals @ whitener(root).T) ** 2, axis=-1)
    return -(distances + len(scales) * np.log(2 * np.pi)) / 2 - np.log(scales).sum()
