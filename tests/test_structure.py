"""The reference is short to follow, the mirror is independent of it, and both are documented."""

import inspect
import re
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import pytest

import accel
import accel.testing
import cmgf
import cmgf.plots
import refimpl
from refimpl import GLM, Bernoulli, ConditionalMomentsFilter, GaussHermite, Gaussian, RandomWalk
from refimpl.model.rows import Row

REFIMPL, ACCEL = Path(refimpl.__file__).parent, Path(accel.__file__).parent


@contextmanager
def calls_into(folder):
    """Collects the code of every function under `folder` that runs."""
    seen = set()

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and Path(code.co_filename).is_relative_to(folder):
            seen.add(code)

    sys.setprofile(note)
    try:
        yield seen
    finally:
        sys.setprofile(None)


def test_a_logistic_row_is_short_to_follow():
    model = GLM(Bernoulli(), Gaussian(np.zeros(3), 1.0))
    online = ConditionalMomentsFilter(model, GaussHermite(5))
    row = Row(np.array(1.0), np.array([1.0, 0.5, -2.0]))
    online.step(online.model.prior, row)  # tables and names are looked up once, at the first row
    with calls_into(REFIMPL) as seen:
        online.step(online.model.prior, row)

    names = sorted(code.co_qualname for code in seen)
    assert {"Gaussian.project", "SigmaPoints.linearise", "Gaussian.absorb"} <= set(names)
    assert len(names) <= 24, names
    assert len({code.co_filename for code in seen}) <= 10
    type_tests = {"isinstance", "issubclass", "type", "hasattr"}
    assert [code.co_qualname for code in seen if type_tests & set(code.co_names)] == []


def test_every_algorithm_has_a_twin_of_the_same_name():
    def modules(package, *apart):
        found = (path.relative_to(package) for path in package.rglob("*.py"))
        return {path.as_posix() for path in found if path.parts[0] not in apart}

    # accel shares two as they are, has autodiff for a third, and gives the smoother's calls a file.
    reference = modules(REFIMPL, "model") - {
        "components.py",
        "beliefs/whitened.py",
        "differences.py",
    }
    assert modules(ACCEL, "model", "fast", "testing") - {"paths.py"} == reference


def test_the_mirror_runs_none_of_the_references_equations():
    """If it did, agreement between them would show nothing."""
    y, inputs = np.array([1.0, 0.0, 1.0]), np.arange(21.0).reshape(3, 7) / 21
    mean = np.zeros(7)
    priors = [
        Gaussian(mean, 1.0),
        refimpl.SquareRootGaussian(mean, np.eye(7)),
        refimpl.LowRankGaussian(mean, 1.0, 2),
        refimpl.DiagonalGaussian(mean, 1.0),
        refimpl.GroupedGaussian(mean, np.ones(2), 1.0),
    ]
    methods = [None, refimpl.UKF(), refimpl.EKF(), None, None]
    general = refimpl.StateSpaceModel(
        mean, 1.0, lambda z, u: z / 2, 0.1, lambda z, u: z @ u, lambda z, u: 1.0
    )

    def everything():
        for prior, method in zip(priors, methods, strict=True):
            model = GLM(Bernoulli(), prior, RandomWalk(0.1))
            accel.conditional_moments_filter(model, method, y, inputs)
        accel.expectation_propagation(GLM(Bernoulli(), priors[0]), y, inputs)
        accel.conditional_moments_smoother(general, refimpl.EKF(), y, inputs, iterations=2)

    with calls_into(REFIMPL) as seen:
        jax.eval_shape(everything)

    equations = {"drift", "project", "absorb", "would_cancel", "covariance_root", "sample"}
    equations |= {"predict", "transition", "update", "site", "linearise", "relinearise"}
    names = {code.co_name for code in seen}
    assert "log_density" in names  # the families' formulas are shared, so the trace was seen
    assert not names & equations


def public_callables():
    """Every function, class and method that the three packages export."""
    adapters = import_module("cmgf.river")  # here, since the other tests need no extra
    owners = [refimpl, refimpl.components, accel, accel.testing, cmgf, cmgf.plots, adapters]
    for module in owners:
        defined_here = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__ and name[0] != "_"
        ]
        for name in getattr(module, "__all__", defined_here):
            value = getattr(module, name)
            if callable(value):
                yield f"{module.__name__}.{name}", value
            if inspect.isclass(value):
                for method_name, method in inspect.getmembers(value, inspect.isfunction):
                    ours = method.__module__.split(".")[0] in ("refimpl", "accel", "cmgf")
                    if ours and method_name[0] != "_":
                        yield f"{module.__name__}.{name}.{method_name}", method


def entries(docstring, *sections):
    """The names that a numpydoc docstring lists in these sections."""
    names = set()
    for section in sections:
        body = re.search(rf"^{section}\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", docstring, re.M | re.S)
        for line in body[1].splitlines() if body else []:
            if line[:1].strip():
                names |= {name.strip("* ") for name in line.split(" : ")[0].split(",")}
    return names


def omissions(value):
    """What a public name's docstring lacks."""
    docstring = inspect.getdoc(value)
    if not docstring:
        return ["a docstring"]
    if inspect.isclass(value) and issubclass(value, BaseException | int | dict):
        return []
    signature = inspect.signature(value)
    if inspect.isclass(value) and "Attributes" in docstring and "Parameters" not in docstring:
        return []  # a result, which users read and do not build
    documented = entries(docstring, "Parameters")
    lacking = [name for name in signature.parameters if name not in documented | {"self"}]
    returns = not inspect.isclass(value) and signature.return_annotation not in (None, "None")
    if returns and not entries(docstring, "Returns", "Yields"):
        lacking.append("Returns")
    return lacking


def test_every_public_name_documents_its_parameters_and_result():
    found = {name: omissions(value) for name, value in public_callables()}
    assert len(found) > 200
    assert {name: lacking for name, lacking in found.items() if lacking} == {}


@pytest.mark.parametrize("package", [REFIMPL, ACCEL], ids=["refimpl", "accel"])
def test_no_type_is_any(package):
    untyped = re.compile(r"^from typing import .*\bAny\b", re.M)
    assert [path.name for path in package.rglob("*.py") if untyped.search(path.read_text())] == []
