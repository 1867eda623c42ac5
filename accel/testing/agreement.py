"""The check that refimpl and accel give one answer, which every subject ends with."""

from collections.abc import Callable
from typing import cast

from hypothesis.strategies import SearchStrategy

from accel.filtering import conditional_moments_filter
from accel.testing.checks import Check
from accel.testing.comparisons import assert_same_result
from accel.testing.problems import Problem
from refimpl import ConditionalMomentsFilter, FilterResult, Method, RowOptions

MOST_ROWS = 8  # enough for an error to be carried on, and few enough to be read

Filter = Callable[[Problem, Method | None], FilterResult]


def in_refimpl(problem: Problem, method: Method | None) -> FilterResult:
    """The reference's pass over a problem."""
    run = ConditionalMomentsFilter(problem.model, method)
    return run.filter(problem.y, problem.inputs, keep="variances", **_options(problem))


def in_accel(problem: Problem, method: Method | None) -> FilterResult:
    """accel's. With only the variances kept, any number of rows shares one compilation."""
    model, y, inputs = problem.data
    options = _options(problem)
    return conditional_moments_filter(model, method, y, inputs, keep="variances", **options)


def agreement(
    where: str,
    cure: str,
    problems: SearchStrategy[Problem],
    method: Method | None,
    tolerance: float,
) -> Check[Problem]:
    """The check that the two filters agree on these problems, which `where` describes."""

    def test(problem: Problem) -> None:
        expected = in_refimpl(problem, method)
        assert_same_result(in_accel(problem, method), expected, tolerance)

    return Check(f"refimpl and accel agree {where}", cure, problems, test)


def _options(problem: Problem) -> RowOptions:
    return cast(RowOptions, problem.options)
