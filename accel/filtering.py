"""The conditional moments Gaussian filter and smoother, as users call them.

Each function follows the caller's precision, and works under the caller's jit, vmap and grad.
"""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from accel import beliefs, checks, forward, propagation, smoothing, streaming
from accel.arrays import Draws, as_key
from refimpl.methods import Method, Settings
from refimpl.model.arrays import Array
from refimpl.model.checks import checked_model, checked_rows
from refimpl.model.compact import refuse_compact
from refimpl.model.errors import InputError, Status
from refimpl.model.gaussians import Belief, Gaussian
from refimpl.model.inspector import whole_number
from refimpl.model.replay import Stream
from refimpl.model.results import (
    KEPT,
    SMOOTHING,
    TOTALS,
    WITHOUT_BELIEFS,
    FilterResult,
    Keep,
    Records,
    SmootherResult,
    check_history,
)
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.single import checked_observation, checked_step
from refimpl.model.specs import Model


def conditional_moments_filter(
    model: Model,
    method: Method | None,
    y: Any,
    inputs: Any = None,
    *,
    iterations: int = 1,
    keep: Keep = "all",
    evidence: bool = True,
    replay: int = 0,
    **options: Unpack[RowOptions],
) -> FilterResult:
    """Absorb the rows in order, as `refimpl.ConditionalMomentsFilter.filter` does."""
    sparse = keep in WITHOUT_BELIEFS and not checks.is_tracing()
    checked, rows, status = prepared(model, y, inputs, options, sparse)
    settings = checks.mirrored_settings(checked, method, iterations, evidence, replay)
    check_history(keep, len(rows), checked.prior)
    if checks.is_tracing():
        if replay:
            raise InputError("replay chooses rows by their values, so call it outside jit and vmap")
        return filter_rows(checked, settings, rows, status, keep)
    settings = replace(settings, names=KEPT[keep])
    if replay:
        stream, records = streaming.advance_with_replay(
            checked, settings, Stream(checked.prior, replay), rows
        )
        belief = stream.revised(partial(propagation.revise, checked.family, replay)).belief
    else:
        belief, records = _eagerly(checked, settings, rows)
    return _on_device(FilterResult.from_records(belief, records, keep))


def conditional_moments_smoother(
    model: Model,
    method: Method | None,
    y: Any,
    inputs: Any = None,
    *,
    iterations: int = 1,
    evidence: bool = True,
    **options: Unpack[RowOptions],
) -> SmootherResult:
    """The state at each row given all the rows. The filtered fields are the first pass's."""
    model, rows, status = prepared(model, y, inputs, options)
    settings = checks.mirrored_settings(model, method, iterations, evidence)
    return checks.reported(smooth_rows(model, settings, rows, status))


def sample_paths(
    model: Model,
    method: Method | None,
    y: Any,
    inputs: Any = None,
    *,
    seed: Any,
    count: int = 1,
    iterations: int = 1,
    **options: Unpack[RowOptions],
) -> Array:
    """Draws of the whole path, (count, rows, d). `seed` is an integer or a JAX key."""
    model, rows, status = prepared(model, y, inputs, options)
    settings = checks.mirrored_settings(model, method, iterations, evidence=False)
    first = _first_pass(model, settings, rows, status)
    paths = _sample_paths(*first, status, as_key(seed), whole_number("count", count, 1))
    if not checks.is_tracing() and not np.isfinite(paths).all():
        raise Status.BREAKDOWN.error()
    return paths


def predict(
    model: Model,
    method: Method | None,
    belief: Belief,
    inputs: Any = None,
    *,
    elapsed: Any = 1.0,
    step: Any = None,
) -> Belief:
    """The belief carried into the next row. `step` picks that row's time-varying Q."""
    inspector = checks.JaxInspector.of_belief(belief)
    model = checked_model(inspector, model)
    settings = checks.mirrored_settings(model, method, 1)
    belief, row = checked_step(inspector, model, belief, inputs, elapsed, step)
    return _predict(model, settings, belief, row, inspector.status)


def update(
    model: Model,
    method: Method | None,
    belief: Belief,
    y: Any,
    inputs: Any = None,
    *,
    iterations: int = 1,
    **options: Unpack[RowOptions],
) -> Belief:
    """The belief after one observation. Under the caller's jit, a fault makes it NaN."""
    inspector = checks.JaxInspector.of_belief(belief, inputs)
    model = checked_model(inspector, model)
    settings = checks.mirrored_settings(model, method, iterations, evidence=False)
    model, belief, rows = checked_observation(inspector, model, belief, y, inputs, options)
    if not checks.is_tracing():
        return _on_device(streaming.advance(model, settings, belief, rows, chunked=False)[0])
    # The belief keeps its form, so that it can be the carry of the caller's own scan.
    belief, _ = forward.forward(model, _lenient(settings, rows), belief, rows)
    return checks.spoiled(inspector.status, belief)


