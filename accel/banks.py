"""Banks: many independent series, or many settings of one model, in one compiled call."""

import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from accel import beliefs, checks, filtering, paths
from accel.arrays import aligned
from accel.methods import mirrored_settings
from refimpl.methods import Method
from refimpl.model.arrays import Array
from refimpl.model.checks import checked_model
from refimpl.model.errors import InputError, Status
from refimpl.model.gaussians import Gaussian
from refimpl.model.results import FilterResult, Keep, SmootherResult, check_history
from refimpl.model.rows import RowOptions
from refimpl.model.specs import GLM, Model

_ROWS_PER_THREAD = 200_000


def filter_bank(
    model: Model | Callable[[Any], Model],
    method: Method | None,
    y: Any,
    inputs: Any = None,
    *,
    settings: Any = None,
    iterations: int = 1,
    keep: Keep = "all",
    evidence: bool = True,
    **options: Unpack[RowOptions],
) -> FilterResult:
    """One filter for each member. Every field of the result gains a first axis over the members.

    y, inputs and the row options each have one entry a member, as an array or as a list of arrays
    of unequal lengths. A short member's history repeats its last belief. With `settings`, an
    array or a dict of arrays with one entry a member, `model` is a function from a member's
    settings to its model, and a one-dimensional y is shared by all, with its inputs and options.
    """
    job = _Job(filtering.filter_rows, method, iterations, evidence, keep)
    return _run(job, model, settings, {"y": y, "inputs": inputs, **options})


def smoother_bank(
    model: Model | Callable[[Any], Model],
    method: Method | None,
    y: Any,
    inputs: Any = None,
    *,
    settings: Any = None,
    iterations: int = 1,
    evidence: bool = True,
    **options: Unpack[RowOptions],
) -> SmootherResult:
    """One smoother for each member, with the arguments of `filter_bank`."""
    job = _Job(paths.smooth_rows, method, iterations, evidence, "all")
    return _run(job, model, settings, {"y": y, "inputs": inputs, **options})


class _Job(NamedTuple):
    run: Callable
    method: Any
    iterations: int
    evidence: bool
    keep: str


def _run(job: _Job, model: Any, settings: Any, data: dict[str, Any]) -> Any:
    if callable(model) != (settings is not None):
        raise InputError("pass a model, or else a function that builds one together with settings")
    data = {name: value for name, value in data.items() if value is not None}
    shared = settings is not None and all(np.ndim(row) == 0 for row in data["y"][:1])
    data, lengths = (_arrays(data), None) if shared else _stacked(data)
    settings = jax.tree.map(jnp.asarray, settings, is_leaf=lambda x: isinstance(x, list))
    counts = {x.shape[:1] for x in jax.tree.leaves((settings, None if shared else data))}
    if len(counts) != 1 or counts <= {(), (0,)}:
        raise InputError("y, inputs, the row options and settings each need one entry a member")
    build, fixed = (model, None) if callable(model) else (None, _checked(model, data))

    def run(rooted: bool) -> Any:
        def part(settings: Any, own: Any, lengths: Array) -> Any:
            rows = data if shared else aligned(own)
            return _compiled(job, build, shared, fixed, settings, rows, lengths, rooted, members)

        members = next(iter(counts))[0]
        work = members * data["y"].size // (1 if shared else members)
        return _across_cores(part, (settings, None if shared else data, lengths), members, work)

    result = run(rooted=False)
    if checks.is_tracing() or np.all(result.ok):
        return result
    if np.any(np.asarray(result.status) == Status.BREAKDOWN):
        result = run(rooted=True)
    for member in np.flatnonzero(result.status):
        # Alone and outside jit, the member's own checks can name the row.
        own = data if shared else {name: value[member] for name, value in data.items()}
        try:
            built: Any = (
                fixed
                if build is None
                else build(jax.tree.map(operator.itemgetter(member), settings))
            )
            checks.prepared(built, own.get("y"), own.get("inputs"), _options(own))
        except InputError as error:
            raise type(error)(f"member {member}: {error}") from None
    result.raise_if_fault()
    return result


