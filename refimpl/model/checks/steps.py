"""Validation for callers who go one row at a time, or on past the last row."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from refimpl.beliefs.compact import Compact
from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.dynamics import Static
from refimpl.gaussian import Belief
from refimpl.model.arrays import ABSENT, Array
from refimpl.model.checks.beliefs import checked_belief
from refimpl.model.checks.inputs import checked_inputs, checked_row_input
from refimpl.model.checks.rows import check_steps, checked_rows
from refimpl.model.errors import InputError, Status
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.rows import Compressed, Rows
from refimpl.models import GLM, Model, StateSpaceModel


def checked_state(inspector: Inspector, model: Model, belief: Belief) -> Belief:
    """A belief about the model's state, in a form that the model can use."""
    belief = checked_belief(inspector, "belief", belief)
    if len(belief.mean) != len(model.prior.mean):
        raise InputError(
            f"belief has {len(belief.mean)} entries, but the model has {len(model.prior.mean)}"
        )
    forms = Compact, GroupedGaussian
    if any(isinstance(belief, form) != isinstance(model.prior, form) for form in forms):
        raise InputError(
            f"belief is a {type(belief).__name__}, the model's a {type(model.prior).__name__}"
        )
    return belief


def checked_step(
    inspector: Inspector,
    model: Model,
    belief: Belief,
    inputs: object,
    elapsed: object,
    step: int | None,
) -> tuple[Belief, Rows]:
    """A belief, and the one row that it is to be carried into."""
    gap = inspector.scalar("elapsed", inspector.finite("elapsed", elapsed, Status.BAD_ROW_OPTIONS))
    if isinstance(model, GLM):
        inspector.require(gap >= 0, Status.BAD_ROW_OPTIONS, "elapsed", gap, "it cannot be negative")
        check_steps(inspector, model, gap, "elapsed", gap)
    else:
        rule = "a StateSpaceModel moves one step at a time; pass the time in inputs"
        inspector.require(gap == 1, Status.BAD_ROW_OPTIONS, "elapsed", gap, rule)
    is_static = isinstance(model, GLM) and isinstance(model.dynamics, Static)
    rows = Rows(
        np.full(1, np.nan, inspector.dtype),
        ABSENT if inputs is None else checked_row_input(inspector, inputs),
        gaps=ABSENT if is_static else gap[None],
        noise=_noise_at(inspector, model.noise, step),
    )
    return checked_state(inspector, model, belief), rows


def _noise_at(inspector: Inspector, noise: Array | None, step: int | None) -> Array | None:
    if noise is None or noise.ndim < 3:
        return None
    if step is None:
        raise InputError("the dynamics' covariance varies with time: pass step=, the row's number")
    xp = inspector.namespace(noise, step)
    rule = f"the dynamics' covariance has {len(noise)} steps"
    inspector.require((step >= 0) & (step < len(noise)), Status.BAD_ROW_OPTIONS, "step", step, rule)
    return xp.asarray(noise)[step][None]


def checked_observation(
    inspector: Inspector,
    model: Model,
    belief: Belief,
    y: object,
    inputs: object,
    options: Mapping[str, object],
) -> tuple[Model, Belief, Rows]:
    """A model that stands still, a belief, and one observation as its rows."""
    belief = checked_state(inspector, model, belief)
    if isinstance(model, GLM):
        model = GLM(model.family, belief)
    else:
        no_noise = np.zeros(len(belief.mean), inspector.dtype)
        model = replace(cast(StateSpaceModel, model), dynamics_covariance=no_noise)

    def one_row(name: str, value: object) -> Array | None:
        return None if value is None else inspector.array(name, value)[None]

    stacked = {name: one_row(name, value) for name, value in options.items()}
    if isinstance(model, GLM) or inputs is None:
        inputs = one_row("inputs", inputs)
    else:
        inputs = checked_row_input(inspector, inputs)
    rows = checked_rows(inspector, model, one_row("y", y), inputs, stacked)
    return model, belief, replace(rows, gaps=ABSENT)


def unobserved_rows(
    inspector: Inspector,
    model: Model,
    steps: int | None,
    inputs: object,
    options: Mapping[str, object],
    sparse: bool = False,
) -> Rows:
    """Rows with no y, counted by `steps` or by `inputs`."""
    if steps is None and inputs is None:
        raise InputError("pass inputs, or steps for a model that has none")
    if steps is None and hasattr(inputs, "tocsr"):
        steps = cast(Compressed, inputs).shape[0]
    elif steps is None and not isinstance(model, GLM):
        inputs = checked_inputs(inspector, inputs)
        steps = inputs.shape[0] if inputs.shape else 1
    elif steps is None:
        inputs = inspector.array("inputs", inputs)
        steps = len(inputs) if inputs.ndim else 1
    y = np.full(whole_number("steps", steps, 0), np.nan)
    return checked_rows(inspector, model, y, inputs, options, sparse)


def future_rows(
    inspector: Inspector,
    model: Model,
    steps: int | None,
    inputs: object,
    options: Mapping[str, object],
) -> Rows:
    """`unobserved_rows` that follow a belief. `times` counts from the belief's own time."""
    rows = unobserved_rows(inspector, model, steps, inputs, options)
    if rows.gaps is None:
        return rows
    times = options.get("times")
    first = inspector.array("times", [1.0] if times is None else times)[: min(1, len(rows))]
    rule = "it counts from the last observation, so it cannot be negative"
    inspector.require(first >= 0, Status.BAD_ROW_OPTIONS, "times", first, rule)
    check_steps(inspector, model, first, "times", first)
    gaps = inspector.namespace(first, rows.gaps).concatenate([first, rows.gaps[1:]])
    return replace(rows, gaps=gaps)
