"""A linear-Gaussian state space model, solved as one joint Gaussian with no recursion."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from refimpl import StateSpaceModel


class Linear(NamedTuple):
    """z[0] ~ N(mean, prior), z[t] = move z[t-1] + N(0, drift) and y = see z + N(0, noise)."""

    mean: np.ndarray
    prior: np.ndarray
    move: np.ndarray
    drift: np.ndarray
    see: np.ndarray
    noise: np.ndarray

    def model(self, dtype=float):
        mean, prior, move, drift, see, noise = (np.asarray(part, dtype) for part in self)
        functions = lambda z: see @ z, lambda z: noise
        return StateSpaceModel(mean, prior, lambda z: move @ z, drift, *functions)


class Joint(NamedTuple):
    means: np.ndarray  # (rows, d), given all of y
    covariances: np.ndarray  # (rows, d, rows, d)
    log_evidence: float  # NaN if the earlier outputs determine one, so that y has no density

    def at(self, lag=0):
        """Cov[z[t], z[t + lag]] for each t."""
        rows = np.arange(len(self.means) - lag)
        return self.covariances[rows, :, rows + lag]


def solve(linear, y, exactly=False):
    """Condition on one output at a time. Fractions make it exact, for a few rows."""
    number = np.vectorize(Fraction, [object]) if exactly else np.asarray
    mean, prior, move, drift, see, noise = (number(np.asarray(part, float)) for part in linear)
    rows, size = len(y), len(mean)
    same, first = np.eye(rows, dtype=int), np.diag(np.arange(rows) == 0).astype(int)

    powers = [np.linalg.matrix_power(move, lag) for lag in range(rows)]
    spread = sum(np.kron(np.eye(rows, k=-lag, dtype=int), powers[lag]) for lag in range(rows))
    states = spread @ (np.kron(first, prior) + np.kron(same - first, drift)) @ spread.T
    sees = np.kron(same, see)
    cross = sees @ states
    covariance = np.block([[states, cross.T], [cross, cross @ sees.T + np.kron(same, noise)]])
    centre = np.concatenate([spread[:, :size] @ mean, sees @ spread[:, :size] @ mean])

    log_evidence = 0.0
    for place, value in enumerate(np.ravel(y), start=rows * size):
        variance, column = covariance[place, place], covariance[place]
        if not np.isnan(value) and variance == 0:
            log_evidence = math.nan
        elif not np.isnan(value):
            residual = number(value)[()] - centre[place]
            log_evidence -= (math.log(2 * math.pi * variance) + float(residual**2 / variance)) / 2
            centre = centre + column * (residual / variance)
            covariance = covariance - np.outer(column, column / variance)
    path = slice(rows * size)
    covariance = covariance[path, path].astype(float).reshape(rows, size, rows, size)
    return Joint(centre[path].astype(float).reshape(rows, size), covariance, log_evidence)
