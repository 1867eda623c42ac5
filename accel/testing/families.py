"""The checks of a family: its formulas against each other and against autodiff, then agreement."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from hypothesis import strategies as st
from scipy.special import softmax

from accel.model.arrays import JAX
from accel.testing import strategies
from accel.testing.agreement import MOST_ROWS, agreement
from accel.testing.checks import Check, Runnable, require
from accel.testing.comparisons import assert_close, assert_same_gaussian
from accel.testing.distribution import Distribution, Support
from accel.testing.problems import overrides, regressions
from refimpl import GLM, ConditionalMomentsFilter, Family, Gaussian, Method
from refimpl.model import quadrature
from refimpl.model.arrays import NUMPY, Array, Flags, Namespace, Vector
from refimpl.model.checks import concavity

Point: TypeAlias = dict[str, float]  # a predictor "a", and perhaps an observation "y"

# Each formula is tried at these multiples of a distance, on both sides of a drawn predictor.
_SWEEP = np.linspace(-1, 1, 121)
_NEAR, _WIDE, _FAR, _VAGUE = 1.0, 6.0, 28.0, 1000.0
_SUM_TOLERANCE = 1e-4  # of sums over a grid, which a kink or a pole in the density limits
_LEVELS = np.array([0.5, 0.2, 0.8, 0.05, 0.95])  # at which distribution functions are compared
_DRAWS = 10_000

AGREEMENT_CURE = (
    "Look for a formula that overflows or cancels far from a = 0. If the family is sharp, give "
    "it `score` and `curvature`, which refimpl otherwise finds by differences"
)
_AUTODIFF_CURE = (
    "Correct `{}`, or remove it to have it derived. If it is derived already, the formula that it "
    "comes from has a kink or loses its digits here"
)


class Formulas(NamedTuple):
    """A family's formulas, or the derivatives that they claim to be, along a sweep of a."""

    mean: Vector
    variance: Vector
    log_density: Vector
    mean_slope: Vector
    score: Vector
    curvature: Vector


def family_checks(family: Family, tolerance: float) -> Iterator[Runnable]:
    """The conditions that the filter assumes of a family with one predictor."""
    if not family.predictor_shape:
        yield from _FamilyChecks(family, tolerance).checks()


def family_agreement(family: Family, method: Method | None, tolerance: float) -> Runnable:
    """The check that the two filters agree on regressions of this family."""
    problems = regressions(family, st.integers(1, MOST_ROWS), st.just(2))
    return agreement("on regressions of the family", AGREEMENT_CURE, problems, method, tolerance)


