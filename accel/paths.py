"""The smoother and its draws of whole paths, as users call them."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from accel import beliefs, checks, smoothing, streaming
from accel.arrays import Draws, as_key, on_device
from accel.methods import mirrored_settings
from refimpl.methods import Method, Settings
from refimpl.model.arrays import Array
from refimpl.model.compact import refuse_compact
from refimpl.model.errors import Status
from refimpl.model.gaussians import Belief, Gaussian
from refimpl.model.inspector import whole_number
from refimpl.model.results import (
    KEPT,
    SMOOTHING,
    Records,
    SmootherResult,
    check_history,
)
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.specs import Model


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
    model, rows, status = checks.prepared(model, y, inputs, options)
    settings = mirrored_settings(model, method, iterations, evidence)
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
    model, rows, status = checks.prepared(model, y, inputs, options)
    settings = mirrored_settings(model, method, iterations, evidence=False)
    first = _first_pass(model, settings, rows, status)
    paths = _sample_paths(*first, status, as_key(seed), whole_number("count", count, 1))
    if not checks.is_tracing() and not np.isfinite(paths).all():
        raise Status.BREAKDOWN.error()
    return paths


def smooth_rows(
    model: Model, settings: Settings, rows: Rows, status: Array, keep: str = "all"
) -> Any:
    """The smoother on `prepared` rows."""
    first = _first_pass(model, settings, rows, status)
    # The history goes around the compiled part, which would copy it.
    history = {name: x for name, x in first[-1].items() if name in KEPT[keep]}
    return replace(_smoothed(*first, status), **history)


def _first_pass(
    model: Model, settings: Settings, rows: Rows, status: Array
) -> tuple[Model, Settings, Rows, Belief, Records]:
    """The forward pass that smoothing starts from."""
    refuse_compact(model.prior, "smoothing")
    check_history("all", len(rows), model.prior, copies=4)
    settings = replace(settings, names=SMOOTHING)
    if checks.is_tracing():
        start = checks.spoiled(status, streaming.suited_form(model, model.prior))
        belief, records = streaming.compiled_forward(
            model, streaming.lenient(settings, rows), start, rows
        )
    else:
        belief, records = on_device(streaming.eagerly(model, settings, rows))
    return model, streaming.lenient(settings, rows), rows, belief, records


def _chain(model: Model, settings: Settings, rows: Rows, belief: Belief, records: Records) -> Any:
    """Later passes hold the belief in the form that the first one ended in."""
    start = model.prior if isinstance(belief, Gaussian) else beliefs.square_root(model.prior)
    return smoothing.chain(model, settings, start, rows, records)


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
