"""Validation of a belief, which also gives its arrays their full shapes."""

import numpy as np

from refimpl.beliefs.compact import Compact, DiagonalGaussian, LowRankGaussian
from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.gaussian import Belief, Gaussian
from refimpl.model.arrays import Matrix, Vector
from refimpl.model.errors import InputError, LimitError
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.memory import check_fits

_FORMS = (Gaussian, SquareRootGaussian, DiagonalGaussian, LowRankGaussian, GroupedGaussian)


def checked_belief(inspector: Inspector, name: str, belief: object) -> Belief:
    """Any of the five forms of belief, validated and in full shapes."""
    if not isinstance(belief, _FORMS):
        raise InputError(f"{name} must be a Gaussian(mean, covariance), not {belief!r}")
    mean = inspector.finite(f"{name} mean", belief.mean)
    if mean.ndim != 1 or not len(mean):
        raise InputError(f"{name} mean must be a vector, not of shape {mean.shape}")
    size = len(mean)
    if isinstance(belief, Gaussian):
        return Gaussian(mean, _covariance(inspector, name, belief, size))
    if isinstance(belief, SquareRootGaussian):
        return SquareRootGaussian(mean, _matrix(inspector, f"{name} root", belief.root, size, size))
    if isinstance(belief, GroupedGaussian):
        return _grouped(inspector, name, belief, mean)
    diagonal = _diagonal(inspector, name, belief, size)
    if isinstance(belief, DiagonalGaussian):
        return DiagonalGaussian(mean, diagonal)
    return LowRankGaussian(mean, diagonal, belief.rank, _factor(inspector, name, belief, size))


def refuse_compact(belief: object, job: str) -> None:
    """Raise if `job`, which needs all that the rows said, is asked of a compact belief."""
    if isinstance(belief, Compact):
        raise InputError(
            f"{job} needs a dense Gaussian: a {type(belief).__name__} discards part of what each "
            "row says, so it only filters and predicts, in one pass"
        )


def _covariance(inspector: Inspector, name: str, belief: Gaussian, size: int) -> Matrix:
    covariance = inspector.covariance(f"{name} covariance", belief.covariance, size)
    if covariance.ndim == 2:
        return covariance
    cure = "Use a DiagonalGaussian or a LowRankGaussian, or give a StateSpaceModel a rank"
    check_fits(f"a dense covariance of {size:,} weights", 32 * size**2, cure)
    return inspector.namespace(covariance).diag(covariance)


def _diagonal(inspector: Inspector, name: str, belief: Compact, size: int) -> Vector:
    if np.ndim(belief.diagonal) > 1:
        raise InputError(f"{name} diagonal must be a scalar or a vector of variances")
    return inspector.covariance(f"{name} diagonal", belief.diagonal, size)


def _factor(inspector: Inspector, name: str, belief: LowRankGaussian, size: int) -> Matrix:
    rank = whole_number("rank", belief.rank, 1)
    if rank > size:
        raise LimitError(f"rank {rank} exceeds the {size} weights")
    check_fits(f"a factor of shape {size, rank}", 32 * size * rank, "Lower the rank")
    factor = np.zeros((size, rank), inspector.dtype) if belief.factor is None else belief.factor
    return _matrix(inspector, f"{name} factor", factor, size, rank)


def _grouped(
    inspector: Inspector, name: str, belief: GroupedGaussian, mean: Vector
) -> GroupedGaussian:
    shape = inspector.finite(f"{name} ordinary", belief.ordinary).shape
    if not shape or not 0 < shape[0] < len(mean):
        raise InputError(
            f"{name} ordinary has shape {shape}. It must be the covariance, or the variances, of "
            f"the first of the {len(mean)} weights, and leave at least one of them to be a level"
        )
    size, levels = shape[0], len(mean) - shape[0]
    cure = "Use fewer ordinary weights, or a DiagonalGaussian"
    check_fits(
        f"a belief of {size:,} ordinary weights and {levels:,} levels", 32 * size * len(mean), cure
    )
    ordinary = inspector.covariance(f"{name} ordinary", belief.ordinary, size)
    if ordinary.ndim == 1:
        ordinary = inspector.namespace(ordinary).diag(ordinary)
    diagonal = _diagonal(inspector, name, belief, levels)
    couplings = belief.couplings
    if couplings is None:
        couplings = np.zeros((levels, size), inspector.dtype)
    couplings = _matrix(inspector, f"{name} couplings", couplings, levels, size)
    return GroupedGaussian(mean, ordinary, diagonal, couplings)


def _matrix(inspector: Inspector, name: str, value: object, *shape: int) -> Matrix:
    matrix = inspector.finite(name, value)
    if matrix.shape != shape:
        raise InputError(f"{name} has shape {matrix.shape}; it must be {shape}")
    return matrix
