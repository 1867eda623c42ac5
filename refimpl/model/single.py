"""Validation for callers who go one row at a time, or on past the last row."""

from dataclasses import replace
from typing import Any

import numpy as np

from refimpl.model.arrays import Array
from refimpl.model.checks import check_steps, checked_rows
from refimpl.model.compact import Compact
from refimpl.model.dynamics import Static
from refimpl.model.errors import InputError, Status
from refimpl.model.gaussians import Belief, Gaussian, checked_belief
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.specs import GLM, Model


def checked_state(inspector: Inspector, model: Model, belief: Belief) -> Belief:
    """A belief about the model's state, in a form that the model can use."""
    belief = checked_belief(inspector, "belief", belief)
    if len(belief.mean) != len(model.prior.mean):
        raise InputError(
            f"belief has {len(belief.mean)} entries, but the model has {len(model.prior.mean)}"
        )
    if isinstance(belief, Compact) != isinstance(model.prior, Compact):
        raise InputError(
            f"belief is a {type(belief).__name__}, the model's a {type(model.prior).__name__}"
        )
    if isinstance(model, GLM) or isinstance(belief, Compact):
        return belief
    return Gaussian(belief.mean, belief.covariance)


def checked_step(
    inspector: Inspector, model: Model, belief: Belief, inputs: Any, elapsed: Any, step: Any
) -> tuple[Belief, Rows]:
    """A belief, and the row that it is to be carried into."""
    gap = inspector.scalar("elapsed", inspector.finite("elapsed", elapsed, Status.BAD_ROW_OPTIONS))
    if isinstance(model, GLM):
        inspector.require(gap >= 0, Status.BAD_ROW_OPTIONS, "elapsed", gap, "it cannot be negative")
        check_steps(inspector, model, gap, "elapsed", gap)
        gap = None if isinstance(model.dynamics, Static) else gap
    else:
        rule = "a StateSpaceModel moves one step at a time; pass the time in inputs"
        inspector.require(gap == 1, Status.BAD_ROW_OPTIONS, "elapsed", gap, rule)
    if inputs is not None:
        inputs = inspector.finite("inputs", inputs, Status.BAD_INPUTS)
    row = Rows(None, inputs, gaps=gap, noise=_noise_at(inspector, model.noise, step))
    return checked_state(inspector, model, belief), row


def _noise_at(inspector: Inspector, noise: Array, step: Any) -> Array:
    if noise is None or noise.ndim < 3:
        return None
    if step is None:
        raise InputError("the dynamics' covariance varies with time: pass step=, the row's number")
    xp = inspector.namespace(noise, step)
    rule = f"the dynamics' covariance has {len(noise)} steps"
    inspector.require((step >= 0) & (step < len(noise)), Status.BAD_ROW_OPTIONS, "step", step, rule)
    return xp.asarray(noise)[step]


def checked_observation(
    inspector: Inspector, model: Model, belief: Belief, y: Any, inputs: Any, options: RowOptions
) -> tuple[Model, Belief, Rows]:
    """A model that stands still, a belief, and one observation as its rows."""
    belief = checked_state(inspector, model, belief)
    if isinstance(model, GLM):
        model = GLM(model.family, belief)
    else:
        model = replace(
            model,
            dynamics_covariance=np.zeros(len(belief.mean), inspector.dtype),
        )

    def one_row(name: str, value: Any) -> Array:
        return None if value is None else inspector.array(name, value)[None]

    stacked: Any = {name: one_row(name, value) for name, value in options.items()}
    return (
        model,
        belief,
        checked_rows(inspector, model, one_row("y", y), one_row("inputs", inputs), stacked),
    )


def unobserved_rows(
    inspector: Inspector,
    model: Model,
    steps: int | None,
    inputs: Any,
    options: RowOptions,
    sparse: bool = False,
) -> Rows:
    """Rows with no y, counted by `steps` or by `inputs`."""
    if steps is None and inputs is None:
        raise InputError("pass inputs, or steps for a model that has none")
    if steps is None:
        inputs = inputs if hasattr(inputs, "tocsr") else inspector.array("inputs", inputs)
        steps = inputs.shape[0] if inputs.ndim else 1
    y = np.full(whole_number("steps", steps, 0), np.nan)
    return checked_rows(inspector, model, y, inputs, options, sparse)


def future_rows(
    inspector: Inspector, model: Model, steps: int | None, inputs: Any, options: RowOptions
) -> Rows:
    """`unobserved_rows` that follow a belief. `times` counts from the belief's own time."""
    rows = unobserved_rows(inspector, model, steps, inputs, options)
    if rows.gaps is None:
        return rows
    times = options.get("times")
    first = inspector.array("times", [1.0] if times is None else times)[: min(1, len(rows))]
    rule = "it counts from the last observation, so it cannot be negative"
    inspector.require(first >= 0, Status.BAD_ROW_OPTIONS, "times", first, rule)
    if isinstance(model, GLM):
        check_steps(inspector, model, first, "times", first)
    gaps = inspector.namespace(first, rows.gaps).concatenate([first, rows.gaps[1:]])
    return replace(rows, gaps=gaps)
