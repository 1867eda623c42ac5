"""The compiled mirror of `refimpl`: pure JAX functions over the same models."""

from accel import pytrees as pytrees
from accel.adaptive import adaptive_filter
from accel.banks import filter_bank, smoother_bank
from accel.filtering import conditional_moments_filter
from accel.forecasting import forecast, simulate
from accel.laplace import laplace_approximation
from accel.paths import conditional_moments_smoother, sample_paths
from accel.predictive import Predictive, posterior_predictive, sample_predictive
from accel.propagation import expectation_propagation
from accel.steps import predict, update
from accel.tuning import maximise_evidence

__all__ = [
    "Predictive",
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
    "sample_paths",
    "sample_predictive",
    "simulate",
    "smoother_bank",
    "update",
]
