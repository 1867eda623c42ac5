"""The checks of a method: its own conditions, then exactness, then agreement."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from accel.testing import strategies
from accel.testing.agreement import MOST_ROWS, Filter, agreement, in_accel, in_refimpl
from accel.testing.checks import Check, Runnable, require
from accel.testing.comparisons import (
    assert_covariance,
    assert_same_gaussian,
    assert_same_log_probability,
)
from accel.testing.problems import Problem, regressions
from accel.testing.state_space import (
    conditioned,
    exact_answer,
    state_space_problems,
    without_density,
)
from refimpl import (
    GLM,
    Bernoulli,
    ConditionalMoments,
    Gaussian,
    Integrator,
    LimitError,
    Linearisation,
    Method,
    Normal,
    SigmaPoints,
    StateSpaceModel,
)
from refimpl.model.arrays import Matrix, Vector
from refimpl.model.checks.rules import checked_linearisation, checked_rule

_ROWS = st.integers(1, MOST_ROWS)
# Many a rule's weights turn negative past a few dimensions. A grid is followed until it is large.
_DIMENSIONS, _MOST_POINTS = range(1, 11), 10_000
_NOISE = 0.5  # the variance of y in the linear regressions
_OUTPUTS = 3  # of the moments that are linearised: unlike the state's size, so a transpose shows

_EXACT_CURE = (
    "Where E[y | z] = A z + b and Cov[y | z] = R, the linearisation must be exactly A, b and R. "
    "The offset is E[y] - slope @ mean, and the noise leaves out slope @ covariance @ slope.T"
)
_TWIN_CURE = (
    "accel runs an Integrator through the twin given to accel.register_twin, which must compute "
    "what `linearise` does, for a singular covariance too: see `cholesky` and `whitener` in "
    "`accel.linalg`. A SigmaPoints rule needs no twin"
)


def method_checks(method: Method, predictors: int | None, tolerance: float) -> Iterator[Runnable]:
    """The checks of a method that is for any model, or only for GLMs with so many `predictors`."""
    if isinstance(method, SigmaPoints):
        dimensions = _DIMENSIONS if predictors is None else [predictors]
        yield Check(
            "the rule has weights that sum to 1, a mean of 0 and a covariance of I",
            "`rule(dimension)` must return points that stand for a standard normal distribution",
            st.none(),
            partial(_rule_is_standard, method, dimensions),
        )
    if isinstance(method, Integrator):
        sizes = st.integers(1, 2) if predictors is None else st.just(predictors)
        yield from _linearisation_checks(method, sizes, tolerance)
    yield Check(
        "refimpl is exact on linear regression",
        _EXACT_CURE,
        regressions(Normal(_NOISE), _ROWS, st.just(2), scale=(-2, 1)),
        partial(_solves_regression, method, tolerance),
    )
    if predictors is not None:
        return  # agreement is checked on the family or the model that the method is for
    if isinstance(method, Integrator):
        yield from _state_space_checks(method, tolerance)
    logistic = regressions(Bernoulli(), _ROWS, st.just(2))
    yield agreement("on logistic regression", _TWIN_CURE, logistic, method, tolerance)


def _linearisation_checks(
    method: Integrator, sizes: SearchStrategy[int], tolerance: float
) -> Iterator[Runnable]:
    beliefs = sizes.flatmap(partial(strategies.gaussians, scale=(-2, 1)))
    yield Check(
        "linearise gives a finite slope (m, d), offset (m,) and noise (m, m)",
        "Return Linearisation(slope, offset, noise). `moments.jacobian` may be None",
        beliefs,
        partial(_is_finite, method),
    )
    yield Check(
        "linearise gives a noise that is symmetric and positive semi-definite",
        "Add the regression's misfit to E[Cov[y | z]], where a subtraction could go negative. "
        "In a rule, negative weights can do this",
        beliefs,
        lambda belief: assert_covariance(_linearised(method, belief).noise, tolerance, "the noise"),
    )
    yield Check(
        "linearise takes a singular covariance",
        "A row of zeros gives a predictor no variance. `refimpl.linalg` has a `cholesky` and a "
        "`whitener` that allow for it",
        beliefs.map(_with_a_known_entry),
        partial(_is_finite, method),
    )


def _state_space_checks(method: Integrator, tolerance: float) -> Iterator[Runnable]:
    linear = state_space_problems(_ROWS, st.just(2), linear=True)
    for name, run, cure in (("refimpl", in_refimpl, _EXACT_CURE), ("accel", in_accel, _TWIN_CURE)):
        test = partial(_solves_state_space, run, method, tolerance)
        yield Check(f"{name} is exact on linear-Gaussian state space models", cure, linear, test)
    bent = state_space_problems(_ROWS, st.just(2)).map(without_density)
    yield agreement("on nonlinear state space models", _TWIN_CURE, bent, method, tolerance)


def _rule_is_standard(method: SigmaPoints, dimensions: Sequence[int], _: None) -> None:
    with suppress(LimitError):  # a grid may rightly refuse a dimension in which it is too large
        for dimension in dimensions:
            if len(checked_rule(method, dimension).weights) > _MOST_POINTS:
                break


def _linearised(method: Integrator, belief: Gaussian) -> Linearisation:
    """The linearisation of moments that curve in every direction."""
    mix = strategies.filler(_OUTPUTS, len(belief.mean))

    def covariance(z: Vector) -> Matrix:
        return 0.1 * np.eye(_OUTPUTS) + 0.1 * np.outer(np.sin(mix @ z), np.sin(mix @ z))

    linear = method.linearise(ConditionalMoments(lambda z: np.tanh(mix @ z), covariance), belief)
    return checked_linearisation(method, linear, len(belief.mean))


def _is_finite(method: Integrator, belief: Gaussian) -> None:
    for name, part in _linearised(method, belief)._asdict().items():
        require(np.isfinite(part).all(), f"the {name} is {part.tolist()}")


def _with_a_known_entry(belief: Gaussian) -> Gaussian:
    is_free = np.arange(len(belief.mean)) > 0
    return Gaussian(belief.mean, belief.covariance * np.outer(is_free, is_free))


def _solves_regression(method: Method, tolerance: float, problem: Problem[GLM]) -> None:
    noise = _NOISE * np.eye(len(problem.y))
    exact, _ = conditioned(problem.model.prior, problem.inputs, noise, problem.y)
    assert_same_gaussian(in_refimpl(problem, method).posterior, exact, tolerance)


def _solves_state_space(
    run: Filter, method: Method, tolerance: float, problem: Problem[StateSpaceModel]
) -> None:
    found, exact = run(without_density(problem), method), exact_answer(problem)
    assert_same_gaussian(found.posterior, exact.at(len(problem.y) - 1), tolerance)
    assert_same_log_probability(found.gaussian_loglik, exact.log_evidence, tolerance)
