"""Where to linearise next, when a filter or a smoother has `iterations` above 1."""

from collections.abc import Callable

import numpy as np

from refimpl.gaussian import Belief, Gaussian, Linearisation
from refimpl.kalman import observed_part
from refimpl.linalg import cholesky, whitener
from refimpl.model.arrays import Vector
from refimpl.model.constants import AMBIGUITY_GRID, STEP_LADDER, STEP_SLACK
from refimpl.model.functions import ConditionalMoments


def damped_step(
    moments: ConditionalMoments,
    linear: Linearisation,
    y: Vector,
    start: Belief,
    target: Belief,
    longest: float = 1.0,
) -> Gaussian:
    """The belief to linearise about next.

    `linear` was made at `start`, and gave the posterior `target`. Far from `start` it may be
    wrong, so this searches the line between the two, up to the share `longest` of it. The cost of
    a point is its distance from the target, with y's linearised misfit exchanged for the true
    one. The step is the longest whose cost is close to the least.
    """
    move, misfits = target.mean - start.mean, _misfits(moments, linear, y, start.mean)
    distance = np.sum((whitener(cholesky(target.covariance)) @ move) ** 2)

    def cost(step: float) -> float:
        true, linearised = misfits(step * move)
        return float((1 - step) ** 2 * distance + true - linearised)

    steps = longest * STEP_LADDER
    costs = np.nan_to_num([cost(step) for step in steps], nan=np.inf, posinf=np.inf)
    step = steps[np.argmax(costs <= costs.min() + STEP_SLACK)]
    covariance = (1 - step) * start.covariance + step * target.covariance
    return Gaussian(start.mean + step * move, covariance)


def is_ambiguous(
    moments: ConditionalMoments, linear: Linearisation, y: Vector, prior: Belief, posterior: Belief
) -> bool:
    """Whether y has two explanations within the prior's reach, as x and -x are for x^2.

    They show as a ridge in y's misfit, along the line from the prior's mean to the posterior's.
    """
    move = posterior.mean - prior.mean
    length = np.linalg.norm(whitener(prior.triangular_root()) @ move)
    misfits = _misfits(moments, linear, y, prior.mean)
    found = [misfits(place * move / (length or 1))[0] for place in AMBIGUITY_GRID]
    heights = np.nan_to_num(found, nan=np.finfo(float).max)
    before, after = np.minimum.accumulate(heights), np.minimum.accumulate(heights[::-1])[::-1]
    return bool(np.any(heights - np.maximum(before, after) > STEP_SLACK))


def _misfits(
    moments: ConditionalMoments, linear: Linearisation, y: Vector, start: Vector
) -> Callable[[Vector], tuple[float, float]]:
    """y's squared, whitened residual after a move from `start`: the true one and the linearised."""
    seen = ~np.isnan(y)
    (slope, offset, noise), y = observed_part(linear, y)
    slope = slope[:, : len(start)]
    residual, origin = y - slope @ start - offset, moments.mean(start)[seen]
    whiten = whitener(cholesky(noise)) if noise.ndim == 2 else None

    def squared(residual: Vector) -> float:
        if whiten is None:
            return float(np.sum(residual**2 / np.where(noise > 0, noise, np.inf)))
        return float(np.sum((whiten @ residual) ** 2))

    def misfits(move: Vector) -> tuple[float, float]:
        with np.errstate(all="ignore"):  # a long move may overflow the model's functions
            true = squared(residual - moments.mean(start + move)[seen] + origin)
            return true, squared(residual - slope @ move)

    return misfits
