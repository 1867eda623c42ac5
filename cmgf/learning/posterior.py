"""A model's beliefs as users see them: in their own units, centred, and mixed over the members."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import softmax

from cmgf.arrays import Floats, Indices, Matrix
from cmgf.features.encoder import Encoder
from cmgf.features.terms import Levels, Weight
from cmgf.kernel.layout import Records
from cmgf.kernel.restraint import NEGLIGIBLE_SHARE
from cmgf.learning.centring import Centring, categories
from cmgf.learning.compact import CompactBeliefs
from cmgf.learning.state import State
from cmgf.learning.weights import weights_of
from cmgf.limits import MAX_LISTED
from refimpl import Belief, Predictive

# A term never changes, and sorting a million names takes far longer than reading their weights.
_PLACES_BY_NAME: WeakKeyDictionary[Levels, Indices] = WeakKeyDictionary()


def shown_places(encoder: Encoder) -> Indices:
    """The place of every weight, in the order in which they are shown."""
    if encoder.names is None:
        return np.arange(encoder.size)
    parts = [np.arange(int(encoder.has_intercept))]
    for column, (number, missing) in enumerate(zip(*encoder.layout, strict=True)):
        term = encoder.categories.get(column)
        parts += [_places_by_name(term) if term else np.array([number]), np.array([missing])]
    if encoder.hashed:
        parts.append(encoder.hashed.places)
    places = np.concatenate(parts)
    return places[places >= 0]


def _places_by_name(term: Levels) -> Indices:
    if term not in _PLACES_BY_NAME:
        _PLACES_BY_NAME[term] = np.array(
            [term.by_name[name] for name in sorted(term.by_name)], np.int64
        )
    return _PLACES_BY_NAME[term]


def listed_weights(
    state: State, most_levels: int | None, references: Mapping[int, int]
) -> list[Weight]:
    """The weights that a summary lists: of a wide array or of many levels, the commonest."""
    encoder, beliefs = state.encoder, state.beliefs
    if isinstance(beliefs, CompactBeliefs) and encoder.names is None:
        columns = beliefs.commonest(MAX_LISTED) - encoder.has_intercept
        return encoder.weights(columns[columns >= 0])
    frequencies, levels = state.frequencies(), dict(encoder.categories)
    frequencies[list(references.values())] = np.inf  # a reference level is always listed
    for column, term in encoder.categories.items():
        if most_levels is not None and len(term.by_name) > most_levels:
            is_listed = np.zeros(len(term.by_name), bool)
            is_listed[np.argsort(-frequencies[term.places], kind="stable")[:most_levels]] = True
            levels[column] = Levels(column, dict(compress(term.by_name.items(), is_listed)))
    return replace(encoder, levels=levels).weights()


def posterior(state: State, places: Indices, references: Mapping[int, int]) -> Belief:
    """The belief about each block's centred weights at `places`. See `Centring.of`."""
    weights = weights_of(state, places)
    return weights.centred(Centring.of(state, len(weights.span), references), places)


def whole_posterior(state: State) -> Belief:
    """`posterior` of every weight, from each column's average row, with its correlations."""
    places = shown_places(state.encoder)
    weights = weights_of(state, places)
    return weights.correlated(Centring.of(state, len(weights.span), {}), places)


def posterior_means(state: State, places: Indices) -> Matrix:
    """The means of `posterior`, (blocks, places), from each column's average row."""
    weights = weights_of(state, places)
    return weights.centred_means(Centring.of(state, len(weights.span), {}), places)


def uncentred(state: State, places: Indices) -> Belief:
    """The belief about each block's weights at `places`, as the prior sees them."""
    weights = weights_of(state, places)
    return weights.centred(Centring.identity(len(weights.span)), places)


def group_sds(state: State) -> dict[str, float]:
    """By category column, the root mean square of its uncentred weights under the posterior."""
    if not (columns := categories(state)):
        return {}
    belief = uncentred(state, np.arange(len(state.frequencies())))
    squares = (belief.mean**2 + belief.variances).reshape(state.response.blocks, -1)
    sds = {}
    for column, category in columns.items():
        own, (of_new,) = squares[:, category.places], state.prior.of_new_levels(np.array([column]))
        # A saved model may have dropped every level of a column.
        sds[state.encoder.column_name(column)] = float(np.sqrt(own.mean() if own.size else of_new))
    return sds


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
    variances = records.variances
    if not state.beliefs.is_joint:
        variances = variances * np.eye(state.response.blocks)
    variances = mixed(variances + gaps[..., None] * gaps[..., None, :])
    family = state.response.family(noise(state))
    shape = family.predictor_shape
    trials = records.trials if state.response.size_option == "trials" else None
    return Predictive(family, means.reshape(-1, *shape), variances.reshape(-1, *shape * 2), trials)
