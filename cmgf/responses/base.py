"""What every kind of target provides."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from cmgf.arrays import Floats, Vector
from cmgf.features.stats import ColumnStats
from cmgf.responses.labels import Labels
from refimpl import Family, InputError
from refimpl.model.inspector import Inspector
from refimpl.model.rows import Rows


class Response(ABC):
    """One kind of target: its family, how y is coded, its baseline, and its noise.

    A row has a size: its exposure, its trials, or 1. `target` is always the `ColumnStats` of y over
    that size, each row weighted by its weight times its size.
    """

    name: str  # as `family=` and `--family` spell it
    title: str  # of the model, for people
    predictor_name: str  # what a weight adds to

    labels: Labels | None = None
    blocks = 1  # the predictors in a row
    size_option: str | None = None
    default_size = 1.0
    # The estimator's attribute for a noise that is learnt.
    noise_name: ClassVar[str | None] = None
    # Whether y is Normal with such a noise. Its sites are then exact, and it scales the prior.
    is_gaussian: ClassVar[bool] = False
    has_log_link: ClassVar[bool] = False
    # Where the automatic prior's median variances start, for each kind in `features.terms`.
    starting_variances: ClassVar[tuple[float, ...]] = (1.0, 0.1, 0.25, 0.1)
    # The prior variance of a row's predictor, which a compact belief shares among its non-zeros.
    predictor_variance: ClassVar[float] = 1.0

    @abstractmethod
    def family(self, noise: float = 1.0) -> Family:
        """The likelihood. `noise` is a Normal's variance or a dispersion, if that is learnt."""

    @property
    def parameter(self) -> str | Family:
        """The regressor's `family` that gives this response."""
        return self.name

    def coded(self, y: np.ndarray, classes: ArrayLike | None) -> tuple[Self, Vector]:
        """The response after a batch, and the batch's y as numbers."""
        if classes is not None:
            raise InputError("classes applies to a classifier, not to a regressor")
        return self, Inspector().array("y", y)

    def shaped(self, expected: Floats) -> Floats:
        """E[y] as users see it, from the kernel's (rows, blocks)."""
        return expected[:, 0]

    def adopted(self, expected: Floats, earlier: "Response") -> Floats:
        """The kernel's E[y] under a stream's `earlier` response, in this one's blocks."""
        return expected

    def sizes(self, rows: Rows) -> Vector:
        """Each row's exposure or trials, or 1."""
        if rows.offsets is not None:
            return np.exp(rows.offsets)
        return np.ones(len(rows)) if rows.trials is None else rows.trials

    def observed(
        self, target: ColumnStats, y: Vector, sizes: Vector, weights: Vector
    ) -> ColumnStats:
        """`target` after more rows."""
        return target.updated((y / np.where(sizes > 0, sizes, 1))[:, None], weights * sizes)

    @abstractmethod
    def level(self, target: ColumnStats) -> float:
        """The predictor that fits y best on its own. `target` has some weight."""

    def unit(self, target: ColumnStats, level: float) -> float:
        """The size of a predictor about `level`, or 0 if y has not yet shown it."""
        return 1.0

    def baseline(self, target: ColumnStats, weight: float, y: Vector, sizes: Vector) -> Vector:
        """Each row's log probability if no column mattered. `target` has rows of this `weight`."""
        raise NotImplementedError(f"{self.name} has no baseline")
