"""Yardsticks for approximate posteriors: the exact moments, and the distance from them."""

import numpy as np
from scipy.special import logsumexp, ndtri

from refimpl import GLM, Belief, Gaussian, LaplaceApproximation, SquareRootGaussian
from refimpl.design import Design
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.checks.models import checked_static_glm
from refimpl.model.inspector import Inspector
from refimpl.model.rows import Rows


def divergence(exact: Belief, approximate: Belief) -> float:
    """Measure how far an approximate posterior is from the exact one.

    Parameters
    ----------
    exact, approximate : Belief
        Over the same d weights, each with a covariance of full rank.

    Returns
    -------
    float
        KL(exact || approximate), in nats.
    """
    root = np.asarray(SquareRootGaussian.of(approximate).root, float)
    ratio = np.linalg.solve(root, SquareRootGaussian.of(exact).root)
    gap = np.linalg.solve(root, exact.mean - np.asarray(approximate.mean))
    return float((np.sum(ratio**2) + gap @ gap - len(gap)) / 2 - np.linalg.slogdet(ratio)[1])


def exact_by_grid(model: GLM, y: Array, inputs: Array, order: int = 21) -> tuple[Gaussian, float]:
    """Integrate the posterior of a few weights on a Gauss-Hermite grid about its mode.

    Parameters
    ----------
    model : GLM
        Its d weights stay put, and its prior is dense and of full rank.
    y, inputs : ndarray of shapes (rows,) and (rows, columns)
        The data, with no missing observation.
    order : int, default 21
        The points along each axis. The grid has order^d of them.

    Returns
    -------
    moments : Gaussian
        The exact posterior's mean and covariance.
    log_evidence : float

    Raises
    ------
    InputError, ConvergenceError
        As in `refimpl.LaplaceApproximation.fit`, which finds the mode.
    """
    laplace = SquareRootGaussian.of(LaplaceApproximation(model).fit(y, inputs).posterior)
    units, weights, _ = quadrature.hermite_grid(order, len(laplace.mean))
    # Widened, because the posterior's tails are heavier than its curvature at the mode says.
    proposal = SquareRootGaussian(laplace.mean, 1.3 * laplace.root)
    return _reweighted(model, y, inputs, proposal, units, np.log(weights))[:2]


def exact_by_sampling(
    model: GLM, y: Array, inputs: Array, proposal: Belief, draws: int = 2**16, seed: int = 0
) -> tuple[Gaussian, float, float]:
    """Integrate the posterior by importance sampling on Sobol points.

    Parameters
    ----------
    model, y, inputs
        As in `exact_by_grid`.
    proposal : Belief
        What to draw from. It should be close to the posterior, and no narrower.
    draws : int, default 2**16
        A power of two.
    seed : int, default 0
        Scrambles the points.

    Returns
    -------
    moments : Gaussian
    log_evidence : float
        As in `exact_by_grid`.
    effective_draws : float
        How many draws of equal weight the sample is worth. If it is small, so is their accuracy.

    Raises
    ------
    InputError
        If the model is not valid.
    """
    from scipy.stats import qmc  # slow to import, and the grid does not need it

    half = ndtri(qmc.Sobol(len(proposal.mean), seed=seed).random(draws // 2) + 2.0**-32)
    return _reweighted(
        model, y, inputs, SquareRootGaussian.of(proposal), np.vstack([half, -half]), -np.log(draws)
    )


def _reweighted(
    model: GLM,
    y: Array,
    inputs: Array,
    proposal: SquareRootGaussian,
    units: Array,
    log_weights: Array,
) -> tuple[Gaussian, float, float]:
    model = checked_static_glm(Inspector(), model, "the exact posterior")
    prior, family, y = SquareRootGaussian.of(model.prior), model.family, np.asarray(y, float)
    design, points = (
        Design(Rows(y, inputs), family.predictor_shape),
        proposal.mean + units @ proposal.root.T,
    )
    log_likelihoods = np.concatenate(
        [
            family.log_density(NUMPY, y, np.array([design.times(w) for w in chunk])).sum(axis=1)
            for chunk in np.array_split(points, 1 + len(points) * len(y) // 10**6)
        ]
    )
    whitened = np.linalg.solve(prior.root, (points - prior.mean).T).T
    volume = np.linalg.slogdet(np.linalg.solve(prior.root, proposal.root))[1]
    logs = log_weights + log_likelihoods + np.sum(units**2 - whitened**2, axis=1) / 2 + volume
    shares = np.exp(logs - logsumexp(logs))
    mean = shares @ points
    covariance = (shares * (points - mean).T) @ (points - mean)
    return Gaussian(mean, covariance), float(logsumexp(logs)), float(1 / (shares @ shares))
