"""Takes the levels that were seen only once out of a model that is to be saved.

Such a level may be an id, and its weight's correlations would reveal its row. So the weight is
integrated out, which leaves the belief about all the others as it was.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cmgf.arrays import Flags, Indices, Matrix, Vector
from cmgf.features.encoder import Encoder
from cmgf.features.groups import Groups
from cmgf.features.reading import Reading
from cmgf.kernel.layout import UNSEEN
from cmgf.learning.beliefs import positions
from cmgf.learning.centring import categories
from cmgf.learning.learner import Learner
from cmgf.learning.new_weights import new_variances
from cmgf.learning.replay import Replay
from cmgf.learning.state import State
from cmgf.learning.upkeep import Upkeep
from cmgf.learning.warm_up import DenseWarmUp
from cmgf.limits import FEW_LEVELS
from refimpl.model.sampling import Sample


def seen_once(states: Sequence[State], other_rows: Vector | float = 0.0) -> Indices:
    """The places of the levels to drop, given states of one encoder and any `other_rows`."""
    encoder, found = states[0].encoder, [np.zeros(0, np.int64)]
    if not encoder.level_counts:
        return found[0]
    rows = np.sum([each.frequencies() + each.sightings.surpluses(encoder) for each in states], 0)
    rows += other_rows
    for column, category in categories(states[0]).items():
        term, count = encoder.categories[column], rows[category.places].sum()
        may_be_hashed = encoder.hashed and count < states[0].count - 0.5
        if len(term.by_name) > FEW_LEVELS or category.dropped or may_be_hashed:
            found.append(term.places[rows[term.places] < 1.5])
    return np.sort(np.concatenate(found))


def new_places(encoder: Encoder, dropped: Indices) -> Indices:
    """Where each weight goes when some are `dropped`, or `UNSEEN`. Buckets stay where they are."""
    places = np.arange(encoder.total_size)
    movable = places[: encoder.named] if encoder.hashed else places
    movable -= np.searchsorted(dropped, movable)
    places[dropped] = UNSEEN
    return places


def without_levels(learner: Learner, dropped: Indices) -> Learner:
    """A learner that lacks the levels at these places. This one is left as it is."""
    if not len(dropped):
        return learner
    old, places = learner.state, new_places(learner.state.encoder, dropped)
    encoder, kept = _encoder(old.encoder, places), np.flatnonzero(places != UNSEEN)
    frequencies, lost = old.frequencies(), dict(old.sightings.dropped)
    for column, term in old.encoder.categories.items():
        if len(own := term.places[places[term.places] == UNSEEN]):
            lost[column] = lost.get(column, 0.0) + float(frequencies[own].sum())
    counted = kept[kept < len(frequencies)]
    sightings = old.sightings.holding(encoder, old.sightings.surpluses(old.encoder)[counted])

    beliefs, prior, order = old.beliefs, old.prior, kept
    if encoder.hashed:
        # The places that are freed go back to the prior, to wait for later weights.
        beliefs = beliefs.extended(new_variances(old, learner.upkeep, len(dropped)))
        order = np.insert(kept, encoder.named, old.encoder.size + np.arange(len(dropped)))
    if not encoder.is_compact:
        prior = prior.reordered(old.roles(), kept, encoder.size)
    state = replace(
        old,
        encoder=encoder,
        prior=prior,
        beliefs=beliefs.taken(order),
        scaling=replace(old.scaling, places=places[old.scaling.places]),
        counts=frequencies[counted[: encoder.named]],
        sightings=replace(sightings, dropped=lost),
    )
    return Learner(state, _upkeep(learner, encoder, places), learner.feedback)


def _encoder(old: Encoder, places: Indices) -> Encoder:
    encoder = old.moved(places).with_reading(_reading(old, places))
    if not old.groups:
        return encoder
    by_name = {}
    for column in old.groups.counts:
        moved = old.categories[column].moved(places).by_name
        by_name[column] = {level: place - encoder.size for level, place in moved.items()}
    counts = {column: len(levels) for column, levels in by_name.items()}
    return replace(encoder, groups=Groups(by_name, counts))


def _reading(old: Encoder, places: Indices) -> Reading:
    """The reading without the spellings of dropped levels, which would name them too."""
    columns = dict(old.reading.columns)
    for number, term in old.categories.items():
        column = columns.get(old.column_name(number))
        if column and column.spellings:
            dropped = {level for level, place in term.by_name.items() if places[place] == UNSEEN}
            spellings = {key: name for key, name in column.spellings.items() if name not in dropped}
            columns[column.name] = replace(column, spellings=spellings)
    return replace(old.reading, columns=columns)


def _upkeep(learner: Learner, encoder: Encoder, places: Indices) -> Upkeep:
    """The upkeep of the weights that are kept. It forgets the rows that had any other."""
    state, old = learner.state, learner.state.encoder
    upkeep, kept = learner.upkeep.moved(old, encoder, places), np.flatnonzero(places != UNSEEN)
    if upkeep.history is not None and _lacks_level(encoder, upkeep.history.inputs).any():
        upkeep.history = None
    if isinstance(upkeep, DenseWarmUp):
        upkeep.first_times = upkeep.first_times[kept[: encoder.size]]
    if not isinstance(upkeep, Replay):
        return upkeep
    at, belief = positions(state.response.blocks, kept, old.size), state.dense.members[0]
    upkeep.watch = upkeep.watch and replace(upkeep.watch, mean=upkeep.watch.mean[at])
    upkeep.error = upkeep.error and upkeep.error.taken(belief, at)
    upkeep.inherited_error = upkeep.inherited_error and upkeep.inherited_error.taken(belief, at)
    if upkeep.memory:
        memory = upkeep.memory.with_inputs(lambda cells: old.recoded(cells, encoder, places))

        def named(sample: Sample) -> Sample:
            return sample.take(np.flatnonzero(~_lacks_level(encoder, sample.rows.inputs)))

        older = (memory.older and named(memory.older)) or None
        arrivals = tuple(filter(len, map(named, memory.arrivals)))
        upkeep.memory = replace(memory, older=older, arrivals=arrivals)
    return upkeep


def _lacks_level(encoder: Encoder, cells: Matrix) -> Flags:
    columns = [column for column in encoder.level_counts if column < cells.shape[1]]
    return (cells[:, columns] == UNSEEN).any(axis=1)
