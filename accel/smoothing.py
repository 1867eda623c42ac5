"""The mirror of `refimpl.smoothing`, and of the filter's `smooth` and `sample_paths`."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from accel import kalman, methods, models
from accel.beliefs.square_root import square_root_of
from accel.chain import Chain
from accel.fast import kernel, streaming
from accel.filtering import compiled_forward, forward
from accel.integrators import linearise
from accel.model import checks
from accel.model.arrays import JAX, Draws, Key, as_key, on_device
from accel.model.calls import public_call
from accel.model.settings import Settings, checked_settings
from accel.propagation import divide_out
from refimpl.gaussian import Belief, Gaussian, Linearisation, Site
from refimpl.methods import Method
from refimpl.model.arrays import Array
from refimpl.model.checks.sizes import check_smoothing
from refimpl.model.damping import next_damping, toward
from refimpl.model.errors import Status
from refimpl.model.functions import ConditionalMoments, emission_moments
from refimpl.model.inspector import whole_number
from refimpl.model.records import KEPT, SMOOTHING, Records, recorded_sites
from refimpl.model.results import SmootherResult, result_of
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import GLM, Model, StateSpaceModel


@public_call
def conditional_moments_smoother(
    model: Model,
    method: Method | None,
    y: ArrayLike,
    inputs: Inputs = None,
    *,
    iterations: int = 1,
    evidence: bool = True,
    **options: Unpack[RowOptions],
) -> SmootherResult:
    """Find the state at each row given all the rows, later ones too.

    Parameters
    ----------
    model, method, y, inputs, evidence, **options
        As for `conditional_moments_filter`.
    iterations
        Above 1, the path is refined that many times.

    Returns
    -------
    SmootherResult
        Its filtered fields are those of the first pass.

    Raises
    ------
    InputError, NumericalError
        As for `conditional_moments_filter`. A diagonal or low-rank belief cannot be smoothed.
    """
    model, rows, status = checks.prepared(model, y, inputs, options)
    settings = checked_settings(model, method, iterations, evidence)
    return checks.reported(smooth_rows(model, settings, rows, status))


@public_call
def sample_paths(
    model: Model,
    method: Method | None,
    y: ArrayLike,
    inputs: Inputs = None,
    *,
    seed: int | Key,
    count: int = 1,
    iterations: int = 1,
    **options: Unpack[RowOptions],
) -> Array:
    """Draw whole paths of the state from the smoother's posterior.

    Parameters
    ----------
    model, method, y, inputs, iterations, **options
        As for `conditional_moments_smoother`.
    seed : int or a JAX key
    count
        How many paths to draw.

    Returns
    -------
    (count, rows, d)
        Under jit or vmap, a fault in the values makes them NaN.

    Raises
    ------
    InputError, NumericalError
        As for `conditional_moments_smoother`.
    """
    model, rows, status = checks.prepared(model, y, inputs, options)
    settings = checked_settings(model, method, iterations, evidence=False)
    first = _first_pass(model, settings, rows, status)
    settings, count = streaming.lenient(settings, rows), whole_number("count", count, 1)
    paths = _sample_paths(first, settings, status, as_key(seed), count)
    if not checks.is_tracing() and not np.isfinite(paths).all():
        raise Status.BREAKDOWN.error()
    return paths


def smooth_rows(
    model: Model, settings: Settings, rows: Rows, status: Array, keep: str = "all"
) -> SmootherResult:
    """The smoother on `prepared` rows."""
    first = _first_pass(model, settings, rows, status)
    # The history goes around the compiled part, which would copy it.
    history = {name: x for name, x in first.records.items() if name in KEPT[keep]}
    return replace(_smoothed(first, streaming.lenient(settings, rows), status), **history)


class _Pass(NamedTuple):
    """The forward pass that smoothing starts from."""

    model: Model
    rows: Rows
    belief: Belief
    records: Records


def _first_pass(model: Model, settings: Settings, rows: Rows, status: Array) -> _Pass:
    check_smoothing(len(rows), model.prior)
    settings = replace(settings, names=SMOOTHING)
    if checks.is_tracing():
        start = checks.spoiled(status, streaming.suited_form(model, model.prior))
        belief, records = compiled_forward(model, streaming.lenient(settings, rows), start, rows)
    else:
        belief, records = on_device(streaming.eagerly(compiled_forward, model, settings, rows))
    return _Pass(model, rows, belief, records)


@partial(jax.jit, static_argnames="settings")
def _smoothed(first: _Pass, settings: Settings, status: Array) -> SmootherResult:
    model, rows, belief, records = first
    path = _filtered(records)
    if len(rows):
        path = _chain(first, settings).marginals(model, settings, rows)
        if settings.iterations > 1:
            belief = Gaussian(path.mean[-1], path.covariance[-1])
    result = result_of(SmootherResult, belief, records, "last")
    result = replace(result, smoothed_means=path.mean, smoothed_covariances=path.covariance)
    status = checks.first_fault(status, jnp.isfinite(path.mean[:1]).all(), Status.BREAKDOWN)
    return checks.concluded(result, status)


@partial(jax.jit, static_argnames=("settings", "count"))
def _sample_paths(first: _Pass, settings: Settings, status: Array, key: Key, count: int) -> Array:
    model, rows, belief, _ = first
    if not len(rows):
        return jnp.zeros((count, 0, len(belief.mean)), belief.mean.dtype)
    random = Draws(key, belief.mean.dtype)
    paths = _chain(first, settings).sample(model, settings, rows, random, count)
    return checks.spoiled(status, paths)


def _chain(first: _Pass, settings: Settings) -> Chain:
    """The posterior over paths, from a forward pass over at least one row."""
    model, rows, belief, records = first
    chain = Chain(_filtered(records))
    if isinstance(model, GLM):
        chain = chain._replace(sites=recorded_sites(records))
    if settings.iterations == 1:
        return chain
    # Later passes hold the belief in the form that the first one ended in.
    start = model.prior if isinstance(belief, Gaussian) else square_root_of(model.prior)
    settings = replace(settings, evidence=False, names=SMOOTHING)
    if isinstance(model, GLM):
        return _with_revised_sites(model, settings, start, rows, chain)
    return _relinearised(cast(StateSpaceModel, model), settings, start, rows, chain)


def _filtered(records: Records) -> Gaussian:
    return Gaussian(records["filtered_means"], records["filtered_covariances"])


def _with_revised_sites(
    model: GLM, settings: Settings, start: Belief, rows: Rows, first: Chain
) -> Chain:
    def sweep(_: int, state: tuple[Chain, Array, Array]) -> tuple[Chain, Array, Array]:
        chain, damping, last_residual = state
        sites, path = cast(Site, chain.sites), chain.marginals(model, settings, rows)
        predictors = kernel.map_rows(lambda *row: models.project(model, *row).predictor, path, rows)
        proposed, _log_z = methods.sites(
            model.family, rows, divide_out(sites, predictors)[-1], settings
        )
        residual = jnp.sum(abs(predictors.variance * (proposed.precision - sites.precision)))
        damping = next_damping(JAX, damping, residual, last_residual)
        sites = toward(sites, proposed, damping)
        records = forward(model, settings, start, rows, sites)[1]
        return Chain(_filtered(records), sites=sites), damping, residual

    one = np.ones((), start.mean.dtype)
    return lax.fori_loop(1, settings.iterations, sweep, (first, one, one * np.inf))[0]


def _relinearised(
    model: StateSpaceModel, settings: Settings, start: Belief, rows: Rows, first: Chain
) -> Chain:
    def moments(row: Rows) -> ConditionalMoments:
        return emission_moments(JAX, model, row.inputs, len(row.y))

    def emission(row: Rows, about: Gaussian) -> Linearisation:
        return linearise(settings.method, moments(row), about)

    def sweep(
        _: int, state: tuple[Chain, Gaussian, Array, Array]
    ) -> tuple[Chain, Gaussian, Array, Array]:
        _chain_before, path, damping, last_residual = state
        emissions = kernel.map_rows(emission, rows, path)
        chain = Chain(_filtered(forward(model, settings, start, rows, emissions, path)[1]), path)
        targets = chain.marginals(model, settings, rows)
        variances = jnp.where(targets.variances > 0, targets.variances, jnp.inf)
        residual = jnp.sum(lax.stop_gradient((targets.mean - path.mean) ** 2 / variances))
        damping = next_damping(JAX, damping, residual, last_residual)

        def step(row: Rows, linear: Linearisation, old: Gaussian, new: Gaussian) -> Gaussian:
            return kalman.damped_step(moments(row), linear, row.y, old, new, damping)

        return chain, kernel.map_rows(step, rows, emissions, path, targets), damping, residual

    one, path = np.ones((), start.mean.dtype), first.marginals(model, settings, rows)
    state = Chain(first.filtered, path), path, one, one * np.inf
    return lax.fori_loop(1, settings.iterations, sweep, state)[0]