def _across_cores(function: Callable, members: tuple, count: int, rows: int) -> Any:
    """`function(*members)`. A CPU kernel has one thread, so a large bank is shared out."""
    threads = min(os.cpu_count() or 1, count, rows // _ROWS_PER_THREAD)
    if threads < 2 or checks.is_tracing() or jax.default_backend() != "cpu":
        return function(*members)
    size, x64 = -(-count // threads), jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def share(start: int) -> Any:
        # The last share overlaps the one before, so that all have one shape and one compilation.
        first = min(start, count - size)
        with jax.enable_x64(x64):
            result = function(*jax.tree.map(lambda x: np.asarray(x)[first : first + size], members))
        return jax.tree.map(lambda x: np.asarray(x)[start - first :], result)

    with ThreadPoolExecutor(threads) as pool:
        shares = pool.map(share, range(0, count, size))
        return jax.device_put(jax.tree.map(lambda *parts: np.concatenate(parts), *shares))


def _checked(model: Model, data: dict[str, Any]) -> Model:
    return (
        model
        if checks.is_tracing()
        else checked_model(checks.JaxInspector.of(model, data.get("inputs")), model)
    )


def _options(data: dict[str, Any]) -> Any:
    return {name: value for name, value in data.items() if name not in ("y", "inputs")}


@partial(jax.jit, static_argnames=("job", "build", "shared", "rooted", "members"))
def _compiled(
    job: _Job,
    build: Any,
    shared: bool,
    fixed: Any,
    settings: Any,
    data: Any,
    lengths: Any,
    rooted: bool,
    members: int,
) -> Any:
    def member(settings: Any, data: dict[str, Any], length: Array) -> Any:
        model = fixed if build is None else build(settings)
        model, rows, status = checks.prepared(model, data["y"], data.get("inputs"), _options(data))
        check_history(job.keep, members * len(rows), model.prior)
        if rooted and isinstance(model, GLM) and isinstance(model.prior, Gaussian):
            model = replace(model, prior=beliefs.square_root(model.prior))
        if length is not None and rows.gaps is not None:
            rows = replace(rows, gaps=jnp.where(jnp.arange(len(rows)) < length, rows.gaps, 0))
        how = mirrored_settings(model, job.method, job.iterations, job.evidence)
        return job.run(model, how, rows, status, job.keep)

    return jax.vmap(member, in_axes=(0, None if shared else 0, 0))(settings, data, lengths)


def _arrays(data: dict[str, Any]) -> dict[str, Array]:
    def array(name: str, value: Any) -> Array:
        value = checks.JaxInspector(value).array(
            name, value, np.float64 if name == "times" else None
        )
        # Only differences of times matter, and float32 cannot tell timestamps apart.
        return value - value[..., :1] if name == "times" and value.ndim else value

    return {name: array(name, value) for name, value in data.items()}


def _stacked(data: dict[str, Any]) -> tuple[dict[str, Array], Array]:
    """Members of unequal lengths as arrays, filled out with missing rows, and their lengths."""
    if not isinstance(data["y"], list | tuple):
        return _arrays(data), None
    lengths = np.array([len(series) for series in data["y"]])
    stacked = {}
    for name, members in data.items():
        if not np.iterable(members) or [len(series) for series in members] != lengths.tolist():
            raise InputError(f"{name} needs one entry a member, each as long as that member's y")
        members = [_arrays({name: series})[name] for series in members]
        longest = max(members, key=len)
        # Filler must pass the checks: the longest member's rows do, and so does a repeated time.
        stacked[name] = np.repeat(longest[None], len(members), axis=0)
        for table, series in zip(stacked[name], members, strict=True):
            table[: len(series)] = series
            if name in ("y", "times"):
                table[len(series) :] = np.nan if name == "y" else series.max(initial=0)
    return stacked, lengths
