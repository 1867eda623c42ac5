"""The checks of a user's model: its functions where the state may be, then agreement."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn, SearchStrategy
from numpy.typing import ArrayLike

from accel.model.arrays import JAX
from accel.testing import strategies
from accel.testing.agreement import MOST_ROWS, agreement
from accel.testing.checks import Check, Runnable, require
from accel.testing.comparisons import assert_close, assert_covariance
from accel.testing.families import AGREEMENT_CURE, family_checks
from accel.testing.problems import Observer, Problem, observations
from accel.testing.state_space import without_density
from refimpl import EKF, GLM, UKF, ConditionalMoments, InputError, Method, StateSpaceModel
from refimpl.linalg import cholesky
from refimpl.model import functions
from refimpl.model.arrays import ABSENT, NUMPY, Array, Namespace, Vector
from refimpl.model.checks.inputs import checked_inputs
from refimpl.model.checks.models import checked_model
from refimpl.model.inspector import Inspector
from refimpl.model.rows import Inputs
from refimpl.models import Model

_JACOBIANS = {
    "dynamics_jacobian": "dynamics_function",
    "emission_jacobian": "emission_mean_function",
}


@dataclass(frozen=True)
class Place:
    """Where a state space model's functions are called: a state (d,), and a row's input and y."""

    state: Vector
    input: Array | None
    y: Vector | None


def model_checks(
    model: Model,
    method: Method | None,
    inputs: Inputs,
    y: ArrayLike | None,
    tolerance: float,
) -> Iterator[Runnable]:
    """The checks of a model, on the first of the rows that the user gave, if any."""
    yield Check(
        "the model's arrays are finite, and its covariances positive semi-definite",
        "Correct the argument that is named",
        st.none(),
        partial(_is_valid, model),
    )
    given = _first_rows(checked_model(Inspector(), model), inputs, y)
    if isinstance(given.model, GLM):
        yield from family_checks(given.model.family, tolerance)
        problems = _regressions(given, Observer(given.model.family))
        yield agreement("on the model", AGREEMENT_CURE, problems, method, tolerance)
    else:
        yield from _StateSpaceChecks(given, tolerance).checks(method)


def _is_valid(model: Model, _: None) -> None:
    checked_model(Inspector(), model)


def _first_rows(model: Model, inputs: Inputs, y: ArrayLike | None) -> Problem:
    """The model with a few of the user's rows. What the user did not give is None."""
    arrays = {} if y is None else {"y": Inspector().array("y", y)}
    if inputs is not None:
        arrays["inputs"] = checked_inputs(Inspector(), inputs)
    lengths = {array.shape[0] if array.shape else 0 for array in arrays.values()}
    if len(lengths) > 1 or 0 in lengths:
        shapes = " and ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise InputError(f"y and inputs need the same number of rows, at least one, but {shapes}")
    whole = Problem(model, arrays.get("y", ABSENT), arrays.get("inputs", ABSENT))
    return _shortened(whole, min(_length(whole), MOST_ROWS))


def _length(problem: Problem) -> int:
    """How many rows a problem has, or may be given."""
    noise = problem.model.noise
    by_row = noise if noise is not None and noise.ndim == 3 else None
    arrays = (problem.y, problem.inputs, by_row)
    return min((array.shape[0] for array in arrays if array is not None), default=MOST_ROWS)


def _shortened(problem: Problem, rows: int) -> Problem:
    """A problem's first rows. If its dynamics have a covariance for each, they are cut too."""
    model, noise = problem.model, problem.model.noise
    if noise is not None and noise.ndim == 3:
        if isinstance(model, GLM):
            model = replace(
                model, dynamics=replace(problem.model.dynamics, covariance=noise[:rows])
            )
        else:
            model = replace(model, dynamics_covariance=noise[:rows])
    y, inputs = (ABSENT if part is None else part[:rows] for part in (problem.y, problem.inputs))
    return Problem(model, y, inputs)


@st.composite
def _beginnings(draw: DrawFn, problem: Problem) -> Problem:
    """The first rows of a problem that has y, with some of them missing."""
    rows, noise = len(problem.y), problem.model.noise
    if noise is None or noise.ndim < 3:  # or else each length would be compiled
        rows = draw(st.integers(1, rows))
    first = _shortened(problem, rows)
    y = first.y.copy()
    y[draw(strategies.subsets(rows))] = np.nan
    return replace(first, y=y)


@st.composite
def _regressions(draw: DrawFn, given: Problem[GLM], observer: Observer) -> Problem:
    """The user's GLM, with whichever of the inputs and y they did not give."""
    model, y, inputs = given.data
    columns = len(model.prior.mean) // model.integrated_size
    design = draw(strategies.designs(_length(given), columns))
    if y is None:
        y = draw(observations(observer, design, {}))
    return draw(_beginnings(Problem(model, y, design if inputs is None else inputs)))


