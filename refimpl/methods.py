"""Methods: ways to replace a row's likelihood p(y | a) by a Gaussian site in a.

A Gaussian belief times a likelihood that is not Gaussian is no longer Gaussian. So the filter has a
method find a site that does much the same as the likelihood where the predictor has its mass, and
the belief absorbs that instead. The site is all that one method does differently from another.

A `Likelihood` is a `Family` with its observed y. The family has three formulas in a: the mean and
the variance of y, which an integrator uses, and the log density, which moment matching uses.

Read `integrators` next.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from refimpl.gaussian import Predictor, Site
from refimpl.model.likelihood import Likelihood
from refimpl.tilted import classes
from refimpl.tilted.matching import match_moments


class Method(ABC):
    """The base of `MomentMatching`, of `IndependentClasses` and of every `Integrator`."""

    @abstractmethod
    def site(self, likelihood: Likelihood, predictor: Predictor, iterations: int = 1) -> Site:
        """Find the Gaussian factor in a that stands in for p(y | a).

        Parameters
        ----------
        likelihood
            The family and the observed y.
        predictor
            The law of a before y was seen.
        iterations
            How many times to linearise, for a method that does.

        Returns
        -------
        Site
            Its precision is shaped like the predictor's variance, and its shift like the mean.
        """


@dataclass(frozen=True)
class MomentMatching(Method):
    """Give the belief the exact mean and variance of belief x likelihood, one row at a time.

    With the predictor N(mu, v), let Z be the integral of p(y | a) N(a; mu, v). The *tilted*
    distribution p(y | a) N(a; mu, v) / Z is the exact posterior of a. If its mean is mu* and its
    variance v*, then the site that takes N(mu, v) to N(mu*, v*) has

        precision = 1 / v* - 1 / v        shift = mu* / v* - mu / v

    This works from the log density, so unlike an `Integrator` it is right however unexpected the
    observation is. It needs a `GLM`, for which it is the default. `refimpl.tilted` has the
    quadrature that finds Z, mu* and v*.
    """

    def site(self, likelihood: Likelihood, predictor: Predictor, iterations: int = 1) -> Site:
        site, _log_z = match_moments(likelihood, predictor.mean, predictor.variance)
        return site


@dataclass(frozen=True)
class IndependentClasses(Method):
    """Match moments for a `Categorical` whose classes are kept independent of one another.

    It reads only the variances of the k predictors, costs O(k), and gives a diagonal site. So if
    the prior has no covariance between two classes' weights, the posterior has none either.
    """

    def site(self, likelihood: Likelihood, predictor: Predictor, iterations: int = 1) -> Site:
        variances = np.maximum(predictor.variance.diagonal(axis1=-2, axis2=-1), 0)
        (precisions, shift), _log_z = classes.match_moments(likelihood, predictor.mean, variances)
        return Site(precisions[..., None] * np.eye(variances.shape[-1]), shift)
