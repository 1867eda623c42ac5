"""Validation of a model, and of the method that is to filter it."""

from dataclasses import replace

from refimpl.beliefs.compact import Compact
from refimpl.beliefs.grouped import GroupedGaussian
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.dynamics import Dynamics, Forgetting, LinearDynamics, RandomWalk, Static
from refimpl.gaussian import Belief
from refimpl.integrators import EKF, UKF, GaussHermite, Integrator, SigmaPoints
from refimpl.methods import IndependentClasses, Method, MomentMatching
from refimpl.model.arrays import Array
from refimpl.model.checks.beliefs import checked_belief, refuse_compact
from refimpl.model.checks.rules import check_rounding, checked_rule
from refimpl.model.errors import InputError, Status
from refimpl.model.families.base import Family
from refimpl.model.inspector import Inspector, whole_number
from refimpl.models import GLM, Model, StateSpaceModel

_COMPACT_DRIFT = (
    "a diagonal, low-rank or grouped belief drifts only as a random walk with a scalar or vector "
    "covariance"
)


def checked_model(inspector: Inspector, model: object) -> Model:
    """The model, validated and in full shapes."""
    if isinstance(model, GLM):
        return checked_glm(inspector, model)
    if isinstance(model, StateSpaceModel):
        return _checked_state_space_model(inspector, model)
    raise InputError(f"model must be a GLM or a StateSpaceModel, not {type(model).__name__}")


def checked_static_glm(inspector: Inspector, model: object, job: str) -> GLM:
    """The model, which `job` needs to be a GLM whose weights do not move."""
    if not isinstance(model, GLM) or not isinstance(model.dynamics, Static):
        raise InputError(
            f"{job} needs a GLM with Static() weights; for a state that moves, use the smoother"
        )
    refuse_compact(model.prior, job)
    return checked_glm(inspector, model)


def checked_glm(inspector: Inspector, model: GLM) -> GLM:
    """`checked_model`, for a GLM."""
    if not isinstance(model.family, Family):
        raise InputError(f"family must be an instance like Bernoulli(), not {model.family!r}")
    prior = checked_belief(inspector, "prior", model.prior)
    if isinstance(prior, GroupedGaussian) and model.family.predictor_shape:
        raise InputError(
            "a GroupedGaussian has one predictor a row, so it cannot hold a softmax: "
            "use a Gaussian, a LowRankGaussian or a DiagonalGaussian"
        )
    dynamics = _checked_dynamics(inspector, model.dynamics, len(prior.mean))
    checked = GLM(inspector.pinned(model.family.checked(inspector)), prior, dynamics)
    if isinstance(prior, Compact) and not isinstance(dynamics, Static):
        is_diagonal = checked.noise is not None and checked.noise.ndim == 1
        if not (isinstance(dynamics, RandomWalk) and is_diagonal):
            raise InputError(_COMPACT_DRIFT)
    return checked


def checked_method(model: Model, method: object, iterations: int = 1, replay: int = 0) -> Method:
    """The method, or the default one, if it and the other settings suit a checked model."""
    if method is None and isinstance(model, GLM):
        method = MomentMatching()
    if not isinstance(method, Method) or not isinstance(method, _suited_kind(model)):
        raise InputError(
            f"a {type(model).__name__} cannot be filtered with method={method!r}: pass EKF(), "
            "UKF() or GaussHermite(order), or for a GLM, MomentMatching()"
        )
    has_classes = isinstance(model, GLM) and model.family.predictor_shape
    if isinstance(method, IndependentClasses) and not has_classes:
        raise InputError("IndependentClasses() needs a Categorical family; use MomentMatching()")
    whole_number("iterations", iterations, 1)
    if whole_number("replay", replay, 0):
        is_static = isinstance(model, GLM) and isinstance(model.dynamics, Static)
        if not (is_static and isinstance(method, MomentMatching)):
            raise InputError(
                "replay needs MomentMatching() and a GLM with Static() weights: "
                "once the weights have moved, an old site cannot be taken back"
            )
        refuse_compact(model.prior, "replay")
    has_rank = isinstance(model, StateSpaceModel) and model.rank is not None
    if has_rank and not (isinstance(method, EKF) and iterations == 1):
        raise InputError("a StateSpaceModel with a rank is filtered by EKF(), with iterations=1")
    # A rule that is not valid, or too large, is refused before any work is done.
    if isinstance(method, SigmaPoints):
        is_ours, size = type(method) in (UKF, GaussHermite), model.integrated_size
        rule = method.rule(size) if is_ours else checked_rule(method, size)
        check_rounding(method, rule, model.prior.mean.dtype)
    return method


