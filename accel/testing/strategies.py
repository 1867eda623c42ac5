"""Hypothesis strategies for numbers, covariances, rows and dynamics.

None draws a seed, since a seed cannot shrink. Long arrays are a fixed `filler`, on which the drawn
scales, conditioning and missing rows act. A failure shrinks toward one row, a standard normal
prior and round numbers. The small strategies are cached, since Hypothesis validates each new one.
"""

from collections.abc import Sequence
from functools import cache
from typing import Literal, TypeAlias

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn, SearchStrategy

from refimpl import Forgetting, Gaussian, LinearDynamics, RandomWalk, Static
from refimpl.dynamics import Dynamics
from refimpl.model.arrays import Array, Flags, Matrix, Vector

Powers: TypeAlias = tuple[int, int]  # the least and the greatest power of ten
Drift: TypeAlias = Literal["static", "walk", "full walk", "walk by row", "forgetting", "linear"]

_MOST_DRAWN = 6  # entries of one array


def filler(*shape: int, stream: int = 0) -> Array:
    """Standard normal numbers that are the same at every call. Each `stream` has its own."""
    return np.random.default_rng(stream).standard_normal(shape)


@cache
def numbers(low: float, high: float) -> SearchStrategy[float]:
    """Hundredths from `low` to `high`, which shrink toward 0."""
    return st.integers(round(100 * low), round(100 * high)).map(lambda count: count / 100)


@cache
def scales(low: int, high: int) -> SearchStrategy[float]:
    """Numbers from 10^low to 10^high, even in their logarithm, which shrink toward 1."""
    return st.integers(4 * low, 4 * high).map(lambda quarters: 10 ** (quarters / 4))


@cache
def cycles(values: SearchStrategy[float], length: int) -> SearchStrategy[Vector]:
    """A few drawn values, repeated to fill a vector (length,)."""
    few = st.lists(values, min_size=1, max_size=_MOST_DRAWN)
    return few.map(lambda drawn: np.resize(np.array(drawn, float), length))


@st.composite
def vectors(draw: DrawFn, size: int, bound: float = 1.0) -> Vector:
    """A vector (size,) of entries within the bound. Past the first few, they are scaled filler."""
    head = [draw(numbers(-bound, bound)) for _ in range(min(size, _MOST_DRAWN))]
    if len(head) == size:
        return np.array(head)
    return np.concatenate([head, draw(numbers(0, bound)) * np.tanh(filler(size - len(head)))])


@cache
def subsets(*shape: int) -> SearchStrategy[Flags]:
    """Flags of this shape, such as for the rows that are missing. They shrink toward none."""
    places = np.arange(np.prod(shape)).reshape(shape)
    chosen = st.sets(st.integers(0, places.size - 1), max_size=(places.size + 1) // 2)
    return chosen.map(lambda drawn: np.isin(places, list(drawn)))


def rotation(size: int, stream: int = 0) -> Matrix:
    """A fixed orthogonal matrix (size, size), with no axis left in place."""
    return np.linalg.qr(filler(size, size, stream=stream))[0]


@st.composite
def covariances(
    draw: DrawFn, size: int, scale: Powers = (0, 0), condition: int = 2, stream: int = 0
) -> Matrix:
    """A covariance (size, size) whose largest eigenvalue is within `scale`.

    Its condition number is up to 10^condition, and `stream` chooses its eigenvectors.
    """
    values = np.geomspace(1, 1 / draw(scales(0, condition)), size)
    axes = rotation(size, stream)
    lost = (axes * (1 - values)) @ axes.T  # so that a condition number of 1 gives I exactly
    return draw(scales(*scale)) * (np.eye(size) - (lost + lost.T) / 2)


@cache
def gaussians(size: int, scale: Powers = (0, 0), condition: int = 2) -> SearchStrategy[Gaussian]:
    """A belief about `size` weights, with a mean of about 1 and a covariance as above."""
    return st.builds(Gaussian, vectors(size), covariances(size, scale, condition))


@st.composite
def designs(draw: DrawFn, rows: int, columns: int, condition: int = 2) -> Matrix:
    """Inputs (rows, columns) of about unit length, with collinear columns. One row may be 0."""
    mix = np.linalg.cholesky(draw(covariances(columns, condition=condition, stream=1)))
    inputs = filler(rows, columns, stream=2) @ mix.T / np.linalg.norm(mix)
    inputs[list(draw(st.sets(st.integers(1, rows), max_size=1)) - {rows})] = 0
    return inputs


@st.composite
def dynamics(draw: DrawFn, kind: Drift, units: Vector, rows: int, scale: Powers) -> Dynamics:
    """Dynamics of one kind for weights in these `units` (d,), at a rate within `scale`."""
    if kind == "static":
        return Static()
    size, rate = len(units), draw(scales(*scale))
    if kind == "forgetting":
        return Forgetting(1 / (1 + rate))
    if kind == "walk":
        return RandomWalk(rate * draw(cycles(_among(1, 0.3, 2, 0), size)) * units**2)
    noise = rate * draw(covariances(size, stream=3)) * np.outer(units, units)
    if kind == "full walk":
        return RandomWalk(noise)
    if kind == "walk by row":
        return RandomWalk(np.multiply.outer(draw(cycles(numbers(0, 2), rows)), noise))
    matrix = (1 - draw(numbers(0, 0.5))) * rotation(size, stream=4)
    return LinearDynamics(matrix * np.outer(units, 1 / units), noise)


@st.composite
def row_options(
    draw: DrawFn, names: Sequence[str], rows: int, predictors: tuple[int, ...], whole_gaps: bool
) -> dict[str, Array]:
    """The named `RowOptions`, for rows whose predictors have this shape."""
    gaps = _among(1, 0, 2, 13) if whole_gaps else _among(1, 0, 2, 13, 0.01, 0.4)
    options = {
        "offsets": _arrays((rows, *predictors), 2),
        "exposure": cycles(scales(-1, 2), rows),
        "trials": cycles(st.integers(0, 50), rows),
        "weights": cycles(_among(1, 0, 0.3, 7), rows),
        "times": cycles(gaps, rows).map(np.cumsum),
    }
    return {name: draw(options[name]) for name in names}


@cache
def _arrays(shape: tuple[int, ...], bound: float) -> SearchStrategy[Array]:
    return vectors(int(np.prod(shape)), bound).map(lambda flat: flat.reshape(shape))


@cache
def _among(*values: float) -> SearchStrategy[float]:
    return st.sampled_from(values)
