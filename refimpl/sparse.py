"""The diagonal filter on sparse rows, at a cost that follows their non-zeros."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from refimpl import glm
from refimpl.methods import Settings
from refimpl.model.compact import DiagonalGaussian
from refimpl.model.errors import Status
from refimpl.model.results import Records, record_shapes
from refimpl.model.rows import Rows
from refimpl.model.specs import GLM


def forward(
    model: GLM, settings: Settings, belief: DiagonalGaussian, rows: Rows
) -> tuple[DiagonalGaussian, Records]:
    """`refimpl.forward.forward` for rows whose inputs are a CSR matrix.

    Drift would touch every weight at every row. So `variances` is held without the drift since
    the first row, which is added to a weight when a row needs it, and to all at the end.
    """
    inputs, means, variances = rows.inputs, belief.mean.copy(), belief.diagonal.copy()
    rates = np.zeros_like(means) if model.noise is None else model.noise
    blocks = inputs.shape[1] * np.arange(model.integrated_size)[:, None]
    shapes = record_shapes(model, settings.names, settings.evidence)
    records = {name: np.empty((len(rows), *each)) for name, each in shapes.items()}
    labels, clock = replace(rows, inputs=None), 0.0
    for t, (start, stop) in enumerate(pairwise(inputs.indptr.tolist())):
        row = replace(labels[t], inputs=inputs.data[start:stop])
        touched = (blocks + inputs.indices[start:stop]).ravel()
        clock += row.gaps or 0.0
        drift = clock * rates[touched] if clock else 0.0
        part = DiagonalGaussian(means[touched], variances[touched] + drift)
        end, record = glm.update(model, settings, part, row)
        if not np.isfinite(end.mean.sum()):
            raise Status.BREAKDOWN.error(f"at row {t}, ")
        means[touched], variances[touched] = end.mean, end.variances - drift
        for name in records:
            records[name][t] = record[name]
    return DiagonalGaussian(means, abs(variances + clock * rates)), records
