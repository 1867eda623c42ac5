"""Quadrature tables. Each integrates against a standard normal unless it says otherwise."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss
from scipy.special import ndtri

from refimpl.model.arrays import Matrix, Vector
from refimpl.model.errors import InputError, LimitError

MAX_GRID_POINTS = 1_000_000
MAX_ORDER = 200


class Rule(NamedTuple):
    """n weighted points that stand for a standard normal distribution in d dimensions.

    Parameters
    ----------
    points : (n, d)
    weights : (n,)
        For means. They sum to 1, and give the points a mean of 0.
    covariance_weights : (n,)
        For covariances. They give the points a covariance of I, and are usually `weights` again.
    """

    points: Matrix
    weights: Vector
    covariance_weights: Vector


def misfit_basis(rule: Rule) -> Matrix:
    """B, (n, r), such that a regression on the rule's points has the misfit (e' B)(e' B)'.

    Its residuals e are any function's values times one projection. A negative weight has no square
    root, but on the range of that projection the weights make a form that has one.
    """
    points, weights, covariance_weights = rule
    centring = np.eye(len(weights)) - weights
    projection = centring - points @ (covariance_weights * points.T) @ centring
    values, vectors = np.linalg.eigh((covariance_weights * projection.T) @ projection)
    kept = np.argsort(-values)[: len(weights) - 1 - points.shape[1]]
    return vectors[:, kept] * np.sqrt(np.maximum(values[kept], 0))


@cache
def hermite(order: int) -> tuple[Vector, Vector]:
    """Nodes and weights in one dimension, exact for polynomials of degree 2 order - 1."""
    nodes, weights = hermegauss(order)
    return nodes, weights / weights.sum()


@cache
def hermite_grid(order: int, dimension: int) -> Rule:
    """The product of `dimension` Gauss-Hermite rules."""
    if order**dimension > MAX_GRID_POINTS:
        raise LimitError(
            f"Gauss-Hermite of order {order} in {dimension} dimensions needs {order}^{dimension} "
            f"points, past the limit of {MAX_GRID_POINTS:,}. Use a GLM, which integrates over its "
            "predictors alone (with MomentMatching for many classes), or the UKF"
        )
    nodes, weights = hermite(order)
    index = np.indices((order,) * dimension).reshape(dimension, -1).T
    products = weights[index].prod(axis=1)
    return Rule(nodes[index], products, products)


@cache
def unscented(alpha: float, beta: float, kappa: float, dimension: int) -> Rule:
    """The centre, and a pair of points on each axis at alpha sqrt(dimension + kappa)."""
    spread = alpha**2 * (dimension + kappa)
    # The second bound is what keeps the rule's covariances positive semi-definite.
    if spread <= 0 or beta + alpha**2 * kappa / dimension < 0:
        raise InputError(
            f"UKF(alpha={alpha}, beta={beta}, kappa={kappa}) gives no valid covariance in "
            f"{dimension} dimensions: it needs alpha > 0, kappa > -{dimension} and "
            f"beta >= -alpha^2 kappa / {dimension}. UKF() is valid in any dimension"
        )
    axes = np.sqrt(spread) * np.eye(dimension)
    weights = np.r_[1 - dimension / spread, np.full(2 * dimension, 1 / (2 * spread))]
    covariance_weights = np.r_[weights[0] + 1 - alpha**2 + beta, weights[1:]]
    return Rule(np.vstack([np.zeros(dimension), axes, -axes]), weights, covariance_weights)


@cache
def general_rule(dimension: int) -> Rule:
    """A few hundred points for a smooth integrand: a grid while one fits, else Sobol pairs."""
    if dimension <= 5:
        return hermite_grid((32, 16, 7, 4, 3)[dimension - 1], dimension)
    from scipy.stats import qmc  # slow to import, and seldom needed

    half = ndtri(qmc.Sobol(dimension, seed=0).random(256))
    weights = np.full(512, 1 / 512)
    return Rule(np.vstack([half, -half]) / np.sqrt(np.mean(half**2, axis=0)), weights, weights)


# The one-dimensional integrals of `refimpl.tilted`.
NARROW_ORDER = 16
NARROW_VARIANCE, NARROW_SKEW = 0.04, 0.4  # up to here, Gauss-Hermite about the mode is enough
# Within this variance and mean, Gauss-Hermite of this order has a logistic label to 5e-10.
LABEL_VARIANCE, LABEL_MEAN, LABEL_ORDER = 0.3, 30.0, 12
# For independent classes: what a unit of variance adds to the squared temperature, which was chosen
# against Monte Carlo for 3 to 100 classes, and the Newton steps that normalise the probabilities.
CLASS_TEMPERING, CLASS_STEPS, CLASS_DAMPING = 0.2, 2, 0.01
LEVELS = np.array([24.0, 4.0, 4.0, 24.0])  # panel edges: falls of the log integrand from its peak,
SIDES = np.array([-1.0, -1.0, 1.0, 1.0])  # on these sides of it,
LEVEL_BISECTIONS = 9
BENDS = np.array([-18.0, -8.0, -3.0, 0.0, 3.0, 8.0, 18.0])  # and distances from the family's bend
MODE_ITERATIONS = 200
MODE_TRUST = 8.0  # further than this from the mean, a family's formulas may have been clamped
QUANTILE_BISECTIONS = 100
CDF_ORDERS, CDF_DOUBTS = (8, 48, 0), (0.25, 1.0)  # for intervals of y; see `predictions`
NORMAL_EDGES = np.array([-8.5, -4.5, -2.0, 0.0, 2.0, 4.5, 8.5])
# Gauss-Legendre on [0, 1], for each panel.
PANEL_NODES, PANEL_WEIGHTS = (leggauss(12)[0] + 1) / 2, leggauss(12)[1] / 2

# F(a) = sum_k weights[k] Phi(scales[k] a), as (weights, scales), with the scales falling.
# fmt: off
PROBIT_MIXTURES = {
    "probit": (np.ones(1), np.ones(1)),
    "logit": (np.array([
        0.0015852896011708706, 0.027204609539909268, 0.1171966453478439,
        0.22912623373197108, 0.26376334780315636, 0.2033762085249346,
        0.10912945503517171, 0.03914013237356174, 0.008488946524368306,
        0.0009476522718939858, 4.111794902458345e-05, 3.612969935691091e-07,
    ]), np.array([
        1.421004163405544, 1.127157158722351, 0.908740329090589,
        0.7369707581505825, 0.6001627379500019, 0.4914709801958232,
        0.40561454517736656, 0.33773780026798433, 0.2834984111640685,
        0.23933601855128417, 0.20231461239416706, 0.16940827296057948,
    ])),
}
# fmt: on
