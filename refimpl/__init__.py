"""The conditional moments Gaussian filter as a textbook would give it, in NumPy and SciPy.

`ConditionalMomentsFilter` learns a model's weights one row at a time. At each row an `Integrator`
(`EKF`, `UKF` or `GaussHermite`), or else `MomentMatching`, replaces the likelihood by a Gaussian.
`LaplaceApproximation` and `ExpectationPropagation` are the batch answers to hold it against.

Eight files tell the whole method, and are written to be read in this order:

    gaussian      the belief: drift, project, absorb
    models        one row of a GLM, and of any state space model
    methods       the site that stands in for a likelihood
    integrators   the EKF, the UKF and Gauss-Hermite quadrature
    kalman        the update for a linearised observation
    filtering     the loop
    laplace       the batch fit at the mode
    propagation   why one pass is biased, and the cure

docs/mathematics.md has the equations and the further reading. `accel` mirrors each file in JAX.
"""

from refimpl import components
from refimpl.beliefs.compact import DiagonalGaussian, LowRankGaussian
from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.dynamics import Forgetting, LinearDynamics, RandomWalk, Static
from refimpl.filtering import ConditionalMomentsFilter
from refimpl.forecasting import forecast, simulate
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.integrators import EKF, UKF, GaussHermite, Integrator, SigmaPoints
from refimpl.laplace import LaplaceApproximation
from refimpl.methods import IndependentClasses, Method, MomentMatching
from refimpl.model.errors import ConvergenceError, InputError, LimitError, NumericalError, Status
from refimpl.model.families.base import Family
from refimpl.model.families.binary import Bernoulli, Binomial
from refimpl.model.families.categorical import Categorical
from refimpl.model.families.counts import NegativeBinomial, Poisson
from refimpl.model.families.normal import Normal
from refimpl.model.functions import ConditionalMoments
from refimpl.model.likelihood import Likelihood
from refimpl.model.quadrature import Rule
from refimpl.model.results import FilterResult, FitResult, Forecast, SmootherResult
from refimpl.model.rows import Row, RowOptions
from refimpl.models import GLM, StateSpaceModel, Update
from refimpl.predictive import Predictive, posterior_predictive, sample_predictive
from refimpl.propagation import ExpectationPropagation

__all__ = [
    "EKF",
    "GLM",
    "UKF",
    "Belief",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "ConditionalMoments",
    "ConditionalMomentsFilter",
    "ConvergenceError",
    "DiagonalGaussian",
    "ExpectationPropagation",
    "Family",
    "FilterResult",
    "FitResult",
    "Forecast",
    "Forgetting",
    "GaussHermite",
    "Gaussian",
    "GroupedGaussian",
    "IndependentClasses",
    "InputError",
    "Integrator",
    "LaplaceApproximation",
    "Likelihood",
    "LimitError",
    "LinearDynamics",
    "Linearisation",
    "LowRankGaussian",
    "Method",
    "MomentMatching",
    "NegativeBinomial",
    "Normal",
    "NumericalError",
    "Poisson",
    "Predictive",
    "Predictor",
    "RandomWalk",
    "Row",
    "RowOptions",
    "Rule",
    "SigmaPoints",
    "Site",
    "SmootherResult",
    "SquareRootGaussian",
    "StateSpaceModel",
    "Static",
    "Status",
    "Update",
    "components",
    "forecast",
    "posterior_predictive",
    "sample_predictive",
    "simulate",
]
