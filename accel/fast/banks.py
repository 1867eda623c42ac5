"""Banks: many independent series, or many settings of one model, in one compiled call."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from accel import filtering, paths
from accel.beliefs.square_root import square_root_of
from accel.model import checks
from accel.model.arrays import aligned, is_list, one_row
from accel.model.calls import public_call
from accel.model.programs import fingerprint
from accel.model.settings import checked_settings
from accel.model.twins import Keyed
from refimpl.gaussian import Gaussian
from refimpl.methods import Method
from refimpl.model.arrays import Array, Indices
from refimpl.model.checks.models import checked_model
from refimpl.model.checks.sizes import check_filtering
from refimpl.model.errors import InputError, Status
from refimpl.model.records import Keep
from refimpl.model.results import FilterResult, SmootherResult
from refimpl.model.rows import RowOptions, Rows
from refimpl.models import GLM, Model

Build: TypeAlias = Callable[..., Model]
MemberSettings: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | None
Data: TypeAlias = dict[str, Array]  # y, inputs and the row options, by name

_ROWS_PER_THREAD = 200_000


@public_call
def filter_bank(
    model: Model | Build,
    method: Method | None,
    y: ArrayLike,
    inputs: ArrayLike | None = None,
    *,
    settings: MemberSettings = None,
    iterations: int = 1,
    keep: Keep = "all",
    evidence: bool = True,
    **options: Unpack[RowOptions],
) -> FilterResult:
    """Run one filter for each member of a bank, in one compiled call.

    Parameters
    ----------
    model
        The model of every member or, with `settings`, a function from one member's settings to
        its model.
    y : (members, rows) or (members, rows, m)
        It may be a list of series of unequal lengths. With `settings` it may be (rows,), and is
        then shared by all the members, along with its inputs and options.
    inputs, **options
        As for `conditional_moments_filter`, with a first axis or a list as y has.
    settings : (members, ...), or a dict of such arrays, optional
    method, iterations, keep, evidence
        As for `conditional_moments_filter`.

    Returns
    -------
    FilterResult
        Every field has a first axis over the members. A short member's history repeats its last
        belief.

    Raises
    ------
    InputError, NumericalError
        As for `conditional_moments_filter`. The message names the member.
    """
    job = _Job(filtering.filter_rows, Keyed.of(method), iterations, evidence, keep)
    return _run(job, model, settings, {"y": y, "inputs": inputs, **options})


@public_call
def smoother_bank(
    model: Model | Build,
    method: Method | None,
    y: ArrayLike,
    inputs: ArrayLike | None = None,
    *,
    settings: MemberSettings = None,
    iterations: int = 1,
    evidence: bool = True,
    **options: Unpack[RowOptions],
) -> SmootherResult:
    """Run one smoother for each member of a bank, in one compiled call.

    Parameters
    ----------
    model, method, y, inputs, settings, iterations, evidence, **options
        As for `filter_bank`.

    Returns
    -------
    SmootherResult
        Every field has a first axis over the members.

    Raises
    ------
    InputError, NumericalError
        As for `conditional_moments_smoother`. The message names the member.
    """
    job = _Job(paths.smooth_rows, Keyed.of(method), iterations, evidence, "all")
    return cast(SmootherResult, _run(job, model, settings, {"y": y, "inputs": inputs, **options}))


class _Job(NamedTuple):
    run: Callable[..., FilterResult]
    keyed: Keyed
    iterations: int
    evidence: bool
    keep: str
    fingerprint: str = ""  # of a member's model, which may read values that change


def _run(
    job: _Job, model: Model | Build, settings: MemberSettings, given: Mapping[str, object]
) -> FilterResult:
    if callable(model) != (settings is not None):
        raise InputError("pass a model, or else a function that builds one together with settings")
    given = {name: value for name, value in given.items() if value is not None}
    shared = settings is not None and all(np.ndim(row) == 0 for row in cast(Array, given["y"])[:1])
    data, lengths = (_arrays(given), None) if shared else _stacked(given)
    settings = jax.tree.map(jnp.asarray, settings, is_leaf=is_list)
    counts = {x.shape[:1] for x in jax.tree.leaves((settings, None if shared else data))}
    if len(counts) != 1 or counts <= {(), (0,)}:
        raise InputError("y, inputs, the row options and settings each need one entry a member")
    build, fixed = (model, None) if callable(model) else (None, _checked(model, data))

    job = _pinned(job, build, fixed, one_row(settings), data if shared else one_row(data))

    def run(rooted: bool) -> FilterResult:
        def part(settings: MemberSettings, own: Data, lengths: Indices | None) -> FilterResult:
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
        own = data if shared else jax.tree.map(operator.itemgetter(member), data)
        try:
            built = _model_of(build, fixed, jax.tree.map(operator.itemgetter(member), settings))
            _prepared(built, own)
        except InputError as error:
            raise type(error)(f"member {member}: {error}") from None
    result.raise_if_fault()
    return result


def _pinned(
    job: _Job, build: Build | None, fixed: Model | None, settings: MemberSettings, data: Data
) -> _Job:
    """The job, keyed by what its model and its method compute now, for a member like this one."""
    keyed = job.keyed
    if isinstance(fixed, GLM) and not checks.is_tracing():  # validation has pinned its family
        return job._replace(keyed=checked_settings(fixed, keyed.method, job.iterations).keyed)

    def model_of(fixed: Model | None, settings: MemberSettings, data: Data) -> Model:
        nonlocal keyed
        model = _prepared(_model_of(build, fixed, settings), data)[0]
        keyed = checked_settings(model, keyed.method, job.iterations).keyed
        return model

    model_fingerprint = fingerprint(model_of, fixed, settings, data)
    return job._replace(keyed=keyed, fingerprint=model_fingerprint)


def _across_cores(
    function: Callable[..., FilterResult], members: tuple, count: int, rows: int
) -> FilterResult:
    """`function(*members)`. A CPU kernel has one thread, so a large bank is shared out."""
    threads = min(os.cpu_count() or 1, count, rows // _ROWS_PER_THREAD)
    if threads < 2 or checks.is_tracing() or jax.default_backend() != "cpu":
        return function(*members)
    size, x64 = -(-count // threads), jax.config.jax_enable_x64  # type: ignore[attr-defined]

    @public_call  # JAX's settings belong to a thread
    def share(start: int) -> FilterResult:
        # The last share overlaps the one before, so that all have one shape and one compilation.
        first = min(start, count - size)
        with jax.enable_x64(x64):
            result = function(*jax.tree.map(lambda x: np.asarray(x)[first : first + size], members))
        return jax.tree.map(lambda x: np.asarray(x)[start - first :], result)

    with ThreadPoolExecutor(threads) as pool:
        shares = pool.map(share, range(0, count, size))
        return jax.device_put(jax.tree.map(lambda *parts: np.concatenate(parts), *shares))


def _checked(model: Model, data: Data) -> Model:
    if checks.is_tracing():
        return model
    return checked_model(checks.JaxInspector.of(model, data.get("inputs")), model)


def _model_of(build: Build | None, fixed: Model | None, settings: MemberSettings) -> Model:
    return cast(Model, fixed) if build is None else build(settings)


def _prepared(model: Model, data: Data) -> tuple[Model, Rows, Array]:
    options = {name: value for name, value in data.items() if name not in ("y", "inputs")}
    return checks.prepared(model, data["y"], data.get("inputs"), options)


@partial(jax.jit, static_argnames=("job", "build", "shared", "rooted", "members"))
def _compiled(
    job: _Job,
    build: Build | None,
    shared: bool,
    fixed: Model | None,
    settings: MemberSettings,
    data: Data,
    lengths: Indices | None,
    rooted: bool,
    members: int,
) -> FilterResult:
    def member(settings: MemberSettings, data: Data, length: Indices | None) -> FilterResult:
        model = _model_of(build, fixed, settings)
        model, rows, status = _prepared(model, data)
        check_filtering(job.keep, members * len(rows), model)
        if rooted and isinstance(model, GLM) and isinstance(model.prior, Gaussian):
            model = replace(model, prior=square_root_of(model.prior))
        if length is not None and rows.gaps is not None:
            rows = replace(rows, gaps=jnp.where(jnp.arange(len(rows)) < length, rows.gaps, 0))
        how = checked_settings(model, job.keyed.method, job.iterations, job.evidence)
        return job.run(model, how, rows, status, job.keep)

    return jax.vmap(member, in_axes=(0, None if shared else 0, 0))(settings, data, lengths)


def _arrays(data: Mapping[str, object]) -> Data:
    def array(name: str, given: object) -> Array:
        inspector = checks.JaxInspector(given)
        if name == "inputs" and (whole := inspector.integers(name, given)) is not None:
            return whole
        value = inspector.array(name, given, np.float64 if name == "times" else None)
        # Only differences of times matter, and float32 cannot tell timestamps apart.
        return value - value[..., :1] if name == "times" and value.ndim else value

    trees = {name: value for name, value in data.items() if name == "inputs"}
    arrays = {name: array(name, value) for name, value in data.items() if name not in trees}
    return arrays | jax.tree.map(partial(array, "inputs"), trees, is_leaf=is_list)


def _stacked(data: Mapping[str, object]) -> tuple[Data, Indices | None]:
    """Members of unequal lengths as arrays, filled out with missing rows, and their lengths."""
    if not isinstance(data["y"], list | tuple):
        return _arrays(data), None
    lengths = np.array([len(series) for series in data["y"]])

    def stack(name: str, *members: Array) -> Array:
        if [series.shape[:1] for series in members] != [(length,) for length in lengths]:
            raise InputError(f"{name} needs one entry a member, each as long as that member's y")
        # Filler must pass the checks: the longest member's rows do, and so does a repeated time.
        longest = max(members, key=len).astype(np.result_type(*members))
        tables = np.repeat(longest[None], len(members), axis=0)
        for table, series in zip(tables, members, strict=True):
            table[: len(series)] = series
            if name in ("y", "times"):
                table[len(series) :] = np.nan if name == "y" else series.max(initial=0)
        return tables

    stacked = {}
    for name, members in cast(Mapping[str, Sequence[Array]], data).items():
        if not np.iterable(members) or isinstance(members, Mapping) or not len(members):
            raise InputError(f"{name} needs one entry a member, each as long as that member's y")
        arrays = [_arrays({name: series})[name] for series in members]
        stacked[name] = jax.tree.map(partial(stack, name), *arrays)
    return stacked, lengths
