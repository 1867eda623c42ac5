"""The mirror of `refimpl.filtering`. `forward` is the same loop, as a scan.

Every call follows the caller's precision, and works under the caller's jit, vmap and grad.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from accel import models
from accel.beliefs.square_root import in_form_of, square_root_of
from accel.chain import shifted
from accel.fast import blocks, kernel, streaming
from accel.fast.derivatives import with_fallback
from accel.model import checks
from accel.model.arrays import on_device
from accel.model.calls import public_call
from accel.model.programs import DYNAMICS, EMISSION, pinned_model
from accel.model.settings import Settings, checked_settings
from accel.recording import belief_records, move_records
from accel.replay import with_replay
from refimpl.gaussian import Belief, Gaussian
from refimpl.methods import Method
from refimpl.model.angles import wrapped_belief
from refimpl.model.arrays import Array, Flags
from refimpl.model.checks.models import checked_model
from refimpl.model.checks.sizes import check_filtering
from refimpl.model.checks.steps import checked_observation, checked_step
from refimpl.model.errors import InputError, Status
from refimpl.model.records import (
    EMISSION_COVARIANCE,
    KEPT,
    WITHOUT_BELIEFS,
    Keep,
    Records,
    record_shapes,
)
from refimpl.model.results import FilterResult, result_of, with_angles_wrapped
from refimpl.model.rows import Inputs, RowOptions, Rows
from refimpl.models import GLM, Model


@public_call
def conditional_moments_filter(
    model: Model,
    method: Method | None,
    y: ArrayLike,
    inputs: Inputs = None,
    *,
    iterations: int = 1,
    keep: Keep = "all",
    evidence: bool = True,
    replay: int = 0,
    **options: Unpack[RowOptions],
) -> FilterResult:
    """Absorb the rows in order, as `refimpl.ConditionalMomentsFilter.filter` does.

    Parameters
    ----------
    model
        A `GLM`, or a `StateSpaceModel` whose functions are written in JAX.
    method
        `EKF()`, `UKF()`, `GaussHermite()`, a `SigmaPoints` rule of your own, or an `Integrator`
        that `register_twin` knows. For a `GLM` it may be `MomentMatching()`, which None means,
        or for a softmax `IndependentClasses()`.
    y : (rows,) or (rows, m)
        The observations, with NaN where one is missing.
    inputs : (rows, p), optional
        A GLM's columns, as an array or a SciPy sparse array. For a `StateSpaceModel`, each row
        may have any shape, and they may be any pytree of such arrays.
    iterations
        Above 1, an integrator linearises each update again about its posterior.
    keep : "all", "variances", "predictions" or "last"
        How much of the history to store; see `FilterResult`.
    evidence
        Whether to find the log probability of each y before it is learnt.
    replay
        How many earlier rows to keep and revise, which removes the bias of one pass. It needs
        `MomentMatching()`, weights that stay put, a dense prior, and a call outside jit and vmap.
    **options : () or (rows,)
        A GLM's `offsets`, `exposure`, `trials`, `weights` and `times`; see `RowOptions`.

    Returns
    -------
    FilterResult
        Of JAX arrays. Under jit or vmap, a fault in the values is its `status`, not an error.

    Raises
    ------
    InputError
        If an argument is not valid, or the history would not fit in memory.
    NumericalError
        If the belief stops being a finite Gaussian.
    """
    sparse = keep in WITHOUT_BELIEFS and not checks.is_tracing()
    checked, rows, status = checks.prepared(model, y, inputs, options, sparse)
    settings = checked_settings(checked, method, iterations, evidence, replay)
    check_filtering(keep, len(rows), checked)
    if checks.is_tracing():
        if replay:
            raise InputError("replay chooses rows by their values, so call it outside jit and vmap")
        return filter_rows(checked, settings, rows, status, keep)
    return filter_eagerly(checked, settings, rows, keep, replay)


@public_call
def predict(
    model: Model,
    method: Method | None,
    belief: Belief,
    inputs: Inputs = None,
    *,
    elapsed: ArrayLike = 1.0,
    step: int | None = None,
) -> Belief:
    """Carry a belief into the next row, for callers who go one row at a time.

    Parameters
    ----------
    model, method
        As for `conditional_moments_filter`.
    belief
        The belief after the row before.
    inputs : optional
        The next row's input, if a `StateSpaceModel`'s dynamics read one.
    elapsed : ()
        The time between the rows. A `StateSpaceModel` moves by 1.
    step
        The next row's number, if the dynamics have a covariance for each row.

    Returns
    -------
    Belief
        Under jit or vmap, a fault in the values makes it NaN.

    Raises
    ------
    InputError
        If an argument is not valid.
    """
    inspector = checks.JaxInspector.of_belief(belief)
    model = checked_model(inspector, model)
    settings = checked_settings(model, method)
    belief, rows = checked_step(inspector, model, belief, inputs, elapsed, step)
    model = pinned_model(model, rows, DYNAMICS)
    moved = _predict(model, settings, belief, rows, inspector.status)
    if not checks.is_tracing() and not np.isfinite(np.asarray(moved.mean)).all():
        raise Status.BREAKDOWN.error()
    return _stepped(model, belief, moved)


@public_call
def update(
    model: Model,
    method: Method | None,
    belief: Belief,
    y: ArrayLike,
    inputs: Inputs = None,
    *,
    iterations: int = 1,
    **options: Unpack[RowOptions],
) -> Belief:
    """Learn from one observation, for callers who go one row at a time.

    Parameters
    ----------
    model, method, iterations
        As for `conditional_moments_filter`.
    belief
        The belief at this row, before its y is seen.
    y : () or (m,)
    inputs : (p,), optional
    **options : ()
        The row's own; see `RowOptions`.

    Returns
    -------
    Belief
        Under jit or vmap it keeps its form, so it can be the carry of your own scan, and a fault
        in the values makes it NaN.

    Raises
    ------
    InputError, NumericalError
        As for `conditional_moments_filter`.
    """
    inspector = checks.JaxInspector.of_belief(belief, inputs, isinstance(model, GLM))
    model = checked_model(inspector, model)
    settings = checked_settings(model, method, iterations, evidence=False)
    model, belief, rows = checked_observation(inspector, model, belief, y, inputs, options)
    model, start = pinned_model(model, rows, EMISSION), streaming.single_step_form(model, belief)
    if not checks.is_tracing():
        end = on_device(streaming.advance(compiled_forward, model, settings, start, rows)[0])
    else:
        end, _ = forward(model, streaming.lenient(settings, rows), start, rows)
        end = checks.spoiled(inspector.status, end)
    return _stepped(model, belief, end)


def _stepped(model: Model, before: Belief, after: Belief) -> Belief:
    """A single step's result. In compiled code it has its first form, so that it can be a carry."""
    after = wrapped_belief(after, model.state_angles)
    return in_form_of(before, after) if checks.is_tracing() else after


