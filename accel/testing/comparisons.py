"""Comparisons that mean the same in any units.

A mean is compared in standard deviations, and a covariance once it has been whitened. So a
variance of 1e-10 is as far from 5e-10 as 1 is from 5. Each function raises `AssertionError`.
"""

from dataclasses import fields

import numpy as np
from numpy.typing import ArrayLike

from refimpl import Belief, Gaussian
from refimpl.model.arrays import Array
from refimpl.model.results import Result

# A spread that is less than this share of the numbers it came from is mostly rounding.
_RESOLUTION = float(np.finfo(float).eps) ** 0.5
_MOST_WHITENED = 500  # weights; a wider belief may have no dense covariance

# The fields of a result that hold Gaussians: their means, and where their spread may be.
_GAUSSIANS = {
    "filtered_means": ("filtered_covariances", "filtered_diagonals"),
    "smoothed_means": ("smoothed_covariances",),
    "predicted_means": ("predicted_covariances",),
    "predictor_means": ("predictor_variances",),
}
_LOG_PROBABILITIES = (
    "marginal_loglik",
    "gaussian_loglik",
    "log_predictives",
    "gaussian_log_predictives",
)
_EMISSION = ("emission_means", "emission_variances")
_BOOKKEEPING = ("status", "iterations")


def assert_close(
    actual: ArrayLike,
    expected: ArrayLike,
    tolerance: float,
    name: str = "the value",
    scale: ArrayLike | None = None,
) -> None:
    """Compare two arrays of one shape.

    Parameters
    ----------
    actual, expected : any shape
    tolerance
        The largest difference that passes, as a multiple of `scale`.
    name
        What the message calls the arrays.
    scale : broadcasts with the arrays, optional
        By default, the largest magnitude in `expected`, however small that is.

    Raises
    ------
    AssertionError
        If the arrays differ, or either holds NaN.
    """
    found, wanted = _alike(actual, expected, name)
    if scale is None:
        scale = np.max(abs(wanted), initial=0, where=np.isfinite(wanted))
    with np.errstate(invalid="ignore"):  # equal infinities have no difference
        is_close = (found == wanted) | (abs(found - wanted) <= tolerance * np.asarray(scale))
    for index in np.argwhere(~is_close):
        at = tuple(index)
        raise AssertionError(f"{name}{_place(at)} is {found[at]:.12g}, not {wanted[at]:.12g}")


def assert_same_log_probability(
    actual: ArrayLike, expected: ArrayLike, tolerance: float, name: str = "the log probability"
) -> None:
    """Compare log probabilities, which have no units: a difference is a ratio of probabilities.

    Parameters
    ----------
    actual, expected, name
        As for `assert_close`.
    tolerance
        In nats. It grows in proportion with a log probability of more than one nat.

    Raises
    ------
    AssertionError
        If they differ.
    """
    assert_close(actual, expected, tolerance, name, scale=np.maximum(np.abs(expected), 1))


def assert_same_gaussian(
    actual: Belief, expected: Belief, tolerance: float, name: str = "the posterior"
) -> None:
    """Compare two Gaussians in the coordinates that make `expected` a standard normal.

    Parameters
    ----------
    actual, expected
        Beliefs of any form. A `Gaussian` may hold a stack, with means (..., d) and covariances
        (..., d, d). If its covariance is shaped like its mean, it holds independent variances.
    tolerance
        The largest difference that passes: in standard deviations for the means, and as a share
        of the variance for the covariances, along any direction.
    name
        What the message calls them.

    Raises
    ------
    AssertionError
        If they differ, or either is not finite.
    """
    found_mean, mean = _alike(actual.mean, expected.mean, f"the mean of {name}")
    found, covariance = _alike(_spread(actual), _spread(expected), f"the covariance of {name}")
    if not all(np.isfinite(array).all() for array in (found_mean, mean, found, covariance)):
        raise AssertionError(f"{name} is not finite")
    if covariance.shape == mean.shape:
        found_mean, mean = found_mean[..., None], mean[..., None]
        found, covariance = found[..., None, None], covariance[..., None, None]

    whiten = _whitener(mean, covariance)
    mean_errors = np.linalg.norm(whiten @ (found_mean - mean)[..., None], axis=(-2, -1))
    covariance_errors = np.linalg.norm(whiten @ (found - covariance) @ whiten.mT, 2, (-2, -1))
    for part, errors, unit in (
        ("mean", mean_errors, "standard deviations"),
        ("covariance", covariance_errors, "times the variance"),
    ):
        if not np.all(errors <= tolerance):
            at = np.unravel_index(np.argmax(errors), errors.shape)
            raise AssertionError(
                f"the {part} of {name}{_place(at)} is off by {errors[at]:.3g} {unit}, "
                f"past the tolerance of {tolerance:.3g}"
            )


