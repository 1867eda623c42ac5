"""Each family's sites for some rows, as `refimpl.tilted.matching.match_moments` gives them.

A row that says nothing has a flat site and a log Z of 0. One whose y cannot occur has NaN.
"""

import math
from collections.abc import Callable

from cmgf.arrays import Array3, Matrix, Vector
from cmgf.kernel import families, labels, softmax, tilted
from cmgf.kernel.families import LOGIT, Likelihood, xp
from cmgf.kernel.labels import Matched
from cmgf.kernel.layout import Records
from cmgf.kernel.linalg import clear
from cmgf.kernel.native import inlined
from cmgf.kernel.softmax import EDGES, WinRule

# Given a row's likelihood, its predictor's mean and variance, and scratch.
Rule = Callable[[Likelihood, float, float, Vector], Matched]
# Writes the site of a row with several classes, and returns its log Z.
ClassRule = Callable[[WinRule, int, float, Vector, Matrix, Array3, Matrix, Vector], float]


@inlined
def by_quadrature(likelihood: Likelihood, mean: float, variance: float, edges: Vector) -> Matched:
    """The rule for any family."""
    return tilted.match_moments(likelihood, mean, variance, edges)


@inlined
def exactly(likelihood: Likelihood, mean: float, variance: float, edges: Vector) -> Matched:
    """The rule for a Normal."""
    return tilted.quadratic(likelihood, mean, variance, likelihood.y)


@inlined
def by_label(likelihood: Likelihood, mean: float, variance: float, edges: Vector) -> Matched:
    """The rule for a logistic label of weight 1. It is far quicker to compile than the next."""
    if likelihood.weight != 1:
        return 0.0, 0.0, math.nan
    return labels.match_moments(likelihood.y, mean, variance)


@inlined
def by_weighted_label(
    likelihood: Likelihood, mean: float, variance: float, edges: Vector
) -> Matched:
    """The rule for a logistic label of any weight."""
    if likelihood.weight != 1:
        return tilted.match_moments(likelihood, mean, variance, edges)
    return labels.match_moments(likelihood.y, mean, variance)


@inlined
def win(weight: float, mean: float, variance: float, edges: Vector) -> Matched:
    """`by_label`, for a factor of a softmax."""
    return by_label(_win(weight), mean, variance, edges)


@inlined
def weighted_win(weight: float, mean: float, variance: float, edges: Vector) -> Matched:
    """`by_weighted_label`, for a factor of a softmax."""
    return by_weighted_label(_win(weight), mean, variance, edges)


@inlined
def _win(weight: float) -> Likelihood:
    bernoulli = families.BernoulliParameters(1.0, 1.0, 1.0, LOGIT)
    return Likelihood(bernoulli, 1.0, weight)  # type: ignore[arg-type]


def scalar_matcher(parameters: type, rule: Rule) -> Callable[..., int]:
    """The loop for a family with one predictor a row."""

    def match_scalars(records: Records, start: int, stop: int) -> int:
        """Fill in the sites and log Z of rows from `start` to `stop`."""
        edges = records.scratch[EDGES, 0]
        for t in range(start, stop):
            y, weight, trials = records.y[t], records.weights[t], records.trials[t]
            for m in range(len(records.noises)):
                family = parameters(records.noises[m], records.noises[m], trials, LOGIT)
                mean, variance = records.means[t, m, 0], records.variances[t, m, 0, 0]
                if not family.supports(xp, y):
                    precision, shift, log_z = 0.0, 0.0, math.nan
                elif weight > 0 and trials > 0:
                    precision, shift, log_z = rule(
                        Likelihood(family, y, weight), mean, variance, edges
                    )
                else:
                    precision, shift, log_z = 0.0, 0.0, 0.0
                records.precisions[t, m, 0, 0], records.shifts[t, m, 0] = precision, shift
                records.log_z[t, m] = log_z
        return stop

    return match_scalars


@inlined
def match_jointly(
    match_win: WinRule,
    label: int,
    weight: float,
    mean: Vector,
    covariance: Matrix,
    room: Array3,
    precision: Matrix,
    shift: Vector,
) -> float:
    """The rule for classes whose predictors are correlated."""
    softmax.match_factors(match_win, label, 1, weight, mean, covariance, room)
    softmax.collect_site(label, room, precision, shift)
    return softmax.log_z(room, 0)


def class_matcher(match_row: ClassRule, match_win: WinRule) -> Callable[..., int]:
    """The loop for a softmax. `win` takes only weights of 1, and compiles far sooner."""

    def match_classes(records: Records, start: int, stop: int) -> int:
        classes, room = records.means.shape[2], records.scratch
        for t in range(start, stop):
            y, weight = records.y[t], records.weights[t]
            for m in range(len(records.noises)):
                precision, shift = records.precisions[t, m], records.shifts[t, m]
                if not 0 <= y < classes:
                    records.log_z[t, m] = math.nan
                elif weight > 0:
                    mean, covariance = records.means[t, m], records.variances[t, m]
                    records.log_z[t, m] = match_row(
                        match_win, int(y), weight, mean, covariance, room, precision, shift
                    )
                else:
                    records.log_z[t, m] = 0.0
                    clear(shift)
                    for c in range(classes):
                        clear(precision[c])
        return stop

    return match_classes