def forward(
    model: Model,
    settings: Settings,
    belief: Belief,
    rows: Rows,
    stand_ins: models.StandIn | None = None,
    path: Gaussian | None = None,
    count: int | None = None,
) -> tuple[Belief, Records]:
    """The belief after the rows, or after the first `count` of them, and their records.

    A smoother's later passes give each row's stand-in, and a `path` to linearise the moves about.
    """
    if isinstance(model, GLM) and stand_ins is None and blocks.suits(model, settings, belief, rows):
        return blocks.forward(model, settings, belief, rows, count)
    wanted = {*record_shapes(model, settings.names, settings.evidence, rows), *EMISSION_COVARIANCE}

    def step(
        belief: Belief, item: tuple[Rows, models.StandIn | None, Gaussian | None, Gaussian | None]
    ) -> tuple[Belief, Records]:
        row, stand_in, before, after = item
        moves: Records = {}
        if row.gaps is not None:
            linear = models.transition(model, settings, before or belief, row, after)
            belief = models.drift(model, settings, belief, linear)
            moves = move_records(linear) if settings.smooths and not isinstance(model, GLM) else {}
        belief, record = models.update(model, settings, belief, row, stand_in)
        record |= belief_records(belief, settings.names)
        return belief, {name: value for name, value in record.items() if name in wanted} | moves

    return kernel.scan(step, belief, (rows, stand_ins, path and shifted(path), path), count=count)


compiled_forward = jax.jit(forward, static_argnames="settings")


def filter_eagerly(
    model: Model, settings: Settings, rows: Rows, keep: str, replay: int = 0
) -> FilterResult:
    """The filter on `prepared` rows whose values can be seen. It raises its faults."""
    if replay:
        chunked = partial(streaming.in_chunks, compiled_forward)

        def run(belief: Belief, rows: Rows, names: tuple[str, ...]) -> tuple[Belief, Records]:
            return streaming.advance(chunked, model, replace(settings, names=names), belief, rows)

        belief, records = with_replay(run, model, rows, KEPT[keep], replay)
    else:
        settings = replace(settings, names=KEPT[keep])
        belief, records = streaming.eagerly(compiled_forward, model, settings, rows)
    return on_device(with_angles_wrapped(model, result_of(FilterResult, belief, records, keep)))


@partial(jax.jit, static_argnames=("settings", "keep"))
def filter_rows(
    model: Model, settings: Settings, rows: Rows, status: Array, keep: str
) -> FilterResult:
    """The filter on `prepared` rows, in one pass that reports its faults."""
    belief, records, _ = traced_pass(model, replace(settings, names=KEPT[keep]), rows, status)
    result = with_angles_wrapped(model, result_of(FilterResult, belief, records, keep))
    return checks.concluded(result, status)


class Pass(NamedTuple):
    """The end of a pass, its records, and whether it had to be run again on roots."""

    belief: Belief
    records: Records
    was_rerun: Flags


@partial(jax.jit, static_argnames="settings")
def traced_pass(model: Model, settings: Settings, rows: Rows, status: Array) -> Pass:
    """`forward` from the prior, for compiled code. A `StateSpaceModel` has its second attempt."""

    def quick(model: Model, start: Belief, rows: Rows) -> Pass:
        return Pass(
            *forward(model, streaming.lenient(settings, rows), start, rows), np.array(False)
        )

    def careful(model: Model, start: Belief, rows: Rows) -> Pass:
        belief, records = forward(model, settings, square_root_of(start), rows)
        return Pass(in_form_of(start, belief), records, np.array(True))

    def is_sound(end: Pass, *_: object) -> Flags:
        return jnp.isfinite(end.belief.mean).all()

    start = checks.spoiled(status, streaming.suited_form(model, model.prior))
    if isinstance(model, GLM) or not isinstance(start, Gaussian):
        return quick(model, start, rows)
    return with_fallback(quick, careful, is_sound, model, start, rows)


@partial(jax.jit, static_argnames="settings")
def _predict(model: Model, settings: Settings, belief: Belief, rows: Rows, status: Array) -> Belief:
    start = streaming.single_step_form(model, belief)
    moved = models.predict(model, settings, start, rows[0])
    is_sound = jnp.all(jnp.array([jnp.isfinite(part).all() for part in jax.tree.leaves(moved)]))
    return checks.spoiled(checks.first_fault(status, is_sound, Status.BREAKDOWN), moved)
