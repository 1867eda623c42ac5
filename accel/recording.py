"""The mirror of `refimpl.recording`. Each step returns its records, and the scan stacks them."""

from refimpl.gaussian import Belief, Predictor, Site
from refimpl.model.arrays import Array
from refimpl.model.records import Records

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
