"""The Kalman update: Bayes' rule for a Gaussian belief and a linear-Gaussian observation.

A `StateSpaceModel` comes here once an integrator has linearised it. The Kalman filter's other
half, the prediction, is `Gaussian.drift`.

Read `filtering` next.
"""

import numpy as np

from refimpl.gaussian import Belief, Gaussian, Linearisation, Site
from refimpl.linalg import cholesky, symmetrised, whitener
from refimpl.model.arrays import Vector
from refimpl.model.constants import STEP_LADDER, STEP_SLACK
from refimpl.model.errors import Status
from refimpl.model.functions import ConditionalMoments


def condition(belief: Belief, linear: Linearisation, y: Vector) -> Gaussian:
    """The belief N(m, P) given y = A z + b + N(0, R), where a NaN in y (m,) is missing.

        S = A P A' + R
        K = P A' S^-1
        m <- m + K (y - A m - b)
        P <- (I - K A) P (I - K A)' + K R K'

    This form of P, Joseph's, survives an observation far sharper than the belief.
    """
    (slope, offset, noise), y = observed_part(linear, y)
    cross = slope @ belief.covariance  # Cov[y, z]
    whiten = whitener(cholesky(symmetrised(cross @ slope.T + noise)))
    gain = (whiten @ cross).T @ whiten
    mean = belief.mean + gain @ (y - (slope @ belief.mean + offset))
    reduced = belief.covariance - gain @ cross  # (I - K A) P
    covariance = reduced - (reduced @ slope.T - gain @ noise) @ gain.T
    return Gaussian(mean, symmetrised(covariance))


def condition_by_site(belief: Belief, linear: Linearisation, y: Vector) -> Belief:
    """`condition` for a belief with no dense covariance.

    The outputs A z + b are predictors, on which y is a site of precision R^-1 and shift R^-1 y.
    """
    (slope, offset, noise), y = observed_part(linear, y)
    if not len(y):
        return belief
    whiten = whitener(cholesky(noise))
    precision = whiten.T @ whiten
    return belief.absorb(slope, Site(precision, precision @ y), offset)


def observed_part(linear: Linearisation, y: Vector) -> tuple[Linearisation, Vector]:
    """The model and y, without the components of y that are NaN."""
    seen = ~np.isnan(y)
    noise = linear.noise[np.ix_(seen, seen)]
    if np.any(noise.diagonal() < 0):
        raise Status.BREAKDOWN.error("an observation has a negative variance: ")
    return Linearisation(linear.slope[seen], linear.offset[seen], noise), y[seen]


def damped_step(
    moments: ConditionalMoments,
    linear: Linearisation,
    y: Vector,
    start: Belief,
    target: Belief,
    longest: float = 1.0,
) -> Gaussian:
    """The belief to linearise about next. Only `iterations` above 1 come here.

    `linear` was made at `start`, and gave the posterior `target`. Far from `start` it may be
    wrong, so this searches the line between the two, up to the share `longest` of it. The cost of
    a point is its distance from the target, with y's linearised misfit exchanged for the true
    one. The step is the longest whose cost is close to the least.
    """
    seen = ~np.isnan(y)
    part, y = observed_part(linear, y)
    whiten = whitener(cholesky(part.noise))
    move = target.mean - start.mean
    distance = np.sum((whitener(cholesky(target.covariance)) @ move) ** 2)
    residual = y - part.slope @ start.mean - part.offset
    origin = moments.mean(start.mean)[seen]

    def cost(step: float) -> float:
        true = whiten @ (residual - moments.mean(start.mean + step * move)[seen] + origin)
        linearised = whiten @ (residual - step * part.slope @ move)
        return float((1 - step) ** 2 * distance + true @ true - linearised @ linearised)

    steps = longest * STEP_LADDER
    with np.errstate(all="ignore"):  # a long step may overflow the model's functions
        costs = np.nan_to_num([cost(step) for step in steps], nan=np.inf, posinf=np.inf)
    step = steps[np.argmax(costs <= costs.min() + STEP_SLACK)]
    covariance = (1 - step) * start.covariance + step * target.covariance
    return Gaussian(start.mean + step * move, covariance)
