"""The mirror of `refimpl.models`. A `row` is `Rows` without their first axis."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, singledispatch
from typing import cast

import jax
import numpy as np
from jax import lax

from accel import dynamics, evidence, gaussian, integrators, kalman, methods
from accel.fast import covariance, kernel
from accel.model.arrays import JAX
from accel.model.settings import Settings
from accel.recording import prediction_records, row_record
from accel.relinearising import is_ambiguous
from refimpl.gaussian import Belief, Gaussian, Linearisation, Site
from refimpl.integrators import EKF, UKF, GaussHermite, Integrator
from refimpl.model import functions
from refimpl.model.arrays import ABSENT, Vector
from refimpl.model.functions import ConditionalMoments
from refimpl.model.records import Records
from refimpl.model.rows import Rows
from refimpl.models import GLM, Model, StateSpaceModel

StandIn = Site | Linearisation


def predict(model: Model, settings: Settings, belief: Belief, row: Rows) -> Belief:
    """`Model.predict`."""
    if row.gaps is None:
        return belief
    return drift(model, settings, belief, transition(model, settings, belief, row))


def drift(model: Model, settings: Settings, belief: Belief, linear: Linearisation) -> Belief:
    """The belief after one of the model's transitions."""
    if isinstance(model, GLM) or not isinstance(belief, Gaussian):
        return gaussian.drift(belief, linear)
    is_ours = type(settings.method) in (EKF, UKF, GaussHermite)
    return covariance.drift(belief, linear, is_noise_known=is_ours and model.noise is not None)


@singledispatch
def transition(
    model: Model, settings: Settings, about: Belief, row: Rows, after: Belief | None = None
) -> Linearisation:
    """`Model.transition`, which is no move if no time has passed. Angles land near `after`."""
    raise NotImplementedError(type(model))


@singledispatch
def update(
    model: Model, settings: Settings, belief: Belief, row: Rows, stand_in: StandIn | None = None
) -> tuple[Belief, Records]:
    """`Model.update`, with the row's records. The stand-in is found unless it is given."""
    raise NotImplementedError(type(model))


@transition.register
def _glm_transition(
    model: GLM, settings: Settings, about: Belief, row: Rows, after: Belief | None = None
) -> Linearisation:
    return dynamics.transition(model.dynamics, row, model.prior)


@update.register
def _glm_update(
    model: GLM, settings: Settings, belief: Belief, row: Rows, site: Site | None = None
) -> tuple[Belief, Records]:
    projection, log_z = project(model, belief, row), ABSENT
    if site is None:
        find: Callable = partial(methods.site, settings, model.family, row)
        if projection.mean.ndim:
            # The step's matrix products cannot be in a kernel, but this part of it can.
            find = partial(kernel.call, find)
        site, log_z = find(projection.predictor)
    posterior = gaussian.absorb(belief, projection, site, settings.cancellation_limit)
    return posterior, row_record(projection.predictor, site, log_z)


def project(model: GLM, belief: Belief, row: Rows) -> gaussian.Projection:
    """A GLM row's predictor."""
    offset = 0.0 if row.offsets is None else row.offsets
    return gaussian.project(belief, row.inputs, model.family.predictor_shape, offset)


@transition.register
def _state_space_transition(
    model: StateSpaceModel,
    settings: Settings,
    about: Belief,
    row: Rows,
    after: Belief | None = None,
) -> Linearisation:
    def moments_of(model: StateSpaceModel) -> ConditionalMoments:
        toward = 0.0 if after is None else after.mean
        return functions.dynamics_moments(JAX, model, row.inputs, row.noise, about.mean, toward)

    # Every integrator is exact on dynamics that return their argument and add a fixed noise.
    move = moments_of(replace(model, state_angles=())).mean
    is_still = model.noise is not None and _returns_its_argument(move, about.mean)
    if model.rank is not None:
        if not is_still:
            raise functions.still_state_error()
        return dynamics.random_walk(row.gaps * cast(Vector, model.noise))
    moments = moments_of(model)
    if is_still:
        return dynamics.random_walk(row.gaps * moments.covariance(about.mean))
    identity = np.eye(len(about.mean), dtype=about.mean.dtype)
    return lax.cond(
        row.gaps > 0,
        lambda: integrators.linearise(settings.method, moments, about),
        lambda: Linearisation(identity, 0 * identity[0], 0 * identity),
    )


def _returns_its_argument(function: Callable[[Vector], Vector], example: Vector) -> bool:
    found: list[bool] = []
    jax.eval_shape(lambda state: found.append(function(state) is state), example)
    return found[0]


@update.register
def _state_space_update(
    model: StateSpaceModel,
    settings: Settings,
    belief: Belief,
    row: Rows,
    linear: Linearisation | None = None,
) -> tuple[Belief, Records]:
    if linear is None:
        linear = linearised(model, settings, belief, row)
    posterior, score = kalman.condition(belief, linear, row.y)
    record = prediction_records(belief, linear, settings.names)
    record["gaussian_log_predictives"] = score
    if settings.evidence and model.has_evidence:
        record["log_predictives"] = score + evidence.log_correction(model, posterior, linear, row)
    return posterior, record


def emission(
    model: StateSpaceModel, settings: Settings, belief: Belief, row: Rows
) -> ConditionalMoments:
    """`StateSpaceModel.emission`."""
    method = cast(Integrator, settings.method)
    is_diagonal = model.rank is None and method.keeps_diagonal(len(belief.mean), len(row.y))
    return functions.emission_moments(JAX, model, row.inputs, row.y, belief.mean, is_diagonal)


def linearised(
    model: StateSpaceModel, settings: Settings, belief: Belief, row: Rows
) -> Linearisation:
    """The linear model that stands in for a row's emission; see `Smoother.first_step` too."""
    moments = emission(model, settings, belief, row)
    linear = integrators.relinearise(settings, moments, belief, row.y)
    if settings.iterations == 1 or not settings.smooths:
        return linear
    posterior = kalman.condition(belief, linear, row.y, is_guarded=False).posterior
    once = partial(integrators.linearise, settings.method, moments, belief)
    return lax.cond(is_ambiguous(moments, linear, row.y, belief, posterior), once, lambda: linear)
