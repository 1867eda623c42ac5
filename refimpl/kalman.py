"""The Kalman filter's two steps on a linearised model, and damped relinearisation."""

import numpy as np

from refimpl.integrators import Integrator
from refimpl.linalg import cholesky, symmetrised, whitener
from refimpl.model.arrays import Array
from refimpl.model.constants import STEP_LADDER, STEP_SLACK
from refimpl.model.gaussians import Gaussian
from refimpl.model.moments import ConditionalMoments, Linearisation


def push_forward(belief: Gaussian, linear: Linearisation) -> Gaussian:
    """The distribution of slope z + offset + noise: N(A m + b, A P A' + Q)."""
    slope, offset, noise = linear
    covariance = np.dot(np.dot(slope, belief.covariance), np.transpose(slope)) + noise
    return Gaussian(np.dot(slope, belief.mean) + offset, symmetrised(covariance))


def condition(belief: Gaussian, linear: Linearisation, y: Array) -> Gaussian:
    """The belief given y, whose NaN components are missing.

    K = P A' (A P A' + R)^-1,  m <- m + K (y - A m - b),  P <- (I - K A) P (I - K A)' + K R K'.
    This form of P, Joseph's, survives an observation far sharper than the belief.
    """
    linear, y = observed_part(linear, y)
    predicted = push_forward(belief, linear)
    whiten = whitener(cholesky(predicted.covariance))
    cross = linear.slope @ belief.covariance
    gain = (whiten @ cross).T @ whiten
    reduced = belief.covariance - gain @ cross
    covariance = reduced - (reduced @ linear.slope.T - gain @ linear.noise) @ gain.T
    return Gaussian(belief.mean + gain @ (y - predicted.mean), symmetrised(covariance))


def observed_part(linear: Linearisation, y: Array) -> tuple[Linearisation, Array]:
    """The model and y, without the missing components."""
    seen = ~np.isnan(y)
    part = Linearisation(linear.slope[seen], linear.offset[seen], linear.noise[seen][:, seen])
    return part, y[seen]


def log_density(covariance: Array, residuals: Array) -> Array:
    """log N(residual; 0, covariance) along the last axis, over the components that are free."""
    root = cholesky(covariance)
    scales = root.diagonal()[root.diagonal() != 0]
    distances = np.sum((residuals @ whitener(root).T) ** 2, axis=-1)
    return -(distances + len(scales) * np.log(2 * np.pi)) / 2 - np.log(scales).sum()


def relinearise(
    integrator: Integrator, moments: ConditionalMoments, prior: Gaussian, y: Array, iterations: int
) -> Linearisation:
    """Linearise about the prior, then again and again about the posterior that results.

    Each posterior comes from the same prior, so y counts once however many iterations run.
    """
    about = prior
    linear = integrator.linearise(moments, about)
    for _ in range(iterations - 1):
        about = damped_step(moments, linear, y, about, condition(prior, linear, y))
        linear = integrator.linearise(moments, about)
    return linear


def damped_step(
    moments: ConditionalMoments,
    linear: Linearisation,
    y: Array,
    start: Gaussian,
    target: Gaussian,
    longest: float = 1.0,
) -> Gaussian:
    """Move from `start`, where `linear` was made, toward the posterior `target` that it gave.

    The cost of a point is its distance from the target, with y's linearised misfit exchanged
    for the true one. The step is the longest whose cost is close to the least.
    """
    seen = ~np.isnan(y)
    part, _ = observed_part(linear, y)
    whiten = whitener(cholesky(part.noise))
    move = target.mean - start.mean
    distance = np.sum((whitener(cholesky(target.covariance)) @ move) ** 2)
    residual = y[seen] - part.slope @ start.mean - part.offset
    origin = moments.mean(start.mean)[seen]

    def cost(step: float) -> float:
        true = whiten @ (residual - moments.mean(start.mean + step * move)[seen] + origin)
        linearised = whiten @ (residual - step * part.slope @ move)
        return (1 - step) ** 2 * distance + true @ true - linearised @ linearised

    steps = longest * STEP_LADDER
    with np.errstate(all="ignore"):  # a long step may overflow the model's functions
        costs = np.nan_to_num([cost(step) for step in steps], nan=np.inf, posinf=np.inf)
    step = steps[np.argmax(costs <= costs.min() + STEP_SLACK)]
    covariance = (1 - step) * start.covariance + step * target.covariance
    return Gaussian(start.mean + step * move, covariance)
