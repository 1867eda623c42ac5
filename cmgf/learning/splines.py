"""Cubic interpolation as a matrix. To import SciPy's would slow every start."""

import numpy as np

from cmgf.arrays import Matrix, Vector


def interpolation(knots: Vector, points: Vector) -> Matrix:
    """M, (points, knots), such that M values is the not-a-knot spline on evenly spaced knots."""
    values = np.eye(len(knots))
    differences = np.diff(values, 2, axis=0)
    # The slope is continuous at each inner knot, and the third derivative at the outer two of them.
    conditions = np.vstack([differences + 6 * values[1:-1], differences[[0, -1]]])
    bends = np.linalg.solve(conditions, np.pad(differences, ((0, 2), (0, 0))))

    positions = (points - knots[0]) / (knots[1] - knots[0])
    left = np.minimum(positions.astype(int), len(knots) - 2)
    ahead = (positions - left)[:, None]
    behind = 1 - ahead
    line = behind * values[left] + ahead * values[left + 1]
    return line + (behind**3 - behind) * bends[left] + (ahead**3 - ahead) * bends[left + 1]
