"""How much higher the prediction is for one row than for another."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from cmgf.arrays import Matrix, Vector
from cmgf.estimators.summary import as_ratio, classes_of_blocks
from cmgf.learning import posterior
from cmgf.learning.pairs import Joint
from cmgf.learning.state import State
from cmgf.limits import MAX_MAGNITUDE
from cmgf.responses.labels import Label
from refimpl import DiagonalGaussian, Gaussian, InputError
from refimpl.model.arrays import NUMPY
from refimpl.model.inspector import checked_tail

_POINTS = 2**15  # of the Sobol sequence that stands for the posterior of a difference of means
_LARGEST_LOG = math.log(MAX_MAGNITUDE)  # of a mean, past which its square would overflow


class Comparison(NamedTuple):
    """What an estimator's `compare` returns: one row's prediction minus another's.

    Attributes
    ----------
    estimate, sd : float
        The posterior mean and standard deviation of the difference. Once exponentiated, they are
        exp(mean), which is the ratio's median, and that times sd.
    low, high : float
        The ends of its central credible interval.
    probability : float
        The posterior probability that the difference is positive, or that the ratio is above 1.
        It is 0.5 if the model makes the same of both rows.
    """

    estimate: float
    sd: float
    low: float
    high: float
    probability: float


def compared(
    state: State, joint: Joint, level: float, of: str, exponentiate: bool
) -> dict[Label, Comparison]:
    """A comparison for each block of weights, by its class."""
    if of not in ("predictor", "mean"):
        raise InputError(f"of must be 'predictor' or 'mean', not {of!r}")
    if exponentiate and of == "mean":
        raise InputError("exponentiate applies to a difference of predictors, not to of='mean'")
    figures = _of_predictors(joint, level)
    if of == "mean" and not state.response.is_gaussian:
        probabilities, figures = figures[-1], _of_means(state, joint, level)
        if state.response.blocks == 1:  # the mean rises with the predictor, so this is exact
            figures[-1] = probabilities
    found = {}
    for label, (*numbers, chance) in zip(classes_of_blocks(state), figures.T.tolist(), strict=True):
        estimate, sd, low, high = as_ratio(*numbers) if exponentiate else numbers
        found[label] = Comparison(estimate, sd, low, high, chance)
    return found


def _of_predictors(joint: Joint, level: float) -> Matrix:
    """The fields of a `Comparison`, (5, blocks). A class is measured from the classes' mean."""
    means, covariance = joint.means[:, 0], joint.covariance[:, 0, :, 0]
    if (blocks := len(means)) > 1:
        centring = np.eye(blocks) - 1 / blocks
        means, covariance = centring @ means, centring @ covariance @ centring
    belief = DiagonalGaussian(means, np.maximum(covariance.diagonal(), 0))
    sds = np.sqrt(belief.variances)
    with np.errstate(divide="ignore", invalid="ignore"):
        probabilities = np.where(means == 0, 0.5, ndtr(means / sds))
    return np.array([means, sds, *belief.interval(level), probabilities])


def _of_means(state: State, joint: Joint, level: float) -> Matrix:
    """The same for E[y], from a fixed set of evenly spread draws."""
    from scipy.stats import qmc  # slow to import, and every command imports this module

    blocks, tail = len(joint.means), checked_tail(level)
    belief = Gaussian(joint.means.ravel(), joint.covariance.reshape(2 * blocks, -1))
    noise = ndtri(qmc.Sobol(2 * blocks, bits=64, rng=0).random(_POINTS))
    draws = (belief.mean + noise @ belief.covariance_root().T).reshape(-1, blocks, 2)
    differences, baselines = draws[..., 0], draws[..., 1]
    if state.response.has_log_link:
        baselines = np.minimum(baselines, _LARGEST_LOG)
        differences = np.minimum(differences, _LARGEST_LOG - baselines)
    family = state.response.family(posterior.noise(state))
    gaps = family.mean(NUMPY, baselines + differences) - family.mean(NUMPY, baselines)
    probabilities: Vector = (1 + np.sign(gaps).mean(axis=0)) / 2
    ends = np.quantile(gaps, [tail, 1 - tail], axis=0)
    return np.array([gaps.mean(axis=0), gaps.std(axis=0), *ends, probabilities])
