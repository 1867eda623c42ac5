"""The mirror of `refimpl.forward`: the same loop, as a scan."""

from typing import Any

import jax
import jax.numpy as jnp

from accel import beliefs, blocks, compact, glm, kernel, statespace
from refimpl.methods import Settings
from refimpl.model.arrays import Array
from refimpl.model.compact import Compact
from refimpl.model.gaussians import Belief, Gaussian
from refimpl.model.moments import still_state_error
from refimpl.model.results import Records, belief_records, record_shapes
from refimpl.model.rows import Rows
from refimpl.model.specs import GLM, Model


def steps_of(model: Model) -> Any:
    """The module with this kind of model's `transition` and `update`."""
    return glm if isinstance(model, GLM) else statespace


def predict(model: Model, settings: Settings, belief: Belief, row: Rows, about: Any = None) -> Any:
    """The belief at `row`, before its y is seen."""
    if row.gaps is None:
        return belief
    if isinstance(belief, Compact):
        if not isinstance(model, GLM) and not statespace.is_still(model, belief, row):
            raise still_state_error()
        return compact.drift(belief, row.gaps * model.noise)
    transition = steps_of(model).transition(model, settings, about or belief, row)
    return beliefs.drift(belief, transition)


def forward(
    model: Any,
    settings: Settings,
    belief: Belief,
    rows: Rows,
    factors: Any = None,
    path: Gaussian | None = None,
    count: Array = None,
) -> tuple[Belief, Records]:
    """The belief after the rows, or after the first `count` of them, and their records."""
    if factors is None and blocks.suits(model, settings, belief, rows):
        return blocks.forward(model, settings, belief, rows, count)
    wanted = record_shapes(model, settings.names, settings.evidence)

    def step(belief: Belief, item: Any) -> tuple[Belief, Records]:
        row, factor, about = item
        belief = predict(model, settings, belief, row, about)
        belief, record = steps_of(model).update(model, settings, belief, row, factor)
        record |= belief_records(belief, settings.names)
        return belief, {name: record[name] for name in wanted}

    earlier = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), path)
    return kernel.scan(step, belief, (rows, factors, earlier), count=count)
