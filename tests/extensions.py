"""A family, a rule and an integrator such as a user would write."""

import jax
import numpy as np

from refimpl import Family, Integrator, Linearisation, Rule, SigmaPoints


class Share(Family):
    """y ~ Beta(1, exp(-a)), whose density has a pole at y = 1 when a > 0."""

    def mean(self, xp, a):
        return xp.expit(a)

    def variance(self, xp, a):
        return xp.expit(a) * xp.expit(-a) / (2 + xp.exp(-a))

    def log_density(self, xp, y, a):
        return xp.expm1(-a) * xp.log1p(-y) - a


class Cubature(SigmaPoints):
    """A pair of points on each axis, and none at the centre. It is `UKF(1, 0, 0)`."""

    def rule(self, dimension):
        points = dimension**0.5 * np.vstack([np.eye(dimension), -np.eye(dimension)])
        weights = np.full(2 * dimension, 1 / (2 * dimension))
        return Rule(points, weights, weights)


class Secant(Integrator):
    """The EKF by central differences. It has no twin, but its subclasses may."""

    def linearise(self, moments, belief):
        mean, steps = belief.mean, 1e-5 * np.eye(len(belief.mean))
        slope = np.column_stack([moments.mean(mean + h) - moments.mean(mean - h) for h in steps])
        slope /= 2e-5
        return Linearisation(slope, moments.mean(mean) - slope @ mean, moments.covariance(mean))


def tangent(integrator, moments, belief):
    """What `Secant` computes, in JAX."""
    mean = belief.mean
    slope = jax.jacfwd(moments.mean)(mean)
    return Linearisation(slope, moments.mean(mean) - slope @ mean, moments.covariance(mean))
