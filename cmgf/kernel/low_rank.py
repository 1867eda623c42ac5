"""The steps of `refimpl.LowRankGaussian`.

A member's matrix holds the diagonal D, then the rows of Z', then room for k more of them.
"""

import math

from cmgf.arrays import Matrix
from cmgf.kernel import diagonal
from cmgf.kernel.encoding import count_entry
from cmgf.kernel.gains import ALPHA, STRENGTH
from cmgf.kernel.layout import Cells, Model, Records, Workspace
from cmgf.kernel.linalg import (
    PLAIN,
    TRANSPOSED,
    cholesky,
    clear,
    eigenvectors,
    multiply,
    solve_lower,
)
from cmgf.kernel.native import inlined, jitable
from cmgf.kernel.vectors import add_scaled, dot, set_scaled

begin, can_absorb = diagonal.begin, diagonal.can_absorb


@inlined
def project(model: Model, records: Records, work: Workspace, t: int, row: int, mode: int) -> bool:
    """Record the predictors of row t, with h = f (I + Z Z')^-1 and c = h Z for f = x D^(1/2)."""
    size, blocks = model.encoding.size, work.blocks
    rank = work.grams.shape[1] - blocks
    for m in range(work.members):
        matrix, scaled, cross = model.beliefs.matrices[m], work.whitened[m], work.cross[m]
        variances, factor, root = matrix[0], matrix[1 : 1 + rank], work.grams[1]
        inner, drift = work.right[0], records.gaps[t] * model.rates[m]
        _inner_root(root, factor, work.grams[0])
        for c in range(blocks):
            clear(scaled[c])
            mean = 0.0
            for entry in range(work.length[0]):
                weight, x = c * size + work.places[entry], work.inputs[entry]
                scaled[c, weight] += x * math.sqrt(variances[weight])
                mean += x * model.beliefs.means[m, weight]
            records.means[t, m, c] = mean + records.offsets[t]
            set_scaled(cross[c], 1.0, scaled[c])
            for i in range(rank):
                inner[c, i] = (dot(scaled[c], factor[i]) - dot(root[i][:i], inner[c])) / root[i, i]
            for i in range(rank - 1, -1, -1):
                for j in range(i + 1, rank):
                    inner[c, i] -= root[j, i] * inner[c, j]
                inner[c, i] /= root[i, i]
                add_scaled(cross[c], -inner[c, i], factor[i])
            for other in range(c + 1):
                variance = dot(cross[c], cross[other]) + dot(inner[c], inner[other])
                records.variances[t, m, c, other] = records.variances[t, m, other, c] = variance
        for c in range(blocks):
            for weight in range(len(variances)):
                cross[c, weight] *= math.sqrt(variances[weight])
            extra = work.unseen[0] * (model.unseen_variances[m] + model.beliefs.drifted[m] + drift)
            for entry in range(work.length[0]):
                cross[c, c * size + work.places[entry]] += drift * work.inputs[entry]
                extra += drift * work.inputs[entry] ** 2
            cross[c, c * size] += records.gaps[t] * model.intercept_rates[m]
            records.variances[t, m, c, c] += extra + records.gaps[t] * model.intercept_rates[m]
    return True


@jitable
def _inner_root(root: Matrix, rows: Matrix, gram: Matrix) -> None:
    """Write the lower root of I + rows rows'."""
    multiply(gram, 0.0, 1.0, rows, PLAIN, rows, TRANSPOSED)
    for i in range(len(rows)):
        gram[i, i] += 1
    cholesky(root, gram, len(rows))


@inlined
def absorb(model: Model, records: Records, work: Workspace, t: int, row: int, m: int) -> None:
    """Give member m the row's directions, and move all but the strongest into its diagonal."""
    size, blocks = model.encoding.size, work.blocks
    matrix, rotated, gram = model.beliefs.matrices[m], work.left[0], work.grams[0]
    variances, widened, rank = matrix[0], matrix[1:], len(gram) - blocks
    if records.gaps[t] * (model.rates[m] + model.intercept_rates[m]):
        _drift(model, work, m, records.gaps[t])
    for c in range(blocks):
        add_scaled(model.beliefs.means[m], work.slopes[ALPHA, c], work.cross[m, c])
        clear(widened[rank + c])
        for other in range(blocks):
            for entry in range(work.length[0]):
                weight = other * size + work.places[entry]
                scaled = work.inputs[entry] * math.sqrt(variances[weight])
                widened[rank + c, weight] += work.gains[STRENGTH, other, c] * scaled
    multiply(gram, 0.0, 1.0, widened, PLAIN, widened, TRANSPOSED)
    eigenvectors(gram, work.lapack)
    multiply(rotated, 0.0, 1.0, gram, PLAIN, widened, PLAIN)
    for weight in range(len(variances)):
        growth = 1.0
        for c in range(blocks):
            growth += rotated[c, weight] ** 2
        variances[weight] /= growth
        shrink = 1 / math.sqrt(growth)
        for i in range(rank):
            widened[i, weight] = shrink * rotated[blocks + i, weight]


@jitable
def _drift(model: Model, work: Workspace, m: int, elapsed: float) -> None:
    matrix, rank = model.beliefs.matrices[m], work.grams.shape[1] - work.blocks
    variances, factor, weighted = matrix[0], matrix[1 : 1 + rank], work.left[0][:rank]
    for weight in range(len(variances)):
        variance = elapsed * model.rates[m]
        if weight % model.encoding.size == 0:
            variance += elapsed * model.intercept_rates[m]
        variances[weight] += variance
        share = variance / variances[weight]
        for i in range(rank):
            weighted[i, weight] = factor[i, weight] * math.sqrt(share)
            factor[i, weight] *= math.sqrt(1 - share)
    _inner_root(work.grams[1], weighted, work.grams[0])
    solve_lower(work.grams[1], 0.0, factor)
    model.beliefs.drifted[m] += elapsed * model.rates[m]


@inlined
def finish(model: Model, cells: Cells, work: Workspace, count: int) -> None:
    """As `diagonal.finish`. The factor's part of the precision only changes its units."""
    for entry in range(work.length[0] if model.encoding.counts else 0):
        growth = count_entry(model.beliefs.table, work, entry)
        for pair in range(work.members * work.blocks if growth != 1 else 0):
            m, c = divmod(pair, work.blocks)
            means, matrix = model.beliefs.means[m], model.beliefs.matrices[m]
            weight = c * model.encoding.size + work.places[entry]
            old, prior = matrix[0, weight], model.unseen_variances[m] + model.beliefs.drifted[m]
            precision = 1.0
            for i in range(1, len(matrix) - work.blocks):
                precision += matrix[i, weight] ** 2
            means[weight], _ = diagonal.in_new_units(means[weight], old / precision, prior, growth)
            _, new = diagonal.in_new_units(0.0, old, prior, growth)
            matrix[0, weight] = new
            for i in range(1, len(matrix)):
                matrix[i, weight] *= math.sqrt(new / old) / growth
