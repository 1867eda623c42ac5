"""The loops of `refimpl.design.Design` and `refimpl.propagation.divide_out`; see `batches`."""

import math

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.batches import Division, Pairs
from cmgf.kernel.linalg import PLAIN, TRANSPOSED, multiply
from cmgf.kernel.native import inlined, summing, tail
from cmgf.kernel.vectors import add_scaled, dot, set_scaled
from refimpl.model.constants import gram_limit

_CANCELLATION_LIMIT = gram_limit(float)


def pair_variances(pairs: Pairs) -> int:
    """Write each row's variances, given a covariance. Returns the first row that loses digits."""
    inputs, room = pairs.inputs, pairs.room
    for start in range(0, len(inputs), len(room)):
        stop = min(start + len(room), len(inputs))
        multiply(room, 0.0, 1.0, inputs[start:stop], PLAIN, pairs.of_weights, PLAIN)
        for t in range(start, stop):
            x, variances, crosses = inputs[t], pairs.of_rows[t], room[t - start]
            for c in range(len(variances)):
                for other in range(c + 1):
                    variances[c, other] = variances[other, c] = dot(x, crosses)
                    crosses = tail(crosses, len(x))
                if not _terms(x, pairs.diagonal[c]) <= _CANCELLATION_LIMIT * variances[c, c]:
                    return t
    return len(inputs)


@summing
def _terms(x: Vector, variances: Vector) -> float:
    """The variance that the predictor would have if no weights were correlated."""
    total = 0.0
    for place in range(len(x)):
        total += x[place] * x[place] * variances[place]
    return total


def pair_squares(pairs: Pairs) -> int:
    """Add x x' times each of the row's precisions to that pair's block, for every row x."""
    inputs, room = pairs.inputs, pairs.room
    for start in range(0, len(inputs), len(room)):
        stop = min(start + len(room), len(inputs))
        for t in range(start, stop):
            x, precisions, scaled = inputs[t], pairs.of_rows[t], room[t - start]
            for c in range(len(precisions)):
                for other in range(c + 1):
                    set_scaled(scaled, precisions[other, c], x)
                    scaled = tail(scaled, len(x))
        multiply(pairs.of_weights, 1.0, 1.0, inputs[start:stop], TRANSPOSED, room, PLAIN)
    return len(inputs)


def divide_out(division: Division) -> int:
    """Write every row's cavity, and its site's part in the evidence."""
    system = division.room
    classes = len(system)
    for t in range(len(division.means)):
        precision, mean, variance = division.precisions[t], division.means[t], division.variances[t]
        slopes, others, cavity = (
            division.slopes[t],
            division.others[t],
            division.cavity_variances[t],
        )
        multiply(others, 0.0, -1.0, variance, PLAIN, precision, PLAIN)
        for c in range(classes):
            slopes[c] = division.shifts[t, c] - dot(precision[c], mean)
            others[c, c] += 1
            for other in range(classes):
                system[c, other], system[c, classes + other] = others[c, other], variance[c, other]
        log_determinant = _eliminate(system)
        for c in range(classes):
            for other in range(classes):
                cavity[c, other] = (system[c, classes + other] + system[other, classes + c]) / 2
        pull = 0.0
        for c in range(classes):
            move = dot(cavity[c], slopes)
            division.cavity_means[t, c] = mean[c] - move
            pull += slopes[c] * move
        division.log_evidences[t] = (pull - log_determinant) / 2
    return len(division.means)


@inlined
def _eliminate(system: Matrix) -> float:
    """Take [A B] to [I A^-1 B] by Gauss-Jordan with row pivots. Returns log |det A|."""
    determinant = 1.0
    for j in range(len(system)):
        pivot = j
        for i in range(j + 1, len(system)):
            pivot = i if abs(system[i, j]) > abs(system[pivot, j]) else pivot
        for column in range(system.shape[1] if pivot != j else 0):
            system[j, column], system[pivot, column] = system[pivot, column], system[j, column]
        determinant *= system[j, j]
        set_scaled(system[j], 1 / system[j, j], system[j])
        for i in range(len(system)):
            if i != j:
                add_scaled(system[i], -system[i, j], system[j])
    return math.log(abs(determinant))
