"""The mirror of `refimpl.forecasting`."""

from collections.abc import Callable
from functools import partial
from typing import Unpack, cast

import jax
import jax.numpy as jnp

from accel import gaussian, models
from accel.fast import kernel
from accel.fast.covariance import guarded
from accel.fast.streaming import single_step_form
from accel.integrators import linearise
from accel.linalg import is_covariance
from accel.model import checks
from accel.model.arrays import JAX, Draws, Key, as_key, one_row
from accel.model.calls import public_call
from accel.model.programs import DYNAMICS, EMISSION, Traced, pinned_model, traced
from accel.model.settings import Settings, checked_settings
from accel.predictive import Predictive
from refimpl.gaussian import Belief, Gaussian
from refimpl.integrators import EKF
from refimpl.methods import Method
from refimpl.model.angles import wrapped, wrapped_belief
from refimpl.model.arrays import Array, Matrix, Vector
from refimpl.model.checks.beliefs import refuse_compact
from refimpl.model.checks.models import checked_model
from refimpl.model.checks.sizes import check_history
from refimpl.model.checks.steps import checked_state, future_rows, unobserved_rows
from refimpl.model.errors import Status
from refimpl.model.functions import emission_moments, unseen_outputs
from refimpl.model.inspector import whole_number
from refimpl.model.results import Forecast
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import GLM, Model, StateSpaceModel


@public_call
def forecast(
    model: Model,
    belief: Belief,
    steps: int | None = None,
    inputs: Inputs = None,
    *,
    method: Method | None = None,
    **options: Unpack[RowOptions],
) -> Forecast:
    """Predict the state and y at rows that have not been seen: the filter, with no updates.

    Parameters
    ----------
    model
        Its dynamics carry the belief forward. Its prior is not the starting point.
    belief
        The belief after the last row that was seen, such as a result's `posterior`.
    steps
        How many rows to predict. With `inputs`, it may be left out.
    inputs : (steps, p), optional
    method
        The integrator for a `StateSpaceModel`.
    **options : () or (steps,)
        A GLM's `offsets`, `exposure`, `trials` and `times`, which count from the belief's own.

    Returns
    -------
    Forecast
        Under jit or vmap, a fault in the values is its `status`, not an error.

    Raises
    ------
    InputError
        If an argument is not valid, or the belief is diagonal or low-rank.
    """
    inspector = checks.JaxInspector.of_belief(belief, inputs, isinstance(model, GLM))
    model = checked_model(inspector, model)
    settings = checked_settings(model, method)
    belief = checked_state(inspector, model, belief)
    rows = future_rows(inspector, model, steps, inputs, options)
    refuse_compact(belief, "forecasting")
    check_history("all", whole_number("steps", len(rows), 1), belief)
    model = pinned_model(model, rows, (*DYNAMICS, *EMISSION))
    return checks.reported(_forecast(model, settings, belief, rows, inspector.status))


@partial(jax.jit, static_argnames="settings")
def _forecast(
    model: Model, settings: Settings, belief: Belief, rows: Rows, status: Array
) -> Forecast:
    def step(belief: Belief, row: Rows) -> tuple[Belief, tuple[Gaussian, Gaussian]]:
        belief = models.predict(model, settings, belief, row)
        state = Gaussian(belief.mean, belief.covariance)
        return belief, (state, _output(model, settings, belief, row))

    start = checks.spoiled(status, single_step_form(model, belief))
    state, output = kernel.scan(step, start, rows)[1]
    is_sound = jnp.isfinite(output.mean).all() & jnp.isfinite(output.covariance).all()
    status = checks.first_fault(status, is_sound, Status.BREAKDOWN)
    if isinstance(model, GLM):
        predictive = Predictive(model.family, output.mean, output.covariance, rows.trials)
        return Forecast(state, predictive, status)
    state = wrapped_belief(state, model.state_angles)
    return Forecast(state, wrapped_belief(output, model.emission_angles), status)