def _suited_kind(model: Model) -> type[Method]:
    return Method if isinstance(model, GLM) else Integrator


def _checked_dynamics(inspector: Inspector, dynamics: object, size: int) -> Dynamics:
    if isinstance(dynamics, Static):
        return dynamics
    if isinstance(dynamics, RandomWalk):
        name = "RandomWalk's covariance"
        return RandomWalk(inspector.covariance(name, dynamics.covariance, size, over_time=True))
    if isinstance(dynamics, Forgetting):
        name = "Forgetting's retention"
        retention = inspector.positive_scalar(name, dynamics.retention)
        inspector.require(retention <= 1, Status.BAD_MODEL, name, retention, "it cannot exceed 1")
        return Forgetting(retention)
    if isinstance(dynamics, LinearDynamics):
        matrix = inspector.finite("LinearDynamics' matrix", dynamics.matrix)
        if matrix.shape != (size, size):
            raise InputError(
                f"LinearDynamics' matrix has shape {matrix.shape}, but the prior has {size} weights"
            )
        name = "LinearDynamics' covariance"
        covariance = inspector.covariance(name, dynamics.covariance, size, over_time=True)
        return LinearDynamics(matrix, covariance)
    raise InputError(f"dynamics must be an instance like RandomWalk(1e-4), not {dynamics!r}")


def _checked_state_space_model(inspector: Inspector, model: StateSpaceModel) -> StateSpaceModel:
    for name in ("dynamics_function", "emission_mean_function", "emission_cov_function"):
        if not callable(getattr(model, name)):
            raise InputError(f"{name} must be a function of the state and the input")
    takes_root = model.rank is None and isinstance(model.initial_covariance, SquareRootGaussian)
    if isinstance(model.initial_covariance, Belief) and not takes_root:
        raise InputError(
            "initial_covariance must be an array or, without a rank, a SquareRootGaussian"
        )
    prior = checked_belief(inspector, "initial", model.prior)
    size, noise = len(prior.mean), model.dynamics_covariance
    if not callable(noise):
        noise = inspector.covariance("dynamics_covariance", noise, size, over_time=True)
    if isinstance(prior, Compact) and (callable(noise) or noise.ndim > 1):
        raise InputError(_COMPACT_DRIFT)
    for name in ("state_angles", "emission_angles"):
        if not all(type(angle) is int and angle >= 0 for angle in getattr(model, name)):
            raise InputError(f"{name} must list places, from 0, not {list(getattr(model, name))}")
    if any(angle >= size for angle in model.state_angles):
        raise InputError(
            f"state_angles is {list(model.state_angles)}, but the state has {size} entries"
        )
    if model.state_angles and model.rank is not None:
        raise InputError("a StateSpaceModel with a rank takes no state_angles")
    return replace(
        model,
        initial_mean=prior.mean,
        initial_covariance=_spread_of(prior),
        dynamics_covariance=noise,
    )


def _spread_of(prior: Belief) -> Array | SquareRootGaussian:
    """A checked prior as an `initial_covariance`."""
    if isinstance(prior, SquareRootGaussian):
        return prior
    return prior.diagonal if isinstance(prior, Compact) else prior.covariance
