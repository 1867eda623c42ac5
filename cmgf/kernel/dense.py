"""What `covariance` and `square_root` share: a block of rows against a matrix.

Touching the whole matrix twice for each row would be slow. So one product projects all the rows of
a block against the matrix as it was. Each row then takes off what the rows before it in the block
explained, and one last product takes all of that off the matrix.
"""

from cmgf.arrays import Matrix, Vector
from cmgf.kernel.encoding import REFUSED, encode_dense
from cmgf.kernel.gains import ALPHA, GAIN
from cmgf.kernel.layout import WATCH, Cells, Model, Workspace
from cmgf.kernel.linalg import PLAIN, TRANSPOSED, clear, multiply, multiply_strided
from cmgf.kernel.native import inlined, tail
from cmgf.kernel.tiles import Sizes, Strided, rows_of
from cmgf.kernel.vectors import add_scaled, dot, set_scaled


@inlined
def encode_block(
    model: Model, cells: Cells, work: Workspace, start: int, most: int, mode: int
) -> int:
    """Write the inputs of up to `most` rows from `start` to `work.design`. Returns how many."""
    count = 0
    while count < most and count < len(work.design):
        inputs = work.design[count]
        unseen, trust = encode_dense(model.encoding, cells, start + count, mode & WATCH, inputs)
        if unseen == REFUSED:
            break
        work.unseen[count], work.trusts[count] = unseen, trust
        count += 1
    return count


@inlined
def design_times(out: Matrix, design: Matrix, count: int, matrix: Matrix) -> None:
    """Each of `count` rows' inputs times each block of the matrix's rows."""
    size = design.shape[1]
    blocks = len(matrix) // size
    for c in range(blocks):
        if count > 1:
            of_block = Strided(out[c], blocks * len(matrix), 1)
            factors = rows_of(design, 0, 0), rows_of(matrix, c * size, 0)
            multiply_strided(of_block, 0.0, 1.0, *factors, Sizes(count, size, len(matrix)))
            continue
        clear(out[c])
        for place in range(size):
            if design[0, place]:
                add_scaled(out[c], design[0, place], matrix[c * size + place])


@inlined
def times_drift(product: Vector, x: Vector, drift: Matrix) -> float:
    """Write drift x, and return x' drift x."""
    for i in range(len(x)):
        product[i] = drift[0, i] * x[i] if len(drift) == 1 else dot(x, drift[i])
    return max(dot(x, product), 0.0)


@inlined
def add_drift(matrix: Matrix, elapsed: float, drift: Matrix) -> None:
    """Add the drift of so much time to each block of a covariance."""
    size = drift.shape[1]
    for i in range(len(matrix)):
        if len(drift) == 1:
            matrix[i, i] += elapsed * drift[0, i % size]
        else:
            add_scaled(tail(matrix[i], i - i % size), elapsed, drift[i % size])


@inlined
def move_mean(model: Model, work: Workspace, first: int, m: int) -> None:
    """Update member m's mean by the row whose lines start at `first`, and write those of `left`."""
    for c in range(work.blocks):
        add_scaled(model.beliefs.means[m], work.slopes[ALPHA, c], work.cross[m, first + c])
    combine(work.left[m], work.gains[GAIN], work.cross[m], first)


@inlined
def combine(out: Matrix, gain: Matrix, lines: Matrix, first: int) -> None:
    """Write the gain times some lines, from `first` on, to the same lines of `out`."""
    if len(gain) > 1:
        multiply(out[first:], 0.0, 1.0, gain, PLAIN, lines[first:], PLAIN)
    else:
        set_scaled(out[first], gain[0, 0], lines[first])


@inlined
def subtract_product(matrix: Matrix, left: Matrix, right: Matrix, lines: int) -> None:
    """Take left' right off the matrix, for their first `lines`."""
    if lines > 1:
        multiply(matrix, 1.0, -1.0, left[:lines], TRANSPOSED, right, PLAIN)
    else:
        for i in range(len(matrix)):
            add_scaled(matrix[i], -left[0, i], right[0])
