"""Offline tuning: the settings that maximise the evidence, found by gradient."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from accel import checks, filtering
from refimpl.methods import Method
from refimpl.model.arrays import Array
from refimpl.model.checks import checked_model
from refimpl.model.errors import ConvergenceError, InputError, Status
from refimpl.model.inspector import Inspector
from refimpl.model.rows import RowOptions
from refimpl.model.specs import Model

# A positive parameter is sought within this many powers of e of its starting value.
_REACH = 30.0


@dataclass(frozen=True)
class Tuned:
    """The best parameters, the model that they build, and its log evidence."""

    parameters: dict[str, Array]
    model: Model
    marginal_loglik: float


def maximise_evidence(
    build: Callable[..., Model],
    start: dict[str, Any],
    y: Any,
    inputs: Any = None,
    *,
    method: Method | None = None,
    unconstrained: Collection[str] = (),
    **options: Unpack[RowOptions],
) -> Tuned:
    """Maximise the filter's `marginal_loglik` for `build(**parameters)`, by L-BFGS from `start`.

    Parameters are numbers or arrays. They stay positive, as variances and dispersions must,
    unless they are named in `unconstrained`.
    """
    from scipy.optimize import minimize  # slow to import, and needed nowhere else

    inspector = Inspector()
    logs = {
        name: inspector.finite(name, x)
        if name in unconstrained
        else np.log(inspector.positive(name, x))
        for name, x in start.items()
    }
    origin, unravel = ravel_pytree(logs)
    reach = ravel_pytree(
        {k: np.full(x.shape, np.inf if k in unconstrained else _REACH) for k, x in logs.items()}
    )[0]

    def parameters(point: Array) -> dict[str, Array]:
        values = unravel(jnp.asarray(point, origin.dtype))
        return {name: x if name in unconstrained else jnp.exp(x) for name, x in values.items()}

    # Outside jit, so that a fault in the data is raised with its row.
    model, rows, _ = filtering.prepared(build(**start), y, inputs, options)
    if getattr(model, "emission_log_density", True) is None:
        raise InputError("this model has no evidence to maximise: give it an emission_log_density")

    @jax.jit
    @jax.value_and_grad
    def loss(point: Array, rows: Any) -> Array:
        inspector = checks.JaxInspector(rows.y)
        model = checked_model(inspector, build(**parameters(point)))
        rows = replace(rows, noise=None if rows.noise is None else model.noise)
        settings = checks.mirrored_settings(model, method, 1)
        return -filtering.filter_rows(
            model, settings, rows, inspector.status, "last"
        ).marginal_loglik

    rows = jax.device_put(rows)
    first = float(loss(origin, rows)[0])
    if not np.isfinite(first):
        raise Status.BREAKDOWN.error("at the starting parameters, ")

    def objective(point: Array) -> tuple[float, Array]:
        value, gradient = (np.asarray(x, float) for x in loss(point.astype(origin.dtype), rows))
        if np.isfinite(value) and np.isfinite(gradient).all():
            return float(value), gradient
        # Where the filter breaks down, a poor finite value makes the line search step back.
        return first + 1, np.zeros_like(gradient)

    bounds = np.column_stack([origin - reach, origin + reach])
    end = minimize(objective, np.asarray(origin, float), jac=True, method="L-BFGS-B", bounds=bounds)
    if end.status == 1:
        raise ConvergenceError(f"the evidence was still rising after {end.nit} steps; start nearer")
    best = {name: np.asarray(x)[()] for name, x in parameters(end.x).items()}
    return Tuned(best, build(**best), -float(end.fun))