class _StateSpaceChecks:
    def __init__(self, given: Problem[StateSpaceModel], tolerance: float) -> None:
        self.given, self.model, self.tolerance = given, given.model, tolerance
        self._compiled = jax.jit(self._in_jax)

        # A vague prior reaches states that the filter never visits, and at which exp overflows.
        prior = self.model.prior
        reach = np.minimum(np.sqrt(prior.variances), 1 + abs(prior.mean))
        self.states = strategies.vectors(len(reach), 2).map(lambda u: prior.mean + reach * u)
        self.places = st.builds(self._place, self.states, st.integers(0, _length(given) - 1))

    def checks(self, method: Method | None) -> Iterator[Runnable]:
        """In an order that blames each fault on its cause: later checks rely on earlier ones."""
        yield Check(
            "the model's functions give finite values of the right shapes",
            "If they take an input, pass cross_check a few rows as `inputs`. They must hold for "
            "any state near the prior, so let the state be the log of what has to be positive",
            self.places,
            self._is_finite,
        )
        yield Check(
            "the covariances of y and of each move are symmetric and positive semi-definite",
            "Correct the function that is named, for any state near the prior",
            self.places,
            self._has_covariance,
        )
        yield Check(
            "the model's functions give the same numbers in NumPy and in JAX",
            "Write them in `jax.numpy`, or in `state.__array_namespace__()`, and choose by "
            "`where`, never by `if`",
            self.places,
            self._runs_in_jax,
        )
        for name, function in _JACOBIANS.items():
            if getattr(self.model, name) is not None:
                cure = f"Entry [i, j] is d {function}[i] / d state[j]. Correct it, or leave it out"
                test = partial(self._matches_autodiff, name)
                yield Check(f"`{name}` matches autodiff", cure, self.places, test)

        cure = (
            "Look for a function with a kink, or one that loses its digits. Without the Jacobians, "
            "refimpl's EKF takes differences where accel's takes autodiff"
        )
        defaults = [EKF(), UKF()] if self.model.rank is None else [EKF()]
        for each in defaults if method is None else [method]:
            where = f"on the model under {type(each).__name__}"
            yield agreement(where, cure, self._problems(), each, self.tolerance)

    def _input(self, row: int) -> Array | None:
        return None if self.given.inputs is None else self.given.inputs[row]

    def _place(self, state: Vector, row: int) -> Place:
        y = None if self.given.y is None else np.atleast_1d(self.given.y[row])
        return Place(state, self._input(row), None if y is None or np.isnan(y).any() else y)

    def _moments(
        self, xp: Namespace, state: Vector, x: Array | None
    ) -> tuple[ConditionalMoments, ConditionalMoments]:
        """Of the next state, and of y."""
        y = functions.unseen_outputs(xp, self.model, x, state)
        dynamics = functions.dynamics_moments(xp, self.model, x, None, state)
        return dynamics, functions.emission_moments(xp, self.model, x, y, state)

    def _values(
        self, xp: Namespace, state: Vector, x: Array | None, y: Vector | None
    ) -> dict[str, Array]:
        """What each of the model's functions gives, by its name."""
        dynamics, emission = self._moments(xp, state, x)
        named = {
            "dynamics_function": dynamics.mean,
            "emission_mean_function": emission.mean,
            "emission_cov_function": emission.covariance,
            "dynamics_jacobian": dynamics.jacobian,
            "emission_jacobian": emission.jacobian,
        }
        if callable(self.model.dynamics_covariance):
            named["dynamics_covariance"] = dynamics.covariance
        if y is not None and self.model.emission_log_density is not None:
            density = partial(functions.log_density_terms, xp, self.model, x, y)
            named["emission_log_density"] = density
        return {name: function(state) for name, function in named.items() if function}

    def _in_jax(
        self, state: Vector, x: Array | None, y: Vector | None
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The values, and autodiff's form of each Jacobian that the model has."""
        pairs = zip(_JACOBIANS, self._moments(JAX, state, x), strict=True)
        jacobians = {name: jax.jacrev(each.mean)(state) for name, each in pairs if each.jacobian}
        return self._values(JAX, state, x, y), jacobians

    def _at(self, place: Place) -> dict[str, Array]:
        return self._values(NUMPY, place.state, place.input, place.y)

    def _is_finite(self, place: Place) -> None:
        for name, value in self._at(place).items():
            require(np.isfinite(value).all(), f"`{name}` gives {value.tolist()}")

    def _has_covariance(self, place: Place) -> None:
        values = self._at(place)
        for name in sorted(values.keys() & {"emission_cov_function", "dynamics_covariance"}):
            assert_covariance(values[name], self.tolerance, f"`{name}`")

    def _runs_in_jax(self, place: Place) -> None:
        found, _ = self._compiled(place.state, place.input, place.y)
        for name, value in self._at(place).items():
            assert_close(found[name], value, self.tolerance, f"in JAX, `{name}`")

    def _matches_autodiff(self, name: str, place: Place) -> None:
        found, wanted = self._compiled(place.state, place.input, place.y)
        assert_close(found[name], wanted[name], self.tolerance, "the entry")

    def _problems(self) -> SearchStrategy[Problem]:
        given = without_density(self.given)
        if given.y is not None:
            return _beginnings(given)
        simulated = self.states.map(lambda state: replace(given, y=self._simulated(state)))
        return simulated.flatmap(_beginnings)

    def _simulated(self, state: Vector) -> Array:
        """y (rows, m) with the model's own moments, along the path with no noise from a state."""
        y = []
        for row in range(_length(self.given)):
            dynamics, emission = self._moments(NUMPY, state, self._input(row))
            if row:
                state = dynamics.mean(state)
            mean, root = emission.mean(state), cholesky(emission.covariance(state))
            y.append(mean + root @ strategies.filler(len(mean), stream=row))
        return np.array(y)
