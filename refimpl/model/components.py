"""Builders of `LinearDynamics` for structural time series: level, trend, season, regression."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag

from refimpl.model.arrays import Array
from refimpl.model.dynamics import LinearDynamics
from refimpl.model.errors import InputError
from refimpl.model.inspector import Inspector, whole_number


def level(variance: Array) -> LinearDynamics:
    """One state that follows a random walk."""
    return LinearDynamics(np.eye(1), variance * np.eye(1), np.ones(1))


def trend(level_variance: Array, slope_variance: Array) -> LinearDynamics:
    """Two states: a level, and the slope that it climbs by in each step."""
    covariance = level_variance * np.diag([1.0, 0.0]) + slope_variance * np.diag([0.0, 1.0])
    return LinearDynamics(np.array([[1.0, 1.0], [0.0, 1.0]]), covariance, np.array([1.0, 0.0]))


def season(period: int, variance: Array = 0.0) -> LinearDynamics:
    """period - 1 states, the latest seasonal effects. Any `period` in a row sum to noise."""
    size = whole_number("period", period, 2) - 1
    matrix, first = np.eye(size, k=-1), np.eye(size)[0]
    matrix[0] = -1
    return LinearDynamics(matrix, variance * np.diag(first), first)


def regression(columns: int, variance: Array = 0.0) -> LinearDynamics:
    """Weights for `columns` inputs of your own, each following a random walk."""
    identity = np.eye(whole_number("columns", columns, 1))
    return LinearDynamics(identity, variance * identity, np.full(columns, np.nan))


def combine(*parts: LinearDynamics) -> LinearDynamics:
    """The builders' components side by side, with their states in the order given."""
    loading = np.concatenate([part.loading for part in parts])
    # Products with selection matrices, unlike block_diag, also take variances that JAX traces.
    selections = np.split(np.eye(len(loading)), np.cumsum([len(part.loading) for part in parts]))
    covariance = sum(
        selection.T @ part.covariance @ selection
        for selection, part in zip(selections, parts, strict=False)
    )
    return LinearDynamics(block_diag(*(part.matrix for part in parts)), covariance, loading)


def inputs(dynamics: LinearDynamics, rows: int, columns: Any = None) -> Array:
    """The GLM inputs for these components, with your `columns` where `regression` stands."""
    yours = np.isnan(dynamics.loading)
    columns = np.empty((rows, 0)) if columns is None else Inspector().array("columns", columns)
    columns = columns[:, None] if columns.ndim == 1 else columns
    if columns.shape != (rows, yours.sum()):
        raise InputError(f"columns has shape {columns.shape}, not ({rows}, {yours.sum()})")
    table = np.tile(dynamics.loading, (rows, 1))
    table[:, yours] = columns
    return table
