"""What a site does to any belief. With U = Cov[predictors, weights]:

m <- m + U' alpha,    P <- P - (gain U)' (gain U)
"""

import math

from cmgf.kernel.layout import Records, Workspace
from cmgf.kernel.linalg import PLAIN, TRANSPOSED, cholesky, multiply, solve_lower
from cmgf.kernel.native import inlined
from cmgf.kernel.vectors import add_scaled, dot

# The row of `Workspace.slopes` and the planes of `Workspace.gains` that hold the results.
ALPHA, GAIN, ROOT_GAIN, STRENGTH = 0, 0, 1, 2


@inlined
def scalar_gains(records: Records, work: Workspace, t: int, m: int, c: int) -> None:
    """Write alpha and the gains for predictor c alone, as `refimpl.Gaussian.absorb` has them."""
    precision = records.precisions[t, m, c, 0]
    spread = 1 + precision * records.variances[t, m, c, 0]
    gain = math.sqrt(precision / spread)
    work.slopes[ALPHA, 0] = (records.shifts[t, m, c] - precision * records.means[t, m, c]) / spread
    work.gains[GAIN, 0, 0] = gain
    work.gains[ROOT_GAIN, 0, 0] = gain / (1 + 1 / math.sqrt(spread))
    work.gains[STRENGTH, 0, 0] = math.sqrt(precision)


def joint_gains(records: Records, work: Workspace, t: int, m: int) -> int:
    """The same for k predictors, with precision = R R' and C C' = I + R' V R."""
    precision, variance = records.precisions[t, m], records.variances[t, m]
    gain, root_gain, strength = work.gains[GAIN], work.gains[ROOT_GAIN], work.gains[STRENGTH]
    spread, product = work.gains[3], work.gains[4]
    alpha, pull = work.slopes[ALPHA], work.slopes[1]
    classes = len(alpha)
    cholesky(strength, precision, classes)
    multiply(product, 0.0, 1.0, variance, PLAIN, strength, PLAIN)
    multiply(gain, 0.0, 1.0, strength, TRANSPOSED, product, PLAIN)
    for c in range(classes):
        gain[c, c] += 1
    cholesky(spread, gain, classes)
    for c in range(classes):
        alpha[c] = records.shifts[t, m, c] - dot(precision[c], records.means[t, m])
        for other in range(classes):
            gain[c, other] = root_gain[c, other] = strength[other, c]
    solve_lower(spread, 0.0, gain)
    solve_lower(spread, 1.0, root_gain)
    for c in range(classes):
        pull[c] = dot(variance[c], alpha)
    for c in range(classes):
        add_scaled(alpha, -dot(gain[c], pull), gain[c])
    return t
