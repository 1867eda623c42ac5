"""A model with its data, and the Hypothesis strategy for regressions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn, SearchStrategy
from scipy.special import ndtr

from accel.testing import strategies
from accel.testing.distribution import Distribution
from accel.testing.strategies import Drift, Powers, filler
from refimpl import GLM, Belief, Family, Gaussian
from refimpl.model.arrays import NUMPY, Array, Matrix, Vector
from refimpl.models import Model

AnyModel = TypeVar("AnyModel", bound=Model, covariant=True)

PREDICTOR_BOUND = 3.0  # y is drawn at predictors within this, so that it is never extreme


@dataclass(frozen=True)
class Problem(Generic[AnyModel]):
    """The arguments of a filter: a model, y (rows, ...), inputs (rows, ...) and `RowOptions`."""

    model: AnyModel
    y: Array
    inputs: Array
    options: dict[str, Array] = field(default_factory=dict)

    @property
    def data(self) -> tuple[AnyModel, Array, Array]:
        """The model, y and the inputs, in the order that the filters take them."""
        return self.model, self.y, self.inputs


class Observer:
    """Makes a family's observations, which are the same whenever the predictors are."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.distribution = Distribution(family)

    def observe(self, a: Array, trials: Array | None = None) -> Vector:
        """One y for each row of the predictors a, by `sample` or else from the density."""
        if overrides(self.family, "sample"):
            return self.family.for_rows(trials).sample(NUMPY, np.random.default_rng(0), a)
        levels = ndtr(filler(len(a), stream=5))
        # Whole predictors need few tables.
        tables = map(self.distribution.at, np.round(a).tolist())
        return np.array([table.quantile(u) for table, u in zip(tables, levels, strict=True)])


def overrides(family: Family, name: str) -> bool:
    """Whether a family has its own form of one of `Family`'s optional methods."""
    return getattr(type(family), name) is not getattr(Family, name)


@st.composite
def observations(
    draw: DrawFn, observer: Observer, inputs: Matrix, options: dict[str, Array]
) -> Vector:
    """y (rows,) under drawn weights. Each input row has about length 1."""
    shape = observer.family.predictor_shape
    weights = draw(strategies.vectors(math.prod(shape) * inputs.shape[1], 2))
    a = inputs @ weights.reshape(*shape, -1).T + options.get("offsets", 0)
    a = a.clip(-PREDICTOR_BOUND, PREDICTOR_BOUND) + np.log(options.get("exposure", 1))
    return observer.observe(a, options.get("trials"))


def regressions(
    family: Family,
    rows: SearchStrategy[int],
    columns: SearchStrategy[int],
    *,
    scale: Powers = (-1, 0),
    condition: int = 2,
    units: int = 0,
    drift: Drift = "static",
    rate: Powers = (-3, -1),
    options: Sequence[str] = (),
    missing: bool = True,
) -> SearchStrategy[Problem[GLM]]:
    """Draw a GLM with data from its family.

    Parameters
    ----------
    family
        It need not define `sample`.
    rows, columns
        The shape of the inputs. `accel` compiles for each number of columns, and with keep="all"
        for each number of rows, so give it few.
    scale
        The powers of ten between which the prior's largest variance lies.
    condition
        The condition numbers of the prior and of the columns go up to this power of ten.
    units
        Each column is then multiplied by up to 10^units, or divided, and its weights the other way.
    drift, rate
        The kind of dynamics, and the powers of ten between which its rate lies.
    options
        The names of the `RowOptions` to draw.
    missing
        Whether some rows may have a y of NaN.

    Returns
    -------
    SearchStrategy of Problem
    """
    observer, shape = Observer(family), family.predictor_shape

    @st.composite
    def regression(draw: DrawFn) -> Problem[GLM]:
        count, width = draw(rows), draw(columns)
        inputs = draw(strategies.designs(count, width, condition))
        given = draw(strategies.row_options(options, count, shape, whole_gaps=drift == "linear"))
        y = draw(observations(observer, inputs, given))
        if missing:
            y = np.where(draw(strategies.subsets(count)), np.nan, y)

        column_units = draw(strategies.cycles(strategies.scales(-units, units), width))
        weight_units = np.tile(1 / column_units, math.prod(shape))
        prior = draw(strategies.gaussians(len(weight_units), scale, condition))
        dynamics = draw(strategies.dynamics(drift, weight_units, count, rate))
        model = GLM(family, in_units(prior, weight_units), dynamics)
        return Problem(model, y, inputs * column_units, given)

    return regression()


def in_units(belief: Belief, units: Vector) -> Gaussian:
    """The law of the weights once each has been multiplied by its entry of `units` (d,)."""
    return Gaussian(belief.mean * units, belief.covariance * np.outer(units, units))
