"""The row-by-row filter's answer, at the speed of matrix products.

A block of rows X touches the weights only through its own predictors. Two products give their
joint Gaussian, U = X P and G = U X'. The scalar recursion then runs on G alone, keeping track of
the mix C of rows that each step uses, and one product applies all the steps: with W = C U,

    m <- m + W' alpha        P <- P - W' diag(beta) W

A random walk adds (time elapsed) Q x to each row of U, and nothing else changes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from accel import gaussian, methods
from accel.fast import kernel
from accel.linalg import (
    diagonal,
    dot,
    entry,
    identity_like,
    symmetrised,
    transposed_dot,
    with_entry,
)
from accel.model.settings import Settings
from accel.recording import row_record
from refimpl.beliefs.compact import Compact
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.dynamics import RandomWalk, Static
from refimpl.gaussian import Belief, Gaussian, Predictor
from refimpl.model.arrays import ABSENT, Array, Matrix, Vector
from refimpl.model.records import Records, record_shapes
from refimpl.model.rows import Rows
from refimpl.models import GLM

FROM_WEIGHTS = 26
_FROM_STATIC_WEIGHTS = 29  # a row without drift is cheaper on its own, so blocks overtake it later
LONGEST = 64


def block_size(belief: Belief) -> int:
    """Longer blocks make better products, but the recursion costs their square for every row."""
    weights = len(belief.mean)
    if weights < 64 and isinstance(belief, SquareRootGaussian):
        return 16  # a root needs a second recursion
    return 32 if weights < 400 else LONGEST


def suits(model: GLM, settings: Settings, belief: Belief, rows: Rows) -> bool:
    """Whether blocks can run this pass, and would be faster."""
    if model.family.predictor_shape or not settings.blocks:
        return False
    if isinstance(belief, Compact):
        return False
    walks = isinstance(model.dynamics, RandomWalk) and isinstance(belief, Gaussian)
    return (
        len(belief.mean) >= (FROM_WEIGHTS if walks else _FROM_STATIC_WEIGHTS)
        and len(rows) >= block_size(belief)
        and "filtered_covariances" not in settings.names
        and (isinstance(model.dynamics, Static) or (walks and rows.noise is None))
    )


def forward(
    model: GLM, settings: Settings, belief: Belief, rows: Rows, count: int | None = None
) -> tuple[Belief, Records]:
    """`accel.filtering.forward`, a block at a time."""
    size, length = block_size(belief), len(rows)
    padded = rows.padded(jnp, -(-length // size) * size)
    blocks = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), padded)
    belief, records = kernel.scan(
        lambda belief, block: _absorb_block(model, settings, belief, block),
        belief,
        blocks,
        count=None if count is None else -(-count // size),
    )
    if isinstance(belief, Gaussian):
        belief = Gaussian(belief.mean, symmetrised(belief.covariance))
    return belief, {name: x.reshape(-1, *x.shape[2:])[:length] for name, x in records.items()}


def _absorb_block(
    model: GLM, settings: Settings, belief: Belief, rows: Rows
) -> tuple[Belief, Records]:
    x, noise, rooted = rows.inputs, model.noise, isinstance(belief, SquareRootGaussian)
    if isinstance(belief, SquareRootGaussian):
        whitened = dot(x, belief.root)
        cross, gram = dot(whitened, belief.root.T), dot(whitened, whitened.T)
        terms = diagonal(gram)
    else:
        cross = dot(x, belief.covariance)
        if noise is not None:
            elapsed = jnp.cumsum(rows.gaps)[:, None]
            cross += elapsed * (x * noise if noise.ndim == 1 else dot(x, noise))
        gram = dot(cross, x.T)
        terms = jnp.maximum(dot(x * x, diagonal(belief.covariance)), diagonal(gram))
    means = dot(x, belief.mean) + (0 if rows.offsets is None else rows.offsets)
    end, (alpha, beta, gamma, records) = _recursion(
        model, settings, rows.without_inputs(), means, gram, lax.stop_gradient(terms), rooted
    )
    steps = dot(end.done[:, len(means) :], cross)

    if "filtered_means" in settings.names:
        records["filtered_means"] = belief.mean + jnp.cumsum(alpha[:, None] * steps, axis=0)
        variances = belief.variances - jnp.cumsum(beta[:, None] * steps**2, axis=0)
        if noise is not None:
            variances += elapsed * (noise if noise.ndim == 1 else diagonal(noise))
        records["filtered_diagonals"] = variances
    mean = belief.mean + dot(alpha, steps)
    if isinstance(belief, SquareRootGaussian):
        root = belief.root - transposed_dot(gamma[:, None] * steps, dot(end.root_mix, whitened))
        return SquareRootGaussian(mean, root), records
    covariance = belief.covariance - transposed_dot(beta[:, None] * steps, steps)
    if noise is not None:
        covariance += elapsed[-1] * (
            noise * jnp.eye(len(noise), dtype=x.dtype) if noise.ndim == 1 else noise
        )
    return Gaussian(mean, covariance), records


class _Recursion(NamedTuple):
    """The state of the scalar filter, part of the way through a block."""

    means: Vector  # of the predictors
    done: Matrix  # row i: predictor i's covariance with the later ones, then its row of C
    betas: Vector
    root_mix: Matrix = ABSENT  # a square root's second C, made with gamma in place of beta
    gammas: Vector = ABSENT


_Step = tuple[Array, Array, Array, Records]  # alpha, beta, gamma, and the row's records


def _recursion(
    model: GLM,
    settings: Settings,
    rows: Rows,
    means: Vector,
    gram: Matrix,
    terms: Vector,
    rooted: bool,
) -> tuple[_Recursion, _Step]:
    """The scalar filter over a block's predictors. Returns its last state and every row's step."""
    size = len(means)
    wanted = record_shapes(model, settings.names, settings.evidence, rows)

    def step(state: _Recursion, item: tuple[Array, Rows, Array, Array]) -> tuple[_Recursion, _Step]:
        means, done, betas, root_mix, gammas = state
        index, row, fresh, row_terms = item
        earlier = entry(done, index, axis=1)
        line = fresh - dot(betas * earlier, done)
        predictor = Predictor(entry(means, index), jnp.maximum(entry(line, index), 0))
        site, log_z = methods.site(settings, model.family, row, predictor)
        alpha, beta, gamma, spread = gaussian.coefficients(site, predictor)
        if rooted:
            root_mix = with_entry(root_mix, index, fresh[size:] - dot(gammas * earlier, root_mix))
            gammas = with_entry(gammas, index, gamma)
        done, betas = with_entry(done, index, line), with_entry(betas, index, beta)
        state = _Recursion(means + alpha * line[:size], done, betas, root_mix, gammas)

        limit = settings.cancellation_limit
        alpha = gaussian.guarded(alpha, row_terms, predictor.variance, spread, limit)
        record = row_record(predictor, site, log_z)
        record = {name: record[name] for name in wanted if name in record}
        return state, (alpha, beta, gamma if rooted else ABSENT, record)

    fresh, zeros = jnp.hstack([gram, identity_like(gram)]), jnp.zeros_like(means)
    start = _Recursion(means, jnp.zeros_like(fresh), zeros)
    if rooted:
        start = start._replace(root_mix=jnp.zeros_like(gram), gammas=zeros)
    return kernel.scan(step, start, (jnp.arange(size), rows, fresh, terms))
