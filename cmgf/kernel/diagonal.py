"""The steps of `refimpl.DiagonalGaussian`, on only the weights of a row's non-zero inputs."""

from cmgf.kernel.encoding import REFUSED, count_entry, encode_sparse
from cmgf.kernel.gains import ALPHA, GAIN
from cmgf.kernel.layout import FIRST_MEAN, WATCH, Cells, Model, Records, Workspace
from cmgf.kernel.linalg import clear
from cmgf.kernel.native import inlined
from cmgf.kernel.rescaling import rescaled

in_new_units = inlined(rescaled)


@inlined
def begin(model: Model, cells: Cells, work: Workspace, start: int, stop: int, mode: int) -> int:
    """Encode the row at `start`. Returns 1, or 0 if it is refused."""
    table = model.beliefs.table
    unseen = encode_sparse(model.encoding, table, cells, work, start, mode & WATCH)
    work.unseen[0] = unseen
    return 0 if unseen == REFUSED else 1


@inlined
def project(model: Model, records: Records, work: Workspace, t: int, row: int, mode: int) -> bool:
    """Record the predictors of row t."""
    table, blocks = model.beliefs.table, work.blocks
    for m in range(work.members):
        drifted = model.beliefs.drifted[m] + records.gaps[t] * model.rates[m]
        for c in range(blocks):
            at = FIRST_MEAN + 2 * (m * blocks + c)
            mean, variance = 0.0, work.unseen[0] * (model.unseen_variances[m] + drifted)
            variance += records.gaps[t] * model.intercept_rates[m]
            for entry in range(work.length[0]):
                place, x = work.places[entry], work.inputs[entry]
                mean += x * table[place, at]
                variance += x * x * abs(table[place, at + 1] + drifted)
            clear(records.variances[t, m, c])
            records.means[t, m, c] = mean + records.offsets[t]
            records.variances[t, m, c, c] = variance
    return True


@inlined
def can_absorb(model: Model, records: Records, work: Workspace, t: int, row: int) -> bool:
    """A compact belief has no safer form to turn to."""
    return True


@inlined
def absorb(model: Model, records: Records, work: Workspace, t: int, row: int, m: int) -> None:
    """Update the mean and the variance of each of member m's weights that row t touches."""
    table, blocks = model.beliefs.table, work.blocks
    model.beliefs.drifted[m] += records.gaps[t] * model.rates[m]
    drifted = model.beliefs.drifted[m]
    for c in range(blocks):
        at = FIRST_MEAN + 2 * (m * blocks + c)
        table[0, at + 1] += records.gaps[t] * model.intercept_rates[m]
        alpha, beta = work.slopes[ALPHA, c], 0.0
        for other in range(blocks):
            beta += work.gains[GAIN, other, c] ** 2
        for entry in range(work.length[0]):
            place = work.places[entry]
            variance = abs(table[place, at + 1] + drifted)
            cross = work.inputs[entry] * variance
            table[place, at] += alpha * cross
            table[place, at + 1] = max(variance - beta * cross**2, 2.0**-52 * variance) - drifted


@inlined
def finish(model: Model, cells: Cells, work: Workspace, count: int) -> None:
    """Count the row's entries, and carry over each weight whose magnitude follows its value."""
    table = model.beliefs.table
    for entry in range(work.length[0] if model.encoding.counts else 0):
        growth, place = count_entry(table, work, entry), work.places[entry]
        for pair in range(work.members * work.blocks if growth != 1 else 0):
            m, at = pair // work.blocks, FIRST_MEAN + 2 * pair
            drifted = model.beliefs.drifted[m]
            old = table[place, at], abs(table[place, at + 1] + drifted)
            mean, variance = in_new_units(*old, model.unseen_variances[m] + drifted, growth)
            table[place, at], table[place, at + 1] = mean, variance - drifted
