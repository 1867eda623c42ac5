"""The comparisons that the other tests rely on notice a difference at any scale."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from accel.testing import strategies
from accel.testing.comparisons import assert_covariance, assert_same_gaussian, assert_same_result
from accel.testing.problems import in_units
from refimpl import Bernoulli, DiagonalGaussian, Gaussian, RandomWalk
from tests.support import REF, close, example_glm


@pytest.mark.parametrize("mean", [0.0, 1.0])
def test_a_variance_of_1e_10_is_not_one_of_5e_10(mean):
    small, large = (Gaussian(np.array([mean]), np.array([[each]])) for each in (1e-10, 5e-10))
    with pytest.raises(AssertionError, match=r"covariance of the posterior is off by 0\.8 times"):
        assert_same_gaussian(small, large, 1e-9)
    with pytest.raises(AssertionError, match="is 1e-10, not 5e-10"):
        close(small, large)


@given(strategies.gaussians(3, condition=6), strategies.cycles(strategies.scales(-8, 8), 3))
def test_an_error_along_the_narrowest_axis_is_measured_in_that_axis_units(belief, units):
    values, axes = np.linalg.eigh(belief.covariance)
    narrowest = np.sqrt(values[0]) * axes[:, 0]
    moved = replace(belief, mean=belief.mean + 1e-3 * narrowest)
    widened = replace(belief, covariance=belief.covariance + 1e-3 * np.outer(narrowest, narrowest))
    for wrong, part in ((moved, "mean"), (widened, "covariance")):
        pair = in_units(wrong, units), in_units(belief, units)
        assert_same_gaussian(*pair, 1.01e-3)
        with pytest.raises(AssertionError, match=f"the {part} "):
            assert_same_gaussian(*pair, 0.99e-3)


def test_a_weight_that_is_known_must_match_to_rounding():
    known = Gaussian(np.array([3.0, 0.0]), np.diag([0.0, 1.0]))
    assert_same_gaussian(replace(known, mean=np.nextafter(known.mean, 4)), known, 1e-6)
    with pytest.raises(AssertionError, match="mean"):
        assert_same_gaussian(replace(known, mean=known.mean + 1e-9), known, 1e-6)


def test_a_belief_too_wide_for_a_covariance_is_compared_by_its_variances():
    wide = DiagonalGaussian(np.zeros(10**5), np.full(10**5, 1e-10))
    other = replace(wide, diagonal=np.r_[wide.diagonal[1:], 5e-10])
    with pytest.raises(AssertionError, match=r"at \[99999\] is off by 4 times"):
        assert_same_gaussian(other, wide, 1e-9)


@pytest.mark.parametrize("fault", [1 + 1e-6, np.nan, None], ids=["small", "NaN", "left out"])
def test_a_fault_in_any_field_of_a_result_is_noticed(fault):
    run = REF.smooth(*example_glm(Bernoulli(), RandomWalk(0.01)))
    arrays = {name: value for name, value in vars(run).items() if hasattr(value, "shape")}
    assert len(arrays) == 9
    assert_same_result(run, run, 0)
    for name, value in arrays.items():
        wrong = replace(run, **{name: None if fault is None else fault * value})
        with pytest.raises(AssertionError):
            assert_same_result(wrong, run, 1e-9)


@pytest.mark.parametrize(
    ("matrix", "fault"),
    [
        ([[1e-20, 2e-10], [2e-10, 1]], "negative eigenvalue"),
        ([[-1e-20, 0], [0, 1]], "negative eigenvalue"),
        ([[1e-20, 1e-11], [0, 1]], "not symmetric"),
        ([[np.nan, 0], [0, 1]], "not finite"),
    ],
)
def test_what_is_no_covariance_is_noticed_in_any_units(matrix, fault):
    with pytest.raises(AssertionError, match=fault):
        assert_covariance(matrix, 1e-9)
