"""The Kalman update: Bayes' rule for a Gaussian belief and a linear-Gaussian observation.

A `StateSpaceModel` comes here once an integrator has linearised it to y = A z + b + N(0, R). With
the belief N(m, P), the update is

    C = A P A' + R        K = P A' C^-1
    m <- m + K (y - A m - b)
    P <- P - K C K'

That last subtraction leaves nothing but rounding when the prior is vague or y has no noise. So the
code holds P as a root S, with P = S S'. It writes down a root of the joint covariance of y and z,
and makes it triangular, after which every part of the update can be read from it:

    [ A S   R^(1/2) ]        [ C^(1/2)       0     ]
    [  S       0    ]   ->   [ K C^(1/2)   new S   ]

The Kalman filter's other half, the prediction, is the belief's `drift`.

Read `filtering` next.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.gaussian import Belief, Linearisation, Site
from refimpl.linalg import cholesky, log_density, mapped_root, noise_root, triangularised, whitener
from refimpl.model.arrays import Vector
from refimpl.model.constants import GROUP_OUTPUTS, determined_share


class Conditioned(NamedTuple):
    """The belief given y, and log N(y; A m + b, C) over the components that were seen."""

    posterior: Belief
    log_density: float


def condition(belief: Belief, linear: Linearisation, y: Vector) -> Conditioned:
    """The belief given y (m,), in which a NaN is missing."""
    (slope, offset, noise), y = observed_part(linear, y)
    if noise.ndim == 1:
        return _condition_in_groups(belief, Linearisation(slope, offset, noise), y)
    outputs, root, scatter = len(y), belief.covariance_root(), noise_root(noise)
    joint = np.block([[mapped_root(slope, root), scatter], [root, np.zeros((len(root), outputs))]])

    # An output with no noise may be known already. What is left of its variance is then rounding.
    sizes = np.linalg.norm(np.hstack([abs(slope) @ abs(root), scatter]), axis=1)
    floors = determined_share(float) * sizes * (scatter.diagonal() == 0)
    joint = triangularised(joint, np.append(floors, np.zeros(len(root))))

    innovation_root, gain_root = joint[:outputs, :outputs], joint[outputs:, :outputs]
    innovation = y - (slope @ belief.mean + offset)
    mean = belief.mean + gain_root @ (whitener(innovation_root) @ innovation)
    posterior = SquareRootGaussian(mean, joint[outputs:, outputs:])
    return Conditioned(posterior, float(log_density(innovation_root, innovation)))


def _condition_in_groups(belief: Belief, linear: Linearisation, y: Vector) -> Conditioned:
    """`condition` for outputs with independent noise, in time proportional to their number.

    They can be taken a few at a time. The noise that they share joins the state meanwhile.
    """
    size, shared = len(belief.mean), linear.slope.shape[1] - len(belief.mean)
    root = block_diag(belief.covariance_root(), np.eye(shared))
    joint: Belief = SquareRootGaussian(np.append(belief.mean, np.zeros(shared)), root)
    total = 0.0
    for start in range(0, len(y), GROUP_OUTPUTS):
        slope, offset, noise, part = (x[start : start + GROUP_OUTPUTS] for x in (*linear, y))
        joint, log_density = condition(joint, Linearisation(slope, offset, np.diag(noise)), part)
        total += log_density
    root = triangularised(joint.covariance_root()[:size])
    return Conditioned(SquareRootGaussian(joint.mean[:size], root), total)


def condition_by_site(belief: Belief, linear: Linearisation, y: Vector) -> Conditioned:
    """`condition` for a belief with no dense covariance.

    The outputs A z + b are predictors, on which y is a site of precision R^-1 and shift R^-1 y.
    """
    (slope, offset, noise), y = observed_part(linear, y)
    if not len(y):
        return Conditioned(belief, 0.0)
    whiten, predictor = whitener(noise_root(noise)), belief.project(slope, offset)
    precision = whiten.T @ whiten
    posterior = belief.absorb(slope, Site(precision, precision @ y), offset)
    score = log_density(cholesky(predictor.variance + noise), y - predictor.mean)
    return Conditioned(posterior, float(score))


def observed_part(linear: Linearisation, y: Vector) -> tuple[Linearisation, Vector]:
    """The model and y, without the components of y that are NaN."""
    seen = ~np.isnan(y)
    noise = linear.noise[np.ix_(*[seen] * linear.noise.ndim)]
    return Linearisation(linear.slope[seen], linear.offset[seen], noise), y[seen]