def _output(model: Model, settings: Settings, belief: Belief, row: Rows) -> Gaussian:
    if isinstance(model, GLM):
        return Gaussian(*models.project(model, belief, row).predictor)
    general = cast(StateSpaceModel, model)
    y = unseen_outputs(JAX, general, row.inputs, belief.mean)
    moments = emission_moments(JAX, general, row.inputs, y, belief.mean)
    linear = linearise(settings.method, moments, belief)
    return guarded(gaussian.push_forward(belief, linear), is_covariance(linear.noise))


@public_call
def simulate(
    model: Model,
    steps: int | None = None,
    inputs: Inputs = None,
    *,
    seed: int | Key,
    emit: Callable[..., Array] | None = None,
    **options: Unpack[RowOptions],
) -> tuple[Array, Array]:
    """Draw one path of the state from a model, and the observations along it.

    Parameters
    ----------
    model
        The first state is drawn from its prior.
    steps
        How many rows to draw. With `inputs`, it may be left out.
    inputs : (steps, p), optional
    seed : int or a JAX key
    emit : (random, mean, covariance) -> (m,), optional
        Draws a `StateSpaceModel`'s y from its moments. Without it, y is Gaussian.
        `random` has the methods that `Family.sample` lists.
    **options : () or (steps,)
        A GLM's `offsets`, `exposure`, `trials` and `times`.

    Returns
    -------
    states : (steps, d)
    y : (steps,) for a `GLM`, or (steps, m)

    Raises
    ------
    InputError
        If an argument is not valid, or the prior is diagonal or low-rank.
    """
    inspector = checks.JaxInspector.of(model, inputs)
    model = checked_model(inspector, model)
    rows = unobserved_rows(inspector, model, steps, inputs, options)
    whole_number("steps", len(rows), 1)
    refuse_compact(model.prior, "simulation")
    model, key = pinned_model(model, rows, (*DYNAMICS, *EMISSION)), as_key(seed)
    draw = None if emit is None or isinstance(model, GLM) else _pinned_emit(model, rows, key, emit)
    return _simulate(model, rows, key, draw, inspector.status)


def _pinned_emit(model: Model, rows: Rows, key: Key, emit: Callable[..., Array]) -> Traced:
    output = jax.eval_shape(partial(_output, model, Settings.of(EKF()), model.prior), one_row(rows))

    def draw(key: Key, output: Gaussian) -> Array:
        return emit(Draws(key, output.mean.dtype), output.mean, output.covariance)

    return traced("emit", draw, key, output)


@jax.jit
def _simulate(
    model: Model, rows: Rows, key: Key, emit: Traced | None, status: Array
) -> tuple[Matrix, Array]:
    settings, nothing = Settings.of(EKF()), jnp.zeros_like(model.prior.covariance)
    random = Draws(key, nothing.dtype)

    def step(
        belief: Gaussian, item: tuple[Rows, Array]
    ) -> tuple[Gaussian, tuple[Vector, Gaussian]]:
        row, noise = item
        moved = models.predict(model, settings, belief, row)
        scatter = jnp.sum(gaussian.covariance_root(moved) * noise, axis=1)
        known = Gaussian(moved.mean + scatter, nothing)
        return known, (known.mean, _output(model, settings, known, row))

    def draw(key: Key, output: Gaussian) -> Array:
        if emit is None:
            return gaussian.sample(output, Draws(key, nothing.dtype), 1)[0]
        return emit(key, output)

    start = Gaussian(model.prior.mean, model.prior.covariance)
    noise = random.standard_normal((len(rows), len(nothing)))
    states, outputs = kernel.scan(step, start, (rows, noise))[1]
    if isinstance(model, GLM):
        y = model.family.for_rows(rows.trials).sample(JAX, random, outputs.mean)
    else:
        y = jax.vmap(draw)(jax.random.split(random.split(), len(rows)), outputs)
    y = wrapped(y.astype(states.dtype), model.emission_angles)
    return checks.spoiled(status, (wrapped(states, model.state_angles), y))