def prepared(
    model: Model, y: Any, inputs: Any, options: RowOptions, sparse: bool = False
) -> tuple[Any, Rows, Array]:
    """The model and its rows, validated, and the status of what could not be seen."""
    inspector = checks.JaxInspector.of(model, inputs)
    model = checked_model(inspector, model)
    return model, checked_rows(inspector, model, y, inputs, options, sparse), inspector.status


def _lenient(settings: Settings, rows: Rows) -> Settings:
    """Under jit there is no second attempt, so only the loss of nearly every digit is a fault."""
    return replace(settings, cancellation_limit=0.01 / float(np.finfo(rows.y.dtype).eps))


def _eagerly(model: Model, settings: Settings, rows: Rows) -> tuple[Belief, Records]:
    chunked = streaming.is_worth_chunking(settings, model.prior, rows)
    belief, records = streaming.advance(model, settings, model.prior, rows, chunked)
    # In NumPy, the totals need no compiling.
    return belief, records | {name: np.asarray(records[name]) for name in TOTALS if name in records}


def _on_device(result: Any) -> Any:
    return jax.tree.map(
        lambda x: jax.device_put(x) if isinstance(x, np.ndarray | np.generic) else x, result
    )


@partial(jax.jit, static_argnames=("settings", "keep"))
def filter_rows(model: Model, settings: Settings, rows: Rows, status: Array, keep: str) -> Any:
    """The filter on `prepared` rows, in one pass that reports its faults."""
    settings = replace(settings, names=KEPT[keep])
    start = checks.spoiled(status, streaming.suited_form(model, model.prior))
    belief, records = forward.forward(model, _lenient(settings, rows), start, rows)
    return checks.concluded(FilterResult.from_records(belief, records, keep), status)


@partial(jax.jit, static_argnames="settings")
def _predict(model: Model, settings: Settings, belief: Belief, row: Rows, status: Array) -> Belief:
    return checks.spoiled(status, forward.predict(model, settings, belief, row))


def _first_pass(
    model: Model, settings: Settings, rows: Rows, status: Array
) -> tuple[Model, Settings, Rows, Belief, Records]:
    """The forward pass that smoothing starts from."""
    refuse_compact(model.prior, "smoothing")
    check_history("all", len(rows), model.prior, copies=4)
    settings = replace(settings, names=SMOOTHING)
    if checks.is_tracing():
        start = checks.spoiled(status, streaming.suited_form(model, model.prior))
        belief, records = streaming.compiled_forward(model, _lenient(settings, rows), start, rows)
    else:
        belief, records = _on_device(_eagerly(model, settings, rows))
    return model, _lenient(settings, rows), rows, belief, records


def _chain(model: Model, settings: Settings, rows: Rows, belief: Belief, records: Records) -> Any:
    """Later passes hold the belief in the form that the first one ended in."""
    start = model.prior if isinstance(belief, Gaussian) else beliefs.square_root(model.prior)
    return smoothing.chain(model, settings, start, rows, records)


def smooth_rows(
    model: Model, settings: Settings, rows: Rows, status: Array, keep: str = "all"
) -> Any:
    """The smoother on `prepared` rows."""
    first = _first_pass(model, settings, rows, status)
    # The history goes around the compiled part, which would copy it.
    history = {name: x for name, x in first[-1].items() if name in KEPT[keep]}
    return replace(_smoothed(*first, status), **history)


@partial(jax.jit, static_argnames="settings")
def _smoothed(
    model: Model, settings: Settings, rows: Rows, belief: Belief, records: Records, status: Array
) -> SmootherResult:
    path = Gaussian(records["filtered_means"], records["filtered_covariances"])
    if len(rows):
        path = _chain(model, settings, rows, belief, records).marginals(model, settings, rows)
        if settings.iterations > 1:
            belief = Gaussian(path.mean[-1], path.covariance[-1])
    result = SmootherResult.from_records(
        belief, records, "last", smoothed_means=path.mean, smoothed_covariances=path.covariance
    )
    status = checks.first_fault(status, jnp.isfinite(path.mean[:1]).all(), Status.BREAKDOWN)
    return checks.concluded(result, status)


@partial(jax.jit, static_argnames=("settings", "count"))
def _sample_paths(
    model: Model,
    settings: Settings,
    rows: Rows,
    belief: Belief,
    records: Records,
    status: Array,
    key: Array,
    count: int,
) -> Array:
    if not len(rows):
        return jnp.zeros((count, 0, len(belief.mean)), belief.mean.dtype)
    chain = _chain(model, settings, rows, belief, records)
    paths = chain.sample(model, settings, rows, Draws(key, belief.mean.dtype), count)
    return checks.spoiled(status, paths)
