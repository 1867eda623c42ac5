"""What the filters, smoothers and batch fits return."""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np

from refimpl.model.arrays import Array, Node
from refimpl.model.errors import InputError, Status
from refimpl.model.gaussians import Belief, Gaussian
from refimpl.model.memory import check_fits
from refimpl.model.rows import Site
from refimpl.model.specs import GLM, Model

Keep = Literal["all", "variances", "predictions", "last"]

# A pass over the rows yields records: a dict of arrays, each with one entry per row.
Records = dict[str, Array]
PREDICTIONS = ("predictor_means", "predictor_variances", "log_predictives")
KEPT: dict[str, tuple[str, ...]] = {
    "last": (),
    "predictions": PREDICTIONS,
    "variances": (*PREDICTIONS, "filtered_means", "filtered_diagonals"),
    "all": (*PREDICTIONS, "filtered_means", "filtered_covariances"),
}
WITHOUT_BELIEFS = ("last", "predictions")
SMOOTHING = (*KEPT["all"], "site_precisions", "site_shifts")
TOTALS = {"log_predictives": "marginal_loglik", "gaussian_log_predictives": "gaussian_loglik"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(Node):
    """A posterior and the log evidence for the model, which is None if there is none.

    A fault raises an exception. Under `jax.jit` or `jax.vmap` it cannot, so there `status`
    records it, and the numbers are NaN.
    """

    posterior: Belief
    marginal_loglik: Array = None
    status: Array = 0

    @property
    def ok(self) -> Array:
        """Whether the run met no fault."""
        return self.status == Status.OK

    def raise_if_fault(self) -> None:
        """Raise the exception that compiled code could not."""
        for index in np.argwhere(np.asarray(self.status)):
            where = f"run {index.tolist()}: " if index.size else ""
            raise Status(int(np.asarray(self.status)[tuple(index)])).error(where)


@dataclass(frozen=True, eq=False, kw_only=True)
class FitResult(Result):
    """A batch fit. `sites` holds each row's Gaussian factor."""

    sites: Array = None
    iterations: Array = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterResult(Result):
    """A pass of the filter. The fields that `keep` leaves out are None.

    The predictor's moments (GLMs only) and `log_predictives` are each row's prediction, made
    before its y was seen. `gaussian_loglik` (StateSpaceModels only) scores y as if it were
    Gaussian with the predicted moments, which is the evidence only if it is.
    """

    gaussian_loglik: Array = None
    predictor_means: Array = None
    predictor_variances: Array = None
    log_predictives: Array = None
    filtered_means: Array = None
    filtered_diagonals: Array = None
    filtered_covariances: Array = None

    @property
    def filtered_variances(self) -> Array:
        """The state's variances after each row, (rows, d)."""
        return _variances(self.filtered_diagonals, self.filtered_covariances)

    @classmethod
    def from_records(cls, posterior: Belief, records: Records, keep: str, **more: Array) -> Self:
        """Total the log probabilities, and keep the history that was asked for."""
        totals = {total: records[name].sum() for name, total in TOTALS.items() if name in records}
        history = {name: records[name] for name in KEPT[keep] if name in records}
        return cls(posterior=posterior, **totals, **history, **more)


@dataclass(frozen=True, eq=False, kw_only=True)
class SmootherResult(FilterResult):
    """The forward pass, and the state at each row given all the rows."""

    smoothed_means: Array = None
    smoothed_covariances: Array = None

    @property
    def smoothed_variances(self) -> Array:
        """The state's variances at each row, (rows, d)."""
        return _variances(None, self.smoothed_covariances)


@dataclass(frozen=True, eq=False)
class Forecast(Node):
    """What lies ahead, with the rows along the first axis of every array.

    `y` is a `Predictive` for a GLM, and for a state space model the `Gaussian` with y's moments.
    """

    state: Gaussian
    y: Any
    status: Array = 0


def _variances(diagonals: Array, covariances: Array) -> Array:
    return diagonals if covariances is None else covariances.diagonal(axis1=-2, axis2=-1)


def record_shapes(model: Model, names: tuple[str, ...], evidence: bool) -> dict[str, tuple]:
    """The records that a pass makes, with the shape of each for one row."""
    state = model.prior.mean.shape
    shapes = {
        "filtered_means": state,
        "filtered_diagonals": state,
        "filtered_covariances": state * 2,
    }
    totals = ["log_predictives"]
    if isinstance(model, GLM):
        predictor = model.family.predictor_shape
        shapes |= dict.fromkeys(["predictor_means", "site_shifts"], predictor)
        shapes |= dict.fromkeys(["predictor_variances", "site_precisions"], predictor * 2)
    else:
        totals = ["gaussian_log_predictives", *(totals if model.has_evidence else [])]
    wanted = {name: shapes[name] for name in names if name in shapes}
    return wanted | dict.fromkeys(totals if evidence else [], ())


def row_record(mean: Array, variance: Array, site: Site, log_predictive: Array) -> Records:
    """What a GLM's filter can record of one row, besides the belief."""
    return {
        "predictor_means": mean,
        "predictor_variances": variance,
        "site_precisions": site.precision,
        "site_shifts": site.shift,
        "log_predictives": log_predictive,
    }


def recorded_sites(records: Records) -> Site:
    """The sites that a GLM's filter recorded."""
    return Site(records["site_precisions"], records["site_shifts"])


def belief_records(belief: Belief, names: tuple[str, ...]) -> Records:
    """Those of the named records that describe the belief after a row."""
    attributes = {
        "filtered_means": "mean",
        "filtered_diagonals": "variances",
        "filtered_covariances": "covariance",
    }
    return {name: getattr(belief, attributes[name]) for name in names if name in attributes}


def check_history(keep: str, rows: int, belief: Belief, copies: int = 1) -> None:
    """Refuse an unknown `keep`, and a history that would fill too much memory."""
    if keep not in get_args(Keep):
        raise InputError(f"keep must be one of {get_args(Keep)}, not {keep!r}")
    size = belief.mean.shape[-1]
    numbers = {"all": size * (size + 1), "variances": 2 * size}.get(keep, 0)
    check_fits(
        f"the history of {rows:,} rows and {size:,} weights",
        copies * rows * numbers * belief.mean.dtype.itemsize,
        "Filter with keep='variances', keep='predictions' or keep='last', or take fewer rows",
    )
