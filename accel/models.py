"""The mirror of `refimpl.models`. A `row` is `Rows` without their first axis."""

from collections.abc import Callable
from functools import partial, singledispatch

import jax
import jax.numpy as jnp
from jax import lax

from accel import dynamics, evidence, gaussian, integrators, kalman, methods
from accel.beliefs import compact
from accel.fast import kernel
from accel.linalg import diagonal, identity_like, inverse_cholesky, product
from accel.model.arrays import JAX
from accel.model.settings import Settings
from accel.recording import row_record
from refimpl.beliefs.compact import Compact
from refimpl.gaussian import Belief, Linearisation, Site
from refimpl.model import functions
from refimpl.model.arrays import ABSENT, Vector
from refimpl.model.records import Records
from refimpl.model.rows import Rows
from refimpl.models import GLM, Model, StateSpaceModel

StandIn = Site | Linearisation


def predict(
    model: Model, settings: Settings, belief: Belief, row: Rows, about: Belief | None = None
) -> Belief:
    """`Model.predict`. The dynamics are linearised `about` another belief, if one is given."""
    if row.gaps is None:
        return belief
    return gaussian.drift(belief, transition(model, settings, about or belief, row))


@singledispatch
def transition(model: Model, settings: Settings, about: Belief, row: Rows) -> Linearisation:
    """`Model.transition`, which is no move if no time has passed."""
    raise NotImplementedError(type(model))


@singledispatch
def update(
    model: Model, settings: Settings, belief: Belief, row: Rows, stand_in: StandIn | None = None
) -> tuple[Belief, Records]:
    """`Model.update`, with the row's records. The stand-in is found unless it is given."""
    raise NotImplementedError(type(model))


@transition.register
def _glm_transition(model: GLM, settings: Settings, about: Belief, row: Rows) -> Linearisation:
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
    model: StateSpaceModel, settings: Settings, about: Belief, row: Rows
) -> Linearisation:
    moments = functions.dynamics_moments(JAX, model, row.inputs, row.noise)
    # Every integrator is exact on dynamics that return their argument.
    program = jax.make_jaxpr(moments.mean)(about.mean).jaxpr
    is_still = program.outvars == program.invars
    if model.rank is not None:
        if not is_still:
            raise functions.still_state_error()
        return dynamics.random_walk(row.gaps * model.noise)
    if is_still:
        return dynamics.random_walk(row.gaps * moments.covariance(about.mean))
    still = identity_like(about.covariance), jnp.zeros_like(about.mean), 0 * about.covariance
    return lax.cond(
        row.gaps > 0,
        lambda: integrators.linearise(settings.method, moments, about),
        lambda: Linearisation(*still),
    )


@update.register
def _state_space_update(
    model: StateSpaceModel,
    settings: Settings,
    belief: Belief,
    row: Rows,
    linear: Linearisation | None = None,
) -> tuple[Belief, Records]:
    if linear is None:
        moments = functions.emission_moments(JAX, model, row.inputs, len(row.y))
        linear = integrators.relinearise(settings, moments, belief, row.y)
    negative = diagonal(linear.noise) < 0
    linear = linear._replace(offset=jnp.where(negative, jnp.nan, linear.offset))
    if isinstance(belief, Compact):
        return _condition_by_site(belief, *kalman.observed_part(linear, row.y))
    posterior = kalman.condition(belief, linear, row.y)
    if not settings.evidence:
        return posterior, {}
    return posterior, evidence.state_space_scores(model, belief, posterior, linear, row)


def _condition_by_site(belief: Compact, linear: Linearisation, y: Vector) -> tuple[Belief, Records]:
    projection = compact.project_on(belief, linear.slope, linear.offset)
    whiten = inverse_cholesky(linear.noise)
    precision = product(whiten.T, whiten)
    site = Site(precision, product(precision, y))
    score = evidence.log_density(projection.variance + linear.noise, y - projection.mean)
    return gaussian.absorb(belief, projection, site, jnp.inf), {"gaussian_log_predictives": score}
