"""Builders of `LinearDynamics` for structural time series: level, trend, season, regression.

A variance may be a number that JAX traces, so that `accel.maximise_evidence` can tune it.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from refimpl.dynamics import LinearDynamics
from refimpl.model.arrays import Matrix, Scalar, as_array, full_product
from refimpl.model.errors import InputError
from refimpl.model.inspector import Inspector, whole_number


def level(variance: Scalar) -> LinearDynamics:
    """Build one state that follows a random walk.

    Parameters
    ----------
    variance : ()
        What it gains in each step.

    Returns
    -------
    LinearDynamics
    """
    return LinearDynamics(np.eye(1), variance * np.eye(1), np.ones(1))


def trend(level_variance: Scalar, slope_variance: Scalar) -> LinearDynamics:
    """Build two states: a level, and the slope that it climbs by in each step.

    Parameters
    ----------
    level_variance, slope_variance : ()
        What each gains in a step.

    Returns
    -------
    LinearDynamics
    """
    covariance = level_variance * np.diag([1.0, 0.0]) + slope_variance * np.diag([0.0, 1.0])
    return LinearDynamics(np.array([[1.0, 1.0], [0.0, 1.0]]), covariance, np.array([1.0, 0.0]))


def season(period: int, variance: Scalar = 0.0) -> LinearDynamics:
    """Build period - 1 states, the latest seasonal effects.

    Parameters
    ----------
    period
        The steps in one cycle, 2 or more.
    variance : ()
        The variance of the sum of any `period` effects in a row. With 0 the pattern is fixed.

    Returns
    -------
    LinearDynamics

    Raises
    ------
    InputError
        If `period` is not such a number.
    """
    size = whole_number("period", period, 2) - 1
    matrix, first = np.eye(size, k=-1), np.eye(size)[0]
    matrix[0] = -1
    return LinearDynamics(matrix, variance * np.diag(first), first)


def regression(columns: int, variance: Scalar = 0.0) -> LinearDynamics:
    """Build weights for inputs of your own, each following a random walk.

    Parameters
    ----------
    columns
        How many inputs there are, 1 or more.
    variance : ()
        What each weight gains in a step.

    Returns
    -------
    LinearDynamics

    Raises
    ------
    InputError
        If `columns` is not such a number.
    """
    identity = np.eye(whole_number("columns", columns, 1))
    return LinearDynamics(identity, variance * identity, np.full(columns, np.nan))


def combine(*parts: LinearDynamics) -> LinearDynamics:
    """Put components side by side.

    Parameters
    ----------
    *parts
        From the builders in this module.

    Returns
    -------
    LinearDynamics
        Over all their states, in the order given.
    """
    loading = np.concatenate([part.loading for part in parts])
    # Products with selection matrices, unlike block_diag, also take variances that JAX traces.
    selections = np.split(np.eye(len(loading)), np.cumsum([len(part.loading) for part in parts]))
    covariance = sum(
        full_product(selection.T, full_product(as_array(part.covariance), selection))
        for selection, part in zip(selections, parts, strict=False)
    )
    return LinearDynamics(block_diag(*(part.matrix for part in parts)), covariance, loading)


def inputs(dynamics: LinearDynamics, rows: int, columns: ArrayLike | None = None) -> Matrix:
    """Lay out the inputs of a GLM that has these components.

    Parameters
    ----------
    dynamics
        From the builders in this module.
    rows
        How many rows to lay out.
    columns : (rows, c), optional
        Your own inputs, which go where `regression` stands.

    Returns
    -------
    (rows, d)

    Raises
    ------
    InputError
        If `columns` does not match the regression components.
    """
    yours = np.isnan(dynamics.loading)
    given = np.empty((rows, 0)) if columns is None else Inspector().array("columns", columns)
    given = given[:, None] if given.ndim == 1 else given
    if given.shape != (rows, yours.sum()):
        raise InputError(f"columns has shape {given.shape}, not ({rows}, {yours.sum()})")
    table = np.tile(dynamics.loading, (rows, 1))
    table[:, yours] = given
    return table
