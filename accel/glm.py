"""The mirror of `refimpl.glm`."""

from functools import partial

import jax.numpy as jnp

from accel import beliefs, compact, kernel, motion, sites
from refimpl.methods import Settings
from refimpl.model.arrays import Array
from refimpl.model.compact import Compact
from refimpl.model.gaussians import Belief
from refimpl.model.moments import Linearisation
from refimpl.model.results import Records, row_record
from refimpl.model.rows import Rows, Site
from refimpl.model.specs import GLM


def transition(model: GLM, settings: Settings, about: Belief, row: Rows) -> Linearisation:
    """The move into `row`, which is no move if no time has passed."""
    return motion.transition(model, row)


def update(
    model: GLM, settings: Settings, belief: Belief, row: Rows, site: Site | None = None
) -> tuple[Belief, Records]:
    """The belief after one row, whose site is computed unless it is given."""
    projection = project(model, belief, row)
    log_predictive: Array = None
    if site is None:
        compute = partial(sites.compute, settings, model.family, row)
        if projection.mean.ndim:
            # The step's matrix products cannot be in a kernel, but this part of it can.
            compute = partial(kernel.call, compute)
        site, log_predictive = compute(projection.mean, projection.variance)
    record = row_record(projection.mean, projection.variance, site, log_predictive)
    if isinstance(belief, Compact):
        return compact.absorb(belief, projection, site), record
    return beliefs.absorb(belief, projection, site, settings.cancellation_limit), record


def project(model: GLM, belief: Belief, row: Rows) -> beliefs.Projection:
    """The row's predictor."""
    offset = 0.0 if row.offsets is None else row.offsets
    if isinstance(belief, Compact):
        design = row.inputs
        if model.family.predictor_shape:
            design = jnp.kron(jnp.eye(model.integrated_size, dtype=design.dtype), design)
        return compact.project(belief, design, offset)
    return beliefs.project(belief, row.inputs, model.family.predictor_shape, offset)
