"""A model's beliefs as users see them: in their own units, and mixed over the members."""

import numpy as np
from scipy.special import softmax

from cmgf.arrays import Floats, Indices, Vector
from cmgf.features.terms import Weight
from cmgf.kernel.layout import Records
from cmgf.kernel.restraint import NEGLIGIBLE_SHARE
from cmgf.learning.beliefs import CompactBeliefs, LowRankBeliefs, mapped, positions
from cmgf.learning.state import State
from cmgf.limits import MAX_LISTED
from refimpl import DiagonalGaussian, Gaussian, LowRankGaussian, Predictive

Posterior = Gaussian | DiagonalGaussian | LowRankGaussian


def listed_weights(state: State) -> list[Weight]:
    """The weights that a summary lists: the named ones, or a wide array's commonest."""
    encoder, beliefs = state.encoder, state.beliefs
    if not (isinstance(beliefs, CompactBeliefs) and encoder.names is None):
        return encoder.weights()
    columns = beliefs.commonest(MAX_LISTED) - encoder.has_intercept
    return encoder.weights(columns[columns >= 0])


def usual_steps(state: State, places: Indices) -> Vector:
    """How much the values at some places usually vary, in the user's units."""
    scaling, steps = state.scaling, np.ones(len(places))
    if len(scaling.places):
        at = np.minimum(np.searchsorted(scaling.places, places), len(scaling.places) - 1)
        steps = np.where(scaling.places[at] == places, scaling.scale[at], 1)
    if isinstance(state.beliefs, CompactBeliefs):
        return steps * state.beliefs.magnitudes(places)
    return steps


def posterior(state: State, places: Indices, correlated: bool) -> Posterior:
    """The belief about each block's weights at `places`, of which the intercept is the first.

    A low rank stays one only if `correlated`, for which the places must be all of them.
    """
    if isinstance(state.beliefs, CompactBeliefs):
        return _compact(state, state.beliefs, places, correlated)
    members, shares = state.dense.members, softmax(state.scores)
    belief = members[0]
    if len(members) > 1:
        mean = shares @ state.dense.means
        gaps = state.dense.means - mean
        within = sum(share * each.covariance for share, each in zip(shares, members, strict=True))
        belief = Gaussian(mean, within + (shares * gaps.T) @ gaps)
    belief = mapped(belief, state.to_users_units(state.units).T)
    at = positions(state.response.blocks, places, state.encoder.size)
    return Gaussian(belief.mean[at], belief.covariance[np.ix_(at, at)])


def _compact(state: State, beliefs: CompactBeliefs, places: Indices, correlated: bool) -> Posterior:
    """The best member's belief."""
    best, scaling = int(np.argmax(state.scores)), state.scaling
    means, variances = beliefs.marginals(best, places)
    whole = beliefs.member(best) if correlated and isinstance(beliefs, LowRankBeliefs) else None
    if whole:
        at = positions(beliefs.blocks, places, state.encoder.size)
        variances = whole.diagonal[at].reshape(means.shape)
    if state.options.is_automatic:
        steps = usual_steps(state, places)
        means, variances = means / steps, variances / steps / steps
    if len(scaling.places):
        # The intercepts take the centring back, as if they were independent of those weights.
        centred_means, centred_variances = beliefs.marginals(best, scaling.places)
        shifts = -scaling.centre / scaling.scale
        means[:, 0] += centred_means @ shifts
        variances[:, 0] += centred_variances @ shifts**2
    if whole:
        return LowRankGaussian(means.ravel(), variances.ravel(), whole.rank, whole.factor[at])
    return DiagonalGaussian(means.ravel(), variances.ravel())


def noise(state: State) -> float:
    """The members' noises, mixed."""
    return float(softmax(state.scores) @ state.noises)


def predictive(state: State, records: Records) -> Predictive:
    """One distribution for some predicted rows, whose predictors have the mixture's moments."""
    shares = np.where(records.shares > NEGLIGIBLE_SHARE, records.shares, 0)

    def mixed(values: Floats) -> Floats:
        return values[:, 0] if shares.shape[1] == 1 else np.einsum("rm,rm...->r...", shares, values)

    means = mixed(records.means)
    gaps = records.means - means[:, None]
    variances = mixed(records.variances + gaps[..., None] * gaps[..., None, :])
    family = state.response.family(noise(state))
    shape = family.predictor_shape
    trials = records.trials if state.response.size_option == "trials" else None
    return Predictive(family, means.reshape(-1, *shape), variances.reshape(-1, *shape * 2), trials)
