"""One step of the filter for a `GLM`: drift, project, site, absorb."""

from typing import Any

import numpy as np

from refimpl import beliefs, compact, motion, sites
from refimpl.methods import Settings
from refimpl.model.arrays import NUMPY
from refimpl.model.compact import Compact
from refimpl.model.gaussians import Belief
from refimpl.model.moments import Linearisation
from refimpl.model.results import Records, row_record
from refimpl.model.rows import Likelihood, Rows, Site
from refimpl.model.specs import GLM


def operations(belief: Belief) -> Any:
    """The module with this form of belief's `project`, `absorb` and `sample`."""
    return compact if isinstance(belief, Compact) else beliefs


def transition(model: GLM, settings: Settings, about: Belief, row: Rows) -> Linearisation:
    """The move into `row`. It is linear already, so it ignores the method and the belief."""
    return motion.transition(model, row)


def update(
    model: GLM, settings: Settings, belief: Belief, row: Rows, site: Site | None = None
) -> tuple[Belief, Records]:
    """The belief after one row, whose site is computed unless it is given."""
    projection = project(model, belief, row)
    log_predictive = None
    if site is None:
        likelihood = Likelihood(NUMPY, model.family, row)
        site, log_predictive = sites.compute(
            settings, likelihood, projection.mean, projection.variance
        )
    record = row_record(projection.mean, projection.variance, site, log_predictive)
    return operations(belief).absorb(belief, projection, site), record


def project(model: GLM, belief: Belief, row: Rows) -> beliefs.Projection:
    """The row's predictor. With k classes, each has its own weights for the same inputs."""
    design = row.inputs
    if model.family.predictor_shape:
        design = np.kron(np.eye(model.integrated_size), row.inputs)
    return operations(belief).project(belief, design, 0.0 if row.offsets is None else row.offsets)