class _FamilyChecks:
    def __init__(self, family: Family, tolerance: float) -> None:
        self.family, self.tolerance = family, tolerance
        self.distribution = Distribution(family)

        a = st.integers(-8, 8).map(lambda quarters: quarters / 4)
        self.predictors = st.fixed_dictionaries({"a": a})
        self.points = st.builds(self._point, a, strategies.numbers(-0.49, 0.49))

    def checks(self) -> Iterator[Runnable]:
        """In an order that blames each fault on its cause: later checks rely on earlier ones."""
        yield from self._shape_checks()
        yield from self._density_checks()
        yield from self._derivative_checks()
        yield Check(
            "one update gives the exact posterior mean and variance",
            "Define `bend`, so that quadrature looks where the likelihood is",
            self.points,
            self._update_is_exact,
        )

    def _shape_checks(self) -> Iterator[Runnable]:
        yield Check(
            "the formulas are elementwise",
            "Choose by `xp.where`, never by `if`, and multiply a constant by `xp.ones_like(a)`",
            st.none(),
            self._is_elementwise,
        )
        yield Check(
            "the mean never falls as a rises",
            "If it falls, write the formulas in -a",
            self.predictors,
            self._mean_rises,
        )
        yield Check(
            "the variance is positive",
            "Use a link under which every real a is valid, such as a mean of exp(a)",
            self.predictors,
            self._variance_is_positive,
        )

    def _density_checks(self) -> Iterator[Runnable]:
        yield Check(
            f"the density sums to 1 over {self.distribution.support}",
            "Include the normalising constant in `log_density`. If y has another range, define "
            "`supports`",
            self.predictors,
            self._is_normalised,
        )
        for name, test in (
            ("mean", self._mean_matches),
            ("variance", self._variance_matches),
            ("cdf", self._cdf_matches),
            ("sample", self._sample_matches),
            ("marginal_moments", self._marginal_moments_match),
        ):
            if overrides(self.family, name):
                cure = f"`{name}` and `log_density` must describe one distribution"
                yield Check(f"`{name}` matches the density", cure, self.predictors, test)
        yield Check(
            "the log density is finite far from a = 0",
            "Quadrature goes as far as the prior reaches. Stay on the log scale, by `xp.softplus`, "
            "`xp.log_ndtr` or `xp.expm1`, and never take the log of a probability. Under a vague "
            "prior it may fall to -inf, but 0 x inf is NaN: bound a by `xp.clip` before an exp",
            self.points,
            self._is_finite_far_out,
        )

    def _derivative_checks(self) -> Iterator[Runnable]:
        yield Check(
            "the formulas give the same numbers in NumPy and in JAX",
            "Compute with `xp` alone, and choose by `xp.where`, never by `if`. That goes for the "
            "family's own parameters too, unless their names are in the class's `static`",
            self.points,
            self._runs_in_jax,
        )
        yield Check(
            "the log density is concave in a",
            concavity.CURE,
            self.points,
            self._is_concave,
        )
        for name in ("mean_slope", "score", "curvature"):
            yield self._autodiff_check(name)

    def _autodiff_check(self, name: str) -> Check[Point]:
        def test(point: Point) -> None:
            a, y = _sweep(point, _NEAR), np.array(point["y"])
            in_jax, by_autodiff = _in_jax(self.family, y, a)
            for formulas in (_formulas(NUMPY, self.family, y, a), in_jax):
                self._compare(name, a, formulas, by_autodiff)

        return Check(f"`{name}` matches autodiff", _AUTODIFF_CURE.format(name), self.points, test)

    def _point(self, a: float, excess: float) -> Point:
        """A predictor, and the y that lies `excess` above the median in probability."""
        return {"a": a, "y": float(self.distribution.at(a).quantile(np.array(0.5 + excess)))}

    def _compare(self, name: str, a: Vector, found: Formulas, wanted: Formulas) -> None:
        ours, theirs = (np.broadcast_to(getattr(each, name), a.shape) for each in (found, wanted))
        scale = np.max(abs(theirs))
        if name == "curvature":
            # For some y it is next to nothing, so it is held to its usual size: the information.
            scale = max(scale, np.max(wanted.mean_slope**2 / wanted.variance))
        is_close = abs(ours - theirs) <= self.tolerance * scale
        _require_along(a, is_close, f"`{name}`", ours, theirs)

    def _is_elementwise(self, _: None) -> None:
        a = np.array([[0.0, 0.5, 1.0], [-1.0, -0.5, 0.0]])
        arguments = {"mean": [a], "variance": [a], "log_density": [a[0], a], "supports": [a]}
        for name, given in arguments.items():
            shape = np.shape(getattr(self.family, name)(NUMPY, *given))
            require(shape == a.shape, f"`{name}` has shape {shape}, not {a.shape}")

    def _mean_rises(self, point: Point) -> None:
        a = _sweep(point, _NEAR)
        steps = np.diff(self.family.mean(NUMPY, a))
        _require_along(a[:-1], steps >= 0, "its slope", steps / np.diff(a))

    def _variance_is_positive(self, point: Point) -> None:
        a = _sweep(point, _NEAR)
        variances = self.family.variance(NUMPY, a)
        _require_along(a, (variances > 0) & np.isfinite(variances), "it", variances)

    def _is_normalised(self, point: Point) -> None:
        total = self.distribution.at(point["a"]).total
        if abs(total - 1) <= _SUM_TOLERANCE:
            return
        fault = f"it sums to {total:.6g}"
        over_counts = self.distribution.tabulate(point["a"], Support(0, np.inf, discrete=True))
        if abs(over_counts.total - 1) <= _SUM_TOLERANCE:
            fault += ", but to 1 over the whole numbers: set `discrete = True` on the class"
        raise AssertionError(fault)

    def _mean_matches(self, point: Point) -> None:
        mean, variance = self.distribution.at(point["a"]).moments()
        found = self.family.mean(NUMPY, np.array(point["a"]))
        assert_close(found, mean, _SUM_TOLERANCE, "the mean", scale=variance**0.5)

    def _variance_matches(self, point: Point) -> None:
        _, variance = self.distribution.at(point["a"]).moments()
        found = self.family.variance(NUMPY, np.array(point["a"]))
        assert_close(found, variance, _SUM_TOLERANCE, "the variance")

    def _cdf_matches(self, point: Point) -> None:
        table = self.distribution.at(point["a"])
        for y in table.quantile(_LEVELS):
            found = self.family.cdf(NUMPY, y, np.array(point["a"]))
            assert_close(found, table.cdf(y), _SUM_TOLERANCE, f"P(Y <= {y:g})", scale=1)

    def _sample_matches(self, point: Point) -> None:
        table = self.distribution.at(point["a"])
        draws = self.family.sample(NUMPY, np.random.default_rng(0), np.full(_DRAWS, point["a"]))
        # By the Dvoretzky-Kiefer-Wolfowitz inequality, a right sampler fails once in 1e7 times.
        slack = 3 / _DRAWS**0.5
        for y in table.quantile(_LEVELS):
            name = f"the share of draws up to {y:g}"
            assert_close(np.mean(draws <= y), table.cdf(y), slack, name, scale=1)

    def _marginal_moments_match(self, point: Point) -> None:
        nodes, weights = quadrature.hermite(40)
        a, spread = np.array([point["a"]]), np.array([0.25])
        means = self.family.mean(NUMPY, a + nodes * spread**0.5)
        variances = self.family.variance(NUMPY, a + nodes * spread**0.5)
        mean = weights @ means
        variance = weights @ (variances + (means - mean) ** 2)
        if found := self.family.marginal_moments(NUMPY, a, spread):
            where = f"where a has the variance {spread[0]}"
            assert_close(found[0], [mean], _SUM_TOLERANCE, f"{where}, E[y]", scale=variance**0.5)
            assert_close(found[1], [variance], _SUM_TOLERANCE, f"{where}, Var[y]")

    def _is_finite_far_out(self, point: Point) -> None:
        a = _sweep(point, _FAR)
        logs = self.family.log_density(NUMPY, np.array(point["y"]), a)
        _require_along(a, np.isfinite(logs), "it", logs)
        a = _sweep(point, _VAGUE)
        logs = self.family.log_density(NUMPY, np.array(point["y"]), a)
        _require_along(a, logs < np.inf, "it", logs)

    def _runs_in_jax(self, point: Point) -> None:
        a, y = _sweep(point, _NEAR), np.array(point["y"])
        for name in ("mean", "variance", "log_density"):
            self._compare(
                name, a, _in_jax(self.family, y, a)[0], _formulas(NUMPY, self.family, y, a)
            )

    def _is_concave(self, point: Point) -> None:
        a = _sweep(point, _WIDE)
        exact = _in_jax(self.family, np.array(point["y"]), a)[1]
        curvatures = np.asarray(exact.curvature)
        # Where the log density is straight, its curvature is the rounding of squared scores.
        slack = 1e-9 * (1 + np.asarray(exact.score) ** 2)
        _require_along(a, curvatures >= -slack, "its second derivative", -curvatures)

    def _update_is_exact(self, point: Point) -> None:
        prior = Gaussian(np.array([point["a"]]), np.ones((1, 1)))
        run = ConditionalMomentsFilter(GLM(self.family, prior)).filter([point["y"]], keep="last")

        # The first grid finds the posterior, which may be narrow, and the second resolves it.
        mean, sd = point["a"], 1.0
        for _ in range(2):
            a, step = np.linspace(mean - 12 * sd, mean + 12 * sd, 2**13, retstep=True)
            logs = self.family.log_density(NUMPY, np.array(point["y"]), a)
            weights = softmax(logs - (a - point["a"]) ** 2 / 2)
            mean = weights @ a
            variance = weights @ (a - mean) ** 2
            sd = variance**0.5 + step
        assert_same_gaussian(run.posterior, Gaussian([mean], [[variance]]), _SUM_TOLERANCE)


