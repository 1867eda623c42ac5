"""The settings of a filter, which both back ends read."""

import math
from dataclasses import dataclass
from typing import Any

from refimpl.integrators import EKF, Integrator, SigmaPoints
from refimpl.model.compact import refuse_compact
from refimpl.model.dynamics import Static
from refimpl.model.errors import InputError
from refimpl.model.inspector import whole_number
from refimpl.model.specs import GLM, Model


@dataclass(frozen=True)
class MomentMatching:
    """Give the belief the exact mean and variance of prior x likelihood, one row at a time.

    It works from the log density, so unlike an `Integrator` it is right however surprising the
    observation is. It needs a `GLM`, for which it is the default.
    """


Method = Integrator | MomentMatching


@dataclass(frozen=True)
class Settings:
    """How to absorb a row, and which records to make of it."""

    method: Any
    iterations: int = 1
    evidence: bool = True
    names: tuple[str, ...] = ()
    # For accel alone: how much cancellation voids a pass, and whether rows may go in blocks.
    cancellation_limit: float = math.inf
    blocks: bool = True


def checked_settings(
    model: Model, method: Any, iterations: int, evidence: bool = True, replay: int = 0
) -> Settings:
    """Settings that suit a checked model."""
    if method is None and isinstance(model, GLM):
        method = MomentMatching()
    if not isinstance(method, Method if isinstance(model, GLM) else Integrator):
        raise InputError(
            f"a {type(model).__name__} cannot be filtered with method={method!r}: pass EKF(), "
            "UKF() or GaussHermite(order), or for a GLM, MomentMatching()"
        )
    if whole_number("replay", replay, 0) and not (
        isinstance(method, MomentMatching) and isinstance(getattr(model, "dynamics", None), Static)
    ):
        raise InputError(
            "replay needs MomentMatching() and a GLM with Static() weights: "
            "once the weights have moved, an old site cannot be taken back"
        )
    if replay:
        refuse_compact(model.prior, "replay")
    if getattr(model, "rank", None) is not None and (
        not isinstance(method, EKF) or iterations != 1
    ):
        raise InputError("a StateSpaceModel with a rank is filtered by EKF(), with iterations=1")
    if isinstance(method, SigmaPoints):
        # A rule that is invalid or too large is refused before any work is done.
        method.rule(model.integrated_size)
    return Settings(method, whole_number("iterations", iterations, 1), bool(evidence))
