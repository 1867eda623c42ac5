"""Records: what a pass over the rows keeps of each one, as a dict of arrays."""

from collections.abc import Collection
from typing import Literal, TypeAlias

from refimpl.gaussian import Site
from refimpl.model.arrays import Array, Matrix, Namespace, Shape, Vector
from refimpl.model.rows import Rows
from refimpl.models import GLM, Model

Keep = Literal["all", "variances", "predictions", "last"]
Records: TypeAlias = dict[str, Array]

PREDICTIONS = (
    *("predictor_means", "predictor_variances", "emission_means", "emission_variances"),
    *("log_predictives", "gaussian_log_predictives"),
)
# Cov[y] is the first of these or, for many outputs with independent noise, is held as the others.
EMISSION_COVARIANCE = ("emission_matrices", "emission_factors", "emission_noises")
KEPT: dict[str, tuple[str, ...]] = {
    "last": (),
    "predictions": PREDICTIONS,
    "variances": (*PREDICTIONS, "filtered_means", "filtered_diagonals"),
    "all": (
        *(*PREDICTIONS, "filtered_means", "filtered_covariances"),
        *("predicted_means", "predicted_covariances", *EMISSION_COVARIANCE),
    ),
}
WITHOUT_BELIEFS = ("last", "predictions")
SMOOTHING = (*KEPT["all"], "site_precisions", "site_shifts")
# The records that a result sums, and the names of their sums.
TOTALS = {"log_predictives": "marginal_loglik", "gaussian_log_predictives": "gaussian_loglik"}


def record_shapes(
    model: Model, names: Collection[str], evidence: bool, rows: Rows
) -> dict[str, Shape]:
    """The records that a pass makes, with the shape of each for one row.

    `EMISSION_COVARIANCE` is left out, since its form follows what the model's functions return.
    """
    state = model.prior.mean.shape
    shapes = {
        "filtered_means": state,
        "filtered_diagonals": state,
        "filtered_covariances": state * 2,
    }
    totals = ["log_predictives"] if model.has_evidence else []
    if isinstance(model, GLM):
        predictor = model.family.predictor_shape
        shapes |= dict.fromkeys(["predictor_means", "site_shifts"], predictor)
        shapes |= dict.fromkeys(["predictor_variances", "site_precisions"], predictor * 2)
    else:
        shapes |= {"predicted_means": state, "predicted_covariances": state * 2}
        shapes |= dict.fromkeys(["emission_means", "emission_variances"], rows.y.shape[1:])
        totals.append("gaussian_log_predictives")
    wanted = {name: shapes[name] for name in names if name in shapes}
    return wanted | dict.fromkeys(totals if evidence else [], ())


def emission_records(
    xp: Namespace, names: Collection[str], mean: Vector, spread: Matrix, noise: Array
) -> Records:
    """The named records of y's predicted moments.

    Cov[y] is spread + noise or, if the noise is a diagonal, spread spread' + diag(noise).
    """
    records = {"emission_means": mean}
    if noise.ndim == 1:
        records["emission_variances"] = xp.sum(spread**2, axis=1) + noise
        records |= {"emission_factors": spread, "emission_noises": noise}
    else:
        matrix = (spread + spread.T) / 2 + noise
        variances = xp.sum(matrix * xp.eye(len(matrix), dtype=matrix.dtype), axis=1)
        records |= {"emission_variances": variances, "emission_matrices": matrix}
    return {name: value for name, value in records.items() if name in names}


def recorded_sites(records: Records) -> Site:
    """The sites that a GLM's filter recorded."""
    return Site(records["site_precisions"], records["site_shifts"])
