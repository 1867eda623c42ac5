"""The mirror of `refimpl.methods`, whose classes hold the settings."""

from typing import Any

from refimpl.integrators import EKF, UKF, GaussHermite
from refimpl.methods import MomentMatching, Settings, checked_settings
from refimpl.model.errors import InputError
from refimpl.model.specs import Model


def mirrored_settings(
    model: Model, method: Any, iterations: int, evidence: bool = True, replay: int = 0
) -> Settings:
    """`checked_settings`, for the methods that have a mirror here."""
    settings = checked_settings(model, method, iterations, evidence, replay)
    if type(settings.method) not in (EKF, UKF, GaussHermite, MomentMatching):
        raise InputError(
            f"accel has no mirror of {type(method).__name__}; "
            "run it in refimpl.ConditionalMomentsFilter"
        )
    return settings
