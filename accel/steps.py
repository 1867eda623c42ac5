"""The filter's two steps, for callers who go one row at a time."""

from functools import partial
from typing import Any, Unpack

import jax

from accel import checks, forward, streaming
from accel.arrays import on_device
from accel.methods import mirrored_settings
from refimpl.methods import Method, Settings
from refimpl.model.arrays import Array
from refimpl.model.checks import checked_model
from refimpl.model.gaussians import Belief
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.single import checked_observation, checked_step
from refimpl.model.specs import Model


def predict(
    model: Model,
    method: Method | None,
    belief: Belief,
    inputs: Any = None,
    *,
    elapsed: Any = 1.0,
    step: Any = None,
) -> Belief:
    """The belief carried into the next row. `step` picks that row's time-varying Q."""
    inspector = checks.JaxInspector.of_belief(belief)
    model = checked_model(inspector, model)
    settings = mirrored_settings(model, method, 1)
    belief, row = checked_step(inspector, model, belief, inputs, elapsed, step)
    return _predict(model, settings, belief, row, inspector.status)


def update(
    model: Model,
    method: Method | None,
    belief: Belief,
    y: Any,
    inputs: Any = None,
    *,
    iterations: int = 1,
    **options: Unpack[RowOptions],
) -> Belief:
    """The belief after one observation. Under the caller's jit, a fault makes it NaN."""
    inspector = checks.JaxInspector.of_belief(belief, inputs)
    model = checked_model(inspector, model)
    settings = mirrored_settings(model, method, iterations, evidence=False)
    model, belief, rows = checked_observation(inspector, model, belief, y, inputs, options)
    if not checks.is_tracing():
        return on_device(streaming.advance(model, settings, belief, rows, chunked=False)[0])
    # The belief keeps its form, so that it can be the carry of the caller's own scan.
    belief, _ = forward.forward(model, streaming.lenient(settings, rows), belief, rows)
    return checks.spoiled(inspector.status, belief)


@partial(jax.jit, static_argnames="settings")
def _predict(model: Model, settings: Settings, belief: Belief, row: Rows, status: Array) -> Belief:
    return checks.spoiled(status, forward.predict(model, settings, belief, row))
