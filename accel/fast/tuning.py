"""Offline tuning: the settings that maximise the evidence, found by gradient."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from accel import filtering
from accel.model import checks
from accel.model.calls import public_call
from accel.model.settings import checked_settings
from accel.model.twins import Keyed
from refimpl.methods import Method
from refimpl.model.arrays import Array
from refimpl.model.checks.models import checked_model
from refimpl.model.errors import ConvergenceError, InputError, Status
from refimpl.model.inspector import Inspector
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import Model

_REACH = 1.5  # half the side of a search box, in powers of e
_BOXES = 60


@dataclass(frozen=True)
class Tuned:
    """The end of a search by `maximise_evidence`.

    Attributes
    ----------
    parameters : dict
        The best values, with the names and shapes of those that it started from.
    model : GLM or StateSpaceModel
        The model that they build.
    marginal_loglik : float
        Its log evidence.
    """

    parameters: dict[str, Array]
    model: Model
    marginal_loglik: float


@public_call
def maximise_evidence(
    build: Callable[..., Model],
    start: Mapping[str, ArrayLike],
    y: ArrayLike,
    inputs: Inputs = None,
    *,
    method: Method | None = None,
    unconstrained: Collection[str] = (),
    **options: Unpack[RowOptions],
) -> Tuned:
    """Maximise the filter's `marginal_loglik` for `build(**parameters)`, by L-BFGS from `start`.

    Parameters
    ----------
    build : (**parameters) -> GLM or StateSpaceModel
        It is traced, so it computes with `jax.numpy`.
    start
        Each parameter's name and first value, a number or an array of any shape.
    y, inputs, method, **options
        As for `conditional_moments_filter`.
    unconstrained
        The names that may take either sign. The others stay positive, as variances must.

    Returns
    -------
    Tuned

    Raises
    ------
    InputError
        If an argument is not valid, or the model has no evidence.
    NumericalError
        If the filter breaks down at `start`.
    ConvergenceError
        If the evidence is still rising far from `start`.
    """
    from scipy.optimize import minimize  # slow to import, and needed nowhere else

    # Outside jit, so that a fault in the data is raised with its row.
    model, rows, _ = checks.prepared(build(**start), y, inputs, options)
    if not model.has_evidence:
        raise InputError("this model has no evidence to maximise: give it an emission_log_density")
    inspector, free, rows = Inspector(), frozenset(unconstrained), jax.device_put(rows)
    origin = {
        name: inspector.finite(name, x) if name in free else np.log(inspector.positive(name, x))
        for name, x in start.items()
    }
    first, unravel = ravel_pytree(origin)
    reach = {
        name: np.full(x.shape, np.inf if name in free else _REACH) for name, x in origin.items()
    }

    keyed = Keyed.of(method)

    def evaluate(point: Array) -> tuple[float, Array]:
        value, gradient = _loss(unravel(point.astype(first.dtype)), rows, build, keyed, free)
        return float(value), np.asarray(ravel_pytree(gradient)[0], float)

    worst = evaluate(first)[0]
    if not np.isfinite(worst):
        raise Status.BREAKDOWN.error("at the starting parameters, ")

    def objective(point: Array) -> tuple[float, Array]:
        value, gradient = evaluate(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value, gradient
        # Where the filter breaks down, a poor finite value makes the line search step back.
        return worst + 1, np.zeros_like(gradient)

    # A variance's evidence goes flat toward zero, where one long step would strand the search.
    # So it runs in a box, which moves on for as long as the best point lies on its side.
    point, value, box = np.asarray(first, float), worst, np.outer(ravel_pytree(reach)[0], [-1, 1])
    for _ in range(_BOXES):
        bounds = point[:, None] + box
        end = minimize(objective, point, jac=True, method="L-BFGS-B", bounds=bounds)
        settled = end.status != 1 and not np.isclose(end.x[:, None], bounds).any()
        if settled or value - end.fun < 1e-6:
            break
        point, value = end.x, end.fun
    else:
        raise ConvergenceError(
            "the evidence was still rising far from the start; it may have no maximum"
        )
    best = _parameters(unravel(end.x.astype(first.dtype)), free)
    best = {name: np.asarray(value)[()] for name, value in best.items()}
    return Tuned(best, build(**best), -float(end.fun))


def _parameters(point: dict[str, Array], free: frozenset[str]) -> dict[str, Array]:
    return {name: x if name in free else jnp.exp(x) for name, x in point.items()}


@partial(jax.jit, static_argnums=(2, 3, 4))
@jax.value_and_grad
def _loss(
    point: dict[str, Array], rows: Rows, build: Callable, keyed: Keyed, free: frozenset
) -> Array:
    inspector = checks.JaxInspector(rows.y)
    model = checked_model(inspector, build(**_parameters(point, free)))
    rows = replace(rows, noise=None if rows.noise is None else model.noise)
    settings = checked_settings(model, keyed.method)
    return -filtering.filter_rows(model, settings, rows, inspector.status, "last").marginal_loglik
