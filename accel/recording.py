"""The mirror of `refimpl.recording`. Each step returns its records, and the scan stacks them."""

import jax.numpy as jnp

from accel import gaussian
from accel.beliefs import compact
from accel.linalg import product
from accel.model.arrays import JAX
from refimpl.beliefs.compact import Compact
from refimpl.gaussian import Belief, Gaussian, Linearisation, Predictor, Site
from refimpl.model.arrays import Array
from refimpl.model.records import Records, emission_records

_MOVE = ("move_slopes", "move_offsets", "move_noises")
_BELIEF_FIELDS = {
    "filtered_means": "mean",
    "filtered_diagonals": "variances",
    "filtered_covariances": "covariance",
}


def row_record(predictor: Predictor, site: Site, log_predictive: Array) -> Records:
    """What a GLM's filter can record of one row, besides the belief."""
    return {
        "predictor_means": predictor.mean,
        "predictor_variances": predictor.variance,
        "site_precisions": site.precision,
        "site_shifts": site.shift,
        "log_predictives": log_predictive,
    }


def belief_records(belief: Belief, names: tuple[str, ...]) -> Records:
    """Those of the named records that describe the belief after a row."""
    return {name: getattr(belief, field) for name, field in _BELIEF_FIELDS.items() if name in names}


def move_records(transition: Linearisation) -> Records:
    """A linearised move, which is quicker to keep than to make again. A random walk is not."""
    return {} if isinstance(transition.slope, float) else dict(zip(_MOVE, transition, strict=True))


def recorded_moves(records: Records) -> Linearisation | None:
    """Each row's move, if the filter kept them."""
    return Linearisation(*(records[name] for name in _MOVE)) if _MOVE[0] in records else None


def prediction_records(belief: Belief, linear: Linearisation, names: tuple[str, ...]) -> Records:
    """Those of the named records that describe a state and its y, before y is seen."""
    if "emission_means" not in names:
        return {}
    slope, shared = jnp.split(linear.slope, [len(belief.mean)], axis=1)
    if linear.noise.ndim == 1:
        spread = jnp.hstack([product(slope, gaussian.triangular_root(belief)), shared])
    elif isinstance(belief, Compact):
        spread = compact.project_on(belief, slope, 0.0).variance
    elif isinstance(belief, Gaussian):
        spread = product(product(slope, belief.covariance), slope.T)
    else:
        whitened = product(slope, gaussian.covariance_root(belief))
        spread = product(whitened, whitened.T)
    mean = product(slope, belief.mean) + linear.offset
    records = emission_records(JAX, names, mean, spread, linear.noise)
    if "predicted_means" in names:
        records |= {"predicted_means": belief.mean, "predicted_covariances": belief.covariance}
    return records
