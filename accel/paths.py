"""The mirror of the filter's `smooth` and `sample_paths`, which choose how to run `Smoother`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from accel.fast import streaming
from accel.fast.derivatives import with_fallback
from accel.filtering import compiled_forward, traced_pass
from accel.model import checks
from accel.model.arrays import Draws, Key, as_key, last_of, on_device
from accel.model.calls import public_call
from accel.model.settings import Settings, checked_settings
from accel.smoothing import FirstPass, Smoother
from refimpl.gaussian import Belief, Gaussian
from refimpl.methods import Method
from refimpl.model.angles import wrapped
from refimpl.model.arrays import Array, Flags
from refimpl.model.checks.sizes import check_smoothing
from refimpl.model.errors import Status
from refimpl.model.inspector import whole_number
from refimpl.model.records import KEPT, SMOOTHING, TOTALS, Records
from refimpl.model.results import SmootherResult, result_of, with_angles_wrapped, with_no_rows
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import Model

Output = TypeVar("Output")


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
        Above 1, the path is refined that many times, and the result says if it `converged`.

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
    key, count = as_key(seed), whole_number("count", count, 1)
    if not len(rows):
        return jnp.zeros((count, 0, len(model.prior.mean)), rows.y.dtype)
    first = _first_pass(model, settings, rows, status)
    paths = _soundly(partial(_sample_paths, count), settings, first, key)
    if not checks.is_tracing() and not np.isfinite(paths).all():
        raise Status.BREAKDOWN.error()
    return checks.spoiled(status, wrapped(paths, model.state_angles))


def smooth_rows(
    model: Model, settings: Settings, rows: Rows, status: Array, keep: str = "all"
) -> SmootherResult:
    """The smoother on `prepared` rows."""
    first = _first_pass(model, settings, rows, status)
    # The history goes around the compiled parts, which would copy it.
    history = {name: x for name, x in first.records.items() if name in KEPT[keep]}
    totals = {name: x for name, x in first.records.items() if name in TOTALS}
    if not len(rows):
        run = with_no_rows(result_of(SmootherResult, first.belief, first.records, keep))
        return checks.concluded(run, status)
    path, crosses, converged = _soundly(_marginals, settings, first)
    run = _concluded(first.belief, totals, path, status, settings.iterations > 1)
    run = replace(
        run,
        smoothed_means=path.mean,
        smoothed_covariances=path.covariance,
        smoothed_cross_covariances=crosses,
        converged=converged,
        **history,
    )
    return with_angles_wrapped(model, run)


def _first_pass(model: Model, settings: Settings, rows: Rows, status: Array) -> FirstPass:
    check_smoothing(len(rows), model)
    settings = replace(settings, names=SMOOTHING, smooths=True)
    if checks.is_tracing():
        return FirstPass(model, rows, *traced_pass(model, settings, rows, status))
    belief, records = on_device(streaming.eagerly(compiled_forward, model, settings, rows))
    return FirstPass(model, rows, belief, records, was_rerun=np.array(False))


def _soundly(
    backward: Callable[..., Output], settings: Settings, first: FirstPass, *arguments: object
) -> Output:
    """`backward` on covariances or, if that loses its precision, on their roots."""
    settings = replace(settings, evidence=False, smooths=True)
    quick, careful = partial(backward, settings, False), partial(backward, settings, True)
    if first.rows.gaps is None:  # every row has the last one's belief
        return quick(first, *arguments)
    if not isinstance(first.belief, Gaussian):
        return careful(first, *arguments)
    if checks.is_tracing():

        def is_sound(result: Output, first: FirstPass, *_: object) -> Flags:
            return _is_sound(result) & ~first.was_rerun

        return with_fallback(quick, careful, is_sound, first, *arguments)
    result = quick(first, *arguments)
    return result if _is_sound(result) else careful(first, *arguments)


@jax.jit
def _is_sound(result: object) -> Flags:
    """The first array of either result is of means or draws, in which a fault shows as NaN."""
    return jnp.isfinite(jax.tree.leaves(result)[0]).all()


@partial(jax.jit, static_argnums=(0, 1))
def _marginals(
    settings: Settings, is_rooted: bool, first: FirstPass
) -> tuple[Gaussian, Array, Flags | None]:
    smoother = Smoother(first, settings, is_rooted)
    linear, converged = smoother.iterated()
    return *smoother.chain(linear).marginals(), converged


@partial(jax.jit, static_argnums=(0, 1, 2))
def _sample_paths(
    count: int, settings: Settings, is_rooted: bool, first: FirstPass, key: Key
) -> Array:
    smoother = Smoother(first, settings, is_rooted)
    chain = smoother.chain(smoother.iterated()[0])
    return chain.sample(Draws(key, first.rows.y.dtype), count)


@partial(jax.jit, static_argnames="is_iterated")
def _concluded(
    belief: Belief, totals: Records, path: Gaussian, status: Array, is_iterated: bool
) -> SmootherResult:
    run = result_of(SmootherResult, last_of(path) if is_iterated else belief, totals, "last")
    status = checks.first_fault(status, _is_sound(path), Status.BREAKDOWN)
    return checks.concluded(run, status)
