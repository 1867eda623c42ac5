"""The mirror of `refimpl.forecasting`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp

from accel import beliefs, checks, glm, kalman, kernel
from accel.arrays import JAX, Draws, as_key
from accel.forward import predict
from accel.integrators import linearise
from accel.methods import mirrored_settings
from accel.predictive import Predictive
from refimpl.integrators import EKF
from refimpl.methods import Method, Settings
from refimpl.model.arrays import Array
from refimpl.model.checks import checked_model
from refimpl.model.compact import refuse_compact
from refimpl.model.errors import Status
from refimpl.model.gaussians import Belief, Gaussian
from refimpl.model.inspector import whole_number
from refimpl.model.moments import emission_moments, with_outputs
from refimpl.model.results import Forecast, check_history
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.single import checked_state, future_rows, unobserved_rows
from refimpl.model.specs import GLM, Model


def forecast(
    model: Model,
    belief: Belief,
    steps: int | None = None,
    inputs: Any = None,
    *,
    method: Method | None = None,
    **options: Unpack[RowOptions],
) -> Forecast:
    """The state and y at each of the rows that follow `belief`. `times` counts from there."""
    inspector = checks.JaxInspector.of_belief(belief, inputs)
    model = checked_model(inspector, model)
    settings = mirrored_settings(model, method, 1)
    belief = checked_state(inspector, model, belief)
    rows = future_rows(inspector, model, steps, inputs, options)
    refuse_compact(belief, "forecasting")
    check_history("all", whole_number("steps", len(rows), 1), belief)
    return checks.reported(_forecast(model, settings, belief, rows, inspector.status))


@partial(jax.jit, static_argnames="settings")
def _forecast(model: Model, settings: Settings, belief: Belief, rows: Rows, status: Array) -> Any:
    def step(belief: Belief, row: Rows) -> tuple[Belief, Any]:
        belief = predict(model, settings, belief, row)
        return belief, (
            Gaussian(belief.mean, belief.covariance),
            _output(model, settings, belief, row),
        )

    _, (state, output) = kernel.scan(step, checks.spoiled(status, belief), rows)
    status = checks.first_fault(status, jnp.isfinite(output.mean).all(), Status.BREAKDOWN)
    if isinstance(model, GLM):
        output = Predictive(model.family, output.mean, output.covariance, rows.trials)
    return Forecast(state, output, status)


def _output(model: Model, settings: Settings, belief: Any, row: Rows) -> Gaussian:
    if isinstance(model, GLM):
        return Gaussian(*glm.project(model, belief, row)[:2])
    moments = emission_moments(JAX, model, with_outputs(JAX, model, row, belief.mean))
    return kalman.push_forward(belief, linearise(settings.method, moments, belief))


def simulate(
    model: Model,
    steps: int | None = None,
    inputs: Any = None,
    *,
    seed: Any,
    emit: Callable[..., Array] | None = None,
    **options: Unpack[RowOptions],
) -> tuple[Array, Array]:
    """One path of the state, (rows, d), and its observations. `seed` is an integer or a JAX key."""
    inspector = checks.JaxInspector.of(model, inputs)
    model = checked_model(inspector, model)
    rows = unobserved_rows(inspector, model, steps, inputs, options)
    whole_number("steps", len(rows), 1)
    return _simulate(model, rows, as_key(seed), emit, inspector.status)


@partial(jax.jit, static_argnames="emit")
def _simulate(model: Model, rows: Rows, key: Array, emit: Any, status: Array) -> Any:
    refuse_compact(model.prior, "simulation")
    settings, nothing = Settings(EKF()), jnp.zeros_like(model.prior.covariance)
    random = Draws(key, nothing.dtype)

    def step(belief: Gaussian, item: tuple[Rows, Array]) -> tuple[Gaussian, Any]:
        row, noise = item
        moved = beliefs.square_root(predict(model, settings, belief, row))
        known = Gaussian(moved.mean + jnp.sum(moved.root * noise, axis=1), nothing)
        return known, (known.mean, _output(model, settings, known, row))

    def draw(key: Array, output: Gaussian) -> Array:
        random = Draws(key, nothing.dtype)
        return (
            emit(random, output.mean, output.covariance)
            if emit
            else beliefs.sample(output, random, 1)[0]
        )

    start = Gaussian(model.prior.mean, model.prior.covariance)
    noise = random.standard_normal((len(rows), len(nothing)))
    _, (states, outputs) = kernel.scan(step, start, (rows, noise))
    if isinstance(model, GLM):
        y = model.family.for_rows(rows.trials).sample(JAX, random, outputs.mean)
    else:
        y = jax.vmap(draw)(jax.random.split(random.split(), len(rows)), outputs)
    return checks.spoiled(status, (states, y.astype(states.dtype)))
