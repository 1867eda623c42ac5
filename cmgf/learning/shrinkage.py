"""The automatic prior, and the Gaussians that stand for it.

Each column has a variance v of its own, and each of its weights is

    N(0, v), or with a small chance N(0, 4)        log v ~ N(log m, 1.5^2)

So a column without effects is shrunk away, but neither it nor its like can crush a real effect.
The median m is shared by all the weights of a kind, and is learnt too. Expectation propagation
gives each weight one Gaussian factor, which matches its moments given what the rows say of it.
Every integral over v is a sum over a grid.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmgf.arrays import Array3, Indices, Matrix, Vector
from cmgf.features.encoder import Roles
from cmgf.features.terms import LEVELS, NO_COLUMN
from cmgf.learning.splines import interpolation

# Rows have not reached a weight whose variance they have cut by less than this share.
UNREACHED = 1e-10

_LARGE_VARIANCE = 4.0
# The chance of a large weight, and the most that a column of many levels is expected to have.
_LARGE_CHANCE, _MOST_LARGE = 0.03, 3
_LOG_SD = 1.5  # of v about its median
# Of that median about its start, by kind. Indicators move it least, since among many that do
# nothing, one that is a treatment must keep an honest interval.
_MEDIAN_LOG_SDS = np.array([1.0, 1.0, 0.3, 1.0])
_STEP = 0.7  # the share of its move that a factor takes, since they all move at once
# Between the usual and the large, a weight's posterior can be wider than any Gaussian prior would
# leave it. Its factor is then at most so many times as wide as its column's weights are.
_WIDEST = 4.0

# The evidence is found on a coarse grid of log v. A million levels need a finer one for the
# posterior, so the log evidence is interpolated.
_COARSE, _FINE = np.arange(-13.0, 9.0), np.linspace(-13, 8, 337)
_INTERPOLATION = interpolation(_COARSE, _FINE)
_VARIANCES = np.append(np.exp(_COARSE), _LARGE_VARIANCE)
_MEDIANS = np.linspace(-10, 5, 76)  # logs
_WEIGHTS_AT_ONCE = 2**12


class Evidence(NamedTuple):
    """The rows say exp(shift w - precision w^2 / 2) of each weight, whose factor is now Gaussian.

    Every field is (blocks, weights in a block).
    """

    precisions: Matrix
    shifts: Matrix
    means: Matrix
    variances: Matrix


class Matched(NamedTuple):
    """New values for the fields of a `Prior`."""

    means: Matrix
    variances: Matrix
    by_kind: Vector
    by_column: dict[int, float]
    log_correction: float


class _Components(NamedTuple):
    """Some weights under each v of the grid, and then as large ones: (blocks, weights, grid)."""

    log_evidences: Array3  # of the mixture, for each v, up to a constant for each weight
    large: Array3  # the chance that the weight is large, for each v
    kept: Array3  # the share of the prior's variance that is left


def _softmax(logs: Matrix) -> tuple[Matrix, Vector]:
    """The rows as probabilities, and the log of each one's total."""
    most = logs.max(axis=-1, keepdims=True)
    shares = np.exp(np.maximum(logs - most, -700))
    totals = shares.sum(axis=-1, keepdims=True)
    return shares / totals, (most + np.log(totals))[..., 0]


def _log_chances(log_medians: Vector) -> Matrix:
    """The log prior of each v on the fine grid, for each median."""
    logs = -(((_FINE - log_medians[:, None]) / _LOG_SD) ** 2) / 2
    return logs - _softmax(logs)[1][:, None]


_CHANCES_BY_MEDIAN = np.exp(_log_chances(_MEDIANS))


