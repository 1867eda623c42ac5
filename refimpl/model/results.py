"""What the filters, smoothers, batch fits and forecasts return."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from refimpl.gaussian import Belief, Gaussian, Site
from refimpl.model.angles import wrapped, wrapped_belief
from refimpl.model.arrays import ABSENT, Array, Flags, Matrix, Node, Vector, full_product
from refimpl.model.errors import Status
from refimpl.model.records import KEPT, TOTALS, Records
from refimpl.models import Model

if TYPE_CHECKING:
    from refimpl.model.predictions import PredictorDistribution


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(Node):
    """A posterior, and the evidence for the model.

    Attributes
    ----------
    posterior : Belief
        The belief after the last row.
    marginal_loglik : ()
        The log evidence, log p(y), or None if there is none or none was asked for.
    status : ()
        0, or a `Status`. A fault raises an exception, but under `jax.jit` or `jax.vmap` it
        cannot. There it is recorded here, and the numbers are NaN.
    """

    posterior: Belief
    marginal_loglik: Array = ABSENT
    status: int | Array = 0

    @property
    def ok(self) -> bool | Flags:
        """Whether the run met no fault, in the shape of `status`."""
        return self.status == Status.OK

    def raise_if_fault(self) -> None:
        """Raise the exception that compiled code could not.

        Raises
        ------
        InputError, NumericalError
            As `status` says. For a bank, the message names the first run at fault.
        """
        for index in np.argwhere(np.asarray(self.status)):
            where = f"run {index.tolist()}: " if index.size else ""
            raise Status(int(np.asarray(self.status)[tuple(index)])).error(where)


@dataclass(frozen=True, eq=False, kw_only=True)
class FitResult(Result):
    """A batch fit, with the `posterior`, `marginal_loglik` and `status` of every `Result`.

    Attributes
    ----------
    sites : Site
        Each row's Gaussian factor, with the rows along the first axis.
    iterations : ()
        The Newton steps, or the sweeps of EP.
    """

    sites: Site
    iterations: int | Array


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterResult(Result):
    """A pass of the filter, with the `posterior`, `marginal_loglik` and `status` of a `Result`.

    A field that `keep` leaves out is None. Each level of `keep` has those of the one before.

    Attributes
    ----------
    gaussian_loglik : ()
        For a `StateSpaceModel`, the evidence if y were Gaussian with the predicted moments.
    log_predictives : (rows,)
        With keep="predictions", the log probability of each y before it was learnt.
    gaussian_log_predictives : (rows,)
        With keep="predictions", each row's part in `gaussian_loglik`.
    emission_means, emission_variances : (rows, m)
        With keep="predictions", the moments of a `StateSpaceModel`'s y before it was seen. With
        `iterations` above 1, they are those of the last linearisation.
    predictor_means, predictor_variances : (rows,), or (rows, k) and (rows, k, k)
        With keep="predictions", a GLM's predictor before each y was learnt.
    filtered_means, filtered_variances : (rows, d)
        With keep="variances", the belief after each row.
    filtered_covariances : (rows, d, d)
        With keep="all", the same in full.
    predicted_means, predicted_covariances : (rows, d) and (rows, d, d)
        With keep="all", a `StateSpaceModel`'s belief at each row before its y was seen.
    emission_covariances : (rows, m, m)
        With keep="all", the covariance of its y, likewise.
    """

    gaussian_loglik: Array = ABSENT
    predictor_means: Array = ABSENT
    predictor_variances: Array = ABSENT
    log_predictives: Vector = ABSENT
    filtered_means: Matrix = ABSENT
    filtered_diagonals: Matrix = ABSENT
    filtered_covariances: Array = ABSENT
    gaussian_log_predictives: Vector = ABSENT
    predicted_means: Matrix = ABSENT
    predicted_covariances: Array = ABSENT
    emission_means: Matrix = ABSENT
    emission_variances: Matrix = ABSENT
    emission_matrices: Array = ABSENT
    emission_factors: Array = ABSENT
    emission_noises: Matrix = ABSENT

    @property
    def emission_covariances(self) -> Array:
        """Cov[y] before each row was seen, (rows, m, m). For many outputs it is made on demand."""
        if self.emission_factors is None:
            return self.emission_matrices
        factors, noises = self.emission_factors, self.emission_noises
        return full_product(factors, factors.mT) + noises[..., None] * np.eye(
            noises.shape[-1], dtype=noises.dtype
        )

    @property
    def filtered_variances(self) -> Matrix:
        """The state's variances after each row, (rows, d)."""
        if self.filtered_covariances is None:
            return self.filtered_diagonals
        return self.filtered_covariances.diagonal(axis1=-2, axis2=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class SmootherResult(FilterResult):
    """All of a `FilterResult`, and the state at each row given all the rows.

    Attributes
    ----------
    smoothed_means, smoothed_variances : (rows, d)
    smoothed_covariances : (rows, d, d)
    smoothed_cross_covariances : (rows - 1, d, d)
        Entry t is Cov[z[t], z[t + 1]], which EM needs.
    converged : ()
        With `iterations` above 1, whether the last of them moved no mean by more than 0.01
        standard deviations. Otherwise None.
    """

    smoothed_means: Matrix = ABSENT
    smoothed_covariances: Array = ABSENT
    smoothed_cross_covariances: Array = ABSENT
    converged: bool | Flags | None = None

    @property
    def smoothed_variances(self) -> Matrix:
        """The state's variances at each row, (rows, d)."""
        return self.smoothed_covariances.diagonal(axis1=-2, axis2=-1)


@dataclass(frozen=True, eq=False)
class Forecast(Node):
    """What lies ahead, with the steps along the first axis of every array.

    Attributes
    ----------
    state : Gaussian
        The state's means (steps, d) and covariances (steps, d, d).
    y : Predictive or Gaussian
        A GLM's `Predictive`, or the means (steps, m) and covariances (steps, m, m) of a state
        space model's y.
    status : ()
        As in a `Result`.
    """

    state: Gaussian
    y: "PredictorDistribution | Gaussian"
    status: int | Array = 0


Pass = TypeVar("Pass", bound=FilterResult)


def result_of(kind: type[Pass], posterior: Belief, records: Records, keep: str) -> Pass:
    """Total the log probabilities, and keep the history that was asked for."""
    fields = {total: records[name].sum() for name, total in TOTALS.items() if name in records}
    fields |= {name: records[name] for name in KEPT[keep] if name in records}
    return kind(posterior=posterior, **fields)


def with_no_rows(run: SmootherResult) -> SmootherResult:
    """The smoother's result when the filter's history is empty."""
    return replace(
        run,
        smoothed_means=run.filtered_means,
        smoothed_covariances=run.filtered_covariances,
        smoothed_cross_covariances=run.filtered_covariances,
    )


def with_angles_wrapped(model: Model, run: Pass) -> Pass:
    """The result with the means of the model's angles brought into (-pi, pi]."""
    if not model.state_angles and not model.emission_angles:
        return run
    states = vars(run).keys() & {"predicted_means", "filtered_means", "smoothed_means"}
    fields = {name: wrapped(getattr(run, name), model.state_angles) for name in states}
    fields["emission_means"] = wrapped(run.emission_means, model.emission_angles)
    return replace(run, posterior=wrapped_belief(run.posterior, model.state_angles), **fields)
