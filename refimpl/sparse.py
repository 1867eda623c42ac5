"""The diagonal filter on sparse rows, at a cost that follows their non-zeros."""

from dataclasses import replace

import numpy as np

from refimpl import compact, sites
from refimpl.methods import Settings
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.compact import DiagonalGaussian
from refimpl.model.errors import Status
from refimpl.model.results import Records, record_shapes, row_record
from refimpl.model.rows import Likelihood, Rows
from refimpl.model.specs import GLM


def forward(
    model: GLM, settings: Settings, belief: DiagonalGaussian, rows: Rows
) -> tuple[DiagonalGaussian, Records]:
    """`refimpl.forward.forward` for rows whose inputs are a CSR matrix.

    Drift would touch every weight at every row. So `variances` is held without the drift since
    the first row, which is added to a weight when a row needs it, and to all at the end.
    """
    shape, inputs = model.family.predictor_shape, rows.inputs
    means, variances = (
        x.reshape(model.integrated_size, -1).copy() for x in (belief.mean, belief.diagonal)
    )
    rates = np.zeros_like(means) if model.noise is None else model.noise.reshape(means.shape)
    shapes = record_shapes(model, settings.names, settings.evidence)
    records = {name: np.empty((len(rows), *each)) for name, each in shapes.items()}
    labels, clock = replace(rows, inputs=None), 0.0
    for t in range(len(rows)):
        row, entries = labels[t], slice(inputs.indptr[t], inputs.indptr[t + 1])
        columns, x = inputs.indices[entries], inputs.data[entries]
        clock += row.gaps or 0.0
        current: Array = variances[:, columns] + clock * rates[:, columns]
        cross = current * x
        mean = (means[:, columns] @ x).reshape(shape) + (
            0.0 if row.offsets is None else row.offsets
        )
        variance = np.diag(cross @ x).reshape(shape * 2)[()]
        site, log_z = sites.compute(settings, Likelihood(NUMPY, model.family, row), mean, variance)
        alpha, beta = compact.coefficients(site, mean, variance)
        if not np.isfinite(alpha).all():
            raise Status.BREAKDOWN.error(f"at row {t}, ")
        means[:, columns] += alpha[:, None] * cross
        current = np.maximum(current - beta.diagonal()[:, None] * cross**2, 2**-52 * current)
        variances[:, columns] = current - clock * rates[:, columns]
        record = row_record(mean, variance, site, log_z)
        for name in records:
            records[name][t] = record[name]
    return DiagonalGaussian(means.ravel(), abs(variances + clock * rates).ravel()), records
