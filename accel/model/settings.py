"""What a compiled filter is specialised to, besides the structure of its model and rows."""

import math
from dataclasses import dataclass
from typing import Self, cast

from accel.model.twins import Keyed, check_mirrored
from refimpl.methods import Method
from refimpl.model.checks.models import checked_method
from refimpl.models import Model


@dataclass(frozen=True)
class Settings:
    """How to absorb a row, and which records to make of it."""

    keyed: Keyed
    iterations: int = 1
    evidence: bool = True
    names: tuple[str, ...] = ()
    smooths: bool = False  # whether this is a smoother's pass
    cancellation_limit: float = math.inf  # how much cancellation voids a pass
    blocks: bool = True  # whether rows may go through `accel.fast.blocks`

    @classmethod
    def of(cls, method: Method) -> Self:
        """The usual settings of a built-in method."""
        return cls(Keyed.of(method))

    @property
    def method(self) -> Method:
        """The method itself."""
        return cast(Method, self.keyed.method)


def checked_settings(
    model: Model, method: object, iterations: int = 1, evidence: bool = True, replay: int = 0
) -> Settings:
    """Settings that suit a checked model, for a method that has a mirror here."""
    checked = checked_method(model, method, iterations, replay)
    check_mirrored(checked)
    return Settings(Keyed.of(checked, model.integrated_size), int(iterations), bool(evidence))
