"""E[y] for some rows, as `refimpl.Predictive.mean` gives it, averaged over the members."""

import math
from collections.abc import Callable

from cmgf.arrays import Array3, Matrix, Vector
from cmgf.kernel import labels, sites, softmax
from cmgf.kernel.families import LOGIT, ScalarFamily, xp
from cmgf.kernel.layout import Records
from cmgf.kernel.linalg import cholesky, clear
from cmgf.kernel.native import inlined
from cmgf.kernel.restraint import NEGLIGIBLE_SHARE, restrained
from cmgf.kernel.vectors import add_scaled

_restrained = inlined(restrained)
_ROOT, _PROBABILITIES = 0, 4  # planes of the scratch array


@inlined
def by_moments(family: ScalarFamily, mean: float, variance: float) -> float:
    """E[y] for a family that has it in closed form."""
    return family.marginal_moments(xp, mean, variance)[0]


@inlined
def by_label(family: ScalarFamily, mean: float, variance: float) -> float:
    """E[y] for successes in trials."""
    return family.trials * min(math.exp(labels.derivatives(mean, variance)[0]), 1.0)


def scalar_expecter(
    parameters: type, rule: Callable[[ScalarFamily, float, float], float]
) -> Callable[..., int]:
    """The loop for a family with one predictor a row."""

    def expect_scalars(records: Records, start: int, stop: int, usual: float) -> int:
        """Fill in E[y] of rows from `start` to `stop`.

        Unless `usual` is NaN, a doubtful predictor is first `restrained` toward it.
        """
        for t in range(start, stop):
            total = counted = 0.0
            for m in range(len(records.noises)):
                if records.shares[t, m] > NEGLIGIBLE_SHARE:
                    mean, variance = records.means[t, m, 0], records.variances[t, m, 0, 0]
                    mean, variance = _restrained(usual + records.offsets[t], mean, variance)
                    noise = records.noises[m]
                    family = parameters(noise, noise, records.trials[t], LOGIT)
                    total += records.shares[t, m] * rule(family, mean, variance)
                    counted += records.shares[t, m]
            records.expected[t, 0] = total / counted  # so that no probability is rounded past 1
        return stop

    return expect_scalars


def expect_classes(records: Records, start: int, stop: int, usual: float) -> int:
    """The same for a softmax, whose E[y] is each class's probability."""
    classes, room = records.means.shape[2], records.scratch
    chances = room[_PROBABILITIES, 0][:classes]
    for t in range(start, stop):
        clear(records.expected[t])
        for m in range(len(records.noises)):
            if records.shares[t, m] <= NEGLIGIBLE_SHARE:
                continue
            mean, covariance = records.means[t, m], records.variances[t, m]
            if len(records.points):
                _average_over_points(chances, mean, covariance, records.points, room)
            else:
                softmax.match_factors(sites.win, 0, classes, 1.0, mean, covariance, room)
                for c in range(classes):
                    chances[c] = softmax.log_z(room, c)
                _normalise(chances)
            add_scaled(records.expected[t], records.shares[t, m], chances)
    return stop


@inlined
def _average_over_points(
    chances: Vector, mean: Vector, covariance: Matrix, points: Matrix, room: Array3
) -> None:
    classes, root = len(mean), room[_ROOT]
    predictor = room[_PROBABILITIES, 1][:classes]
    cholesky(root, covariance, classes)
    for i in range(classes):  # the rows of the transpose are quicker to add up
        for j in range(i):
            root[j, i], root[i, j] = root[i, j], 0.0
    clear(chances)
    for point in range(len(points)):
        for c in range(classes):
            predictor[c] = mean[c]
        for c in range(classes):
            add_scaled(predictor, points[point, c], root[c][:classes])
        _normalise(predictor)
        add_scaled(chances, 1 / len(points), predictor)


@inlined
def _normalise(scores: Vector) -> None:
    """Replace the scores by their softmax."""
    greatest, total = scores[0], 0.0
    for c in range(len(scores)):
        greatest = max(greatest, scores[c])
    for c in range(len(scores)):
        scores[c] = math.exp(scores[c] - greatest)
        total += scores[c]
    for c in range(len(scores)):
        scores[c] /= total
