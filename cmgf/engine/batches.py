"""Validated rows, from y and the options that come with it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from cmgf.engine.options import Options
from cmgf.limits import MAX_MAGNITUDE
from refimpl import GLM, Gaussian, InputError, Status
from refimpl.model.arrays import Array
from refimpl.model.checks import checked_rows
from refimpl.model.inspector import Inspector
from refimpl.model.rows import Rows

ROW_OPTIONS = ("sample_weight", "exposure", "trials", "times")
_DENSE_NUMBERS = 2**21


def checked_batch(options: Options, cells: Array, y: Array, given: dict[str, Any]) -> Rows:
    """Rows that hold `cells`. To predict, y is None."""
    inspector, count = Inspector(), cells.shape[0]
    if unknown := given.keys() - set(ROW_OPTIONS):
        raise InputError(f"{min(unknown)!r} is no row option; they are {', '.join(ROW_OPTIONS)}")
    if y is None:
        y = np.full(count, np.nan)
    elif len(y) != count:
        raise InputError(f"X has {count} rows but y has {len(y)}: their lengths must match")
    else:
        rule = f"it must be finite and within {MAX_MAGNITUDE:g} of zero; drop rows with NaN or inf"
        inspector.require(abs(y) <= MAX_MAGNITUDE, Status.BAD_OBSERVATIONS, "y", y, rule)
    weights, exposure, trials, _ = map(given.get, ROW_OPTIONS)
    if weights is not None:
        weights = inspector.finite("sample_weight", np.asarray(weights), Status.BAD_ROW_OPTIONS)
        if weights.shape not in ((), (count,)):
            raise InputError(f"sample_weight has shape {weights.shape}; y needs ({count},)")
        rule = "a weight cannot be negative"
        inspector.require(weights >= 0, Status.BAD_ROW_OPTIONS, "sample_weight", weights, rule)
    # Every batch of a family has the same fields, so that any two can be joined.
    exposure = 1.0 if exposure is None and options.counts else exposure
    trials = 1.0 if trials is None and options.family == "binomial" else trials
    model = GLM(options.likelihood(), Gaussian(np.zeros(options.blocks), None))
    extras: Any = {"weights": weights, "exposure": exposure, "trials": trials}
    return replace(checked_rows(inspector, model, y, None, extras), inputs=cells)


def timed(rows: Rows, times: Any, clock: float | None, first: bool) -> tuple[Rows, float | None]:
    """The rows with the time since the one before, and the clock after them."""
    if not len(rows):
        return replace(rows, gaps=np.zeros(0)), clock
    if not first and (times is None) != (clock is None):
        had = "no times" if clock is None else "times"
        raise InputError(f"the rows so far had {had}: give times for every batch or for none")
    if times is None:
        return replace(rows, gaps=1.0 * (np.arange(len(rows)) >= first)), None
    times = checked_times(times, len(rows))
    gaps = np.diff(times, prepend=times[0] if clock is None else clock)
    rule = "time cannot go backwards, within a batch or from one to the next; sort the rows by time"
    Inspector().require(gaps >= 0, Status.BAD_ROW_OPTIONS, "times", times, rule)
    return replace(rows, gaps=gaps), float(times[-1])


def ahead(rows: Rows, times: Any, clock: float | None, first: bool) -> Rows:
    """Rows to predict, with the time from the last that was learnt. The past gains no doubt."""
    if first or (times is None and clock is not None):
        return replace(rows, gaps=np.zeros(len(rows)))
    if times is None:
        return replace(rows, gaps=np.ones(len(rows)))
    if clock is None:
        raise InputError("the model learnt from rows with no times, so it cannot place these")
    return replace(rows, gaps=np.maximum(checked_times(times, len(rows)) - clock, 0))


def checked_times(times: Any, count: int) -> Array:
    """`count` times as numbers. Dates count in days."""
    times = np.atleast_1d(times)
    if times.dtype == object and len(times) and hasattr(times[0], "timestamp"):
        times = np.array([each.timestamp() / 86_400 for each in times])
    elif times.dtype.kind in "Mm":
        origin = np.datetime64(0, "D") if times.dtype.kind == "M" else np.timedelta64(0, "D")
        times = (times - origin) / np.timedelta64(1, "D")
    times = Inspector().finite("times", times, Status.BAD_ROW_OPTIONS)
    if times.shape != (count,):
        raise InputError(f"times has shape {times.shape}; X needs ({count},)")
    return times


def joined(parts: list[Rows]) -> Rows:
    """A copy of several batches as one."""
    if any(part.weights is not None for part in parts):
        parts = [p if p.weights is not None else replace(p, weights=np.ones(len(p))) for p in parts]
    fields = zip(*(vars(part).values() for part in parts), strict=True)
    return Rows(*(None if field[0] is None else _stacked(field) for field in fields))


def _stacked(parts: tuple[Array, ...]) -> Array:
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    width = max(x.shape[1] for x in parts)  # the later ones may have more columns
    wide = [widened(x, width) for x in parts]
    return sparse.vstack(wide, format="csr") if sparse.issparse(wide[0]) else np.concatenate(wide)


def span(rows: Rows, start: int, stop: int) -> Rows:
    """`rows[start:stop]`, without the slow copy that SciPy would make of sparse inputs."""
    if not rows.is_sparse:
        return rows[start:stop]
    if start == 0 and stop >= len(rows):
        return rows
    inputs, ends = rows.inputs, rows.inputs.indptr[start : stop + 1]
    parts = inputs.data[ends[0] : ends[-1]], inputs.indices[ends[0] : ends[-1]], ends - ends[0]
    part = sparse.csr_array(parts, (len(ends) - 1, inputs.shape[1]))
    return replace(replace(rows, inputs=None)[start:stop], inputs=part)


def widened(inputs: Array, width: int) -> Array:
    """Dense or sparse inputs, with columns of zeros up to `width`."""
    if inputs.shape[1] == width:
        return inputs
    if sparse.issparse(inputs):
        return sparse.csr_array(
            (inputs.data, inputs.indices, inputs.indptr), (inputs.shape[0], width)
        )
    return np.pad(inputs, ((0, 0), (0, width - inputs.shape[1])))


def dense_parts(rows: Rows) -> Iterator[Rows]:
    """The rows with dense inputs. Sparse ones come a few at a time, to bound the memory."""
    if not rows.is_sparse:
        yield rows
        return
    size = max(_DENSE_NUMBERS // rows.inputs.shape[1], 1)
    for start in range(0, max(len(rows), 1), size):
        part = rows[start : start + size]
        yield replace(part, inputs=part.inputs.toarray())
