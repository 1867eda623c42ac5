"""An estimator's parameters, validated."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Self

import numpy as np

from cmgf.limits import MAX_RANK
from refimpl import InputError
from refimpl.model.inspector import whole_number
from refimpl.model.rates import INTERCEPT_RATES, RATES

INTERCEPT = "intercept"  # its name among the rates of drift


@dataclass(frozen=True)
class Options:
    """The parameters of `OnlineClassifier`, which are those of a regressor but for its family."""

    prior_variance: float | str
    drift: float | str | dict[str, float]
    replay: int
    fit_intercept: bool
    covariance: str | int

    @classmethod
    def checked(cls, parameters: Mapping[str, object]) -> Self:
        """The options among an estimator's attributes, or an `InputError` that names a bad one."""
        if not isinstance(parameters["fit_intercept"], bool | np.bool_):
            raise InputError(f"fit_intercept must be a bool, not {parameters['fit_intercept']!r}")
        return cls(
            _variance("prior_variance", parameters["prior_variance"]),
            _drift(parameters["drift"]),
            whole_number("replay", parameters["replay"], 0),
            bool(parameters["fit_intercept"]),
            _covariance(parameters["covariance"]),
        )

    @property
    def is_automatic(self) -> bool:
        """Whether the prior and the scaling follow the data."""
        return self.prior_variance == "auto"

    @property
    def drifts(self) -> bool:
        return any(self.drift.values()) if isinstance(self.drift, dict) else self.drift != 0

    @property
    def members(self) -> int:
        """How many beliefs the model holds: one for each rate of drift."""
        return len(RATES) + len(INTERCEPT_RATES) if self.drift == "auto" else 1

    @property
    def has_static_member(self) -> bool:
        """Whether the first of those stays still."""
        return self.drift == "auto" or not self.drifts

    @property
    def rank(self) -> int:
        """The rank that was asked for, or 0."""
        return 0 if isinstance(self.covariance, str) else self.covariance


def _covariance(value: object) -> str | int:
    if isinstance(value, str) and value in ("auto", "dense", "grouped", "diagonal"):
        return value
    if isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= MAX_RANK:
        return int(value)
    raise InputError(
        f"covariance must be 'auto', 'dense', 'grouped', 'diagonal' or a rank from 1 to "
        f"{MAX_RANK:,}; it is {value!r}"
    )


def _drift(value: object) -> float | str | dict[str, float]:
    if not isinstance(value, Mapping):
        return _variance("drift", value)
    if bad := [name for name, rate in value.items() if not _is_variance(rate)]:
        raise InputError(
            f"drift for {bad[0]!r} must be a finite number, not negative; it is {value[bad[0]]!r}"
        )
    return {str(name): float(rate) for name, rate in value.items()}


def _variance(name: str, value: object) -> float | str:
    if isinstance(value, str) and value == "auto":
        return value
    if isinstance(value, Real) and _is_variance(value):
        return float(value)
    raise InputError(f"{name} must be 'auto' or a finite number, not negative; it is {value!r}")


def _is_variance(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < np.inf
