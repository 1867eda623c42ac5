"""The reference implementation: NumPy and SciPy, written to be read.

docs/mathematics.md gives a reading order.
"""

from refimpl.filtering import ConditionalMomentsFilter
from refimpl.forecasting import forecast, simulate
from refimpl.integrators import EKF, UKF, GaussHermite, Integrator, SigmaPoints
from refimpl.laplace import LaplaceApproximation
from refimpl.methods import MomentMatching
from refimpl.model import components
from refimpl.model.binary import Bernoulli, Binomial
from refimpl.model.categorical import Categorical
from refimpl.model.compact import DiagonalGaussian, LowRankGaussian
from refimpl.model.counts import NegativeBinomial, Poisson
from refimpl.model.dynamics import Forgetting, LinearDynamics, RandomWalk, Static
from refimpl.model.errors import ConvergenceError, InputError, LimitError, NumericalError, Status
from refimpl.model.family import Family
from refimpl.model.gaussians import Gaussian, SquareRootGaussian
from refimpl.model.moments import ConditionalMoments, Linearisation
from refimpl.model.normal import Normal
from refimpl.model.quadrature import Rule
from refimpl.model.specs import GLM, StateSpaceModel
from refimpl.predictive import Predictive, posterior_predictive, sample_predictive
from refimpl.propagation import ExpectationPropagation

__all__ = [
    "EKF",
    "GLM",
    "UKF",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "ConditionalMoments",
    "ConditionalMomentsFilter",
    "ConvergenceError",
    "DiagonalGaussian",
    "ExpectationPropagation",
    "Family",
    "Forgetting",
    "GaussHermite",
    "Gaussian",
    "InputError",
    "Integrator",
    "LaplaceApproximation",
    "LimitError",
    "LinearDynamics",
    "Linearisation",
    "LowRankGaussian",
    "MomentMatching",
    "NegativeBinomial",
    "Normal",
    "NumericalError",
    "Poisson",
    "Predictive",
    "RandomWalk",
    "Rule",
    "SigmaPoints",
    "SquareRootGaussian",
    "StateSpaceModel",
    "Static",
    "Status",
    "components",
    "forecast",
    "posterior_predictive",
    "sample_predictive",
    "simulate",
]
