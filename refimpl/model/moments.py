"""Conditional moments, what an integrator makes of them, and how each model supplies them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refimpl.model.arrays import NUMPY, Array, Namespace
from refimpl.model.errors import InputError
from refimpl.model.rows import Likelihood, Rows
from refimpl.model.specs import StateSpaceModel


class ConditionalMoments(NamedTuple):
    """The mean (m,) and covariance (m, m) of y as functions of the state z (d,)."""

    mean: Callable[[Array], Array]
    covariance: Callable[[Array], Array]
    jacobian: Callable[[Array], Array] | None = None  # of the mean, (m, d)


class Linearisation(NamedTuple):
    """y = slope z + offset + N(0, noise), of shapes (m, d), (m,) and (m, m).

    In a transition, a scalar slope stands for that multiple of the identity.
    """

    slope: Array
    offset: Array
    noise: Array


def as_matrix(xp: Namespace, covariance: Array) -> Array:
    """A covariance given as a diagonal or a matrix, as a matrix."""
    if covariance.ndim == 2:
        return covariance
    return covariance * xp.eye(len(covariance), dtype=covariance.dtype)


def predictor_moments(likelihood: Likelihood) -> ConditionalMoments:
    """One GLM row's moments, with its k predictors as the state. A weight divides the noise."""
    xp, family = likelihood.xp, likelihood.family
    return ConditionalMoments(
        lambda a: family.mean(xp, a),
        lambda a: family.variance(xp, a).reshape(len(a), len(a)) / likelihood.weight,
        lambda a: family.mean_slope(xp, a).reshape(len(a), len(a)),
    )


def still_state_error() -> InputError:
    """The fault of a model with a `rank` whose state is transformed between rows."""
    return InputError("with a rank, dynamics_function must return its argument unchanged")


def dynamics_moments(xp: Namespace, model: StateSpaceModel, row: Rows) -> ConditionalMoments:
    """The moments of the state at `row`, given the state one row earlier."""
    size = len(model.initial_mean)
    noise = model.dynamics_covariance if row.noise is None else row.noise
    return ConditionalMoments(
        _bound(xp, model, "dynamics_function", row, (size,)),
        lambda state: as_matrix(xp, noise),
        model.dynamics_jacobian and _bound(xp, model, "dynamics_jacobian", row, (size, size)),
    )


def emission_moments(xp: Namespace, model: StateSpaceModel, row: Rows) -> ConditionalMoments:
    """The moments of the observation at `row`, given the state."""
    size, outputs = len(model.initial_mean), len(row.y)

    def covariance(state: Array) -> Array:
        value = call(xp, model, "emission_cov_function", row, state)
        if value.shape in ((), (outputs,)):
            return as_matrix(xp, xp.broadcast_to(value, (outputs,)))
        return _shaped("emission_cov_function", value, (outputs, outputs))

    return ConditionalMoments(
        _bound(xp, model, "emission_mean_function", row, (outputs,)),
        covariance,
        model.emission_jacobian and _bound(xp, model, "emission_jacobian", row, (outputs, size)),
    )


def with_outputs(xp: Namespace, model: StateSpaceModel, row: Rows, state: Array) -> Rows:
    """A row with no observation, with its y as long as the model's emission."""
    return replace(row, y=call(xp, model, "emission_mean_function", row, state).reshape(-1))


def emission_log_density(xp: Namespace, model: StateSpaceModel, row: Rows, state: Array) -> Array:
    """log p(y | state) at `row`. A single output is passed to the model as a scalar."""
    y = row.y[0] if len(row.y) == 1 else row.y
    return xp.sum(call(xp, model, "emission_log_density", row, y, state))


def call(xp: Namespace, model: StateSpaceModel, name: str, row: Rows, *arguments: Array) -> Array:
    """Call one of the model's functions, with the row's input if there is one."""
    inputs = () if row.inputs is None else (row.inputs,)
    value = xp.asarray(getattr(model, name)(*arguments, *inputs))
    if xp is NUMPY and value.dtype.kind == "f" and value.dtype != np.float64:
        raise InputError(
            f"{name} returned {value.dtype}, too coarse for the reference filter's float64 "
            'arithmetic: write it in NumPy, or call jax.config.update("jax_enable_x64", True)'
        )
    return value.astype(model.initial_mean.dtype)


def _bound(
    xp: Namespace, model: StateSpaceModel, name: str, row: Rows, shape: tuple[int, ...]
) -> Callable[[Array], Array]:
    return lambda state: _shaped(name, call(xp, model, name, row, state), shape)


def _shaped(name: str, value: Array, shape: tuple[int, ...]) -> Array:
    if value.shape == shape:
        return value
    if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
        raise InputError(
            f"{name} returned shape {value.shape}, but the state and y call for {shape}"
        )
    return value.reshape(shape)
