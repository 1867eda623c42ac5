"""The mirror of `refimpl.replay`. The bookkeeping runs on the host, between compiled calls."""

from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from accel.beliefs.square_root import in_form_of, square_root_of
from accel.design import Design
from accel.linalg import cholesky, dot, identity_like, outer
from accel.model.arrays import JAX
from accel.propagation import Propagation, Revision
from accel.propagation import revise as revise_sites
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.gaussian import Belief, Site
from refimpl.model.arrays import Array, Flags, Matrix, Scalar, Vector
from refimpl.model.damping import move_of, toward
from refimpl.model.errors import Status
from refimpl.model.families.base import Family
from refimpl.model.records import Records
from refimpl.model.replay import (
    HALVINGS,
    LEAST_PRECISION_LEFT,
    MOST_MOVE,
    SAFE_DISTANCE,
    SWEEPS,
    TOLERANCE,
    Arithmetic,
    Revised,
    Run,
    replayed,
)
from refimpl.model.rows import Rows
from refimpl.model.sampling import Sample, most_rows, raised, ratio_of
from refimpl.models import GLM, Model


def with_replay(
    run: Run, model: Model, rows: Rows, names: tuple[str, ...], capacity: int
) -> tuple[Belief, Records]:
    """What the filter `run` gives from a GLM's prior, when `capacity` of its rows are replayed."""
    family, length = cast(GLM, model).family, most_rows(capacity)
    arithmetic = Arithmetic(partial(revise, family, length), partial(widen, family, length))
    return replayed(run, arithmetic, model.prior, rows, names, capacity)


def _padded(sample: Sample, length: int, *parts: Array | Site) -> tuple:
    """A sample's rows and some of its `parts`, made up to one length so that they compile once."""

    def padded(part: Array) -> Array:
        zeros = np.zeros((length - len(part), *part.shape[1:]), part.dtype)
        return np.concatenate([part, zeros], dtype=sample.rows.y.dtype)

    return sample.rows.padded(np, length), *jax.tree.map(padded, parts)


def revise(family: Family, length: int, belief: Belief, sample: Sample, powers: Vector) -> Revised:
    """A few sweeps of EP over a `sample` of up to `length` rows that the belief holds."""
    end = _revise(family, belief, *_padded(sample, length, sample.sites, powers))
    # The bookkeeping reads all of it, and in NumPy that needs no compiling.
    belief, *per_row, has_settled = jax.tree.map(np.asarray, end)
    if not np.isfinite(belief.mean).all():
        raise Status.BREAKDOWN.error()
    sites, cavity_variances = jax.tree.map(lambda part: part[: len(sample)], per_row)
    return Revised(belief, sites, cavity_variances, bool(has_settled))


def widen(family: Family, length: int, belief: Belief, sample: Sample) -> Belief:
    """The belief with the sample's own error added to its covariance."""
    parts = sample.noises, sample.arrears, sample.counts
    return _widen(family, belief, *_padded(sample, length, *parts))


@jax.jit
def _revise(
    family: Family, belief: Belief, rows: Rows, sites: Site, powers: Vector
) -> tuple[Belief, Site, Array, Flags]:
    start = square_root_of(belief)
    design = Design(rows, family.predictor_shape)

    def sweep(state: Propagation) -> Propagation:
        current, old = state.change.over(start), state.sites
        revision = revise_sites(family, rows, old, current)
        ratio = raised(ratio_of(revision.sites, old), powers)
        precision, shift = design.product(ratio, revision.predictors.mean, current.root)

        def is_long(share: Scalar) -> Flags:
            step = share * precision, share * shift
            is_short = _is_short(design, powers > 0, revision, current.root, *step)
            return ~is_short & (share > state.damping.share / 2**HALVINGS)

        share = lax.while_loop(is_long, lambda share: share / 2, state.damping.share)
        sites = toward(old, revision.sites, share)
        return state.after(sites, revision, share * precision, share * shift)

    def unfinished(state: Propagation) -> Flags:
        return (state.damping.distance > TOLERANCE) & (state.sweeps < SWEEPS)

    end = lax.while_loop(unfinished, sweep, Propagation.first(start, sites))
    posterior = in_form_of(belief, end.change.over(start))
    return posterior, end.sites, end.cavity_variances, end.damping.distance <= TOLERANCE


def _is_short(
    design: Design, real: Flags, revision: Revision, root: Matrix, precision: Matrix, shift: Vector
) -> Flags:
    """Whether the sites of the `real` rows still say much the same after this step."""

    def looked_into() -> Flags:
        identity = identity_like(precision)
        margin = jnp.linalg.cholesky((1 - LEAST_PRECISION_LEFT) * identity + precision)
        moves = design.times(dot(root, jnp.linalg.solve(identity + precision, shift)))
        variances = revision.predictors.variance
        if moves.ndim == 2:
            variances = variances.diagonal(axis1=1, axis2=2)
        # The rows that were added have no inputs, and so do not move.
        is_near = jnp.sum(moves**2 / (MOST_MOVE**2 + variances)) <= jnp.sum(real)
        return jnp.isfinite(margin).all() & is_near

    is_safe = jnp.linalg.norm(move_of(JAX, precision, shift)) < SAFE_DISTANCE
    return lax.cond(is_safe, lambda: jnp.array(True), looked_into)


@jax.jit
def _widen(
    family: Family, belief: Belief, rows: Rows, noises: Site, arrears: Site, counts: Vector
) -> Belief:
    white, design = square_root_of(belief), Design(rows, family.predictor_shape)
    means, arrears = design.predictors(white.mean), raised(arrears, counts)
    noise_slopes = noises.shift - Design.rowwise(noises.precision, means)
    arrears_slopes = arrears.shift - Design.rowwise(arrears.precision, means)
    columns = noise_slopes.reshape(len(counts), -1, 1)
    squares = counts[:, None, None] * columns * columns.mT
    variance, bias = design.factor(squares, arrears_slopes, white.root)
    spread = cholesky(identity_like(variance) + variance + outer(bias, bias))
    return in_form_of(belief, SquareRootGaussian(white.mean, dot(white.root, spread)))
