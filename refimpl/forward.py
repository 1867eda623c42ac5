"""The forward pass: the loop at the heart of every filter and smoother."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refimpl import beliefs, compact, glm, sparse, statespace
from refimpl.methods import Settings
from refimpl.model.compact import Compact
from refimpl.model.errors import Status
from refimpl.model.gaussians import Belief
from refimpl.model.results import Records, belief_records, record_shapes
from refimpl.model.rows import Rows
from refimpl.model.specs import GLM, Model


def steps_of(model: Model) -> Any:
    """The module with this kind of model's `transition` and `update`."""
    return glm if isinstance(model, GLM) else statespace


def predict(model: Model, settings: Settings, belief: Belief, row: Rows, about: Any = None) -> Any:
    """The belief at `row`, before its y is seen."""
    if not row.gaps:
        return belief
    if isinstance(belief, Compact):
        if not isinstance(model, GLM):
            statespace.check_still(model, belief, row)
        return compact.drift(belief, row.gaps * model.noise)
    transition = steps_of(model).transition(model, settings, about or belief, row)
    return beliefs.drift(belief, transition)


def forward(
    model: Any,
    settings: Settings,
    belief: Any,
    rows: Rows,
    factors: Sequence[Any] | None = None,
    path: Sequence[Belief] | None = None,
) -> tuple[Belief, Records]:
    """The belief after all the rows, and their records.

    An iterated smoother supplies `factors`, each row's site or linearised emission, and the
    `path` of beliefs about which to linearise the dynamics.
    """
    if rows.is_sparse:
        return sparse.forward(model, settings, belief, rows)
    shapes = record_shapes(model, settings.names, settings.evidence)
    records = {name: np.empty((len(rows), *shape)) for name, shape in shapes.items()}
    for t in range(len(rows)):
        row = rows[t]
        belief = predict(model, settings, belief, row, path and path[t - 1])
        belief, record = steps_of(model).update(
            model, settings, belief, row, factors and factors[t]
        )
        record |= belief_records(belief, settings.names)
        if not np.isfinite(belief.mean.sum() + (record.get("log_predictives") or 0)):
            raise Status.BREAKDOWN.error(f"at row {t}, ")
        for name in records:
            records[name][t] = record[name]
    return belief, records
