"""A `StateSpaceModel`'s functions, bound to one row's input and held to their shapes."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl.model.angles import continuous
from refimpl.model.arrays import NUMPY, Array, Matrix, Namespace, Scalar, Shape, Vector, as_matrix
from refimpl.model.errors import InputError
from refimpl.model.trees import InputTree

if TYPE_CHECKING:
    from refimpl.models import StateSpaceModel

Function: TypeAlias = Callable[..., ArrayLike]


class ConditionalMoments(NamedTuple):
    """The mean and the covariance of y, as functions of the state z.

    Parameters
    ----------
    mean : (d,) -> (m,)
    covariance : (d,) -> (m, m)
        The built-in integrators may be given one that returns a diagonal, (m,).
    jacobian : (d,) -> (m, d), optional
        The derivative of the mean.
    """

    mean: Callable[[Vector], Vector]
    covariance: Callable[[Vector], Matrix]
    jacobian: Callable[[Vector], Matrix] | None = None


def dynamics_moments(
    xp: Namespace,
    model: "StateSpaceModel",
    x: Array | None,
    noise: Matrix | None,
    about: Vector,
    toward: Scalar = 0.0,
) -> ConditionalMoments:
    """The moments of a row's state given the one before. `noise` is the row's own, if any.

    Angles have no jump near the state `about`, and lie there within half a turn of `toward`.
    """
    size, angles = len(about), model.state_angles
    fixed = model.noise if noise is None else noise

    def covariance(state: Vector) -> Matrix:
        if fixed is not None:
            return as_matrix(xp, fixed)
        return as_matrix(xp, _covariance(xp, model, "dynamics_covariance", x, state, size))

    mean = _bound(xp, model, "dynamics_function", x, (size,))
    jacobian = _bound(xp, model, "dynamics_jacobian", x, (size, size))
    return ConditionalMoments(
        continuous(xp, mean, angles, about, angles, toward),
        covariance,
        None if model.dynamics_jacobian is None else jacobian,
    )


def emission_moments(
    xp: Namespace,
    model: "StateSpaceModel",
    x: Array | None,
    y: Vector,
    about: Vector,
    keeps_diagonal: bool = False,
) -> ConditionalMoments:
    """The moments of a row's y given its state.

    Angles have no jump near the state `about`, and lie there within half a turn of y. If it
    `keeps_diagonal`, a covariance that the model gives as a vector stays one.
    """
    outputs, angles = len(y), model.emission_angles
    if any(angle >= outputs for angle in angles):
        raise InputError(f"emission_angles is {list(angles)}, but y has {outputs} outputs")

    def covariance(state: Vector) -> Matrix:
        value = _covariance(xp, model, "emission_cov_function", x, state, outputs)
        return value if keeps_diagonal else as_matrix(xp, value)

    mean = _bound(xp, model, "emission_mean_function", x, (outputs,))
    jacobian = _bound(xp, model, "emission_jacobian", x, (outputs, len(about)))
    toward = xp.where(xp.isnan(y), 0, y) if angles else 0.0
    return ConditionalMoments(
        continuous(xp, mean, angles, about, model.state_angles, toward),
        covariance,
        None if model.emission_jacobian is None else jacobian,
    )


def unseen_outputs(
    xp: Namespace, model: "StateSpaceModel", x: Array | None, state: Vector
) -> Vector:
    """A y that is all NaN, of the model's own length, for a row that has none."""
    outputs = _call(xp, model, "emission_mean_function", x, state).size
    return np.full(outputs, np.nan, state.dtype)


def log_density_terms(
    xp: Namespace, model: "StateSpaceModel", x: Array | None, y: Vector, state: Vector
) -> Vector:
    """The terms of log p(y | state): one for each output, or else just their sum, as (1,).

    A single output is passed to the model as a scalar.
    """
    terms = _call(xp, model, "emission_log_density", x, y[0] if len(y) == 1 else y, state)
    return terms.reshape(-1) if terms.size == len(y) else xp.sum(terms).reshape(1)


def still_state_error() -> InputError:
    """The fault of a model with a `rank` whose state is transformed between rows."""
    return InputError("with a rank, dynamics_function must return its argument unchanged")


def summed_density_error(where: str = "") -> InputError:
    """The fault of a density that cannot leave out the missing components of a row."""
    return InputError(
        f"{where}y is partly missing, and emission_log_density gives NaN for it. Have it return "
        "one term for each output, unsummed, so that the missing ones can be left out"
    )


def arguments_of(x: Array | InputTree | None) -> tuple[object, ...]:
    """What follows the state in a call of the model's functions: the row's input, if it has one."""
    if x is None:
        return ()
    return (x.tree if isinstance(x, InputTree) else x,)


def _call(
    xp: Namespace, model: "StateSpaceModel", name: str, x: Array | None, *arrays: Array
) -> Array:
    arguments = (*arrays, *arguments_of(x))
    if xp is NUMPY:
        arguments = copy.deepcopy(arguments)  # the function may edit them in place
    value = xp.asarray(getattr(model, name)(*arguments))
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


def _covariance(
    xp: Namespace, model: "StateSpaceModel", name: str, x: Array | None, state: Vector, size: int
) -> Array:
    """What a covariance function returns, as a diagonal (size,) or a matrix."""
    value = _call(xp, model, name, x, state)
    if value.shape in ((), (size,)):
        return xp.broadcast_to(value, (size,))
    return _shaped(name, value, (size, size))


def _shaped(name: str, value: Array, shape: Shape) -> Array:
    if value.shape == shape:
        return value
    if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
        raise InputError(
            f"{name} returned shape {value.shape}, but the state and y call for {shape}"
        )
    return value.reshape(shape)
