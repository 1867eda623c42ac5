"""Offline tuning: the settings that maximise the evidence, found by gradient."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

from accel import filtering
from accel.model import checks
from accel.model.calls import public_call
from accel.model.programs import fingerprint, pinned_model
from accel.model.settings import Settings, checked_settings
from refimpl.methods import Method
from refimpl.model.arrays import Array
from refimpl.model.checks.models import checked_model
from refimpl.model.errors import ConvergenceError, InputError, Status
from refimpl.model.inspector import Inspector
from refimpl.model.records import TOTALS
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import GLM, Model, StateSpaceModel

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
        Its log evidence: the `objective` at its maximum.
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
    objective: Literal["marginal_loglik", "gaussian_loglik"] = "marginal_loglik",
    **options: Unpack[RowOptions],
) -> Tuned:
    """Maximise the filter's `marginal_loglik` for `build(**parameters)`, by L-BFGS from `start`.

    Parameters
    ----------
    build : (**parameters) -> GLM or StateSpaceModel
        It is traced, so it computes with `jax.numpy`.
    start
        Each parameter's name and first value, a number, an array of any shape, or a pytree of them.
    y, inputs, method, **options
        As for `conditional_moments_filter`.
    unconstrained
        The names that may take either sign. The others stay positive, as variances must.
    objective
        With "gaussian_loglik", a `StateSpaceModel` needs no `emission_log_density`. That is the
        evidence itself if y is Gaussian.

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
    _check_objective(model, objective)
    inspector, free, rows = Inspector(), frozenset(unconstrained), jax.device_put(rows)

    def coordinates(name: str, value: ArrayLike) -> Array:
        if name in free:
            return inspector.finite(name, value)
        return np.log(inspector.positive(name, value))

    def reach(name: str, value: Array) -> Array:
        return np.full(value.shape, np.inf if name in free else _REACH)

    origin = _each(coordinates, start)
    first, unravel = ravel_pytree(origin)
    search = _Search(build, checked_settings(model, method), free, objective)
    search = search._replace(fingerprint=fingerprint(search.prepared, unravel(first), rows))

    def evaluate(point: Array) -> tuple[float, Array]:
        value, gradient = _loss(unravel(point.astype(first.dtype)), rows, search)
        return float(value), np.asarray(ravel_pytree(gradient)[0], float)

    worst = evaluate(first)[0]
    if not np.isfinite(worst):
        raise Status.BREAKDOWN.error("at the starting parameters, ")

    def finite_loss(point: Array) -> tuple[float, Array]:
        value, gradient = evaluate(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value, gradient
        # Where the filter breaks down, a poor finite value makes the line search step back.
        return worst + 1, np.zeros_like(gradient)

    # A variance's evidence goes flat toward zero, where one long step would strand the search.
    # So it runs in a box, which moves on for as long as the best point lies on its side.
    box = np.outer(ravel_pytree(_each(reach, origin))[0], [-1, 1])
    point, value = np.asarray(first, float), worst
    for _ in range(_BOXES):
        bounds = point[:, None] + box
        end = minimize(finite_loss, point, jac=True, method="L-BFGS-B", bounds=bounds)
        settled = end.status != 1 and not np.isclose(end.x[:, None], bounds).any()
        if settled or value - end.fun < 1e-6:
            break
        point, value = end.x, end.fun
    else:
        raise ConvergenceError(
            "the evidence was still rising far from the start; it may have no maximum"
        )
    best = search.parameters(unravel(end.x.astype(first.dtype)))
    best = jax.tree.map(lambda value: np.asarray(value)[()], best)
    return Tuned(best, build(**best), -float(end.fun))


def _check_objective(model: Model, objective: str) -> None:
    if objective not in TOTALS.values():
        raise InputError(f"objective must be one of {tuple(TOTALS.values())}, not {objective!r}")
    if objective == "gaussian_loglik" and isinstance(model, GLM):
        raise InputError("a GLM has no gaussian_loglik; its own evidence is the default objective")
    if objective == "marginal_loglik" and not model.has_evidence:
        raise InputError(
            "this model has no evidence to maximise: give it an emission_log_density or, if y is "
            'Gaussian, pass objective="gaussian_loglik"'
        )


def _each(function: Callable[[str, Array], Array], tree: Mapping[str, object]) -> dict[str, Array]:
    """`function` of every array among the parameters, and of the name that it is under."""
    return {
        name: jax.tree.map(partial(function, name), value, is_leaf=_is_array)
        for name, value in tree.items()
    }


def _is_array(value: object) -> bool:
    """A list or a tuple of numbers is an array, written out."""
    is_sequence = type(value) in (list, tuple)
    return is_sequence and all(map(np.isscalar, jax.tree.leaves(value)))


class _Search(NamedTuple):
    """All that the compiled loss is specialised to."""

    build: Callable[..., Model]
    settings: Settings
    free: frozenset[str]
    objective: str
    fingerprint: str = ""  # of `prepared`, since `build` may read values that change

    def parameters(self, point: dict[str, Array]) -> dict[str, Array]:
        return _each(lambda name, x: x if name in self.free else jnp.exp(x), point)

    def prepared(self, point: dict[str, Array], rows: Rows) -> tuple[Model, Array]:
        inspector = checks.JaxInspector(rows.y)
        model = checked_model(inspector, self.build(**self.parameters(point)))
        return pinned_model(model, rows), inspector.status


@partial(jax.jit, static_argnums=2)
@jax.value_and_grad
def _loss(point: dict[str, Array], rows: Rows, search: _Search) -> Array:
    model, status = search.prepared(point, rows)
    if search.objective == "gaussian_loglik":
        model = replace(cast(StateSpaceModel, model), emission_log_density=None)
    rows = replace(rows, noise=None if rows.noise is None else model.noise)
    run = filtering.filter_rows(model, search.settings, rows, status, "last")
    return -jnp.where(run.ok, getattr(run, search.objective), jnp.nan)
