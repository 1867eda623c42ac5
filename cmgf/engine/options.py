"""An estimator's parameters, validated."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

import refimpl
from cmgf.limits import MAX_RANK
from refimpl import Family, InputError
from refimpl.model.inspector import whole_number

REGRESSIONS = ("normal", "poisson", "binomial", "negative_binomial")


@dataclass(frozen=True)
class Options:
    """`family` is "classes" or one of `REGRESSIONS`. `blocks` is the predictors in a row."""

    family: str
    blocks: int
    prior_variance: Any
    drift: Any
    replay: int
    fit_intercept: bool
    covariance: str | int = "auto"

    @classmethod
    def checked(cls, family: str, blocks: int, parameters: Mapping[str, Any]) -> Self:
        if not isinstance(parameters["fit_intercept"], bool | np.bool_):
            raise InputError(f"fit_intercept must be a bool, not {parameters['fit_intercept']!r}")
        return cls(
            family,
            blocks,
            _variance("prior_variance", parameters["prior_variance"]),
            _variance("drift", parameters["drift"]),
            whole_number("replay", parameters["replay"], 0),
            bool(parameters["fit_intercept"]),
            _covariance(parameters["covariance"]),
        )

    @property
    def automatic(self) -> bool:
        """Whether the prior follows the data."""
        return self.prior_variance == "auto"

    @property
    def rank(self) -> int:
        """The rank that was asked for, or 0."""
        return 0 if isinstance(self.covariance, str) else self.covariance

    @property
    def learns_noise(self) -> bool:
        return self.family in ("normal", "negative_binomial")

    @property
    def counts(self) -> bool:
        return self.family in ("poisson", "negative_binomial")

    def likelihood(self, noise: float = 1.0) -> Family:
        """The family. `noise` is a Normal's variance or a negative binomial's dispersion."""
        if self.family == "classes":
            return refimpl.Categorical(self.blocks) if self.blocks > 1 else refimpl.Bernoulli()
        if self.family == "normal":
            return refimpl.Normal(np.float64(noise))
        if self.family == "negative_binomial":
            return refimpl.NegativeBinomial(np.float64(noise))
        return refimpl.Poisson() if self.family == "poisson" else refimpl.Binomial()


def _covariance(value: Any) -> str | int:
    if isinstance(value, str) and value in ("auto", "dense", "diagonal"):
        return value
    if isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= MAX_RANK:
        return int(value)
    raise InputError(
        f"covariance must be 'auto', 'dense', 'diagonal' or a rank from 1 to {MAX_RANK:,}; "
        f"it is {value!r}"
    )


def _variance(name: str, value: Any) -> float | str:
    if isinstance(value, str) and value == "auto":
        return value
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < np.inf:
        return float(value)
    raise InputError(f"{name} must be 'auto' or a finite number, not negative; it is {value!r}")
