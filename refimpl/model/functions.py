"""A `StateSpaceModel`'s functions, bound to one row's input and held to their shapes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl.model.arrays import NUMPY, Array, Matrix, Namespace, Shape, Vector, as_matrix
from refimpl.model.errors import InputError

if TYPE_CHECKING:
    from refimpl.models import StateSpaceModel

Function: TypeAlias = Callable[..., ArrayLike]


class ConditionalMoments(NamedTuple):
    """The mean and the covariance of y, as functions of the state z.

    Parameters
    ----------
    mean : (d,) -> (m,)
    covariance : (d,) -> (m, m)
    jacobian : (d,) -> (m, d), optional
        The derivative of the mean.
    """

    mean: Callable[[Vector], Vector]
    covariance: Callable[[Vector], Matrix]
    jacobian: Callable[[Vector], Matrix] | None = None


def dynamics_moments(
    xp: Namespace, model: "StateSpaceModel", x: Array | None, noise: Matrix | None
) -> ConditionalMoments:
    """The moments of a row's state given the one before. `noise` is the row's own, if any."""
    size, covariance = len(model.initial_mean), model.noise if noise is None else noise
    return ConditionalMoments(
        _bound(xp, model, "dynamics_function", x, (size,)),
        lambda state: as_matrix(xp, covariance),
        _bound(xp, model, "dynamics_jacobian", x, (size, size))
        if model.dynamics_jacobian
        else None,
    )


def emission_moments(
    xp: Namespace, model: "StateSpaceModel", x: Array | None, outputs: int
) -> ConditionalMoments:
    """The moments of a row's y, which has so many `outputs`, given its state."""

    def covariance(state: Vector) -> Matrix:
        value = _call(xp, model, "emission_cov_function", x, state)
        if value.shape in ((), (outputs,)):
            return as_matrix(xp, xp.broadcast_to(value, (outputs,)))
        return _shaped("emission_cov_function", value, (outputs, outputs))

    shape = outputs, len(model.initial_mean)
    return ConditionalMoments(
        _bound(xp, model, "emission_mean_function", x, (outputs,)),
        covariance,
        _bound(xp, model, "emission_jacobian", x, shape) if model.emission_jacobian else None,
    )


def count_outputs(xp: Namespace, model: "StateSpaceModel", x: Array | None, state: Vector) -> int:
    """The length of y, for a row that has none."""
    return _call(xp, model, "emission_mean_function", x, state).size


def emission_log_density(
    xp: Namespace, model: "StateSpaceModel", x: Array | None, y: Vector, state: Vector
) -> Array:
    """log p(y | state). A single output is passed to the model as a scalar."""
    return xp.sum(_call(xp, model, "emission_log_density", x, y[0] if len(y) == 1 else y, state))


def still_state_error() -> InputError:
    """The fault of a model with a `rank` whose state is transformed between rows."""
    return InputError("with a rank, dynamics_function must return its argument unchanged")


def _call(
    xp: Namespace, model: "StateSpaceModel", name: str, x: Array | None, *arguments: Array
) -> Array:
    """Call one of the model's functions, with the row's input if there is one."""
    inputs = () if x is None else (x,)
    value = xp.asarray(getattr(model, name)(*arguments, *inputs))
    if xp is NUMPY and value.dtype.kind == "f" and value.dtype != np.float64:
        raise InputError(
            f"{name} returned {value.dtype}, too coarse for the reference filter's float64 "
            'arithmetic: write it in NumPy, or call jax.config.update("jax_enable_x64", True)'
        )
    return value.astype(model.initial_mean.dtype)


def _bound(
    xp: Namespace, model: "StateSpaceModel", name: str, x: Array | None, shape: Shape
) -> Callable[[Vector], Array]:
    return lambda state: _shaped(name, _call(xp, model, name, x, state), shape)


def _shaped(name: str, value: Array, shape: Shape) -> Array:
    if value.shape == shape:
        return value
    if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
        raise InputError(
            f"{name} returned shape {value.shape}, but the state and y call for {shape}"
        )
    return value.reshape(shape)
