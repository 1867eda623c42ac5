"""Validation of what a user's own integrator gives: its sigma points, or its linear model."""

import numpy as np

from refimpl.gaussian import Linearisation
from refimpl.integrators import SigmaPoints
from refimpl.model.errors import InputError
from refimpl.model.inspector import Inspector
from refimpl.model.quadrature import Rule

_SLACK = 1e-9  # relative to the terms of each sum
_MOST_ROUNDING = 1e-4  # relative to a mean


def checked_rule(method: SigmaPoints, dimension: int) -> Rule:
    """The method's rule in this dimension, as arrays, if it stands for a standard normal."""
    name = f"{type(method).__name__}.rule({dimension})"
    rule = method.rule(dimension)
    if not isinstance(rule, tuple) or len(rule) != len(Rule._fields):
        raise InputError(f"{name} must return Rule(points, weights, covariance_weights)")
    if not all(isinstance(table, np.ndarray) for table in rule):
        raise InputError(f"{name} must return NumPy arrays, whichever back end it is for")
    fields = zip(Rule._fields, rule, strict=True)
    rule = Rule(*(Inspector().finite(f"{name}'s {field}", table) for field, table in fields))
    points, weights, covariance_weights = rule

    count = len(np.atleast_1d(weights))
    if [table.shape for table in rule] != [(count, dimension), (count,), (count,)]:
        raise InputError(
            f"{name} has shapes {points.shape}, {weights.shape} and {covariance_weights.shape}. "
            f"With n points they must be (n, {dimension}), (n,) and (n,)"
        )
    conditions = {
        "the weights must sum to 1": (weights.sum(), 1.0),
        "the points must have a mean of 0": (weights @ points, 0.0),
        "the covariance weights must give the points a mean of 0": (
            covariance_weights @ points,
            0.0,
        ),
        "the points must have a covariance of I": (
            (covariance_weights * points.T) @ points,
            np.eye(dimension),
        ),
    }
    for condition, (found, wanted) in conditions.items():
        if np.max(abs(found - wanted)) > _SLACK * abs(weights).sum():
            shown = np.array2string(np.asarray(found), precision=6, suppress_small=True)
            raise InputError(f"in {name}, {condition}, not {' '.join(shown.split())}")
    return rule


def check_rounding(method: SigmaPoints, rule: Rule, dtype: np.dtype[np.floating]) -> None:
    """Refuse a rule whose weights, large and of both signs, would leave a mean few digits."""
    gain = abs(rule.weights).sum()
    if gain * np.finfo(dtype).eps > _MOST_ROUNDING:
        raise InputError(
            f"the weights of {method!r} magnify rounding {gain:,.0f} times, which is too much for "
            f"{dtype}. Spread the points wider, as UKF() does, or compute in float64"
        )


def checked_linearisation(integrator: object, linear: object, size: int) -> Linearisation:
    """What an integrator returned for a z of this `size`, if its shapes fit one another."""
    parts = linear if isinstance(linear, tuple) else ()
    shapes = [getattr(part, "shape", ()) for part in parts]
    outputs = shapes[0][:1] if shapes else ()
    if shapes != [(*outputs, size), outputs, outputs * 2] or not outputs:
        raise InputError(
            f"{type(integrator).__name__} must linearise to Linearisation(slope, offset, noise), "
            f"as arrays of shapes (m, {size}), (m,) and (m, m), not {shapes or repr(linear)}"
        )
    return Linearisation(*parts)
