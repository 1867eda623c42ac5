"""Room in the automatic prior for nearly equal columns whose difference matters.

Their weights are vast and of opposite signs. Steps of the prior could never find them, since each
is of no use while the other is small. So they are looked for under a vague prior.
"""

from dataclasses import replace

import numpy as np

from cmgf.arrays import Floats, Matrix, Vector
from cmgf.features.encoder import Roles
from cmgf.features.terms import NUMBERS
from cmgf.learning.factors import Product, RowsFactor
from cmgf.learning.grouped.factors import GroupedFactor
from cmgf.learning.prior import Independent, Prior

# A vast weight is past this size in the prior's units, and as many deviations from zero.
_VAST, _LOG_CHANCE = 5.0, -10.0
_VAGUE = 1e10  # a variance
_DOUBTFUL_SHARE = 0.1  # of a weight's prior variance, that the rows have left


def vast_variances(
    rows: RowsFactor | GroupedFactor, law: Independent, shares: Matrix, roles: Roles, unit: float
) -> Vector:
    """By place, the square of a weight that is surely vast, in `unit`s, or else 0.

    `shares` are the posterior variances over those of the present prior, `law`.
    """
    blocks, none = len(shares), np.zeros(len(roles.kinds))
    # The rows say nothing of the shift that a softmax's classes share.
    is_doubtful = shares.mean(axis=0) > _DOUBTFUL_SHARE + (blocks > 1) / blocks
    was_vast = law.variances.min(axis=0) > (_VAST * unit) ** 2
    is_tried = (roles.kinds == NUMBERS) & (is_doubtful | was_vast)
    if is_tried.sum() < 2 or (blocks > 1 and isinstance(rows, GroupedFactor)):
        return none
    vague = Independent(law.means * ~is_tried, law.variances + _VAGUE * unit**2 * is_tried)
    try:
        means, variances = _moments(rows.times(vague), vague)
    except np.linalg.LinAlgError:  # some columns are the same, to rounding
        return none
    is_vast = is_tried & (means**2 > _VAST**2 * np.maximum(variances, unit**2))
    return (is_vast * means**2).max(axis=0) / unit**2


def _moments(product: Product, law: Independent) -> tuple[Floats, Floats]:
    """Each weight's mean and variance, as measured from the mean of any classes."""
    if len(law.means) == 1:
        return product.white_means * np.sqrt(law.variances), product.shares * law.variances
    means = product.belief.mean.reshape(law.means.shape)
    root = product.belief.root.reshape(*law.means.shape, -1)
    root = root - root.mean(axis=0)
    return means - means.mean(axis=0), np.vecdot(root, root)


def with_vast(prior: Prior, roles: Roles, variances: Vector) -> Prior:
    """The prior with each of these `variances` that is not 0, about a mean of 0."""
    is_vast = variances > 0
    prior = prior.reordered(roles, np.arange(len(variances)), roles.ordinary)
    return replace(
        prior,
        means=prior.means * ~is_vast,
        variances=np.where(is_vast, variances, prior.variances),
        log_correction=prior.log_correction + _LOG_CHANCE * int(is_vast.sum()),
    )