def assert_same_result(actual: Result, expected: Result, tolerance: float) -> None:
    """Compare every number of two filters, smoothers or fits, each in its own natural unit.

    Parameters
    ----------
    actual, expected
        Results of one kind, from either back end.
    tolerance
        As for `assert_same_gaussian` and `assert_same_log_probability`.

    Raises
    ------
    AssertionError
        If they differ, or one has a field that the other left out.
    """
    ours, theirs = _numbers(actual), _numbers(expected)
    if ours.keys() != theirs.keys():
        raise AssertionError(f"only one result has {sorted(ours.keys() ^ theirs.keys())}")
    assert_same_gaussian(actual.posterior, expected.posterior, tolerance)
    if "emission_means" in ours:  # y's covariance may be singular, so its outputs go one by one
        found, wanted = (
            Gaussian(*(each.pop(name).ravel() for name in _EMISSION)) for each in (ours, theirs)
        )
        assert_same_gaussian(found, wanted, tolerance, "the predicted y")
    for means, places in _GAUSSIANS.items():
        for spread in ours.keys() & places:
            found, wanted = (Gaussian(each.pop(means), each.pop(spread)) for each in (ours, theirs))
            assert_same_gaussian(found, wanted, tolerance, f"the {means.split('_')[0]} state")
    for name in ours:
        compare = assert_same_log_probability if name in _LOG_PROBABILITIES else assert_close
        compare(ours[name], theirs[name], tolerance, name)


def assert_covariance(matrix: ArrayLike, tolerance: float, name: str = "the covariance") -> None:
    """Check that a matrix is finite, symmetric and positive semi-definite.

    Parameters
    ----------
    matrix : (d, d) or a stack (..., d, d)
    tolerance
        How far rounding may take the matrix of correlations from those conditions.
    name
        What the message calls it.

    Raises
    ------
    AssertionError
        If it is not.
    """
    covariance = np.asarray(matrix, float)
    if not np.isfinite(covariance).all():
        raise AssertionError(f"{name} is not finite: {covariance.tolist()}")
    variances = abs(covariance.diagonal(axis1=-2, axis2=-1))
    correlation = _rescaled(covariance, np.sqrt(np.where(variances > 0, variances, 1)))
    if np.any(abs(correlation - correlation.mT) > tolerance):
        raise AssertionError(f"{name} is not symmetric: {covariance.tolist()}")
    if np.any(np.linalg.eigvalsh(correlation) < -tolerance):
        least = np.linalg.eigvalsh(covariance).min()
        raise AssertionError(f"{name} has the negative eigenvalue {least:.3g}")


def _whitener(mean: Array, covariance: Array) -> Array:
    """W for which W covariance W' = I, but for directions that have no spread beyond rounding."""
    least = np.maximum(_RESOLUTION * abs(mean), np.finfo(float).tiny ** 0.25)
    sds = np.maximum(np.sqrt(abs(covariance.diagonal(axis1=-2, axis2=-1))), least)
    correlation = np.where(np.eye(mean.shape[-1]), 1, _rescaled(covariance, sds))
    values, vectors = np.linalg.eigh(correlation)
    return vectors.mT / np.sqrt(np.maximum(values, _RESOLUTION))[..., None] / sds[..., None, :]


def _rescaled(covariance: Array, sds: Array) -> Array:
    return covariance / sds[..., :, None] / sds[..., None, :]


def _spread(belief: Belief) -> Array:
    if isinstance(belief, Gaussian) or belief.mean.shape[-1] <= _MOST_WHITENED:
        return belief.covariance
    return belief.variances


def _numbers(result: Result) -> dict[str, Array]:
    """The arrays that a result kept besides its posterior, by name."""
    names = [field.name for field in fields(result)]
    kept = {name: getattr(result, name) for name in names if getattr(result, name) is not None}
    if kept.pop("emission_factors", None) is not None:  # only their product is unique
        kept["emission_matrices"] = getattr(result, "emission_covariances")  # noqa: B009
    if "sites" in kept:
        kept["sites.precision"], kept["sites.shift"] = kept.pop("sites")
    return {name: kept[name] for name in kept if name not in ("posterior", *_BOOKKEEPING)}


def _alike(actual: ArrayLike, expected: ArrayLike, name: str) -> tuple[Array, Array]:
    found, wanted = np.asarray(actual, float), np.asarray(expected, float)
    if found.shape != wanted.shape:
        raise AssertionError(f"{name} has shape {found.shape}, not {wanted.shape}")
    return found, wanted


def _place(index: tuple[np.intp, ...]) -> str:
    return f" at {[int(each) for each in index]}" if index else ""
