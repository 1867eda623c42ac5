"""`cross_check` passes what is right, and blames each planted fault on its own cause."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import accel
from accel.testing import cross_check
from accel.testing.distribution import Distribution
from refimpl import (
    EKF,
    GLM,
    Bernoulli,
    Family,
    Gaussian,
    InputError,
    MomentMatching,
    Poisson,
    RandomWalk,
    StateSpaceModel,
)
from refimpl.model.arrays import NUMPY
from tests.extensions import Cubature, Secant, Share, tangent
from tests.support import Exponential, close


def altered(base, **methods):
    """An instance of a subclass with some of its methods replaced."""
    return type("Mine", (base,), methods)()


class Twinned(Secant):
    pass


class Mistwinned(Secant):
    pass


def _noise_at_zero(integrator, moments, belief):
    """A twin whose fault does not show on a linear model."""
    linear = tangent(integrator, moments, belief)
    return linear._replace(noise=moments.covariance(0 * belief.mean))


accel.register_twin(Twinned, tangent)
accel.register_twin(Mistwinned, _noise_at_zero)


class Logistic(Family):
    """y is any real number."""

    def mean(self, xp, a):
        return a

    def variance(self, xp, a):
        return np.pi**2 / 3 * xp.ones_like(a)

    def log_density(self, xp, y, a):
        return -xp.softplus(y - a) - xp.softplus(a - y)


class Geometric(Family):
    """y counts the failures before a success."""

    discrete = True

    def mean(self, xp, a):
        return xp.exp(a)

    def variance(self, xp, a):
        return xp.exp(a) + xp.exp(2 * a)

    def log_density(self, xp, y, a):
        return y * a - (y + 1) * xp.softplus(a)


class Coin(Family):
    """y is 0 or 1, though the formula does not say so."""

    discrete = True

    def mean(self, xp, a):
        return xp.expit(a)

    def variance(self, xp, a):
        return xp.expit(a) * xp.expit(-a)

    def log_density(self, xp, y, a):
        return y * a - xp.softplus(a)


class StudentT(Logistic):
    """With 5 degrees of freedom. Everything holds but concavity."""

    def variance(self, xp, a):
        return 5 / 3 * xp.ones_like(a)

    def log_density(self, xp, y, a):
        return np.log(8 / (3 * np.pi * 5**0.5)) - 3 * xp.log1p((y - a) ** 2 / 5)


@dataclass(frozen=True)
class Scaled(Logistic):
    """It takes the log of its parameter in NumPy, which accel could not trace."""

    scale: float

    def variance(self, xp, a):
        return self.scale**2 * super().variance(xp, a)

    def log_density(self, xp, y, a):
        return super().log_density(xp, y / self.scale, a / self.scale) - np.log(self.scale)


def _swing(z, torque):
    xp = z.__array_namespace__()
    return z + 0.1 * xp.stack([z[1], torque - xp.sin(z[0])])


def _swing_jacobian(z, torque):
    xp = z.__array_namespace__()
    return xp.asarray([[1, 0.1], [-0.1 * xp.cos(z[0]), 1]])


def _height(z, torque):
    return z.__array_namespace__().sin(z[:1])


PENDULUM = StateSpaceModel(
    np.zeros(2), 0.5, _swing, 0.01, _height, lambda z, u: 0.1, dynamics_jacobian=_swing_jacobian
)
TORQUES = np.linspace(-1, 1, 20)


@pytest.mark.parametrize("method", [Cubature(), Twinned()], ids=["rule", "integrator with a twin"])
def test_a_users_method_passes(method):
    passed = cross_check(method=method, examples=8)
    assert "accel is exact on linear-Gaussian state space models" in passed
    assert "refimpl and accel agree on nonlinear state space models" in passed


def test_a_family_of_three_formulas_passes():
    passed = cross_check(family=Geometric())
    assert "refimpl and accel agree on regressions of the family" in passed
    assert "`cdf` matches the density" not in passed


def test_a_state_space_model_passes():
    passed = cross_check(model=PENDULUM, inputs=TORQUES, examples=8)
    assert "`dynamics_jacobian` matches autodiff" in passed
    assert passed[-2:] == [f"refimpl and accel agree on the model under {x}KF" for x in "EU"]


def test_a_glm_passes_with_its_family_under_a_users_method():
    model = GLM(Poisson(), Gaussian(np.zeros(2), 0.5), RandomWalk(0.01))
    passed = cross_check(model=model, method=Cubature(), examples=5)
    assert "rule" in passed[0] and passed[-1] == "refimpl and accel agree on the model"
    assert {f"`{name}` matches the density" for name in ("cdf", "sample")} < set(passed)


@pytest.mark.parametrize(
    ("family", "support"),
    [
        (Logistic(), "-inf < y < inf"),
        (Exponential(), "0 < y < inf"),
        (Share(), "0 < y < 1"),
        (Geometric(), "the whole numbers y from 0 to inf"),
        (Coin(), "the whole numbers y from 0 to 1"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_law_of_y_is_found_from_the_density_alone(family, support):
    distribution = Distribution(family)
    assert str(distribution.support) == support
    for a in (-2.0, 0.5, 2.0):
        table, moments = distribution.at(a), (family.mean(NUMPY, a), family.variance(NUMPY, a))
        close([table.total, *table.moments()], [1.0, *moments], 1e-6)


def _overweight(self, dimension):
    rule = Cubature().rule(dimension)
    return rule._replace(weights=np.maximum(rule.weights, 1 / 12))  # right in up to 6 dimensions


def _changed(**changes):
    """A `linearise` that is `Secant`'s, but for these functions of its parts."""

    def linearise(self, moments, belief):
        linear = Secant().linearise(moments, belief)
        return linear._replace(**{name: f(getattr(linear, name)) for name, f in changes.items()})

    return linearise


