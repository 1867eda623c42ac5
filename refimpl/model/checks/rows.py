"""Validation of the data, against a model that has been checked."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refimpl.beliefs.compact import DiagonalGaussian
from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.dynamics import LinearDynamics, Static
from refimpl.model.arrays import ABSENT, Array, Flags, Shape, Vector
from refimpl.model.checks.concavity import check_concavity
from refimpl.model.checks.inputs import checked_inputs
from refimpl.model.constants import GAP_BITS
from refimpl.model.errors import InputError, Status
from refimpl.model.families.base import Family
from refimpl.model.inspector import Inspector
from refimpl.model.memory import check_fits
from refimpl.model.rows import RowOptions, Rows
from refimpl.models import GLM, Model


class RowRule(NamedTuple):
    """Which values of a row option are allowed, as a test of numbers or arrays and in words."""

    holds: Callable[[Array], Flags]
    text: str


ROW_RULES = {
    "exposure": RowRule(lambda exposure: exposure > 0, "it must be above zero"),
    "weights": RowRule(lambda weights: weights >= 0, "a weight cannot be negative"),
    "trials": RowRule(
        lambda trials: (trials >= 0) & (trials % 1 == 0), "it must be a whole number, 0 or more"
    ),
}


def checked_option(
    inspector: Inspector, name: str, given: object, shape: Shape, rule: RowRule | None
) -> Array:
    """A row option as an array of `shape`, from one finite value for each row or one for all."""
    value = inspector.finite(name, given, Status.BAD_ROW_OPTIONS)
    if value.shape not in ((), shape):
        raise InputError(f"{name} has shape {value.shape}; y needs {shape}")
    value = inspector.namespace(value).broadcast_to(value, shape)
    if rule:
        inspector.require(rule.holds(value), Status.BAD_ROW_OPTIONS, name, value, rule.text)
    return value


def family_of_rows(family: Family, exposure: Array | None, trials: Array | None) -> Family:
    """The family for rows with these options, either of which may be None, if it takes them."""
    if exposure is not None and not family.takes_exposure:
        raise InputError(f"exposure applies to counts, not to {type(family).__name__}")
    return family.for_rows(trials)


def check_support(inspector: Inspector, family: Family, y: Array, advice: str = "") -> None:
    """Refuse a y that the family cannot produce. NaN is a missing one, and passes."""
    xp = inspector.namespace(y, *vars(family).values())
    with np.errstate(all="ignore"):
        good = xp.isnan(y) | family.supports(xp, y)
    inspector.require(good, Status.BAD_OBSERVATIONS, "y", y, family.support + advice)
    check_concavity(inspector, family, y)


def checked_rows(
    inspector: Inspector,
    model: Model,
    y: object,
    inputs: object,
    options: Mapping[str, object],
    sparse: bool = False,
) -> Rows:
    """The data as `Rows` that fit a checked model.

    SciPy sparse inputs stay so if the caller can use them (`sparse`) and the model can too.
    """
    given = {name: value for name, value in options.items() if value is not None}
    allowed = RowOptions.__annotations__ if isinstance(model, GLM) else {}
    for name in given.keys() - allowed.keys():
        cure = f"the row options are {', '.join(allowed)}" if allowed else "pass it in inputs"
        raise InputError(f"a {type(model).__name__} does not take {name!r}; {cure}")
    y = inspector.array("y", y)
    if y.ndim not in (1, 2):
        raise InputError(f"y must have shape (rows,) or (rows, outputs), not {y.shape}")
    x = ABSENT
    if inputs is not None:
        if isinstance(model, GLM) or hasattr(inputs, "tocsr"):
            x = _inputs(inspector, inputs, sparse and _takes_sparse_rows(model))
        else:
            x = checked_inputs(inspector, inputs, len(y))
        if x.shape[:1] != y.shape[:1]:
            raise InputError(
                f"y has {len(y)} rows but inputs has shape {x.shape}: their lengths must match"
            )
    if isinstance(model, GLM):
        return _with_noise(_glm_rows(inspector, model, y, x, given), model.noise)
    good = ~inspector.namespace(y).isinf(y)
    rule = "an observation must be finite; use NaN for a missing one"
    inspector.require(good, Status.BAD_OBSERVATIONS, "y", y, rule)
    rows = Rows(y if y.ndim == 2 else y[:, None], x, gaps=_unit_gaps(inspector, len(y)))
    return _with_noise(rows, model.noise)


def _takes_sparse_rows(model: Model) -> bool:
    """Whether a row's work can follow its entries. A drift changes every level's couplings."""
    if not isinstance(model, GLM):
        return False
    if isinstance(model.prior, GroupedGaussian):
        return model.noise is None
    return isinstance(model.prior, DiagonalGaussian)


def _inputs(inspector: Inspector, given: object, sparse: bool) -> Array:
    if not hasattr(given, "tocsr"):
        return inspector.finite("inputs", given, Status.BAD_INPUTS)
    inputs = given.tocsr()
    if not sparse:
        what = f"sparse inputs of shape {inputs.shape}, made dense,"
        cure = (
            "Pass fewer rows at a time, or filter with keep='last' a DiagonalGaussian, "
            "or a GroupedGaussian that does not drift"
        )
        check_fits(what, 8 * math.prod(inputs.shape), cure)
        return _inputs(inspector, inputs.toarray(), sparse)
    inputs = inputs.astype(inspector.dtype, copy=False)
    if not inputs.has_canonical_format:
        inputs = inputs.copy()
        inputs.sum_duplicates()
    for at in np.flatnonzero(~np.isfinite(inputs.data)):
        row = np.searchsorted(inputs.indptr, at, side="right") - 1
        raise InputError(
            f"inputs[{row}, {inputs.indices[at]}] (row {row}) is {inputs.data[at]}: "
            "it must be finite"
        )
    return inputs


def _glm_rows(
    inspector: Inspector, model: GLM, y: Array, inputs: Array, given: Mapping[str, object]
) -> Rows:
    family, count = model.family, len(y)

    def per_row(name: str, shape: Shape = ()) -> Array | None:
        if name not in given:
            return None
        return checked_option(inspector, name, given[name], (count, *shape), ROW_RULES.get(name))

    offsets = per_row("offsets", family.predictor_shape)
    exposure, trials, weights = per_row("exposure"), per_row("trials"), per_row("weights")
    family = family_of_rows(family, exposure, trials)
    if exposure is not None:
        offsets = inspector.namespace(exposure).log(exposure) + (0 if offsets is None else offsets)
    y = _labels(inspector, y, family.predictor_shape)
    check_support(inspector, family, y, " (NaN if missing)")
    inputs = _design(inspector, model, inputs, count)
    gaps = _gaps(inspector, model, given.get("times"), count)
    return Rows(y, inputs, offsets, weights, trials, gaps)


def _labels(inspector: Inspector, y: Array, predictor_shape: tuple[int, ...]) -> Array:
    """y as one number a row: a column is flattened, and one-hot rows become class numbers."""
    if y.ndim == 1 or y.shape[1] == 1:
        return y.reshape(len(y))
    if y.shape[1:] != predictor_shape:
        raise InputError(f"y has shape {y.shape}, but this family takes one value a row")
    xp = inspector.namespace(y)
    one_hot = xp.all((y == 0) | (y == 1), axis=1) & (xp.sum(y, axis=1) == 1)
    good = one_hot | xp.all(xp.isnan(y), axis=1)
    inspector.require(good, Status.BAD_OBSERVATIONS, "y", y, "it must be one-hot, or all NaN")
    return y @ np.arange(y.shape[1], dtype=y.dtype)


def _design(inspector: Inspector, model: GLM, inputs: Array, count: int) -> Array:
    size, predictors = len(model.prior.mean), model.integrated_size
    columns, spare = divmod(size, predictors)
    if spare:
        raise InputError(f"the prior has {size} weights, not a multiple of {predictors} classes")
    if inputs is None:
        if columns > 1:
            raise InputError(f"a GLM with {size} weights needs inputs of shape (rows, {columns})")
        return np.ones((count, 1), inspector.dtype)
    if inputs.ndim == 1 and (columns == 1 or count == 0):
        return inputs.reshape(count, columns)
    if inputs.shape != (count, columns):
        raise InputError(
            f"inputs has shape {inputs.shape}, but a prior of {size} weights needs "
            f"({count}, {columns}): {columns} columns"
        )
    return inputs


def _unit_gaps(inspector: Inspector, count: int) -> Array:
    gaps = np.ones(count, inspector.dtype)
    gaps[:1] = 0
    return gaps


def _gaps(inspector: Inspector, model: GLM, times: object, count: int) -> Vector:
    static = isinstance(model.dynamics, Static)
    if times is None:
        return ABSENT if static else _unit_gaps(inspector, count)
    if getattr(getattr(times, "dtype", None), "kind", "") in ("M", "m"):
        raise InputError("times must be numbers: divide by the unit that the dynamics are in")
    # Differences come first: float32 cannot tell neighbouring timestamps apart.
    times = inspector.array("times", times, np.float64)
    if times.shape != (count,):
        raise InputError(f"times has shape {times.shape}; y needs ({count},)")
    xp = inspector.namespace(times)
    inspector.require(
        xp.isfinite(times), Status.BAD_ROW_OPTIONS, "times", times, "it must be finite"
    )
    gaps = xp.diff(times, prepend=times[:1])
    rule = "time cannot go backwards; sort the rows by time"
    inspector.require(gaps >= 0, Status.BAD_ROW_OPTIONS, "times", times, rule)
    check_steps(inspector, model, gaps, "times", times)
    return ABSENT if static else gaps.astype(inspector.dtype)


def check_steps(inspector: Inspector, model: Model, gaps: Array, name: str, shown: Array) -> None:
    """Refuse gaps that the model's dynamics cannot cross."""
    if isinstance(model, GLM) and isinstance(model.dynamics, LinearDynamics):
        rule = f"LinearDynamics needs gaps that are whole numbers below {2**GAP_BITS:,}"
        good = (gaps % 1 == 0) & (gaps < 2**GAP_BITS)
        inspector.require(good, Status.BAD_ROW_OPTIONS, name, shown, rule)


def _with_noise(rows: Rows, covariance: Array | None) -> Rows:
    if covariance is None or covariance.ndim < 3:
        return rows
    if len(covariance) != len(rows):
        raise InputError(
            f"the dynamics' covariance has {len(covariance)} steps but y has {len(rows)} rows: "
            "their lengths must match"
        )
    return replace(rows, noise=covariance)