def _formulas(xp: Namespace, family: Family, y: Array, a: Vector) -> Formulas:
    moments = family.mean(xp, a), family.variance(xp, a)
    derivatives = family.mean_slope(xp, a), family.score(xp, y, a), family.curvature(xp, y, a)
    return Formulas(*moments, family.log_density(xp, y, a), *derivatives)


@jax.jit
def _in_jax(family: Family, y: Array, a: Vector) -> tuple[Formulas, Formulas]:
    """The formulas as the family gives them, and with autodiff's derivatives in their place.

    The family is an argument, so that its parameters are traced as they are in accel.
    """

    def score(a: Vector) -> Vector:
        return JAX.derivative(lambda a: family.log_density(JAX, y, a), a)

    own = _formulas(JAX, family, y, a)
    slope = JAX.derivative(lambda a: family.mean(JAX, a), a)
    return own, own._replace(mean_slope=slope, score=score(a), curvature=-JAX.derivative(score, a))


def _sweep(point: Point, distance: float) -> Vector:
    return point["a"] + distance * _SWEEP


def _require_along(
    a: Vector, holds: Flags, name: str, found: Vector, wanted: Vector | None = None
) -> None:
    """Raise unless a condition holds all along a sweep. The message is of the a nearest to 0."""
    if not holds.all():
        at = np.argmin(np.where(holds, np.inf, abs(a)))
        instead = "" if wanted is None else f", not {wanted[at]:.9g}"
        raise AssertionError(f"at a = {a[at]:.6g}, {name} is {found[at]:.9g}{instead}")