def _needs_a_root(self, moments, belief):
    np.linalg.cholesky(belief.covariance)
    return Secant().linearise(moments, belief)


METHOD_FAULTS = {
    r"rule\(7\), the weights must sum to 1, not 1\.16": altered(Cubature, rule=_overweight),
    r"(?s)gives a finite slope.*not \[\(1, 3\), ": altered(
        Secant, linearise=_changed(slope=np.transpose)
    ),
    "the noise has the negative eigenvalue": altered(Secant, linearise=_changed(noise=np.negative)),
    "(?s)singular covariance.*LinAlgError": altered(Secant, linearise=_needs_a_root),
    "refimpl is exact on linear regression": altered(Secant, linearise=_changed(noise=np.square)),
    "(?s)InputError.*Secant.*register_twin": Secant(),
    "(?s)agree on nonlinear state space models.*twin": Mistwinned(),
}


@pytest.mark.parametrize(("message", "method"), METHOD_FAULTS.items())
def test_a_fault_in_a_method_is_named(message, method):
    with pytest.raises(AssertionError, match=message):
        cross_check(method=method, examples=8)


def _unstable(self, xp, y, a):
    return xp.log(xp.where(y == 1, xp.ndtr(a), (1 - xp.ndtr(a)) * (y == 0)))


def _naive_geometric(xp, y, chance):
    return y * xp.log(1 - chance) + xp.log(chance)


FAMILY_FAULTS = {
    "formulas are elementwise": altered(Logistic, variance=lambda self, xp, a: np.pi**2 / 3),
    "mean never falls": altered(Logistic, mean=lambda self, xp, a: -a),
    "variance is positive": altered(Logistic, variance=lambda self, xp, a: a),
    r"(?s)sums to 2\n.*normalising constant": altered(
        Logistic, log_density=lambda self, xp, y, a: Logistic().log_density(xp, y, a) + np.log(2)
    ),
    "set `discrete = True`": altered(Geometric, discrete=False),
    "`mean` matches the density": altered(Logistic, mean=lambda self, xp, a: 1.01 * a),
    r"(?s)`variance` matches the density.*is 1, not 2\n.*a = 0.0$": altered(
        Geometric, variance=Geometric.mean
    ),
    "`cdf` matches the density": altered(Logistic, cdf=lambda self, xp, y, a: xp.expit(a - y)),
    "`sample` matches the density": altered(
        Geometric, sample=lambda self, xp, random, a: random.poisson(xp.exp(a))
    ),
    "`marginal_moments` matches the density": altered(
        Logistic, marginal_moments=lambda self, xp, mean, variance: (mean, variance)
    ),
    "finite far from a = 0": altered(
        Coin,
        mean=lambda self, xp, a: xp.ndtr(a),
        variance=lambda self, xp, a: xp.ndtr(a) * xp.ndtr(-a),
        log_density=_unstable,
    ),
    "(?s)finite far from a = 0.*at a = -50, it is nan": altered(
        Geometric, log_density=lambda self, xp, y, a: _naive_geometric(xp, y, 1 / (1 + xp.exp(a)))
    ),
    "(?s)in NumPy and in JAX.*`xp` alone": altered(Geometric, mean=lambda self, xp, a: np.exp(a)),
    "(?s)in NumPy and in JAX.*own parameters": Scaled(2.0),
    "concave in a": StudentT(),
    "`score` matches autodiff": altered(Geometric, score=lambda self, xp, y, a: y - xp.exp(a)),
}


