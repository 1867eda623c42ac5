"""The kernel's steps for many rows at once give what the reference's give."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from cmgf.kernel.batches import CompiledDesign, divide_out_classes
from cmgf.learning.splines import interpolation
from refimpl import Site
from refimpl.design import Design
from refimpl.gaussian import Predictor
from refimpl.model.rows import Rows
from refimpl.propagation import Revision, divide_out


def squares(random, count, size):
    roots = random.normal(size=(count, size, size))
    return roots @ roots.mT / size


# The sizes leave every remainder of a tile, and the last is large enough to go to BLAS.
@pytest.mark.parametrize(
    ("count", "inputs", "shape"),
    [*((45 + n, n, ()) for n in range(1, 10)), (1, 33, ()), (101, 13, (3,)), (50, 70, (8,))],
)
def test_variances_and_products(count, inputs, shape):
    random, classes = np.random.default_rng(count), max(shape, default=1)
    rows = Rows(np.zeros(count), random.normal(size=(count, inputs)))
    root = random.normal(size=(classes * inputs,) * 2)
    means, shifts = random.normal(size=(2, count, *shape))
    sites = Site(squares(random, count, classes).reshape(count, *shape * 2) - 0.1, shifts)
    ours, theirs = (
        [design.variances(root), *design.product(sites, means, root)]
        for design in (CompiledDesign(rows, shape), Design(rows, shape))
    )
    for found, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-13 * abs(wanted).max())


def test_variances_keep_their_digits_when_columns_are_collinear():
    x = np.linspace(1, 2, 60)
    root = np.array([[1e4, 0], [-1e4, 1e-4]])
    design = CompiledDesign(Rows(x, np.c_[x, x]), ())
    np.testing.assert_allclose(design.variances(root), 1e-8 * x**2, rtol=1e-6)


@pytest.mark.parametrize("classes", [3, 9])
def test_cavities_and_their_evidence(classes):
    random = np.random.default_rng(classes)
    means, shifts = random.normal(size=(2, 200, classes))
    sites = Site(10 * squares(random, 200, classes), shifts)
    cavities = squares(random, 200, classes) + 0.01 * np.eye(classes)
    predictors = Predictor(means, np.linalg.inv(np.linalg.inv(cavities) + sites.precision))
    slopes, others, wanted = divide_out(sites, predictors)
    evidences = Revision(slopes, others, predictors, wanted, sites, 0.0).log_evidences()
    found = divide_out_classes(sites, predictors)
    np.testing.assert_allclose(found.cavity_variances, cavities, atol=1e-9)
    np.testing.assert_allclose(found.cavity_means, wanted.mean, atol=1e-7)
    np.testing.assert_allclose(found.log_evidences, evidences, rtol=1e-9)


def test_the_interpolation_is_scipys_spline():
    knots, points = np.linspace(-3, 2, 11), np.linspace(-3, 2, 47)
    wanted = CubicSpline(knots, np.eye(len(knots)))(points)
    np.testing.assert_allclose(interpolation(knots, points), wanted, atol=1e-14)
