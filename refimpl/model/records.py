"""Records: what a pass over the rows keeps of each one, as a dict of arrays."""

from typing import Literal, TypeAlias

from refimpl.gaussian import Site
from refimpl.model.arrays import Array, Shape
from refimpl.models import GLM, Model

Keep = Literal["all", "variances", "predictions", "last"]
Records: TypeAlias = dict[str, Array]

PREDICTIONS = ("predictor_means", "predictor_variances", "log_predictives")
KEPT: dict[str, tuple[str, ...]] = {
    "last": (),
    "predictions": PREDICTIONS,
    "variances": (*PREDICTIONS, "filtered_means", "filtered_diagonals"),
    "all": (*PREDICTIONS, "filtered_means", "filtered_covariances"),
}
WITHOUT_BELIEFS = ("last", "predictions")
SMOOTHING = (*KEPT["all"], "site_precisions", "site_shifts")
# The records that a result sums, and the names of their sums.
TOTALS = {"log_predictives": "marginal_loglik", "gaussian_log_predictives": "gaussian_loglik"}


def record_shapes(model: Model, names: tuple[str, ...], evidence: bool) -> dict[str, Shape]:
    """The records that a pass makes, with the shape of each for one row."""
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
        totals.append("gaussian_log_predictives")
    wanted = {name: shapes[name] for name in names if name in shapes}
    return wanted | dict.fromkeys(totals if evidence else [], ())


def recorded_sites(records: Records) -> Site:
    """The sites that a GLM's filter recorded."""
    return Site(records["site_precisions"], records["site_shifts"])
