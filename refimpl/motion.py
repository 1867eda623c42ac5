"""Each kind of `Dynamics` as the linear transition into one row."""

from typing import Any

import numpy as np

from refimpl.model.arrays import NUMPY
from refimpl.model.dynamics import Forgetting, RandomWalk
from refimpl.model.moments import Linearisation, as_matrix
from refimpl.model.rows import Rows
from refimpl.model.specs import GLM


def transition(model: GLM, row: Rows) -> Linearisation:
    """How the weights move in the time `row.gaps`."""
    dynamics: Any = model.dynamics
    if isinstance(dynamics, Forgetting):
        kept, prior = dynamics.retention**row.gaps, model.prior
        slope = np.sqrt(kept)
        return Linearisation(slope, (1 - slope) * prior.mean, (1 - kept) * prior.covariance)
    noise = as_matrix(NUMPY, dynamics.covariance if row.noise is None else row.noise)
    if isinstance(dynamics, RandomWalk):
        return Linearisation(1.0, 0.0, row.gaps * noise)
    return _repeated(Linearisation(dynamics.matrix, 0.0, noise), int(row.gaps))


def _repeated(step: Linearisation, count: int) -> Linearisation:
    """`count` steps as one, by halving."""
    if count == 0:
        return Linearisation(np.eye(len(step.noise)), 0.0, np.zeros_like(step.noise))
    if count == 1:
        return step
    half = _repeated(step, count // 2)
    return _then(_then(half, half), step) if count % 2 else _then(half, half)


def _then(first: Linearisation, second: Linearisation) -> Linearisation:
    noise = second.slope @ first.noise @ second.slope.T + second.noise
    return Linearisation(second.slope @ first.slope, 0.0, noise)
