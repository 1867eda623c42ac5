"""Symmetric links, P(success | a) = F(a), with the derivatives of log F in stable forms."""

import math

from refimpl.model.arrays import Array, Namespace


class Logit:
    """F(a) = 1 / (1 + exp(-a))."""

    steepest = 0.25  # the largest value of `curvature`

    def cdf(self, xp: Namespace, a: Array) -> Array:
        return xp.expit(a)

    def log_cdf(self, xp: Namespace, a: Array) -> Array:
        return -xp.softplus(-a)

    def density(self, xp: Namespace, a: Array) -> Array:
        # The floor keeps slope / variance at its limit of 1 where both would underflow.
        return xp.maximum(xp.expit(a) * xp.expit(-a), xp.limits(a).tiny ** 0.5)

    def variance(self, xp: Namespace, a: Array) -> Array:
        return self.density(xp, a)

    def score(self, xp: Namespace, a: Array) -> Array:
        return xp.expit(-a)

    def curvature(self, xp: Namespace, a: Array) -> Array:
        return self.density(xp, a)

    def quantile(self, xp: Namespace, p: Array) -> Array:
        return xp.log(p) - xp.log1p(-p)


class Probit:
    """F(a) = Phi(a), the standard normal distribution function."""

    steepest = 1.0

    def cdf(self, xp: Namespace, a: Array) -> Array:
        return xp.ndtr(a)

    def log_cdf(self, xp: Namespace, a: Array) -> Array:
        return xp.log_ndtr(a)

    def density(self, xp: Namespace, a: Array) -> Array:
        return xp.exp(-a * a / 2) / math.sqrt(2 * math.pi)

    def variance(self, xp: Namespace, a: Array) -> Array:
        return xp.ndtr(a) * xp.ndtr(-a)

    def score(self, xp: Namespace, a: Array) -> Array:
        return math.sqrt(2 / math.pi) / xp.erfcx(-a / math.sqrt(2))

    def curvature(self, xp: Namespace, a: Array) -> Array:
        hazard = self.score(xp, a)
        # Far to the left hazard + a cancels, and the curvature is 1 - 1 / a^2 + 6 / a^4.
        far = a < -(xp.limits(a).eps ** -0.125)
        inverse = 1 / xp.where(far, a * a, 1.0)
        return xp.where(far, 1 - inverse + 6 * inverse**2, hazard * (hazard + a))

    def quantile(self, xp: Namespace, p: Array) -> Array:
        return xp.ndtri(p)


LINKS: dict[str, Logit | Probit] = {"logit": Logit(), "probit": Probit()}
