"""The compiled mirror of `refimpl`: pure JAX functions over the same models.

Each module restates the one of the same name in `refimpl`, which has the equations. Where the
reference has a method of a belief or a model, the mirror has a function that dispatches on its
type. `accel.fast` holds what has no twin, and `accel.testing` the checks that the two agree.
"""

from accel import beliefs as beliefs
from accel.fast.adaptive import AdaptiveResult, adaptive_filter
from accel.fast.banks import filter_bank, smoother_bank
from accel.fast.tuning import Tuned, maximise_evidence
from accel.filtering import conditional_moments_filter, predict, update
from accel.forecasting import forecast, simulate
from accel.laplace import laplace_approximation
from accel.model.twins import register_twin
from accel.paths import conditional_moments_smoother, sample_paths
from accel.predictive import Predictive, posterior_predictive, sample_predictive
from accel.propagation import expectation_propagation

__all__ = [
    "AdaptiveResult",
    "Predictive",
    "Tuned",
    "adaptive_filter",
    "conditional_moments_filter",
    "conditional_moments_smoother",
    "expectation_propagation",
    "filter_bank",
    "forecast",
    "laplace_approximation",
    "maximise_evidence",
    "posterior_predictive",
    "predict",
    "register_twin",
    "sample_paths",
    "sample_predictive",
    "simulate",
    "smoother_bank",
    "update",
]