def matched(evidence: Evidence, roles: Roles, medians: Vector) -> Matched:
    """One step of each weight's factor. `medians` has the start of each kind's."""
    # The first groups have no weights. Each stands for a column of its kind that is yet to come.
    is_level = roles.columns != NO_COLUMN
    columns = np.flatnonzero(np.bincount(roles.columns[is_level]))
    first_level = len(medians) + np.count_nonzero(~is_level)
    groups = first_level + np.searchsorted(columns, roles.columns)
    groups[~is_level] = np.arange(len(medians), first_level)
    kinds = np.r_[np.arange(len(medians)), roles.kinds[~is_level], [LEVELS] * len(columns)]
    kinds = kinds.astype(np.int64)

    reached = np.bincount(groups, (evidence.precisions > 0).sum(axis=0), len(kinds))
    chances = np.minimum(_LARGE_CHANCE, _MOST_LARGE / np.maximum(reached, 1))
    log_evidences, last = np.zeros((len(kinds), len(_COARSE))), None
    for at in _spans(evidence):
        last = _components(evidence, at, chances[groups[at]])
        cells = groups[at, None] * len(_COARSE) + np.arange(len(_COARSE))
        sums = np.bincount(
            cells.ravel(), last.log_evidences.sum(axis=0).ravel(), log_evidences.size
        )
        log_evidences += sums.reshape(log_evidences.shape)

    log_evidences = log_evidences @ _INTERPOLATION.T
    log_medians = _learnt_medians(log_evidences, kinds, np.log(medians))
    posteriors, log_totals = _softmax(log_evidences + _log_chances(log_medians)[kinds])
    posteriors = posteriors @ _INTERPOLATION
    typical = (1 - chances) * (posteriors @ _VARIANCES[:-1]) + chances * _LARGE_VARIANCE

    means, variances = np.empty((2, *evidence.means.shape))
    for at in _spans(evidence):
        own = groups[at]
        is_only_span = len(own) == len(groups)
        components = last if last and is_only_span else _components(evidence, at, chances[own])
        means[:, at], variances[:, at] = _factors(
            evidence, at, components, posteriors[own], typical[own]
        )
    by_column = dict(zip(columns.tolist(), typical[first_level:].tolist(), strict=True))
    correction = float(log_totals.sum() - _gaussian_log_evidence(evidence))
    return Matched(means, variances, typical[: len(medians)], by_column, correction)


def _spans(evidence: Evidence) -> Iterator[slice]:
    blocks, size = evidence.means.shape
    step = max(_WEIGHTS_AT_ONCE // blocks, 1)
    return (slice(start, start + step) for start in range(0, size, step))


def _components(evidence: Evidence, at: slice, chances: Vector) -> _Components:
    precisions, shifts, _, now = (field[:, at, None] for field in evidence)
    kept = 1 / (1 + precisions * _VARIANCES)
    # The exponent is taken from that under the present variance, since either alone can be huge.
    logs = (np.log(kept) + shifts**2 / (1 + precisions * now) * (_VARIANCES - now) * kept) / 2
    usual = logs[..., :-1] + np.log1p(-chances)[:, None]
    large = logs[..., -1:] + np.log(chances)[:, None]
    odds = np.exp(-np.minimum(abs(large - usual), 700))
    either = np.maximum(usual, large) + np.log1p(odds)
    return _Components(either, np.where(large > usual, 1, odds) / (1 + odds), kept)


def _gaussian_log_evidence(evidence: Evidence) -> float:
    """The counterpart of `_Components.log_evidences` for the present factors, over all weights."""
    precisions, shifts, means, variances = evidence
    spreads = 1 + precisions * variances
    return float(np.sum((shifts - precisions * means / 2) * means / spreads - np.log(spreads) / 2))


def _learnt_medians(log_evidences: Matrix, kinds: Indices, starts: Vector) -> Vector:
    """The posterior mean of each kind's log median, from its groups' evidence on the fine grid."""
    by_median = np.log(_softmax(log_evidences)[0] @ _CHANCES_BY_MEDIAN.T)
    of_kinds = (kinds == np.arange(len(starts))[:, None]) @ by_median
    priors = -(((_MEDIANS - starts[:, None]) / _MEDIAN_LOG_SDS[:, None]) ** 2) / 2
    return _softmax(of_kinds + priors)[0] @ _MEDIANS


def _factors(
    evidence: Evidence, at: slice, components: _Components, posteriors: Matrix, typical: Vector
) -> tuple[Matrix, Matrix]:
    """The means and variances of some weights' new factors, given their columns' `posteriors`."""
    precisions, shifts, old_means, old_variances = (field[:, at] for field in evidence)
    large = posteriors * components.large
    shares = np.concatenate([posteriors - large, large.sum(axis=-1, keepdims=True)], axis=-1)

    # Under a prior variance g, the posterior is N(shift h, h), where h = g kept.
    widths = _VARIANCES * components.kept
    width, kept = np.vecdot(shares, widths), np.vecdot(shares, components.kept)
    between = shifts**2 * np.maximum(np.vecdot(shares, (widths - width[..., None]) ** 2), 0)
    # The factor is the posterior over the evidence, written so that nothing cancels.
    own_precisions = (kept - precisions * between) / (width + between)
    least = 1 / (_WIDEST * np.maximum(np.vecdot(shares, _VARIANCES), typical))
    own_precisions = np.maximum(own_precisions, least)
    own_shifts = shifts * (width * own_precisions - kept)

    step = np.where(precisions > 0, _STEP, 1)
    variances = 1 / (step * own_precisions + (1 - step) / old_variances)
    return variances * (step * own_shifts + (1 - step) * old_means / old_variances), variances
