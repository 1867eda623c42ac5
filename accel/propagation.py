"""The mirror of `refimpl.propagation`, whose one source of rows is an array on the device."""

from functools import partial
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from accel import laplace, methods
from accel.beliefs.square_root import square_root_of
from accel.design import Design
from accel.fast.iteration import iterate
from accel.linalg import dot, identity_like, inverse_root, product, symmetrised
from accel.model import checks
from accel.model.arrays import JAX
from accel.model.calls import public_call
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.beliefs.whitened import Whitened
from refimpl.gaussian import Predictor, Site
from refimpl.model.arrays import Array, Flags, Matrix, Scalar, Vector
from refimpl.model.constants import START_STEPS, START_TOLERANCE
from refimpl.model.damping import Damping, toward
from refimpl.model.errors import Status
from refimpl.model.families.base import Family
from refimpl.model.results import FitResult
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import GLM


@public_call
def expectation_propagation(
    model: GLM,
    y: ArrayLike,
    inputs: Inputs = None,
    *,
    tolerance: float = 1e-6,
    max_iterations: int = 300,
    **options: Unpack[RowOptions],
) -> FitResult:
    """Fit all the rows at once, as `refimpl.ExpectationPropagation` does.

    Parameters
    ----------
    model, y, inputs, **options
        As for `laplace_approximation`.
    tolerance
        EP stops at a sweep that moves the posterior by this many standard deviations. In float32
        it is at least 0.02, which is a sweep's own rounding.
    max_iterations
        The most sweeps that it may take.

    Returns
    -------
    FitResult
        The posterior, each row's site, and EP's estimate of the log evidence.

    Raises
    ------
    InputError
        If an argument is not valid.
    ConvergenceError
        If the sites have not settled after `max_iterations` sweeps.
    """
    job = "expectation propagation"
    return laplace.run_fit(_fit, job, model, y, inputs, tolerance, max_iterations, options)


@partial(jax.jit, static_argnames="limit")
def _fit(model: GLM, rows: Rows, tolerance: Array, limit: int, status: Array) -> FitResult:
    family, prior = model.family, checks.spoiled(status, square_root_of(model.prior))
    if prior.mean.dtype == jnp.float32:
        tolerance = jnp.maximum(tolerance, 0.02)
    start = laplace.find_mode(family, prior, rows, START_TOLERANCE, START_STEPS)
    end = propagate(family, start.fit.over(prior), rows, start.sites, tolerance, limit)
    fit = end.change.over(start.fit)
    posterior = fit.over(prior)
    rows_part = revise(family, rows, end.sites, posterior).log_evidences()
    result = FitResult(
        posterior=posterior,
        marginal_loglik=rows_part.sum() + fit.log_volume(JAX),
        sites=end.sites,
        iterations=end.sweeps,
    )
    settled = ~(end.damping.distance > tolerance)
    return checks.concluded(result, checks.first_fault(status, settled, Status.NOT_CONVERGED))


class Propagation(NamedTuple):
    """Where some sweeps ended. `change` is the posterior, in units that make its start N(0, I)."""

    change: Whitened
    sites: Site
    cavity_variances: Array
    damping: Damping
    sweeps: int

    @classmethod
    def first(cls, start: SquareRootGaussian, sites: Site) -> "Propagation":
        """Before any sweep from `start`, which holds these sites."""
        identity = identity_like(start.root)
        unchanged = Whitened(jnp.zeros_like(start.mean), identity)
        return cls(unchanged, sites, sites.precision, Damping.none(JAX, identity), 0)

    def after(
        self, sites: Site, revision: "Revision", precision: Matrix, shift: Vector
    ) -> "Propagation":
        """After a sweep that led to these sites, and multiplied the belief by this factor."""
        root = inverse_root(identity_like(precision) + precision)
        change = Whitened(dot(root, dot(shift, root)), root).over(self.change)
        damping = self.damping.after(JAX, *lax.stop_gradient((precision, shift)))
        return Propagation(change, sites, revision.cavities.variance, damping, self.sweeps + 1)


class _Problem(NamedTuple):
    family: Family
    start: SquareRootGaussian
    rows: Rows
    tolerance: Scalar


def propagate(
    family: Family,
    start: SquareRootGaussian,
    rows: Rows,
    sites: Site,
    tolerance: Scalar,
    max_sweeps: int,
) -> Propagation:
    """Sweep from `start`, which holds the rows' `sites`, until a sweep is under `tolerance`."""
    first = Propagation.first(start, sites)

    def unfinished(problem: _Problem, state: Propagation) -> Flags:
        return (state.damping.distance > problem.tolerance) & (state.sweeps < max_sweeps)

    return iterate(_sweep, unfinished, max_sweeps, _Problem(family, start, rows, tolerance), first)


def _sweep(problem: _Problem, state: Propagation) -> Propagation:
    family, start, rows, _ = problem
    belief, old = state.change.over(start), state.sites
    revision = revise(family, rows, old, belief)
    sites = toward(old, revision.sites, state.damping.share)
    ratio = Site(sites.precision - old.precision, sites.shift - old.shift)
    design = Design(rows, family.predictor_shape)
    precision, shift = design.product(ratio, revision.predictors.mean, belief.root)
    return state.after(sites, revision, precision, shift)


class Revision(NamedTuple):
    """`refimpl.propagation.Revision`."""

    slopes: Array
    others: Array
    predictors: Predictor
    cavities: Predictor
    sites: Site
    log_z: Vector

    def log_evidences(self) -> Vector:
        """Each row's part in EP's log evidence."""
        pull = self.slopes * (self.predictors.mean - self.cavities.mean)
        if pull.ndim == 1:
            return self.log_z + (pull - jnp.log(self.others)) / 2
        return self.log_z + (pull.sum(axis=1) - jnp.linalg.slogdet(self.others)[1]) / 2


def revise(family: Family, rows: Rows, sites: Site, belief: SquareRootGaussian) -> Revision:
    """Divide each row's site out of `belief`, and match moments against what is left."""
    design = Design(rows, family.predictor_shape)
    predictors = Predictor(design.predictors(belief.mean), design.variances(belief.root))
    slopes, others, cavities = divide_out(sites, predictors)
    return Revision(slopes, others, predictors, cavities, *methods.sites(family, rows, cavities))


def divide_out(sites: Site, predictors: Predictor) -> tuple[Array, Array, Predictor]:
    """The `slopes`, `others` and `cavities` of a `Revision`."""
    means, variances = predictors
    slopes = sites.shift - Design.rowwise(sites.precision, means)
    if means.ndim == 1:
        others = jnp.maximum(1 - variances * sites.precision, 64 * JAX.limits(variances).eps)
        variances = variances / others
    else:
        others = identity_like(variances) - product(variances, sites.precision)
        variances = symmetrised(jnp.linalg.solve(others, variances))
    return slopes, others, Predictor(means - Design.rowwise(variances, slopes), variances)
