"""The log probability of each y before it was learnt. The sum of these is the log evidence."""

import numpy as np
from scipy.special import logsumexp

from refimpl import kalman
from refimpl.gaussian import Belief, Linearisation, Predictor
from refimpl.linalg import cholesky, log_density
from refimpl.model import functions, quadrature
from refimpl.model.arrays import NUMPY, Matrix, Vector
from refimpl.model.families.base import Family
from refimpl.model.likelihood import Likelihood
from refimpl.model.rows import Row, Rows
from refimpl.models import StateSpaceModel
from refimpl.tilted.matching import match_moments


def log_predictives(family: Family, rows: Rows, predictors: Predictor) -> Vector:
    """For each of a GLM's rows, log of the integral of p(y | a) over its Gaussian predictor.

    That is moment matching's log Z, whichever method made the sites.
    """
    return match_moments(Likelihood.of(NUMPY, family, rows), *predictors)[1]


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
    size = len(posterior.mean)
    units, weights, _ = quadrature.general_rule(size)
    states = posterior.mean + units @ posterior.triangular_root().T
    residuals = y - states @ slope[:, :size].T - offset
    if noise.ndim == 2:
        linearised = log_density(cholesky(noise), residuals)
    else:
        linearised = _independent_log_density(noise, slope[:, size:], residuals)
    true = [_true_log_density(model, row, state) for state in states]
    return logsumexp(np.array(true) - linearised, b=weights)


def _true_log_density(model: StateSpaceModel, row: Row, state: Vector) -> float:
    """log p(y | state), over the components of y that are seen."""
    seen = ~np.isnan(row.y)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = functions.log_density_terms(NUMPY, model, row.x, row.y, state)
    if len(terms) == len(seen):
        return terms[seen].sum()
    if np.isnan(terms[0]) and not seen.all():
        raise functions.summed_density_error(f"at row {row.number}, ")
    return terms[0]


def _independent_log_density(variances: Vector, shared: Matrix, residuals: Matrix) -> Vector:
    """log N(residual; 0, diag(variances) + shared shared') for each row, by Woodbury's identity."""
    scales = 1 / np.sqrt(np.where(variances > 0, variances, np.inf))
    shared, residuals = shared * scales[:, None], residuals * scales
    root = cholesky(np.eye(shared.shape[1]) + shared.T @ shared)
    explained = np.linalg.solve(root, (residuals @ shared).T)
    distances = np.sum(residuals**2, axis=1) - np.sum(explained**2, axis=0)
    volume = np.log(2 * np.pi * variances[variances > 0]).sum() / 2 + np.log(root.diagonal()).sum()
    return -distances / 2 - volume