@pytest.mark.parametrize(("message", "family"), FAMILY_FAULTS.items())
def test_a_fault_in_a_family_is_named(message, family):
    with pytest.raises(AssertionError, match=message):
        cross_check(family=family, examples=8)


MODEL_FAULTS = {
    "initial covariance: a covariance must be": {"initial_covariance": [[1, 2], [2, 1]]},
    "`emission_mean_function` gives .nan": {"emission_mean_function": lambda z, u: z[:1] ** 0.5},
    "`emission_cov_function` has the negative eigenvalue": {
        "emission_cov_function": lambda z, u: z[0]
    },
    "(?s)in NumPy and in JAX.*jax.numpy": {"emission_mean_function": lambda z, u: np.sin(z[:1])},
    r"(?s)`dynamics_jacobian` matches autodiff.*at \[0, 1\] is -0.1, not 0.1": {
        "dynamics_jacobian": lambda z, u: _swing_jacobian(z, u).T
    },
}


@pytest.mark.parametrize(("message", "changes"), MODEL_FAULTS.items())
def test_a_fault_in_a_model_is_named(message, changes):
    with pytest.raises(AssertionError, match=message):
        cross_check(model=replace(PENDULUM, **changes), inputs=TORQUES)


def test_a_model_that_takes_inputs_asks_for_them():
    with pytest.raises(AssertionError, match=r"(?s)'torque'.*a few rows as `inputs`"):
        cross_check(model=PENDULUM)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "something to check"),
        ({"family": Bernoulli}, "family must be an instance of Family"),
        ({"method": MomentMatching(), "model": PENDULUM}, "instance of Integrator"),
        ({"family": Bernoulli(), "model": PENDULUM}, "not both"),
        ({"method": EKF(), "inputs": TORQUES}, "pass model= too"),
        ({"model": PENDULUM, "inputs": TORQUES, "y": [1.0]}, "same number of rows"),
        ({"method": EKF(), "examples": 0}, "examples"),
    ],
)
def test_arguments_that_do_not_go_together_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        cross_check(**arguments)


SCRIPT = """
import sys
import jax
import accel

assert "hypothesis" not in sys.modules
sys.modules["hypothesis"] = None
try:
    import accel.testing
except ImportError as error:
    print(error)
del sys.modules["hypothesis"]

from accel.testing import cross_check
from refimpl import Poisson

class Mistaken(Poisson):
    def score(self, xp, y, a):
        return y - xp.exp(a) + 1e-5 * (y > 2)  # float32 would blur this

reports = set()
for _ in range(2):
    try:
        cross_check(family=Mistaken())
    except AssertionError as error:
        reports.add(str(error))
(report,) = reports
print(report.splitlines()[0], jax.numpy.zeros(1).dtype)
"""


def test_a_plain_script_gets_one_report_in_float64_and_nothing_is_left_behind(tmp_path):
    root = str(Path(accel.__file__).parents[1])
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": root, "JAX_ENABLE_X64": "0"},
        capture_output=True,
        text=True,
    )
    assert run.stdout.splitlines() == [
        'accel.testing needs Hypothesis: pip install "cmgf[testing]"',
        "Mistaken fails the check that `score` matches autodiff. float32",
    ], run.stderr
    assert not list(tmp_path.iterdir())
