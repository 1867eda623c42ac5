"""The row-by-row filter's answer, at the speed of matrix products.

A block of rows X touches the weights only through its own predictors. Two products give their
joint Gaussian, U = X P and G = U X'. The scalar recursion then runs on G alone, keeping track of
the mix C of rows that each step uses, and one product applies all the steps: with W = C U,

    m <- m + W' alpha        P <- P - W' diag(beta) W

A random walk adds (time elapsed) Q x to each row of U, and nothing else changes.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from accel import beliefs, kernel, sites
from accel.linalg import (
    diagonal,
    dot,
    entry,
    identity_like,
    symmetrised,
    transposed_dot,
    with_entry,
)
from refimpl.methods import Settings
from refimpl.model.arrays import Array
from refimpl.model.compact import Compact
from refimpl.model.dynamics import RandomWalk, Static
from refimpl.model.gaussians import Belief, Gaussian, SquareRootGaussian
from refimpl.model.results import Records, record_shapes, row_record
from refimpl.model.rows import Rows
from refimpl.model.specs import GLM, Model

FROM_WEIGHTS = 26
LONGEST = 64


def block_size(weights: int) -> int:
    """Longer blocks make better products, but the recursion costs their square for every row."""
    return 16 if weights < 64 else 32 if weights < 400 else LONGEST


def suits(model: Model, settings: Settings, belief: Belief, rows: Rows) -> bool:
    """Whether blocks can run this pass, and would be faster."""
    if not isinstance(model, GLM) or model.family.predictor_shape or not settings.blocks:
        return False
    if isinstance(belief, Compact):
        return False
    walks = isinstance(model.dynamics, RandomWalk) and isinstance(belief, Gaussian)
    return (
        len(belief.mean) >= FROM_WEIGHTS
        and len(rows) >= block_size(len(belief.mean))
        and "filtered_covariances" not in settings.names
        and (isinstance(model.dynamics, Static) or (walks and rows.noise is None))
    )


def forward(
    model: GLM, settings: Settings, belief: Belief, rows: Rows, count: Array = None
) -> tuple[Belief, Records]:
    """`accel.forward.forward`, a block at a time."""
    size, length = block_size(len(belief.mean)), len(rows)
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
) -> tuple[Any, Records]:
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
    mixes, (alpha, beta, gamma, records) = _recursion(
        model, settings, replace(rows, inputs=None), means, gram, lax.stop_gradient(terms), rooted
    )
    steps = dot(mixes[0], cross)

    if "filtered_means" in settings.names:
        records["filtered_means"] = belief.mean + jnp.cumsum(alpha[:, None] * steps, axis=0)
        variances = belief.variances - jnp.cumsum(beta[:, None] * steps**2, axis=0)
        if noise is not None:
            variances += elapsed * (noise if noise.ndim == 1 else diagonal(noise))
        records["filtered_diagonals"] = variances
    mean = belief.mean + dot(alpha, steps)
    if isinstance(belief, SquareRootGaussian):
        root = belief.root - transposed_dot(gamma[:, None] * steps, dot(mixes[1], whitened))
        return SquareRootGaussian(mean, root), records
    covariance = belief.covariance - transposed_dot(beta[:, None] * steps, steps)
    if noise is not None:
        covariance += elapsed[-1] * (
            noise * jnp.eye(len(noise), dtype=x.dtype) if noise.ndim == 1 else noise
        )
    return Gaussian(mean, covariance), records


def _recursion(
    model: GLM,
    settings: Settings,
    rows: Rows,
    means: Array,
    gram: Array,
    terms: Array,
    rooted: bool,
) -> tuple[list[Array], Any]:
    """The scalar filter over a block's predictors. Returns the mixes, and each row's results.

    Row i of `done` holds predictor i's covariance with the later ones given the rows before it,
    then its row of C. A square root needs a second C, made with gamma in place of beta.
    """
    size = len(means)
    wanted = record_shapes(model, settings.names, settings.evidence)

    def step(state: Any, item: Any) -> tuple[Any, Any]:
        means, done, betas, root_mix, gammas = state
        index, row, fresh, row_terms = item
        earlier = entry(done, index, axis=1)
        line = fresh - dot(betas * earlier, done)
        mean, variance = entry(means, index), jnp.maximum(entry(line, index), 0)
        site, log_z = sites.compute(settings, model.family, row, mean, variance)
        alpha, beta, gamma, spread = beliefs.coefficients(site, mean, variance)
        if rooted:
            root_mix = with_entry(root_mix, index, fresh[size:] - dot(gammas * earlier, root_mix))
            gammas = with_entry(gammas, index, gamma)
        state = (
            means + alpha * line[:size],
            with_entry(done, index, line),
            with_entry(betas, index, beta),
        )
        alpha = beliefs.guarded(alpha, row_terms, variance, spread, settings.cancellation_limit)
        record = row_record(mean, variance, site, log_z)
        record = {name: record[name] for name in wanted if name in record}
        return (*state, root_mix, gammas), (alpha, beta, gamma if rooted else None, record)

    fresh, zeros = jnp.hstack([gram, identity_like(gram)]), jnp.zeros_like(means)
    root_state = (jnp.zeros_like(gram), zeros) if rooted else (None, None)
    start = (means, jnp.zeros_like(fresh), zeros, *root_state)
    end, results = kernel.scan(step, start, (jnp.arange(size), rows, fresh, terms))
    return [end[1][:, size:], end[3]], results
